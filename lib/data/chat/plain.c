#include "data/chat/plain.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/chat/labels.h"
#include "data/chat/sources.h"
#include "data/chat/texts.h"

#define QUESTION_HEADING "### Instruction:\n"
#define RESULT_HEADING "### Input:\n"
#define ANSWER_HEADING "### Response:\n"

/* The same text as zf_add_plain's, for the saved model. */
static const char SOURCE[] =
    "{% for turn in messages %}{% if turn.role == 'assistant' %}" ANSWER_HEADING
    "{{ turn.content }}{{ stop }}{% if not loop.last or add_generation_prompt %}{{ '\n\n' }}"
    "{% endif %}{% else %}{% if turn.role == 'user' %}" QUESTION_HEADING
    "{% elif turn.role == 'tool' %}" RESULT_HEADING "{% endif %}{{ turn.content }}\n\n{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}" ANSWER_HEADING "{% endif %}";

/* The bytes of a text without the stops at its end, and the white space around those. Sets `stop`
 * to the first of them, if there are any. */
static int64_t size_without_stops(const zf_reader *reader, const char *text, int32_t *stop) {
    const zf_ids *stops = zf_tokenizer_stops(reader->tokenizer);
    zf_span rest = zf_span_of(text);
    for (int64_t i = 0; i < stops->count; i++) {
        const char *token = zf_tokenizer_added_text(reader->tokenizer, stops->items[i]);
        if (!token || zf_is_blank(token) || !zf_cut_ending(&rest, token))
            continue;
        *stop = stops->items[i];
        i = -1;
    }
    return rest.size;
}

/* The token that the tokenizer puts before a text, or "". */
static const char *first_token(const zf_tokenizer *tokenizer) {
    const zf_ids *before = &zf_tokenizer_post_processor(tokenizer)->before;
    const char *first =
        before->count > 0 ? zf_tokenizer_added_text(tokenizer, before->items[0]) : NULL;
    return first ? first : "";
}

/* Gives a record the tokenizer's first tokens, unless its prompt starts with them. Returns the
 * prompt, with only one if it has several. */
static const char *begin_record(zf_reader *reader, const char *prompt) {
    const zf_ids *before = &zf_tokenizer_post_processor(reader->tokenizer)->before;
    const char *first = first_token(reader->tokenizer);
    bool has_it = *first && zf_starts_with(prompt, first);
    while (has_it && zf_starts_with(prompt + strlen(first), first))
        prompt += strlen(first);
    for (int64_t i = 0; !has_it && i < before->count; i++) {
        zf_ids_add(&reader->ids, before->items[i]);
        zf_ids_add(&reader->labels, ZF_NO_LABEL);
    }
    return prompt;
}

/* Appends a prompt and its answer, tokenized as one text, and one stop. */
static bool append_exchange(zf_reader *reader, const char *prompt, const char *content,
                            const zf_chat_answer *answer, zf_error *error) {
    if (reader->ids.count == 0)
        prompt = begin_record(reader, prompt);
    int32_t stop = (int32_t)reader->end_of_text;
    zf_chat_turn turn = {
        zf_format("%s%.*s", prompt, (int)size_without_stops(reader, content, &stop), content),
        (int64_t)strlen(prompt), .stop = ""};
    turn.end = (int64_t)strlen(turn.text);
    zf_ids spans = {0};
    if (answer->is_trained)
        zf_add_answer_spans(&turn, answer, &spans);
    bool encoded = zf_append_spanned(reader, turn.text, &spans, error);
    free(spans.items);
    free(turn.text);
    const zf_ids *ids = &reader->ids;
    if (stop != ZF_NO_TOKEN && (ids->count == 0 || ids->items[ids->count - 1] != stop)) {
        zf_ids_add(&reader->ids, stop);
        zf_ids_add(&reader->labels, answer->is_trained ? stop : ZF_NO_LABEL);
    }
    return encoded;
}

bool zf_add_raw(zf_reader *reader, const char *prompt, const char *completion, zf_error *error) {
    return append_exchange(reader, prompt, completion, &(zf_chat_answer){.is_trained = true},
                           error) &&
           zf_add_answered(reader, ZF_DROPPED_LONG_PROMPT, error);
}

/* Whether a SentencePiece tokenizer puts a space before a text, but not after its first token. */
static bool loses_space(zf_tokenizer *tokenizer, const char *first) {
    char *text = zf_format("%s#", first);
    zf_ids alone = {0}, led = {0}, ends = {0};
    zf_error ignored;
    bool differs =
        zf_tokenizer_encode_chat(tokenizer, "#", 1, &alone, &ends, &ignored) &&
        zf_tokenizer_encode_chat(tokenizer, text, (int64_t)strlen(text), &led, &ends, &ignored) &&
        alone.count > 0 && led.count > 1 && alone.items[0] != led.items[1];
    free(alone.items);
    free(led.items);
    free(ends.items);
    free(text);
    return differs;
}

static void remember_template(zf_reader *reader) {
    zf_tokenizer *tokenizer = reader->tokenizer;
    const char *first = first_token(tokenizer);
    const char *stop = zf_tokenizer_added_text(tokenizer, (int32_t)reader->end_of_text);
    char *led =
        zf_format("%s%s%s", first, *first && loses_space(tokenizer, first) ? " " : "", SOURCE);
    char *source = zf_source_with_stop(led, stop ? stop : "");
    json_object_set_new(reader->dataset->about, "chat_template", json_string(source));
    free(source);
    free(led);
}

bool zf_add_plain(zf_reader *reader, const zf_conversation *conversation, zf_error *error) {
    if (conversation->has_calls)
        return zf_fail(error, ZF_BAD_INPUT, ZF_NO_PLACE_FOR_CALLS);
    if (!json_object_get(reader->dataset->about, "chat_template"))
        remember_template(reader);
    char *prompt = NULL;
    bool appended = true, drops_reasoning = false;
    for (size_t i = 0; appended && i < json_array_size(conversation->messages); i++) {
        const json_t *message = json_array_get(conversation->messages, i);
        const char *content = zf_part_text(message, "content");
        if (!zf_message_is_from(message, "assistant")) {
            const char *heading = zf_message_is_from(message, "user")   ? QUESTION_HEADING
                                  : zf_message_is_from(message, "tool") ? RESULT_HEADING
                                                                        : "";
            zf_append(&prompt, "", "%s%s\n\n", heading, content);
            continue;
        }
        const zf_chat_answer *answer = &conversation->answers[i];
        drops_reasoning |= answer->is_trained && json_string_length(answer->reasoning) > 0;
        zf_append(&prompt, "", ANSWER_HEADING);
        appended = append_exchange(reader, prompt, content, answer, error);
        free(prompt);
        prompt = zf_copy_text("\n\n");
    }
    free(prompt);
    if (drops_reasoning)
        zf_summary_count(&reader->summary, ZF_REASONING_LEFT_OUT, NULL);
    if (json_object_get(conversation->variables, "tools"))
        zf_summary_count(&reader->summary, ZF_TEXT_LEFT_OUT, "tools");
    return appended && zf_add_answered(reader, ZF_DROPPED_LONG_PROMPT, error);
}
