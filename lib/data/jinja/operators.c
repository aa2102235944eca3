/* Jinja's operators, functions and tests. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/text.h"
#include "data/jinja/values.h"

enum { LONGEST_RANGE = 100000 };

static bool is(const zf_call *call, const char *names) {
    return zf_is_one_of(call->name, names);
}

static json_t *make_list(const zf_call *call) {
    json_t *list = zf_heap_keep(call->heap, json_array());
    for (int64_t i = 0; i < call->count; i++)
        json_array_append(list, call->arguments[i] ? call->arguments[i] : json_null());
    return zf_heap_charge_walk(call->heap, list, false) ? list : NULL;
}

static bool add_entry(zf_heap *heap, json_t *mapping, const json_t *key, json_t *value) {
    return zf_heap_charge(heap, ZF_STEP_BYTES + (int64_t)json_string_length(key)) &&
           json_object_set_nocheck(mapping, zf_as_key(heap, key), value) == 0;
}

/* From keys and values in turn, from another mapping or from a list of pairs. */
static json_t *make_mapping(const zf_call *call) {
    json_t *mapping = zf_heap_keep(call->heap, json_object());
    json_t *only = call->count == 1 ? call->arguments[0] : NULL;
    if (call->count == 1 && !json_is_array(only) && json_object_update(mapping, only) != 0)
        return zf_call_refuse(call);
    ZF_FOR_EACH_ITEM (pair, only)
        if (json_array_size(pair) != 2 ||
            !add_entry(call->heap, mapping, json_array_get(pair, 0), json_array_get(pair, 1)))
            return zf_call_refuse(call);
    for (int64_t i = 0; i + 1 < call->count; i += 2)
        if (!add_entry(call->heap, mapping, call->arguments[i], call->arguments[i + 1]))
            return zf_call_refuse(call);
    json_object_update(mapping, call->keywords);
    if (!zf_heap_charge_walk(call->heap, mapping, false))
        return NULL;
    return is(call, "namespace") ? zf_marked(call->heap, mapping) : mapping;
}

/* In Jinja `schema.items` is the method of that name, and so is `schema['items']` if there is no
 * such key. All that a template can tell of a method is that it is defined and true. */
static json_t *member(const json_t *mapping, const char *key, bool prefers_method) {
    json_t *value = json_object_get(mapping, key);
    return strcmp(key, "items") == 0 && (prefers_method || !value) ? json_true() : value;
}

static json_t *subscript(const zf_call *call) {
    json_t *subject = call->arguments[0], *key = call->arguments[1];
    if (!subject)
        return zf_call_refuse(call);
    if (json_is_object(subject) && (json_is_string(key) || json_is_integer(key)))
        return member(subject, zf_as_key(call->heap, key), *call->name == '.');
    if (!json_is_integer(key) || !(json_is_array(subject) || json_is_string(subject)))
        return NULL;
    const json_t *list = zf_as_list(call->heap, subject);
    size_t index = (size_t)json_integer_value(key);
    return json_array_get(list,
                          json_integer_value(key) < 0 ? json_array_size(list) + index : index);
}

static int64_t bound(const json_t *given, int64_t size, int64_t step, int64_t otherwise) {
    if (!json_is_integer(given))
        return otherwise;
    int64_t index = json_integer_value(given), lowest = step < 0 ? -1 : 0;
    return zf_max(lowest, zf_min(index < 0 ? index + size : index, size + lowest));
}

static json_t *slice(const zf_call *call) {
    const json_t *list = zf_as_list(call->heap, call->arguments[0]), *stride = zf_argument(call, 3);
    int64_t size = zf_json_length(list), step = stride ? json_integer_value(stride) : 1;
    if (step == 0 || step < -LONGEST_RANGE || step > LONGEST_RANGE)
        return zf_call_refuse(call);
    int64_t end = bound(call->arguments[2], size, step, step < 0 ? -1 : size);
    json_t *part = zf_heap_keep(call->heap, json_array());
    for (int64_t i = bound(call->arguments[1], size, step, step < 0 ? size - 1 : 0);
         step < 0 ? i > end : i < end; i += step)
        json_array_append(part, json_array_get(list, (size_t)i));
    zf_heap_charge(call->heap, (int64_t)(json_array_size(part) * sizeof(json_t *)));
    return json_is_string(call->arguments[0]) ? zf_joined(call->heap, part, "") : part;
}

