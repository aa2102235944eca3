#include "data/chat/conversation.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/text.h"
#include "data/chat/calls.h"
#include "data/chat/texts.h"

#define CONTENT "content|value|text"
#define CALLER "function_call|tool_call"
#define REASONING "reasoning_content|thinking|reasoning"
#define FLAG "weight|train|training|loss"

static const struct {
    const char *role, *spellings;
} SPEAKERS[] = {
    {"user", "user|human"},
    {"assistant", "assistant|gpt|chatgpt|bot|model|" CALLER},
    {"system", "system|developer"},
    {"tool", "tool|observation|function|ipython|tool_response|function_response"},
};

bool zf_message_is_from(const json_t *message, const char *role) {
    return strcmp(zf_string_at(message, "role"), role) == 0;
}

/* Takes over the message, and what `answer` holds. */
static void add_message(zf_conversation *self, json_t *message, zf_chat_answer answer,
                        const char *field) {
    int64_t index = zf_json_length(self->messages);
    ZF_GROW(self->answers, self->capacity, index + 1);
    self->answers[index] = answer;
    json_array_append_new(self->messages, message);
    self->has_calls |= json_object_get(message, "tool_calls") != NULL;
    if (answer.is_trained && !json_object_get(message, "tool_calls") &&
        zf_is_blank(zf_text_at(message, "content")))
        self->empty_answer = field;
}

static json_t *message_of(const char *role, json_t *content) {
    return json_pack("{s:s, s:o}", "role", role, "content", content);
}

void zf_conversation_add_pair(zf_conversation *conversation, json_t *question, json_t *answer,
                              const char *answer_field) {
    add_message(conversation, message_of("user", question), (zf_chat_answer){0}, NULL);
    add_message(conversation, message_of("assistant", answer), (zf_chat_answer){.is_trained = true},
                answer_field);
}

static bool add_history(zf_conversation *self, const zf_record_fields *fields, zf_error *error) {
    const char *name = fields->names[ZF_ROLE_HISTORY];
    json_t *pairs = zf_list_field(fields, ZF_ROLE_HISTORY, "[question, answer] pairs", error);
    bool read = pairs != NULL;
    for (size_t i = 0; read && i < json_array_size(pairs); i++) {
        json_t *pair = json_array_get(pairs, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        read = (json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer)) ||
               zf_refuse(error, "%s[%zu]: expected [question, answer], found %s", name, i,
                         zf_json_show(pair).text);
        if (read)
            zf_conversation_add_pair(self, json_incref(question), json_incref(answer), name);
    }
    json_decref(pairs);
    return read;
}

bool zf_conversation_begin(zf_conversation *conversation, const zf_record_fields *fields,
                           bool takes_calls, zf_error *error) {
    *conversation = (zf_conversation){
        .messages = json_array(), .variables = json_object(), .takes_calls = takes_calls};
    json_t *system = fields->values[ZF_ROLE_SYSTEM];
    if (system && !zf_expect_text(system, fields->names[ZF_ROLE_SYSTEM], error))
        return false;
    if (system)
        add_message(conversation, message_of("system", json_incref(system)), (zf_chat_answer){0},
                    NULL);
    return !fields->values[ZF_ROLE_HISTORY] || add_history(conversation, fields, error);
}

/* Tables that were saved as JSON have a null for each field that another row has. */
static json_t *member(json_t *object, const char *names) {
    ZF_FOR_EACH_MEMBER (key, member, object)
        if (!json_is_null(member) && zf_is_named(key, names))
            return member;
    return NULL;
}

/* Whether a message, or a part of one, asks to be trained. */
static bool wants_training(json_t *given, bool otherwise) {
    const json_t *flag = member(given, FLAG);
    return flag ? !zf_json_is_off(flag) : otherwise;
}

static void add_part(json_t *parts, zf_span text, bool is_trained) {
    zf_add_item(parts, "{s:s%, s:b}", "text", text.data, (size_t)text.size, "train", is_trained);
}

/* axolotl's ranges count characters, and include their last. Other text is not trained. */
static bool read_ranges(const char *text, const json_t *ranges, json_t *parts, zf_error *error) {
    int64_t passed = 0;
    for (size_t i = 0; i < 2 * json_array_size(ranges); i++) {
        json_t *range = json_array_get(ranges, i / 2);
        const json_t *offset = json_object_get(range, i % 2 ? "end_offset" : "begin_offset");
        if (!json_is_integer(offset) || json_integer_value(offset) < passed - (int64_t)(i % 2))
            return zf_refuse(
                error,
                "train_detail[%zu]: expected a begin_offset and an end_offset after the "
                "range before, found %s",
                i / 2, zf_json_show(range).text);
        const char *start = text;
        for (; *text && passed - (int64_t)(i % 2) < json_integer_value(offset); passed++)
            while ((*++text & 0xc0) == 0x80)
                continue;
        add_part(parts, zf_span_at(start, text - start), i % 2 && wants_training(range, true));
    }
    add_part(parts, zf_span_of(text), false);
    return true;
}

