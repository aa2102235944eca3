/* Jinja's filters for strings, and Python's methods of them. */
#include <string.h>
#include <utf8proc.h>

#include "base/json.h"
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

static json_t *as_safe(const zf_call *call) {
    return zf_marked(call->heap,
                     *call->name == 's' ? as_text(call) : zf_escaped(call->heap, as_text(call)));
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* Like zf_trim, for the characters of `set`. */
static const char *trim_set(const zf_call *call, const char *start, int64_t *size,
                            const json_t *set) {
    const char *end = start + *size, *members = json_string_value(set);
    size_t count = json_string_length(set);
    while (start < end && zf_heap_charge(call->heap, (int64_t)count)) {
        const char *next = start + 1;
        while (continues_character(*next))
            next++;
        if (!memmem(members, count, start, (size_t)(next - start)))
            break;
        start = next;
    }
    while (start < end && zf_heap_charge(call->heap, (int64_t)count)) {
        const char *last = end - 1;
        while (last > start && continues_character(*last))
            last--;
        if (!memmem(members, count, last, (size_t)(end - last)))
            break;
        end = last;
    }
    *size = end - start;
    return start;
}

static json_t *strip(const zf_call *call) {
    const json_t *subject = as_text(call), *set = zf_argument(call, 1);
    const char *text = json_string_value(subject);
    int64_t whole = (int64_t)json_string_length(subject), size = whole;
    const char *start =
        json_is_string(set) ? trim_set(call, text, &size, set) : zf_trim(text, &size);
    if (size > 0 && strcmp(call->name, "rstrip") == 0)
        return keep_text(call, text, start + size - text);
    return keep_text(call, start, strcmp(call->name, "lstrip") == 0 ? text + whole - start : size);
}

/* At no more than `most` separators, unless that is negative. */
static json_t *split_at(const zf_call *call, const char *separator, json_int_t most) {
    const json_t *subject = as_text(call);
    if (!separator || !*separator)
        return zf_call_refuse(call);
    size_t step = strlen(separator);
    json_t *parts = zf_heap_keep(call->heap, json_array());
    const char *at = json_string_value(subject), *end = at + json_string_length(subject), *found;
    for (; most != 0 && !call->heap->has_failed &&
           (found = memmem(at, (size_t)(end - at), separator, step));
         most -= most > 0, at = found + step)
        json_array_append(parts, keep_text(call, at, found - at));
    json_array_append(parts, keep_text(call, at, end - at));
    return parts;
}

static json_int_t count_argument(const zf_call *call, int64_t index, const char *keyword) {
    const json_t *count = zf_named_argument(call, index, keyword);
    return count ? json_integer_value(count) : -1;
}

static json_t *split_words(const zf_call *call, json_int_t most) {
    static const char BLANKS[] = " \t\n\v\f\r";
    json_t *words = zf_heap_keep(call->heap, json_array());
    const char *at = json_string_value(as_text(call));
    for (size_t size; *(at += strspn(at, BLANKS)) && !call->heap->has_failed; at += size) {
        size = most-- == 0 ? strlen(at) : strcspn(at, BLANKS);
        json_array_append(words, keep_text(call, at, (int64_t)size));
    }
    return words;
}

static json_t *split(const zf_call *call) {
    const char *separator = json_string_value(zf_named_argument(call, 1, "sep"));
    json_int_t most = count_argument(call, 2, "maxsplit");
    return separator ? split_at(call, separator, most) : split_words(call, most);
}

/* The pieces beyond the last `maxsplit` are put together again. */
static json_t *split_from_right(const zf_call *call) {
    const char *separator = json_string_value(zf_named_argument(call, 1, "sep"));
    json_t *all = split_at(call, separator, -1);
    json_int_t most = count_argument(call, 2, "maxsplit");
    if (!all || most < 0)
        return all;
    json_t *head = zf_heap_keep(call->heap, json_array());
    json_t *parts = zf_heap_keep(call->heap, json_array());
    for (size_t i = 0; i < json_array_size(all); i++)
        json_array_append(i == 0 || json_array_size(all) - i > (size_t)most ? head : parts,
                          json_array_get(all, i));
    json_array_insert(parts, 0, zf_joined(call->heap, head, separator));
    return parts;
}

static json_t *split_lines(const zf_call *call) {
    json_t *lines = split_at(call, "\n", -1);
    if (json_string_length(json_array_get(lines, json_array_size(lines) - 1)) == 0)
        json_array_remove(lines, json_array_size(lines) - 1);
    return lines;
}

static json_t *replace(const zf_call *call) {
    return zf_joined(
        call->heap,
        split_at(call, json_string_value(zf_argument(call, 1)), count_argument(call, 3, "count")),
        json_string_value(text_argument(call, 2)));
}

static json_t *find(const zf_call *call) {
    const json_t *parts = split_at(call, json_string_value(zf_argument(call, 1)), 1);
    json_int_t before =
        (json_int_t)json_array_size(zf_as_list(call->heap, json_array_get(parts, 0)));
    return call->count > 2
               ? zf_call_refuse(call)
               : zf_heap_keep(call->heap, json_integer(json_array_size(parts) > 1 ? before : -1));
}

/* Python takes one affix, or a tuple of them. */
static json_t *has_affix(const zf_call *call) {
    const char *text = json_string_value(call->arguments[0]);
    const json_t *given = zf_argument(call, 1);
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        const char *affix =
            json_string_value(json_is_array(given) ? json_array_get(given, i) : given);
        if (!text || !affix ||
            !zf_heap_charge(call->heap, (int64_t)(strlen(text) + strlen(affix)) + 1))
            return zf_call_refuse(call);
        if (*call->name == 's' ? zf_starts_with(text, affix) : zf_ends_with(text, affix))
            return json_true();
    }
    return json_false();
}