static json_t *concatenate(const zf_call *call) {
    return zf_concatenated(call->heap, call->arguments[0], call->arguments[1]);
}

static bool is_small(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) > INT32_MIN &&
           json_integer_value(value) < INT32_MAX;
}

static json_t *calculate_reals(const zf_call *call, double a, double b) {
    json_t *result = json_real(is(call, "+")   ? a + b
                               : is(call, "-") ? a - b
                               : is(call, "*") ? a * b
                                               : a / b);
    return result ? zf_heap_keep(call->heap, result) : zf_call_refuse(call);
}

/* Division of integers rounds down, as in Python. */
static json_t *calculate(const zf_call *call) {
    const json_t *left = zf_argument(call, 0), *right = zf_argument(call, 1);
    int64_t a = json_integer_value(left), b = json_integer_value(right);
    if (is(call, "negative") && is_small(left))
        return zf_heap_keep(call->heap, json_integer(-a));
    if (is(call, "negative") && json_is_real(left))
        return zf_heap_keep(call->heap, json_real(-json_real_value(left)));
    if (is(call, "*") && json_is_string(left) && json_is_integer(right))
        return zf_repeated(call->heap, call->arguments[0], b);
    if (json_is_number(left) && json_is_number(right) && !is(call, "//|%") &&
        (is(call, "/") || json_is_real(left) || json_is_real(right)))
        return calculate_reals(call, json_number_value(left), json_number_value(right));
    if (!is_small(left) || !is_small(right) || (b == 0 && is(call, "//|%")))
        return zf_call_refuse(call);
    if (b == 0 || !is(call, "//|%"))
        return zf_heap_keep(call->heap,
                            json_integer(is(call, "*") ? a * b : a + (is(call, "+") ? b : -b)));
    int64_t rest = (a % b + b) % b;
    return zf_heap_keep(call->heap, json_integer(is(call, "%") ? rest : (a - rest) / b));
}

static json_t *add(const zf_call *call) {
    json_t *a = call->arguments[0], *b = call->arguments[1];
    zf_heap *heap = call->heap;
    if (json_is_string(a) && json_is_string(b))
        return zf_is_marked(heap, a) || zf_is_marked(heap, b)
                   ? zf_marked(heap,
                               zf_concatenated(heap, zf_escaped(heap, a), zf_escaped(heap, b)))
                   : concatenate(call);
    if (!json_is_array(a) || !json_is_array(b))
        return calculate(call);
    json_t *both = json_copy(a);
    json_array_extend(both, b);
    return zf_heap_keep(call->heap, both);
}

static json_t *negate(const zf_call *call) {
    return json_boolean(!zf_is_truthy(zf_argument(call, 0)));
}

static json_t *range(const zf_call *call) {
    const json_t *last = zf_argument(call, call->count > 1), *stride = zf_argument(call, 2);
    int64_t start = call->count > 1 ? json_integer_value(call->arguments[0]) : 0;
    int64_t end = json_integer_value(last), step = stride ? json_integer_value(stride) : 1;
    for (int64_t i = 0; i < call->count; i++)
        if (!is_small(call->arguments[i]))
            return zf_call_refuse(call);
    if (step == 0 || llabs(end - start) > LONGEST_RANGE)
        return zf_call_refuse(call);
    json_t *list = zf_heap_keep(call->heap, json_array());
    for (int64_t i = start; step < 0 ? i > end : i < end; i += step)
        json_array_append(list, zf_heap_keep(call->heap, json_integer(i)));
    return list;
}

static json_t *raise_exception(const zf_call *call) {
    return zf_heap_fail(call->heap, "%s",
                        json_string_value(zf_as_text(call->heap, zf_argument(call, 0))));
}

static json_t *format_now(const zf_call *call) {
    char text[128] = "";
    strftime(text, sizeof text, json_string_value(zf_as_text(call->heap, zf_argument(call, 0))),
             call->heap->now);
    return zf_heap_keep(call->heap, json_string(text));
}

