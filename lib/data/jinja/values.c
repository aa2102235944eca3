#include "data/jinja/values.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

enum { FREE_BYTES = 64 << 20, BYTES_A_GIVEN_BYTE = 256, BYTES_A_VALUE = 512, BYTES_A_VISIT = 16 };

#define INTEGER_KEY "\xff"

json_t *zf_heap_fail(zf_heap *heap, const char *format, ...) {
    if (heap->has_failed)
        return NULL;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    zf_refuse(heap->error, "line %" PRId64 ": %s", heap->line, message);
    heap->has_failed = true;
    return NULL;
}

/* Few renderings exceed the basic allowance, so only then is the variables' size added to it. */
void zf_heap_overdraw(zf_heap *heap, int64_t bytes) {
    if (heap->given) {
        int64_t left = heap->allowance;
        heap->allowance = INT64_MAX;
        zf_heap_charge_walk(heap, heap->given, true);
        heap->allowance = left + BYTES_A_GIVEN_BYTE * (INT64_MAX - heap->allowance);
        heap->given = NULL;
    }
    if (bytes > heap->allowance)
        zf_heap_fail(heap, "runs on without end, " ZF_OVER_LIMIT("%d MiB of work"),
                     FREE_BYTES >> 20);
    else
        heap->allowance -= bytes;
}

static bool walk(zf_heap *heap, json_t *value, bool reads_text, int depth) {
    if (depth > ZF_DEEPEST_TEMPLATE)
        zf_heap_fail(heap, "a value is " ZF_TOO_DEEP, ZF_DEEPEST_TEMPLATE);
    /* Written out, a value may be indented by its depth. */
    zf_heap_charge(
        heap, BYTES_A_VISIT +
                  (reads_text ? BYTES_A_VISIT * depth + (int64_t)json_string_length(value) : 0));
    for (size_t i = 0; i < json_array_size(value) && !heap->has_failed; i++)
        walk(heap, json_array_get(value, i), reads_text, depth + 1);
    for (void *at = json_object_iter(value);
         at && zf_heap_charge(heap, (int64_t)json_object_iter_key_len(at));
         at = json_object_iter_next(value, at))
        walk(heap, json_object_iter_value(at), reads_text, depth + 1);
    return !heap->has_failed;
}

bool zf_heap_charge_walk(zf_heap *heap, json_t *value, bool reads_text) {
    return walk(heap, value, reads_text, 0);
}

zf_heap zf_heap_open(json_t *variables, const struct tm *now, zf_error *error) {
    return (zf_heap){json_array(), NULL, FREE_BYTES, variables, now, .error = error};
}

json_t *zf_heap_keep(zf_heap *heap, json_t *value) {
    zf_heap_charge(heap, BYTES_A_VALUE + (int64_t)json_string_length(value) +
                             (int64_t)(json_array_size(value) * sizeof(json_t *)));
    return json_array_append_new(heap->kept, value) == 0 ? value : NULL;
}

const zf_builtin *zf_find_builtin(const zf_builtin *table, const char *name) {
    for (; table->names; table++)
        if (zf_is_one_of(name, table->names))
            return table;
    return NULL;
}

json_t *zf_apply_builtin(const zf_builtin *row, const zf_call *call) {
    int64_t bytes = ZF_STEP_BYTES;
    for (int64_t i = 0; i < call->count; i++)
        if (json_is_string(call->arguments[i]))
            bytes += (int64_t)json_string_length(call->arguments[i]);
    if (!zf_heap_charge(call->heap, bytes))
        return NULL;
    return row ? row->apply(call)
               : zf_heap_fail(call->heap, "zf's Jinja has no \"%s\"", call->name);
}

json_t *zf_call_refuse(const zf_call *call) {
    return zf_heap_fail(call->heap, "\"%s\" cannot take %s and %s", call->name,
                        zf_json_show(zf_argument(call, 0)).text,
                        zf_json_show(zf_argument(call, 1)).text);
}