/* A list of {"type": "text", "text": ...}, which may start with a part of reasoning. */
static bool read_parts(json_t *list, zf_chat_answer *answer, bool *reasoning_is_trained,
                       zf_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *part = json_array_get(list, i);
        json_t *text = json_is_string(part) ? part : member(part, CONTENT "|" REASONING);
        if (!json_is_string(text))
            return zf_refuse(error, "content[%zu]: expected a part with a text, found %s", i,
                             zf_json_show(part).text);
        if (!zf_expect_text(text, "content", error))
            return false;
        if (!zf_is_named(zf_text_at(part, "type"), REASONING)) {
            add_part(answer->parts, zf_part_span(text), wants_training(part, answer->is_trained));
            continue;
        }
        json_t *longer =
            json_sprintf("%s%s", zf_part_span(answer->reasoning).data, json_string_value(text));
        json_decref(answer->reasoning);
        answer->reasoning = longer;
        answer->reasons_in_part = true;
        *reasoning_is_trained = wants_training(part, answer->is_trained);
    }
    return true;
}

/* A new string. A tool's result is often an object, and an answer may be a number. */
static json_t *as_text(json_t *content) {
    if (!content || json_is_string(content))
        return content ? json_incref(content) : json_string("");
    char *dumped = json_dumps(content, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *text = json_string(dumped);
    free(dumped);
    return text;
}

static bool is_list_of_parts(json_t *content, const char *role) {
    return json_is_array(content) &&
           (strcmp(role, "tool") != 0 ||
            strcmp(zf_text_at(json_array_get(content, 0), "type"), "text") == 0);
}

static bool has_null_content(json_t *given) {
    return !member(given, CONTENT) && (json_is_null(json_object_get(given, "content")) ||
                                       json_is_null(json_object_get(given, "value")));
}

/* Sets the answer's parts, and the reasoning if that is among them. */
static bool read_content(json_t *given, const char *role, zf_chat_answer *answer,
                         bool *reasoning_is_trained, zf_error *error) {
    json_t *content = member(given, CONTENT);
    if (is_list_of_parts(content, role))
        return read_parts(content, answer, reasoning_is_trained, error);
    if (json_is_object(content) && strcmp(role, "tool") != 0)
        return zf_expect_text(content, "content", error);
    if (!content && !member(given, "tool_calls|function_call") && !has_null_content(given))
        return zf_expect_text(NULL, "content", error);
    json_t *text = as_text(content), *ranges = member(given, "train_detail|training_detail");
    bool read = zf_expect_text(text, "content", error);
    if (read && json_array_size(ranges) > 0)
        read = read_ranges(json_string_value(text), ranges, answer->parts, error);
    else if (read)
        add_part(answer->parts, zf_part_span(text), answer->is_trained);
    json_decref(text);
    return read;
}

/* Returns the parts' text as a new string. They are kept only if some are trained and some not. */
static json_t *join_parts(zf_chat_answer *answer, bool reasoning_is_trained) {
    zf_span_buffer all = {0};
    json_t *kept = json_array();
    if (json_string_length(answer->reasoning) > 0)
        add_part(kept, zf_part_span(answer->reasoning), reasoning_is_trained);
    ZF_FOR_EACH_ITEM (part, answer->parts) {
        zf_span_append(&all, zf_part_span(json_object_get(part, "text")));
        if (!zf_is_blank(zf_text_at(part, "text")))
            json_array_append(kept, part);
    }
    size_t trained = 0;
    ZF_FOR_EACH_ITEM (item, kept)
        trained += zf_flag_at(item, "train");
    answer->is_trained = json_array_size(kept) > 0 ? trained > 0 : answer->is_trained;
    json_decref(answer->parts);
    answer->parts = trained > 0 && trained < json_array_size(kept) ? json_incref(kept) : NULL;
    json_decref(kept);
    json_t *text = json_stringn_nocheck(zf_span_held(&all).data, (size_t)all.size);
    free(all.data);
    return text;
}

/* ShareGPT writes calls as the message's text, after its reasoning if it has any. */
static json_t *take_calls_from_text(json_t *message) {
    zf_span reasoning;
    const char *text = zf_text_at(message, "content");
    const char *rest = strchr("[{", *text) ? text : zf_after_reasoning(text, &reasoning);
    json_t *written = json_string(rest), *calls = zf_read_calls(written);
    json_decref(written);
    json_object_set_new(message, "content", json_stringn(text, (size_t)(rest - text)));
    return calls;
}

static bool is_empty(const json_t *value) {
    return json_array_size(value) + json_object_size(value) + json_string_length(value) == 0;
}

/* False if there are calls that cannot be understood. */
static bool read_calls(zf_conversation *self, json_t *given, json_t *message) {
    json_t *field = member(given, "tool_calls");
    if (is_empty(field))
        field = member(given, "function_call");
    json_object_del(message, "tool_calls");
    bool are_in_text =
        is_empty(field) && zf_is_named(json_string_value(member(given, "role|from")), CALLER);
    self->has_calls_as_text |= are_in_text && !self->takes_calls;
    if (is_empty(field) && !(are_in_text && self->takes_calls))
        return true;
    json_t *calls = are_in_text ? take_calls_from_text(message) : zf_read_calls(field);
    if (json_array_size(calls) > 0)
        json_object_set(message, "tool_calls", calls);
    json_decref(calls);
    return calls != NULL;
}

static const char *role_of(const json_t *speaker) {
    for (int64_t i = 0; json_is_string(speaker) && i < ZF_COUNT(SPEAKERS); i++)
        if (zf_is_named(json_string_value(speaker), SPEAKERS[i].spellings))
            return SPEAKERS[i].role;
    return NULL;
}

const char *zf_message_role(json_t *given) {
    return role_of(member(given, "role|from"));
}

/* The template gets the message's other fields too, as apply_chat_template would pass them. */
static void pass_on_fields(json_t *given, json_t *message) {
    ZF_FOR_EACH_MEMBER (key, value, given)
        if (!json_is_null(value) && !json_object_get(message, key))
            json_object_set(message, key, value);
}

static bool read_message(zf_conversation *self, json_t *given, bool may_be_trained,
                         const char *field, zf_error *error) {
    const char *role = zf_message_role(given);
    if (!role) {
        const json_t *speaker = member(given, "role|from");
        return zf_refuse(
            error, "expected a message whose role is system, user, assistant or tool, found %s",
            zf_json_show(speaker ? speaker : given).text);
    }
    bool is_answer = strcmp(role, "assistant") == 0;
    if (has_null_content(given) && strcmp(role, "system") == 0)
        return true;
    if (has_null_content(given) && strcmp(role, "user") == 0)
        self->empty_question = field;
    json_t *reasoning = member(given, REASONING);
    zf_chat_answer answer = {wants_training(given, true), json_array(),
                             is_answer && json_is_string(reasoning) ? json_incref(reasoning) : NULL,
                             false};
    bool reasoning_is_trained = answer.is_trained;
    bool read = read_content(given, role, &answer, &reasoning_is_trained, error);
    json_t *message = message_of(role, join_parts(&answer, reasoning_is_trained));
    answer.is_trained &= is_answer && may_be_trained;
    if (!is_answer) {
        json_decref(answer.parts);
        json_decref(answer.reasoning);
        answer = (zf_chat_answer){0};
    }
    pass_on_fields(given, message);
    self->is_sharegpt |= member(given, "from") != NULL;
    if (!is_answer)
        json_object_del(message, "tool_calls");
    else if (!read_calls(self, given, message))
        self->broken_call = field;
    add_message(self, message, answer, field);
    return read;
}

bool zf_conversation_add_list(zf_conversation *conversation, const zf_record_fields *fields,
                              zf_record_role role, bool is_trained, zf_error *error) {
    json_t *list = zf_list_field(fields, role, "messages", error);
    bool read = list != NULL;
    for (size_t i = 0; read && i < json_array_size(list); i++)
        read = read_message(conversation, json_array_get(list, i), is_trained, fields->names[role],
                            error) ||
               zf_fail_in(error, "%s[%zu]", fields->names[role], i);
    json_decref(list);
    return read;
}

/* ShareGPT, and OpenAI's older "functions", list functions with nothing around them. */
static bool add_tools(zf_conversation *self, const zf_record_fields *fields, zf_error *error) {
    json_t *given = zf_list_field(fields, ZF_ROLE_TOOLS, "tools", error), *tools = json_array();
    bool wraps = self->is_sharegpt || zf_is_named(fields->names[ZF_ROLE_TOOLS], "functions");
    ZF_FOR_EACH_ITEM (tool, given)
        json_array_append_new(tools, zf_read_tool(tool, wraps));
    if (json_array_size(tools) > 0)
        json_object_set(self->variables, "tools", tools);
    ZF_FOR_EACH_ITEM (message, self->messages) {
        json_t *calls = json_object_get(message, "tool_calls");
        ZF_FOR_EACH_ITEM (call, calls)
            zf_remove_foreign_nulls(call, tools);
    }
    json_decref(tools);
    json_decref(given);
    return given ||
           zf_refuse(error, "%s; give --column tools=none if these are not for the model to call",
                     error->message);
}

bool zf_conversation_add_variables(zf_conversation *conversation, const zf_record_fields *fields,
                                   zf_error *error) {
    json_t *given = fields->values[ZF_ROLE_TEMPLATE_VARIABLES];
    json_t *variables = zf_json_unwrap(given, 0);
    bool is_sound = !given || json_is_object(variables) ||
                    zf_refuse(error, "%s: expected an object, found %s",
                              fields->names[ZF_ROLE_TEMPLATE_VARIABLES], zf_json_show(given).text);
    pass_on_fields(variables, conversation->variables);
    json_decref(variables);
    return is_sound && (!fields->values[ZF_ROLE_TOOLS] || add_tools(conversation, fields, error));
}

/* A new list with a list of results for each call, taken from the tool messages at `*next`, which
 * is moved past them. A lone result that names no call answers them all, so it goes last. */
static json_t *results_by_call(const json_t *calls, const json_t *messages, size_t *next) {
    json_t *lists = json_array();
    size_t first = *next, count = json_array_size(calls);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(lists, json_array());
    while (*next < json_array_size(messages) &&
           zf_message_is_from(json_array_get(messages, *next), "tool"))
        ++*next;
    for (size_t i = first; i < *next; i++) {
        json_t *result = json_array_get(messages, i);
        size_t call = zf_call_of_result(calls, result, *next - first == 1 ? count : i - first);
        json_array_append(json_array_get(lists, call), result);
    }
    return lists;
}

/* The message's text and reasoning stay with its first call. */
static void add_one_by_one(zf_conversation *self, json_t *message, zf_chat_answer answer,
                           const json_t *results) {
    json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *single = i == 0 ? json_copy(message) : message_of("assistant", json_string(""));
        json_object_set_new(single, "tool_calls", json_pack("[O]", json_array_get(calls, i)));
        add_message(self, single,
                    i == 0 ? answer : (zf_chat_answer){.is_trained = answer.is_trained}, NULL);
        const json_t *own = json_array_get(results, i);
        ZF_FOR_EACH_ITEM (item, own)
            add_message(self, json_incref(item), (zf_chat_answer){0}, NULL);
    }
}

