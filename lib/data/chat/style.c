#include "data/chat/style.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/chat/texts.h"

#define QUESTION "zfTrialQuestion"
#define SEQUEL "zfTrialSequel"
#define ARGUMENT "zfTrialArgument"
#define OTHER_ARGUMENT "zfTrialValue"

static void add_empty_reasoning(json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (strcmp(zf_text_at(message, "role"), "assistant") != 0)
            continue;
        json_t *filled = json_pack("{s:s}", "reasoning_content", "");
        json_object_update(filled, message);
        json_array_set_new(messages, i, filled);
    }
}

json_t *zf_chat_render(const zf_chat_style *style, const json_t *messages, size_t count,
                       json_t *last, json_t *variables, bool adds_prompt, zf_error *error) {
    json_t *all = json_copy(style->variables), *chosen = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(chosen, json_array_get(messages, i));
    json_array_append(chosen, last);
    if (style->needs_reasoning)
        add_empty_reasoning(chosen);
    json_object_update(all, variables);
    json_object_set_new(all, "messages", chosen);
    json_object_set_new(all, "add_generation_prompt", json_boolean(adds_prompt));
    json_t *text = zf_jinja_render(style->program, all, &style->day, error);
    json_decref(all);
    return text;
}

typedef struct {
    zf_chat_style *style;
    zf_tokenizer *tokenizer;
    json_t *messages, *variables;
    json_t *kept;       /* keeps the renderings alive until probing ends */
    zf_error fault;     /* of the last that failed */
    const char *ending; /* what follows a plain answer that is the last message */
} prober;

/* The first `count` messages, or NULL if the template refuses them. */
static const char *try(prober *self, size_t count, bool adds_prompt) {
    json_t *text = zf_chat_render(self->style, self->messages, count, NULL, self->variables,
                                  adds_prompt, &self->fault);
    json_array_append_new(self->kept, text);
    return json_string_value(text);
}

/* What follows the last `word` of a text, or NULL. */
static const char *after(const char *text, const char *word) {
    const char *found = text ? zf_find_last(zf_span_of(text), zf_span_of(word)) : NULL;
    return found ? found + strlen(word) : NULL;
}

/* The text between the last `word` and the probe's third message; empty if either is missing. */
static zf_span before_sequel(const char *text, const char *word) {
    const char *start = after(text, word), *end = start ? strstr(start, SEQUEL) : NULL;
    return end ? zf_span_at(start, end - start) : zf_span_of("");
}

/* Takes over the answer. */
static void set_chat(prober *self, json_t *answer, const char *sequel_role) {
    json_decref(self->messages);
    self->messages = json_pack("[{s:s, s:s}, o, {s:s, s:s}]", "role", "user", "content", QUESTION,
                               answer, "role", sequel_role, "content", SEQUEL);
}

typedef enum { STOPPING, FIRST, LAST } marker_choice;

/* A copy of one of the text's added tokens, or NULL. */
static char *find_token(const prober *self, zf_span text, marker_choice choice) {
    zf_ids ids = {0}, ends = {0};
    zf_error ignored;
    zf_tokenizer_encode_chat(self->tokenizer, text.data, text.size, &ids, &ends, &ignored);
    const char *found = NULL;
    for (int64_t i = 0; i < ids.count && (!found || choice == LAST); i++) {
        const char *token = zf_tokenizer_added_text(self->tokenizer, ids.items[i]);
        if (token && !zf_is_blank(token) &&
            (choice != STOPPING || zf_tokenizer_stops_at(self->tokenizer, ids.items[i])))
            found = token;
    }
    free(ids.items);
    free(ends.items);
    return zf_copy_text(found);
}

/* The same, or else what only looks like one, as "<|end|>" does to a tokenizer that lacks it. */
static char *find_marker(const prober *self, zf_span text, marker_choice choice) {
    char *marker = find_token(self, text, choice);
    zf_span found = {0};
    for (int64_t at = 0; !marker && at < text.size && (!found.data || choice == LAST); at++) {
        int64_t size = text.data[at] == '<' ? (int64_t)strcspn(text.data + at + 1, "<> \n") + 2 : 0;
        if (size > 2 && at + size <= text.size && text.data[at + size - 1] == '>')
            found = zf_span_at(text.data + at, size);
    }
    return found.data ? zf_format("%.*s", (int)found.size, found.data) : marker;
}

