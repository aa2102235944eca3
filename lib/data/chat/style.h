/* How a template writes an answer, found by rendering probe chats and examining the text. */
#ifndef ZF_DATA_CHAT_STYLE_H
#define ZF_DATA_CHAT_STYLE_H

#include "data/chat/calls.h"
#include "data/jinja.h"
#include "data/tokenizer.h"

/* A placeholder for an answer's text. No template changes it, and no real chat should hold it. */
#define ZF_PROBE_ANSWER "zfTrialAnswer"

typedef struct {
    char *text;
    int64_t writings; /* how often the template writes it after a last answer; 0 if never */
    char *sequel;     /* if never: the chat's own ending there, or NULL */
} zf_chat_stop;

typedef struct {
    zf_jinja *program;
    json_t *variables; /* that every rendering has, such as eos_token */
    struct tm day;
    bool may_lack_stop;

    /* `lead` is what the template puts between the generation prompt and an answer's text; the
     * model is trained to write it. A template with no generation prompt starts the lead with a
     * `header`, which is treated as one and not trained. */
    char *header, *lead;
    char *reasoning_start, *reasoning_end; /* of a block, such as <think>, that a prompt opens */
    char *opener; /* the end of `lead`, which also follows such a block; or "" */
    zf_chat_stop stop, call_stop;
    bool starts_with_bos, takes_thinking_parts;
    bool needs_reasoning;                   /* on every answer, even if it is empty */
    bool takes_calls, takes_parallel_calls; /* the latter: several in one message */
    zf_call_form call_form;
} zf_chat_style;

/* Parses a template and tries it out. `style` has its `variables`, which it owns, and the two
 * fields after them. It is to be freed after a failure too. */
bool zf_chat_style_learn(zf_chat_style *style, const char *source, zf_tokenizer *tokenizer,
                         zf_error *error);

/* A new string: the first `count` messages and then `last`, if that is not NULL, as
 * apply_chat_template writes them. `variables` has the chat's own, such as "tools", or is NULL. */
json_t *zf_chat_render(const zf_chat_style *style, const json_t *messages, size_t count,
                       json_t *last, json_t *variables, bool adds_prompt, zf_error *error);

void zf_chat_style_free(zf_chat_style *style);

#endif
