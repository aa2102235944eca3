/* Jinja's filters, and Python's methods of strings and mappings. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"
#include "data/jinja/values.h"

static json_t *text_argument(const zf_call *call, int64_t index) {
    return zf_as_text(call->heap, zf_argument(call, index));
}

static json_t *keep_text(const zf_call *call, const char *text, int64_t size) {
    return zf_heap_keep(call->heap, json_stringn_nocheck(text, (size_t)size));
}

static json_t *as_text(const zf_call *call) {
    return text_argument(call, 0);
}

static json_t *as_list(const zf_call *call) {
    return zf_as_list(call->heap, call->arguments[0]);
}

static json_t *as_integer(const zf_call *call) {
    return zf_heap_keep(call->heap,
                        json_integer(strtoll(json_string_value(as_text(call)), NULL, 10)));
}

static json_t *strip(const zf_call *call) {
    const json_t *subject = as_text(call);
    const char *text = json_string_value(subject), *start = text;
    const char *set = json_string_value(zf_argument(call, 1));
    int64_t whole = (int64_t)json_string_length(subject), size = whole;
    if (set) {
        for (const char *member = set; *member; member++)
            if (*member & 0x80)
                return zf_call_refuse(call);
        start += strspn(text, set);
        for (size -= start - text; size > 0 && start[size - 1] && strchr(set, start[size - 1]);)
            size--;
    } else {
        start = zf_trim(text, &size);
    }
    if (size > 0 && strcmp(call->name, "rstrip") == 0)
        return keep_text(call, text, start + size - text);
    return keep_text(call, start, strcmp(call->name, "lstrip") == 0 ? text + whole - start : size);
}

static json_t *split_text(const zf_call *call, const json_t *most) {
    const json_t *subject = as_text(call), *separator = zf_argument(call, 1);
    size_t step = json_string_length(separator);
    if (step == 0)
        return zf_call_refuse(call);
    json_t *parts = zf_heap_keep(call->heap, json_array());
    const char *at = json_string_value(subject), *end = at + json_string_length(subject), *found;
    for (json_int_t left = most ? json_integer_value(most) : -1;
         left != 0 && !call->heap->has_failed &&
         (found = memmem(at, (size_t)(end - at), json_string_value(separator), step));
         left -= left > 0, at = found + step)
        json_array_append(parts, keep_text(call, at, found - at));
    json_array_append(parts, keep_text(call, at, end - at));
    return parts;
}

static json_t *split(const zf_call *call) {
    return split_text(call, zf_named_argument(call, 2, "maxsplit"));
}

static json_t *replace(const zf_call *call) {
    return zf_joined(call->heap, split_text(call, zf_named_argument(call, 3, "count")),
                     json_string_value(text_argument(call, 2)));
}

static json_t *has_affix(const zf_call *call) {
    if (!json_is_string(call->arguments[0]) || !json_is_string(zf_argument(call, 1)))
        return zf_call_refuse(call);
    const char *text = json_string_value(call->arguments[0]);
    const char *affix = json_string_value(call->arguments[1]);
    return json_boolean(*call->name == 's' ? zf_starts_with(text, affix)
                                           : zf_ends_with(text, affix));
}

static json_t *change_case(const zf_call *call) {
    const json_t *letters = zf_as_list(call->heap, as_text(call));
    json_t *changed = zf_heap_keep(call->heap, json_array());
    for (size_t i = 0; i < json_array_size(letters) && !call->heap->has_failed; i++) {
        int32_t code;
        utf8proc_iterate((const uint8_t *)json_string_value(json_array_get(letters, i)), -1, &code);
        bool is_upper = zf_is_one_of(call->name, i == 0 ? "upper|capitalize" : "upper");
        uint8_t bytes[4];
        int64_t size =
            utf8proc_encode_char(is_upper ? utf8proc_toupper(code) : utf8proc_tolower(code), bytes);
        json_array_append(changed, keep_text(call, (const char *)bytes, size));
    }
    return zf_joined(call->heap, changed, "");
}

static json_t *length(const zf_call *call) {
    return zf_heap_keep(call->heap, json_integer((json_int_t)json_array_size(as_list(call))));
}

static json_t *first_or_last(const zf_call *call) {
    const json_t *list = as_list(call);
    return json_array_get(list, *call->name == 'f' ? 0 : json_array_size(list) - 1);
}

static json_t *reverse(const zf_call *call) {
    json_t *backwards = zf_heap_keep(call->heap, json_integer(-1));
    json_t *arguments[] = {call->arguments[0], NULL, NULL, backwards};
    return zf_call_builtin(zf_jinja_functions, &(zf_call){call->heap, ":", arguments, 4, NULL});
}

/* As a method, its subject is the separator. */
static json_t *join(const zf_call *call) {
    int64_t list = json_is_array(zf_argument(call, 1));
    return zf_joined(call->heap, zf_as_list(call->heap, call->arguments[list]),
                     json_string_value(text_argument(call, 1 - list)));
}