bool zf_conversation_separate_calls(zf_conversation *conversation) {
    json_t *messages = conversation->messages;
    zf_chat_answer *answers = conversation->answers;
    conversation->messages = json_array();
    conversation->answers = NULL;
    conversation->capacity = 0;
    bool has_several = false;
    for (size_t next = 0; next < json_array_size(messages);) {
        json_t *message = json_array_get(messages, next);
        zf_chat_answer answer = answers[next++];
        const json_t *calls = json_object_get(message, "tool_calls");
        if (json_array_size(calls) < 2) {
            add_message(conversation, json_incref(message), answer, NULL);
            continue;
        }
        json_t *results = results_by_call(calls, messages, &next);
        add_one_by_one(conversation, message, answer, results);
        json_decref(results);
        has_several = true;
    }
    json_decref(messages);
    free(answers);
    return has_several;
}

zf_span zf_reasoning_of(const zf_conversation *conversation, size_t index) {
    zf_span reasoning = zf_trimmed(zf_part_span(conversation->answers[index].reasoning));
    if (reasoning.size == 0)
        zf_after_reasoning(zf_text_at(json_array_get(conversation->messages, index), "content"),
                           &reasoning);
    return reasoning;
}

void zf_conversation_shorten(zf_conversation *conversation, size_t count) {
    for (size_t i = json_array_size(conversation->messages); i-- > count;) {
        json_decref(conversation->answers[i].parts);
        json_decref(conversation->answers[i].reasoning);
        json_array_remove(conversation->messages, i);
    }
}

void zf_conversation_free(zf_conversation *conversation) {
    zf_conversation_shorten(conversation, 0);
    free(conversation->answers);
    json_decref(conversation->messages);
    json_decref(conversation->variables);
}
