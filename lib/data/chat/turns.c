#include "data/chat/turns.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/text.h"
#include "data/chat/texts.h"

static zf_span content_of(const json_t *message) {
    return zf_part_span(json_object_get(message, "content"));
}

static void set_content(json_t *message, zf_span content) {
    json_object_set_new(message, "content",
                        json_stringn_nocheck(content.data, (size_t)content.size));
}

/* Removes BOS and stop tokens from a message's own text, since the template writes them. */
static void remove_doubles(const zf_chat_style *style, json_t *message) {
    const char *bos = zf_text_at(style->variables, "bos_token");
    const char *stops[] = {style->stop.text, zf_text_at(style->variables, "eos_token")};
    zf_span given = content_of(message), content = given;
    while (style->starts_with_bos && zf_starts_with(content.data, bos))
        content = zf_span_part(content, (int64_t)strlen(bos), content.size);
    for (int64_t i = 0; zf_message_is_from(message, "assistant") && i < ZF_COUNT(stops); i++) {
        if (*stops[i] && zf_cut_ending(&content, stops[i]))
            i = -1;
    }
    if (content.size < given.size)
        set_content(message, content);
}

/* As transformers does, this gives a template the reasoning under both of its usual names. */
static void place_reasoning(const zf_chat_style *style, json_t *message,
                            const zf_chat_answer *answer) {
    if (!answer->reasoning)
        return;
    if (answer->reasons_in_part && style->takes_thinking_parts) {
        json_object_set_new(message, "content",
                            json_pack("[{s:s, s:O}, {s:s, s:O}]", "type", "thinking", "thinking",
                                      answer->reasoning, "type", "text", "text",
                                      json_object_get(message, "content")));
        return;
    }
    json_object_set(message, "reasoning_content", answer->reasoning);
    json_object_set(message, "thinking", answer->reasoning);
}

zf_chat zf_chat_open(const zf_chat_style *style, const zf_conversation *conversation) {
    zf_chat chat = {style, conversation, json_array()};
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        json_t *message = json_copy(json_array_get(conversation->messages, i));
        remove_doubles(style, message);
        place_reasoning(style, message, &conversation->answers[i]);
        json_array_append_new(chat.messages, message);
    }
    zf_fit_calls(chat.messages, style->call_form);
    return chat;
}

void zf_chat_close(zf_chat *chat) {
    json_decref(chat->messages);
}

json_t *zf_chat_write_whole(const zf_chat *chat, zf_error *error) {
    return zf_chat_render(chat->style, chat->messages, json_array_size(chat->messages), NULL,
                          chat->conversation->variables, false, error);
}

/* The two renderings that a turn is made of. */
typedef struct {
    json_t *variables;
    json_t *prompt;   /* the earlier messages and the generation prompt */
    json_t *answered; /* the earlier messages and the answer */
} renderings;

static void discard(renderings *self) {
    json_decref(self->variables);
    json_decref(self->prompt);
    json_decref(self->answered);
}

static json_t *render_with(const zf_chat *chat, size_t index, json_t *answer,
                           const renderings *self, zf_error *error) {
    return zf_chat_render(chat->style, chat->messages, index, answer, self->variables, !answer,
                          error);
}

static bool render(const zf_chat *chat, size_t index, renderings *self, zf_error *error) {
    self->answered = render_with(chat, index, json_array_get(chat->messages, index), self, error);
    /* No prompt leads to a greeting, and most templates cannot write a chat of no messages. */
    self->prompt = self->answered ? render_with(chat, index, NULL, self, error) : NULL;
    return self->prompt || (self->answered && index == 0);
}

static bool follows_prompt(const renderings *self) {
    return self->prompt &&
           zf_starts_with(json_string_value(self->answered), json_string_value(self->prompt));
}

static bool opens_reasoning(const zf_chat *chat, const renderings *self) {
    return self->prompt && zf_closes_with(zf_part_span(self->prompt), chat->style->reasoning_start);
}

/* Some generation prompts close the reasoning block at once unless `enable_thinking` is set. An
 * answer that has reasoning must have been prompted with it set, so try that rendering. */
static void enable_thinking(const zf_chat *chat, size_t index, renderings *self) {
    const json_t *field = chat->conversation->answers[index].reasoning;
    renderings thinking = {json_pack("{s:b}", "enable_thinking", true), NULL, NULL};
    json_object_update(thinking.variables, self->variables);
    zf_error ignored;
    bool is_better =
        render(chat, index, &thinking, &ignored) &&
        (opens_reasoning(chat, &thinking) ||
         (field && follows_prompt(&thinking) &&
          zf_find_first(zf_part_span(thinking.answered), zf_trimmed(zf_part_span(field)))));
    discard(is_better ? self : &thinking);
    if (is_better)
        *self = thinking;
}

/* The length of two renderings' common prefix, which never ends inside a marker such as <|end|>. */
static int64_t shared_bytes(const char *text, const char *other) {
    int64_t same = zf_common_prefix(text, other), open = same;
    while (open > 0 && !strchr("<> \n", text[open - 1]))
        open--;
    bool is_inside = open > 0 && text[open - 1] == '<' &&
                     text[same + (int64_t)strcspn(text + same, "<> \n")] == '>';
    return is_inside ? open - 1 : same;
}