static json_t *or_default(const zf_call *call) {
    json_t *value = call->arguments[0];
    bool wants_truth = zf_is_truthy(zf_named_argument(call, 2, "boolean"));
    return (wants_truth ? zf_is_truthy(value) : value != NULL) ? value : zf_argument(call, 1);
}

static json_t *get(const zf_call *call) {
    if (!json_is_object(call->arguments[0]))
        return zf_call_refuse(call);
    json_t *value = json_object_get(call->arguments[0], json_string_value(zf_argument(call, 1)));
    return value ? value : call->count > 2 ? call->arguments[2] : json_null();
}

static json_t *items(const zf_call *call) {
    json_t *mapping = call->arguments[0], *list = zf_heap_keep(call->heap, json_array());
    if (mapping && !json_is_object(mapping))
        return zf_call_refuse(call);
    for (void *at = json_object_iter(mapping);
         at && zf_heap_charge(call->heap, 2 * (int64_t)ZF_STEP_BYTES);
         at = json_object_iter_next(mapping, at))
        json_array_append_new(
            list, *call->name == 'v'
                      ? json_incref(json_object_iter_value(at))
                      : json_pack("[s, O]", json_object_iter_key(at), json_object_iter_value(at)));
    return list;
}

static json_t *select_items(const zf_call *call) {
    int64_t test_at = zf_ends_with(call->name, "attr") ? 2 : 1;
    const char *test = json_string_value(zf_argument(call, test_at));
    const json_t *list = as_list(call);
    json_t *chosen = zf_heap_keep(call->heap, json_array());
    for (size_t i = 0; i < json_array_size(list) && zf_heap_charge(call->heap, ZF_STEP_BYTES);
         i++) {
        json_t *item = json_array_get(list, i),
               *arguments[] = {item, zf_argument(call, test_at + 1)};
        if (test_at == 2)
            arguments[0] = json_object_get(item, json_string_value(zf_argument(call, 1)));
        const json_t *verdict =
            test ? zf_call_builtin(zf_jinja_tests, &(zf_call){call->heap, test, arguments, 2, NULL})
                 : arguments[0];
        if (zf_is_truthy(verdict) == zf_starts_with(call->name, "select"))
            json_array_append(chosen, item);
    }
    return chosen;
}

static json_t *map_attribute(const zf_call *call) {
    const char *name = json_string_value(json_object_get(call->keywords, "attribute"));
    const json_t *list = as_list(call);
    json_t *values = zf_heap_keep(call->heap, json_array());
    for (size_t i = 0; i < json_array_size(list) && zf_heap_charge(call->heap, ZF_STEP_BYTES); i++)
        if (json_array_append(values, json_object_get(json_array_get(list, i), name)) != 0)
            return zf_call_refuse(call);
    return values;
}

static json_t *to_json(const zf_call *call) {
    const json_t *indent = json_object_get(call->keywords, "indent");
    size_t flags = JSON_INDENT((size_t)json_integer_value(indent));
    if (zf_is_truthy(json_object_get(call->keywords, "sort_keys")))
        flags |= JSON_SORT_KEYS;
    if (json_object_get(call->keywords, "separators") ||
        zf_is_truthy(zf_named_argument(call, 1, "ensure_ascii")))
        return zf_call_refuse(call);
    if (!zf_heap_charge_walk(call->heap, call->arguments[0], true))
        return NULL;
    json_t *text = zf_python_json(call->arguments[0], flags);
    return text ? zf_heap_keep(call->heap, text) : zf_call_refuse(call);
}

const zf_builtin zf_jinja_filters[] = {
    {"trim|strip|lstrip|rstrip", strip},
    {"length|count", length},
    {"startswith|endswith", has_affix},
    {"split", split},
    {"replace", replace},
    {"lower|upper|capitalize", change_case},
    {"string|safe", as_text},
    {"list|keys", as_list},
    {"int", as_integer},
    {"first|last", first_or_last},
    {"reverse", reverse},
    {"join", join},
    {"default|d", or_default},
    {"get", get},
    {"items|values", items},
    {"select|reject|selectattr|rejectattr", select_items},
    {"map", map_attribute},
    {"tojson", to_json},
    {0},
};
