#include "data/chat/calls.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_text.h"
#include "base/text.h"

enum { SHORT_ID_LETTERS = 9 };

/* A new reference to what a string holds as JSON, or NULL; or to any other value. A string that was
 * encoded twice holds a string. */
static json_t *parsed(json_t *value) {
    json_incref(value);
    while (json_is_string(value)) {
        json_t *inner = zf_json_unwrap(value, JSON_DECODE_ANY);
        json_decref(value);
        value = inner;
    }
    return value;
}

static json_t *read_arguments(json_t *given) {
    bool has_none = !given || json_is_null(given) ||
                    (json_is_string(given) && zf_is_blank(json_string_value(given)));
    return has_none ? json_object() : parsed(given);
}

/* The function's keys keep their order, since some templates print it whole. */
static json_t *read_call(json_t *given) {
    json_t *id = json_object_get(given, "id"), *inner = json_object_get(given, "function");
    json_t *function = json_copy(json_is_object(inner) ? inner : given);
    json_object_del(function, "id");
    json_object_del(function, "type");
    if (!json_object_get(function, "arguments")) { /* as Llama 3 writes a call */
        json_object_set(function, "arguments", json_object_get(function, "parameters"));
        json_object_del(function, "parameters");
    }
    json_t *arguments = read_arguments(json_object_get(function, "arguments"));
    if (json_object_set_new(function, "arguments", arguments) != 0 ||
        !json_is_string(json_object_get(function, "name"))) {
        json_decref(function);
        return NULL;
    }
    return json_pack("{s:O*, s:s, s:o}", "id", json_is_string(id) ? id : NULL, "type", "function",
                     "function", function);
}

static bool add_calls(json_t *calls, json_t *given) {
    json_t *value = parsed(given);
    bool read = json_is_array(value) || json_array_append_new(calls, read_call(value)) == 0;
    for (size_t i = 0; read && i < json_array_size(value); i++)
        read =
            !json_is_array(json_array_get(value, i)) && add_calls(calls, json_array_get(value, i));
    json_decref(value);
    return read;
}

/* LLaMA-Factory's files may have each call between the tags of Hermes and Qwen. */
static bool add_tagged_calls(json_t *calls, const char *text) {
    static const char OPEN[] = "<tool_call>", CLOSE[] = "</tool_call>";
    for (const char *end; *(text += strspn(text, " \t\r\n")); text = end + strlen(CLOSE)) {
        if (!zf_starts_with(text, OPEN) || !(end = strstr(text, CLOSE)))
            return false;
        text += strlen(OPEN);
        json_t *inside = json_stringn_nocheck(text, (size_t)(end - text));
        bool read = add_calls(calls, inside);
        json_decref(inside);
        if (!read)
            return false;
    }
    return true;
}

json_t *zf_read_calls(json_t *given) {
    json_t *calls = json_array();
    if (add_calls(calls, given) || (json_array_size(calls) == 0 && json_is_string(given) &&
                                    add_tagged_calls(calls, json_string_value(given))))
        return calls;
    json_decref(calls);
    return NULL;
}

/* Parquet and Arrow give each tool a null for every parameter that only other tools have. */
static void remove_nulls(json_t *schema) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(schema, next, key, value) {
        if (json_is_null(value) && !zf_is_one_of(key, "default|const"))
            json_object_del(schema, key);
        else
            remove_nulls(value);
    }
}

json_t *zf_read_tool(json_t *given, bool wraps) {
    json_t *tool = parsed(given);
    remove_nulls(tool);
    if (wraps && json_object_get(tool, "name") && !json_object_get(tool, "function"))
        return json_pack("{s:s, s:o}", "type", "function", "function", tool);
    return tool ? tool : json_incref(given);
}

static const json_t *function_of(const json_t *tool) {
    const json_t *function = json_object_get(tool, "function");
    return function ? function : tool;
}

void zf_remove_foreign_nulls(json_t *call, const json_t *tools) {
    const json_t *name = json_object_get(function_of(call), "name"), *known = NULL;
    for (size_t i = 0; i < json_array_size(tools) && !known; i++) {
        const json_t *tool = function_of(json_array_get(tools, i));
        if (json_equal(name, json_object_get(tool, "name")))
            known = json_object_get(json_object_get(tool, "parameters"), "properties");
    }
    json_t *arguments = known ? json_object_get(function_of(call), "arguments") : NULL, *value;
    const char *key;
    void *next;
    json_object_foreach_safe(arguments, next, key, value) {
        if (json_is_null(value) && !json_object_get(known, key))
            json_object_del(arguments, key);
    }
}

static bool suits(const json_t *id, zf_call_form form) {
    size_t letters = 0;
    while (id && isalnum((unsigned char)json_string_value(id)[letters]))
        letters++;
    return id && (!form.has_short_ids ||
                  (letters == SHORT_ID_LETTERS && json_string_length(id) == letters));
}

/* A new list. A missing or unsuitable id is made up from the answer's and the call's numbers. */
static json_t *fitted_calls(const json_t *given, size_t answer, zf_call_form form) {
    json_t *calls = json_deep_copy(given);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        if (!suits(json_object_get(call, "id"), form))
            json_object_set_new(call, "id",
                                json_sprintf("call%05zu", (answer + 1000 * i) % 100000));
        if (!form.has_text_arguments)
            continue;
        char *text = json_dumps(json_object_get(function, "arguments"),
                                JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        zf_set_text(function, "arguments", text);
        free(text);
    }
    return calls;
}

size_t zf_call_of_result(const json_t *calls, const json_t *result, size_t place) {
    const json_t *id = json_object_get(result, "tool_call_id");
    size_t count = json_array_size(calls), index = place < count ? place : count - 1;
    if (!json_equal(id, json_object_get(json_array_get(calls, index), "id")))
        for (size_t i = 0; id && i < count; i++)
            if (json_equal(id, json_object_get(json_array_get(calls, i), "id")))
                index = i;
    return index;
}

void zf_fit_calls(json_t *messages, zf_call_form form) {
    json_t *given = NULL, *fitted = NULL; /* the latest calls */
    for (size_t i = 0, answers = 0, results = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const char *role = zf_string_at(message, "role");
        if (json_object_get(message, "tool_calls")) {
            json_decref(given);
            given = json_incref(json_object_get(message, "tool_calls"));
            fitted = fitted_calls(given, answers, form);
            json_object_set_new(message, "tool_calls", fitted);
            if (form.has_null_content)
                json_object_set_new(message, "content", json_null());
            results = 0;
        } else if (given && strcmp(role, "tool") == 0) {
            json_t *call = json_array_get(fitted, zf_call_of_result(given, message, results++));
            json_object_set(message, "tool_call_id", json_object_get(call, "id"));
        }
        answers += strcmp(role, "assistant") == 0;
    }
    json_decref(given);
}