bool zf_is_truthy(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

/* As repr() has it: the fewest digits that give the number back, and an exponent only far from 1.
 */
static void write_real(FILE *stream, double number) {
    char text[32];
    int decimals = 0;
    do
        snprintf(text, sizeof text, "%.*e", decimals, number);
    while (strtod(text, NULL) != number && ++decimals < DBL_DECIMAL_DIG);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        fputs(text, stream);
    else
        fprintf(stream, "%.*f", decimals > exponent ? decimals - exponent : 1, number);
}

/* Copies the string, the number or the other character at `at`, and returns its end. */
static char *respell(FILE *stream, char *at) {
    char *end = at + 1;
    if (*at == '"') {
        for (; *end != '"'; end += 1 + (*end == '\\'))
            for (int i = 2; zf_starts_with(end, "\\u") && i < 6; i++)
                end[i] = (char)tolower((unsigned char)end[i]);
        end++;
    } else if (isdigit((unsigned char)*at)) {
        end = at + strspn(at, "0123456789");
        if (*end == '.' || *end == 'e') {
            char *after;
            write_real(stream, strtod(at, &after));
            return after;
        }
    }
    fwrite(at, 1, (size_t)(end - at), stream);
    return end;
}

json_t *zf_python_json(const json_t *value, size_t flags) {
    char *dumped = json_dumps(value, flags | JSON_ENCODE_ANY), *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    ZF_REQUIRE(stream);
    for (char *at = dumped; at && *at;)
        at = respell(stream, at);
    fclose(stream);
    json_t *spelt = dumped ? json_stringn_nocheck(text, size) : NULL;
    free(dumped);
    free(text);
    return spelt;
}

static void write_quoted(FILE *stream, const char *text) {
    static const char PLAIN[] = "\n\r\t\\", ESCAPED[] = "nrt\\";
    char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    fputc(quote, stream);
    for (const char *at = text; *at; at++) {
        const char *plain = strchr(PLAIN, *at);
        if (plain || *at == quote)
            fprintf(stream, "\\%c", plain ? ESCAPED[plain - PLAIN] : quote);
        else
            fprintf(stream, iscntrl((unsigned char)*at) ? "\\x%02x" : "%c", *at);
    }
    fputc(quote, stream);
}

/* As Python's repr() does. */
static void write_value(FILE *stream, json_t *value) {
    const char *comma = "";
    if (json_is_array(value) || json_is_object(value)) {
        fputc(json_is_array(value) ? '[' : '{', stream);
        for (size_t i = 0; i < json_array_size(value); i++, comma = ", ") {
            fputs(comma, stream);
            write_value(stream, json_array_get(value, i));
        }
        for (void *at = json_object_iter(value); at;
             at = json_object_iter_next(value, at), comma = ", ") {
            fputs(comma, stream);
            json_t *key = zf_key_value(json_object_iter_key(at));
            write_value(stream, key);
            json_decref(key);
            fputs(": ", stream);
            write_value(stream, json_object_iter_value(at));
        }
        fputc(json_is_array(value) ? ']' : '}', stream);
    } else if (json_is_string(value)) {
        write_quoted(stream, json_string_value(value));
    } else if (json_is_real(value)) {
        write_real(stream, json_real_value(value));
    } else if (json_is_integer(value)) {
        fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (value) {
        fputs(json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False", stream);
    }
}

json_t *zf_as_text(zf_heap *heap, json_t *value) {
    if (json_is_string(value))
        return value;
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    ZF_REQUIRE(stream);
    if (zf_heap_charge_walk(heap, value, true))
        write_value(stream, value);
    fclose(stream);
    json_t *printed = json_stringn_nocheck(text, size);
    free(text);
    return zf_heap_keep(heap, printed);
}

const char *zf_as_key(zf_heap *heap, const json_t *value) {
    if (!json_is_integer(value))
        return json_string_value(value);
    char key[32];
    snprintf(key, sizeof key, INTEGER_KEY "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return json_string_value(zf_heap_keep(heap, json_string_nocheck(key)));
}

json_t *zf_key_value(const char *key) {
    return *key == *INTEGER_KEY ? json_integer(strtoll(key + 1, NULL, 10))
                                : json_string_nocheck(key);
}

json_t *zf_as_list(zf_heap *heap, json_t *value) {
    if (json_is_array(value))
        return value;
    if (value && !json_is_string(value) && !json_is_object(value))
        zf_heap_fail(heap, "expected a list, found %s", zf_json_show(value).text);
    json_t *list = zf_heap_keep(heap, json_array());
    if (!zf_heap_charge(heap, ZF_STEP_BYTES *
                                  (int64_t)(json_object_size(value) + json_string_length(value))))
        return list;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        json_array_append_new(list, zf_key_value(json_object_iter_key(at)));
    const char *text = json_string_value(value);
    for (size_t start = 0, end = 1; end <= json_string_length(value); end++) {
        if ((text[end] & 0xc0) == 0x80)
            continue;
        json_array_append_new(list, json_stringn_nocheck(text + start, end - start));
        start = end;
    }
    return list;
}

json_t *zf_joined(zf_heap *heap, const json_t *list, const char *separator) {
    json_t *texts = zf_heap_keep(heap, json_array());
    int64_t size = 0, gap = (int64_t)strlen(separator);
    for (size_t i = 0; i < json_array_size(list) && !heap->has_failed; i++) {
        json_t *item = zf_as_text(heap, json_array_get(list, i));
        json_array_append(texts, item);
        size += (int64_t)json_string_length(item) + (i > 0 ? gap : 0);
    }
    if (!zf_heap_charge(heap, size + BYTES_A_VISIT * zf_json_length(texts)))
        return zf_heap_keep(heap, json_string(""));
    char *text = ZF_NEW(char, size), *to = text;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *item = json_array_get(texts, i);
        to = mempcpy(to, separator, i > 0 ? (size_t)gap : 0);
        to = mempcpy(to, json_string_value(item), json_string_length(item));
    }
    json_t *joined = json_stringn_nocheck(text, (size_t)size);
    free(text);
    return zf_heap_keep(heap, joined);
}

json_t *zf_concatenated(zf_heap *heap, json_t *left, json_t *right) {
    const json_t *a = zf_as_text(heap, left), *b = zf_as_text(heap, right);
    size_t size = json_string_length(a) + json_string_length(b);
    char *text = ZF_NEW(char, (int64_t)size + 1);
    memcpy(mempcpy(text, json_string_value(a), json_string_length(a)), json_string_value(b),
           json_string_length(b));
    json_t *both = json_stringn_nocheck(text, size);
    free(text);
    return zf_heap_keep(heap, both);
}

json_t *zf_repeated(zf_heap *heap, json_t *text, int64_t times) {
    json_t *copies = zf_heap_keep(heap, json_array());
    for (int64_t i = 0; i < times && zf_heap_charge(heap, ZF_STEP_BYTES); i++)
        json_array_append(copies, text);
    return zf_joined(heap, copies, "");
}

/* The mark goes on a copy, which is kept, so that no other value can come to have its address. */
json_t *zf_marked(zf_heap *heap, json_t *value) {
    json_t *copy = zf_heap_keep(heap, json_copy(value));
    uintptr_t address = (uintptr_t)copy;
    if (!heap->marked)
        heap->marked = zf_heap_keep(heap, json_object());
    json_object_setn_nocheck(heap->marked, (const char *)&address, sizeof address, json_true());
    return copy;
}

bool zf_is_marked(const zf_heap *heap, const json_t *value) {
    uintptr_t address = (uintptr_t)value;
    return heap->marked && json_object_getn(heap->marked, (const char *)&address, sizeof address);
}

json_t *zf_escaped(zf_heap *heap, json_t *text) {
    static const char SIGNS[] = "&<>'\"";
    static const char *const ENTITIES[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    int64_t most = (int64_t)(json_string_length(text) * strlen(ENTITIES[0]));
    if (zf_is_marked(heap, text) || !zf_heap_charge(heap, most))
        return text;
    char *escaped = ZF_NEW(char, most + 1), *to = escaped;
    for (const char *at = json_string_value(text); *at; at++) {
        const char *sign = strchr(SIGNS, *at);
        to = sign ? stpcpy(to, ENTITIES[sign - SIGNS]) : mempcpy(to, at, 1);
    }
    json_t *result = json_string_nocheck(escaped);
    free(escaped);
    return zf_heap_keep(heap, result);
}