const zf_builtin zf_jinja_functions[] = {
    {".|[", subscript},
    {"+", add},
    {"not", negate},
    {"~", concatenate},
    {"-|*|/|//|%|negative", calculate},
    {":", slice},
    {"[]", make_list},
    {"{}|dict|namespace", make_mapping},
    {"range", range},
    {"raise_exception", raise_exception},
    {"strftime_now", format_now},
    {0},
};

static bool is_numeric(const json_t *value) {
    return json_is_number(value) || json_is_boolean(value);
}

static double number_of(const json_t *value) {
    return json_is_true(value) ? 1 : json_number_value(value);
}

static bool are_equal(zf_heap *heap, json_t *a, const json_t *b) {
    if (!zf_heap_charge_walk(heap, a, true))
        return false;
    return is_numeric(a) && is_numeric(b) ? number_of(a) == number_of(b)
                                          : a == b || json_equal(a, b);
}

static json_t *equals(const zf_call *call) {
    json_t *a = zf_argument(call, 0), *b = zf_argument(call, 1);
    if (*call->name == 's')
        return json_boolean(a == b); /* true, false and none exist only once */
    return json_boolean(are_equal(call->heap, a, b) != (*call->name == '!' || *call->name == 'n'));
}

static json_t *compares(const zf_call *call) {
    const json_t *a = zf_argument(call, 0), *b = zf_argument(call, 1);
    bool are_texts = json_is_string(a) && json_is_string(b);
    if (!are_texts && !(is_numeric(a) && is_numeric(b)))
        return zf_call_refuse(call);
    double excess = are_texts ? (double)strcmp(json_string_value(a), json_string_value(b))
                              : number_of(a) - number_of(b);
    return json_boolean(is(call, excess < 0   ? "<|<=|lt|le"
                                 : excess > 0 ? ">|>=|gt|ge"
                                              : "<=|>=|le|ge"));
}

static json_t *is_in(const zf_call *call) {
    json_t *item = zf_argument(call, 0), *whole = zf_argument(call, 1);
    if (json_is_string(whole) && !json_is_string(item))
        return zf_call_refuse(call);
    if (json_is_object(whole))
        return json_boolean((json_object_get(whole, zf_as_key(call->heap, item)) != NULL) ==
                            is(call, "in"));
    bool is_found =
        json_is_string(whole) && memmem(json_string_value(whole), json_string_length(whole),
                                        json_string_value(item), json_string_length(item));
    const json_t *list = json_is_string(whole) ? NULL : zf_as_list(call->heap, whole);
    ZF_FOR_EACH_ITEM (each, list)
        is_found |= are_equal(call->heap, item, each);
    return json_boolean(is_found == is(call, "in"));
}

static json_t *has_type(const zf_call *call) {
    static const char *const TESTS[] = {
        [JSON_OBJECT] = "defined|mapping|iterable|sequence",
        [JSON_ARRAY] = "defined|iterable|sequence",
        [JSON_STRING] = "defined|string|iterable|sequence",
        [JSON_INTEGER] = "defined|number|integer",
        [JSON_REAL] = "defined|number|float",
        [JSON_TRUE] = "defined|number|boolean|true",
        [JSON_FALSE] = "defined|number|boolean|false",
        [JSON_NULL] = "defined|none",
    };
    const json_t *value = zf_argument(call, 0);
    return json_boolean(
        is(call, value ? TESTS[json_typeof(value)] : "undefined|iterable|sequence"));
}

static json_t *has_parity(const zf_call *call) {
    if (!json_is_integer(zf_argument(call, 0)))
        return zf_call_refuse(call);
    return json_boolean((json_integer_value(call->arguments[0]) % 2 == 0) == is(call, "even"));
}

const zf_builtin zf_jinja_tests[] = {
    {"==|!=|eq|ne|equalto|sameas", equals},
    {"defined|undefined|none|string|mapping|iterable|sequence|number|integer|float|boolean|true|"
     "false",
     has_type},
    {"in|not in", is_in},
    {"<|<=|>|>=|lt|le|gt|ge", compares},
    {"even|odd", has_parity},
    {0},
};