static zf_chat_stop stop_in(char *text, const char *ending) {
    zf_chat_stop stop = {.text = text};
    for (const char *at = ending; text && (at = strstr(at, text)); at += strlen(text))
        stop.writings++;
    return stop;
}

/* Finds the token that ends an answer, in the text that follows one both at the end of a chat and
 * before another question. If there is no such text, it tries a marker that only a last answer
 * gets, then the next question's first token, then the model's eos_token. */
static zf_chat_stop find_stop(prober *self, const char *ending) {
    zf_span last = zf_span_of(ending), middle = before_sequel(try(self, 3, true), ZF_PROBE_ANSWER);
    zf_span own = zf_span_at(ending, middle.size > 0 ? zf_common_prefix(ending, middle.data) : 0);
    char *text = find_token(self, own, STOPPING);
    text = text ? text : find_marker(self, own, FIRST);
    text = text ? text : find_token(self, last, STOPPING);
    text = text ? text : find_marker(self, last, FIRST);
    text = text ? text : find_token(self, middle, STOPPING);
    const char *eos = zf_text_at(self->style->variables, "eos_token");
    return stop_in(text || !*eos ? text : zf_copy_text(eos), ending);
}

static zf_span common_ending(const char *text, const char *other) {
    const char *end = text + strlen(text), *start = end, *match = other + strlen(other);
    for (; start > text && match > other && start[-1] == match[-1]; match--)
        start--;
    while ((*start & 0xc0) == 0x80)
        start++;
    return zf_span_at(start, end - start);
}

/* Finds the token that ends a tool call, which may differ from a plain answer's and may follow the
 * call's own markers. If both end with the same text, it is the first marker of that text, since a
 * generation prompt may follow. */
static zf_chat_stop find_call_stop(prober *self, const char *ending, const char *with_result) {
    const zf_chat_stop *usual = &self->style->stop;
    int64_t writings = stop_in(usual->text, ending).writings;
    /* A template may close every chat with a message of its own, and leave a call unstopped. */
    if (writings > 0 && writings == usual->writings - 1) {
        const char *sequel = strstr(self->ending, usual->text) + strlen(usual->text);
        if (zf_ends_with(ending, sequel))
            return (zf_chat_stop){zf_copy_text(usual->text), 0, zf_copy_text(sequel)};
    }
    char *text = writings > 0 ? zf_copy_text(usual->text) : NULL;
    text = text ? text : find_token(self, zf_span_of(ending), STOPPING);
    text = text ? text : find_token(self, before_sequel(with_result, ARGUMENT), STOPPING);
    if (!text && usual->writings > 0) {
        text = find_marker(self, common_ending(ending, self->ending), FIRST);
        text = text ? text : find_marker(self, zf_span_of(ending), LAST);
    }
    return stop_in(text ? text : zf_copy_text(usual->text), ending);
}

static bool try_calls(prober *self, zf_call_form form, const char *content, int count) {
    json_t *calls = json_array();
    for (int i = 0; i < count; i++)
        zf_add_item(calls, "{s:o, s:s, s:{s:s, s:{s:s}}}", "id", json_sprintf("call_%024d", i),
                    "type", "function", "function", "name", "f", "arguments", "a",
                    i + 1 == count ? ARGUMENT : OTHER_ARGUMENT);
    set_chat(
        self,
        json_pack("{s:s, s:s, s:o}", "role", "assistant", "content", content, "tool_calls", calls),
        "tool");
    zf_fit_calls(self->messages, form);
    const char *text = try(self, 2, false), *ending = after(text, ARGUMENT);
    /* Python prints an object in these quotes, for a template that expects JSON in a string. */
    if (!ending || strstr(text, "{'a': '" ARGUMENT))
        return false;
    const char *with_result = try(self, 3, true);
    if (!with_result && !form.has_short_ids)
        return false;
    self->style->call_form = form;
    self->style->takes_parallel_calls = strstr(text, OTHER_ARGUMENT);
    self->style->call_stop = find_call_stop(self, ending, with_result);
    return true;
}