static json_t *remove_affix(const zf_call *call) {
    const char *text = json_string_value(call->arguments[0]);
    const char *affix = json_string_value(zf_argument(call, 1));
    if (!text || !affix)
        return zf_call_refuse(call);
    bool is_prefix = zf_ends_with(call->name, "prefix");
    size_t cut = (is_prefix ? zf_starts_with : zf_ends_with)(text, affix) ? strlen(affix) : 0;
    return keep_text(call, text + (is_prefix ? cut : 0), (int64_t)(strlen(text) - cut));
}

static json_t *change_case(const zf_call *call) {
    const json_t *letters = zf_as_list(call->heap, as_text(call));
    json_t *changed = zf_heap_keep(call->heap, json_array());
    const char *capitalizing = "upper|capitalize|title"; /* the filters that do, at this letter */
    for (size_t i = 0; i < json_array_size(letters) && !call->heap->has_failed; i++) {
        const char *letter = zf_string_in(letters, i);
        int32_t code;
        utf8proc_iterate((const uint8_t *)letter, -1, &code);
        bool is_upper = zf_is_one_of(call->name, capitalizing);
        uint8_t bytes[4];
        int64_t size =
            utf8proc_encode_char(is_upper ? utf8proc_toupper(code) : utf8proc_tolower(code), bytes);
        json_array_append(changed, keep_text(call, (const char *)bytes, size));
        capitalizing = strchr(" \t\n-([{<", *letter) ? "upper|title" : "upper";
    }
    return zf_joined(call->heap, changed, "");
}

static json_t *indent(const zf_call *call) {
    json_t *width = zf_named_argument(call, 1, "width");
    json_t *margin = json_is_string(width) ? width
                                           : zf_repeated(call->heap, keep_text(call, " ", 1),
                                                         width ? json_integer_value(width) : 4);
    json_t *lines = split_at(call, "\n", -1);
    for (size_t i = 0; i < json_array_size(lines) && !call->heap->has_failed; i++) {
        json_t *line = json_array_get(lines, i);
        if (i == 0 ? zf_is_truthy(zf_named_argument(call, 2, "first"))
                   : zf_is_truthy(line) || zf_is_truthy(zf_named_argument(call, 3, "blank")))
            json_array_set(lines, i, zf_concatenated(call->heap, margin, line));
    }
    return zf_joined(call->heap, lines, "\n");
}

/* Only the plainest fields: "{}" as in the method, or else "%s" as in the filter. */
static json_t *format(const zf_call *call) {
    const char *field = strstr(json_string_value(as_text(call)), "{}") ? "{}" : "%s";
    json_t *parts = split_at(call, field, -1);
    if (zf_json_length(parts) != call->count)
        return zf_call_refuse(call);
    for (int64_t i = 1; i < call->count; i++) {
        json_t *part = json_array_get(parts, (size_t)i);
        json_array_set(parts, (size_t)i, zf_concatenated(call->heap, call->arguments[i], part));
    }
    return zf_joined(call->heap, parts, "");
}

const zf_builtin zf_jinja_string_filters[] = {
    {"trim|strip|lstrip|rstrip", strip},
    {"startswith|endswith", has_affix},
    {"removeprefix|removesuffix", remove_affix},
    {"split", split},
    {"rsplit", split_from_right},
    {"splitlines", split_lines},
    {"replace", replace},
    {"find", find},
    {"lower|upper|capitalize|title", change_case},
    {"indent", indent},
    {"format", format},
    {"string", as_text},
    {"safe|escape|e", as_safe},
    {0},
};