/* Finds where the answer starts in a rendering that does not start with its prompt: where a probe
 * answer starts in its place, or earlier if the two renderings differ before that. */
static bool locate(const zf_chat *chat, size_t index, const renderings *self, const char *lead_text,
                   int64_t *start, zf_error *error) {
    json_t *answer = json_pack("{s:s, s:s}", "role", "assistant", "content", ZF_PROBE_ANSWER);
    json_t *probe = render_with(chat, index, answer, self, error);
    json_decref(answer);
    if (!probe)
        return false;
    zf_span text = zf_part_span(probe), lead = zf_span_of(lead_text);
    const char *found = zf_find_last(text, zf_span_of(ZF_PROBE_ANSWER));
    if (found) {
        if (found - text.data >= lead.size && zf_starts_with(found - lead.size, lead.data))
            found -= lead.size;
        *start =
            zf_min(found - text.data, shared_bytes(text.data, json_string_value(self->answered)));
    }
    json_decref(probe);
    return found || zf_refuse(error, "it writes no answer after the messages before it");
}

/* The prompt has opened a block of reasoning, so the answer goes on inside it, whatever the
 * template does with the reasoning of a finished one. */
static bool write_in_open_block(const zf_chat *chat, size_t index, renderings *self,
                                zf_chat_turn *turn, zf_error *error) {
    json_t *bare = json_copy(json_array_get(chat->messages, index));
    zf_span reasoning;
    if (json_is_string(json_object_get(bare, "content")))
        set_content(bare, zf_span_of(zf_after_reasoning(content_of(bare).data, &reasoning)));
    reasoning = zf_reasoning_of(chat->conversation, index);
    json_object_del(bare, "reasoning_content");
    json_object_del(bare, "thinking");
    json_decref(self->answered);
    self->answered = render_with(chat, index, bare, self, error);
    json_decref(bare);
    int64_t start;
    if (!self->answered || !locate(chat, index, self, chat->style->opener, &start, error))
        return false;
    /* A second newline would make one token with the prompt's, which inference never sees. */
    const char *close = chat->style->reasoning_end;
    close += reasoning.size == 0 && *close == '\n';
    turn->text = zf_format("%s%.*s%s%s", json_string_value(self->prompt), (int)reasoning.size,
                           reasoning.data, close, json_string_value(self->answered) + start);
    return true;
}

static bool write_text(const zf_chat *chat, size_t index, renderings *self, zf_chat_turn *turn,
                       zf_error *error) {
    const char *answered = json_string_value(self->answered);
    turn->start = (int64_t)json_string_length(self->prompt);
    if (follows_prompt(self) || !self->prompt) {
        turn->text = zf_copy_text(answered);
        return self->prompt || locate(chat, index, self, chat->style->lead, &turn->start, error);
    }
    if (opens_reasoning(chat, self))
        return write_in_open_block(chat, index, self, turn, error);
    int64_t start;
    if (!locate(chat, index, self, chat->style->lead, &start, error))
        return false;
    turn->text = zf_format("%s%s", json_string_value(self->prompt), answered + start);
    return true;
}

/* The stop is sought from the end, since the answer may quote one. A missing one is added.
 */
static void find_end(zf_chat_turn *turn, const zf_chat_stop *stop) {
    zf_span answer = zf_span_of(turn->text + turn->start);
    const char *end = NULL;
    for (int64_t i = 0; i < stop->writings; i++) {
        const char *earlier = zf_find_last(answer, zf_span_of(stop->text));
        end = earlier ? earlier : end;
        answer.size = end ? end - answer.data : answer.size;
    }
    turn->stop = stop->text;
    if (end) {
        turn->end = end - turn->text + (int64_t)strlen(stop->text);
        return;
    }
    if (stop->sequel && zf_ends_with(answer.data, stop->sequel))
        answer.size -= (int64_t)strlen(stop->sequel);
    answer = zf_trimmed(answer);
    char *ended =
        zf_format("%.*s%s", (int)(answer.data + answer.size - turn->text), turn->text, stop->text);
    free(turn->text);
    turn->text = ended;
    turn->end = (int64_t)strlen(ended);
}

bool zf_chat_write_turn(const zf_chat *chat, size_t index, zf_chat_turn *turn, zf_error *error) {
    const zf_chat_style *style = chat->style;
    *turn = (zf_chat_turn){0};
    renderings self = {json_incref(chat->conversation->variables), NULL, NULL};
    bool written = render(chat, index, &self, error);
    if (written && !follows_prompt(&self) && !opens_reasoning(chat, &self) &&
        zf_reasoning_of(chat->conversation, index).size > 0)
        enable_thinking(chat, index, &self);
    written = written && write_text(chat, index, &self, turn, error);
    discard(&self);
    if (!written) {
        free(turn->text);
        return false;
    }
    if (zf_starts_with(turn->text + turn->start, style->header))
        turn->start += (int64_t)strlen(style->header);
    bool has_calls = json_object_get(json_array_get(chat->messages, index), "tool_calls");
    find_end(turn, has_calls ? &style->call_stop : &style->stop);
    return true;
}