/* Some templates take only one call at a time, and one of DeepSeek's ends only two or more. One of
 * Cohere's takes no call that comes without any words. */
static bool learn_calls(prober *self) {
    self->variables = json_pack("{s:[{s:s, s:{s:s, s:s, s:{s:s, s:{s:{s:s, s:s}}, s:[s]}}}]}",
                                "tools", "type", "function", "function", "name", "f", "description",
                                "F", "parameters", "type", "object", "properties", "a", "type",
                                "string", "description", "A", "required", "a");
    for (int bits = 0; bits < 16; bits++) {
        zf_call_form form = {bits & 1, bits & 2, bits & 4};
        const char *content = bits & 8 ? ZF_PROBE_ANSWER : "";
        if (try_calls(self, form, content, 2) || try_calls(self, form, content, 1))
            return true;
    }
    return false;
}

static bool takes_thinking_parts(prober *self) {
    set_chat(self,
             json_pack("{s:s, s:[{s:s, s:s}, {s:s, s:s}]}", "role", "assistant", "content", "type",
                       "thinking", "thinking", ARGUMENT, "type", "text", "text", ZF_PROBE_ANSWER),
             "user");
    const char *text = try(self, 2, false);
    return after(text, ARGUMENT) && after(text, ZF_PROBE_ANSWER) && !strstr(text, "'thinking'") &&
           !strstr(text, "\"thinking\"");
}

/* Whether the template has no generation prompt. One that ignores add_generation_prompt may instead
 * always write a prompt, which shows as a last answer ending in the way that a question does. */
static bool lacks_prompt(prober *self, const char *prompted) {
    const char *asked = after(try(self, 1, false), QUESTION);
    zf_span middle = before_sequel(try(self, 3, true), ZF_PROBE_ANSWER);
    const char *trailer = self->ending + zf_common_prefix(self->ending, middle.data);
    bool always_prompts =
        middle.size > 0 && !zf_is_blank(trailer) && zf_ends_with(prompted, trailer);
    return strcmp(asked ? asked : "", prompted) == 0 && !always_prompts;
}

/* A copy of the marker that a text ends with, or NULL. */
static char *final_marker(const prober *self, zf_span text) {
    char *marker = find_marker(self, text, LAST);
    if (marker && zf_closes_with(text, marker))
        return marker;
    free(marker);
    return NULL;
}

/* Where an answer does not follow its prompt, its text may still have a marker of its own before
 * it, as <|START_RESPONSE|> is in Cohere's templates. */
static char *find_opener(const prober *self, const char *prompted, zf_span answered) {
    char *marker = final_marker(self, answered);
    bool is_own = marker && !strstr(prompted, marker) && strcmp(marker, ZF_THINK_CLOSE) != 0;
    const char *end = answered.data + answered.size;
    const char *start = is_own ? zf_find_last(answered, zf_span_of(marker)) : end;
    free(marker);
    return zf_format("%.*s", (int)(end - start), start);
}

/* Learns `lead`, `header` and `opener`. `prompted` and `answered` are renderings from the end of
 * the question on; `answered` stops where the answer's text starts. */
static void learn_lead(prober *self, const char *prompted, zf_span answered) {
    zf_chat_style *style = self->style;
    int64_t size = (int64_t)strlen(prompted);
    bool follows = size <= answered.size && zf_starts_with(answered.data, prompted);
    style->opener = follows ? zf_copy_text("") : find_opener(self, prompted, answered);
    zf_span lead =
        follows ? zf_span_part(answered, size, answered.size) : zf_span_of(style->opener);
    int header =
        follows && zf_trimmed(lead).size > 0 && lacks_prompt(self, prompted) ? (int)lead.size : 0;
    while (header > 0 && lead.data[header - 1] == ' ')
        header--;
    style->header = zf_format("%.*s", header, lead.data);
    style->lead = zf_format("%.*s", (int)lead.size, lead.data);
}

