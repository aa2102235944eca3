/* A conversation in one canonical form, whichever kind of record it came from. */
#ifndef ZF_DATA_CHAT_CONVERSATION_H
#define ZF_DATA_CHAT_CONVERSATION_H

#include "data/records/fields.h"
#include "data/tokenizer/span.h"

#define ZF_NO_PLACE_FOR_CALLS                                                                      \
    "tool_calls: the template has no place for them; name one that has with --template "           \
    "FILE.jinja, "                                                                                 \
    "or write them into the content"

/* What is known of a message besides its text. Zeroed for one that is not the assistant's. */
typedef struct {
    bool is_trained;
    json_t *parts;        /* its text as {"text": ..., "train": ...}, if only some is trained */
    json_t *reasoning;    /* a string, if the file has that apart from the content; or NULL */
    bool reasons_in_part; /* the reasoning was a part of the content, and not a field */
} zf_chat_answer;

typedef struct {
    json_t *messages; /* objects with a "role", a string as "content", and perhaps "tool_calls" */
    zf_chat_answer *answers; /* one for each message */
    int64_t capacity;
    json_t *variables; /* for the template: "tools", and the record's chat_template_kwargs */
    const char *empty_question, *empty_answer, *broken_call; /* the field that holds one, or NULL */
    bool takes_calls; /* the template has a form for tool calls */
    bool has_calls, has_calls_as_text, is_sharegpt;
} zf_conversation;

/* Starts with the record's system prompt and its history, if it has them. The conversation is to
 * be freed after a failure too. */
bool zf_conversation_begin(zf_conversation *conversation, const zf_record_fields *fields,
                           bool takes_calls, zf_error *error);

/* Adds a question and its answer, strings that it takes over. */
void zf_conversation_add_pair(zf_conversation *conversation, json_t *question, json_t *answer,
                              const char *answer_field);

/* Adds the list of messages in a field, as OpenAI, ShareGPT, TRL or axolotl spell them. */
bool zf_conversation_add_list(zf_conversation *conversation, const zf_record_fields *fields,
                              zf_record_role role, bool is_trained, zf_error *error);

/* Reads the record's tools and other variables, after its messages. */
bool zf_conversation_add_variables(zf_conversation *conversation, const zf_record_fields *fields,
                                   zf_error *error);

/* For a template that takes one call at a time: makes each call an answer of its own, which its
 * result follows. Says whether any message had several. */
bool zf_conversation_separate_calls(zf_conversation *conversation);

/* The reasoning of a message, from its field or its <think> block; empty if it has none. */
zf_span zf_reasoning_of(const zf_conversation *conversation, size_t index);

/* "user", "assistant", "system" or "tool" for a message as a file spells it; NULL if it is none. */
const char *zf_message_role(json_t *given);

bool zf_message_is_from(const json_t *message, const char *role);

/* Keeps only the first `count` messages. */
void zf_conversation_shorten(zf_conversation *conversation, size_t count);

void zf_conversation_free(zf_conversation *conversation);

#endif