/* A prompt may open a block of reasoning with other markers than <think>. */
static bool learn_own_reasoning(prober *self, const char *prompted) {
    zf_chat_style *style = self->style;
    set_chat(self,
             json_pack("{s:s, s:s, s:s, s:s}", "role", "assistant", "content", ZF_PROBE_ANSWER,
                       "reasoning_content", ARGUMENT, "thinking", ARGUMENT),
             "user");
    const char *reasoned = after(try(self, 2, false), QUESTION), *close = after(reasoned, ARGUMENT);
    const char *end = close ? strstr(close, ZF_PROBE_ANSWER) : NULL;
    if (!end || !zf_starts_with(reasoned, prompted) ||
        zf_closes_with(zf_span_of(prompted), ZF_THINK_OPEN) ||
        !zf_starts_with(reasoned + strlen(prompted), ARGUMENT))
        return false;
    zf_span closing = zf_span_at(close, end - close);
    if (*style->opener)
        zf_cut_ending(&closing, style->opener);
    style->reasoning_start = final_marker(self, zf_span_of(prompted));
    if (style->reasoning_start)
        style->reasoning_end = zf_format("%.*s", (int)closing.size, closing.data);
    return style->reasoning_start;
}

static void learn_reasoning(prober *self, const char *prompted, zf_span answered) {
    zf_chat_style *style = self->style;
    if (!zf_span_starts_with(answered, zf_span_of(prompted)) && learn_own_reasoning(self, prompted))
        return;
    style->reasoning_start = zf_copy_text(ZF_THINK_OPEN);
    const char *close = zf_find_last(answered, zf_span_of(ZF_THINK_CLOSE));
    style->reasoning_end =
        close && zf_closes_with(answered, ZF_THINK_CLOSE)
            ? zf_format("%.*s", (int)(answered.data + answered.size - close), close)
            : zf_copy_text("\n" ZF_THINK_CLOSE "\n\n");
}

static bool learn(prober *self, zf_error *error) {
    zf_chat_style *style = self->style;
    set_chat(self, json_pack("{s:s, s:s}", "role", "assistant", "content", ZF_PROBE_ANSWER),
             "user");
    const char *whole = try(self, 2, false);
    if (!whole) {
        style->needs_reasoning = true;
        whole = try(self, 2, false);
        style->needs_reasoning = whole;
    }
    if (!whole) { /* a template for tools may take it that there are some */
        json_object_set_new(style->variables, "tools", json_array());
        whole = try(self, 2, false);
    }
    const char *prompt = whole ? try(self, 1, true) : NULL;
    if (!prompt)
        return zf_refuse(error, "%s", self->fault.message);
    const char *answered = after(whole, QUESTION), *ending = after(answered, ZF_PROBE_ANSWER);
    if (!ending || !after(prompt, QUESTION))
        return zf_refuse(error, "it does not write a question and then its answer");
    self->ending = ending;
    zf_span before_text = zf_span_at(answered, ending - strlen(ZF_PROBE_ANSWER) - answered);
    learn_lead(self, after(prompt, QUESTION), before_text);
    const char *bos = zf_text_at(style->variables, "bos_token");
    style->starts_with_bos = *bos && zf_starts_with(whole, bos);
    style->stop = find_stop(self, ending);
    if (!style->stop.text && style->may_lack_stop)
        style->stop.text = zf_copy_text("");
    if (!style->stop.text)
        return zf_refuse(error,
                         "it writes nothing that ends an answer, and the model has no eos_token");
    learn_reasoning(self, after(prompt, QUESTION), before_text);
    style->takes_thinking_parts = takes_thinking_parts(self);
    style->takes_calls = learn_calls(self);
    return true;
}

bool zf_chat_style_learn(zf_chat_style *style, const char *source, zf_tokenizer *tokenizer,
                         zf_error *error) {
    style->program = zf_jinja_parse(source, error);
    prober self = {style, tokenizer, .kept = json_array()};
    bool learnt = style->program && learn(&self, error);
    json_decref(self.messages);
    json_decref(self.variables);
    json_decref(self.kept);
    return learnt;
}

void zf_chat_style_free(zf_chat_style *style) {
    zf_jinja_free(style->program);
    json_decref(style->variables);
    free(style->header);
    free(style->lead);
    free(style->reasoning_start);
    free(style->reasoning_end);
    free(style->opener);
    free(style->stop.text);
    free(style->call_stop.text);
    free(style->call_stop.sequel);
}
