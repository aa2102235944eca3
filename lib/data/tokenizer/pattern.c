#include "data/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/text.h"

/* A sound pattern backs over a long run of spaces, but a few times and not without end. */
enum { FREE_STEPS = 1000000, STEPS_A_BYTE = 16 };

struct zf_pattern {
    zf_span literal; /* if there is no `code` */
    pcre2_code *code;
    bool is_native; /* compiled to machine code */
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

/* Unicode's White_Space. PCRE2's \s also takes U+180E, which left that set in Unicode 6.3. */
#define SPACES "\\t-\\r\\x85\\p{Z}"

/* What stands for a construct outside and inside a [class]; NULL where it is refused. */
typedef struct {
    const char *construct, *outside, *inside;
} difference;

static const difference DIFFERENCES[] = {
    {"\\s", "[" SPACES "]", SPACES},
    {"\\S", "[^" SPACES "]", NULL},
    {"\\w", NULL, NULL}, /* Oniguruma's words include marks */
    {"\\W", NULL, NULL},
    {"\\b", NULL, NULL},
    {"\\B", NULL, NULL},
    {"\\h", NULL, NULL}, /* a hexadecimal digit there, a blank here */
    {"\\H", NULL, NULL},
    {"[", "[", NULL}, /* classes nest and intersect there */
    {"&&", "&&", NULL},
    {"{,", NULL, "{,"},   /* a repeat there, text here */
    {"(?m", NULL, "(?m"}, /* lets "." match a newline there */
};

static const difference *difference_at(const char *at) {
    for (int64_t i = 0; i < ZF_COUNT(DIFFERENCES); i++)
        if (zf_starts_with(at, DIFFERENCES[i].construct))
            return &DIFFERENCES[i];
    return NULL;
}

static bool translate(const char *source, zf_span_buffer *result, zf_error *error) {
    bool in_class = false;
    for (const char *at = source; *at;) {
        zf_span read = zf_span_at(at, at[0] == '\\' && at[1] ? 2 : 1), written = read;
        const difference *found = difference_at(at);
        if (found) {
            const char *replacement = in_class ? found->inside : found->outside;
            if (!replacement)
                return zf_part_refuse(error, "%s in the pattern %s", found->construct, source);
            read = zf_span_of(found->construct);
            written = zf_span_of(replacement);
        }
        zf_span_append(result, written);
        in_class = *at == '[' || (in_class && *at != ']');
        at += read.size;
    }
    return true;
}

static bool fail_with(zf_error *error, int code) {
    if (code == PCRE2_ERROR_MATCHLIMIT)
        return zf_refuse(
            error, "a search with the tokenizer's pattern is " ZF_OVER_LIMIT("%d steps a byte"),
            STEPS_A_BYTE);
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    return zf_refuse(error, "the tokenizer's pattern failed: %s", (char *)cause);
}

static pcre2_code *compile(zf_span source, zf_error *error) {
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.data, (size_t)source.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &cause, &offset, NULL);
    if (!code)
        fail_with(error, cause);
    return code;
}

zf_pattern *zf_pattern_compile(const char *source, zf_error *error) {
    zf_span_buffer translated = {0};
    pcre2_code *code =
        translate(source, &translated, error) ? compile(zf_span_held(&translated), error) : NULL;
    free(translated.data);
    if (!code)
        return NULL;
    zf_pattern *pattern = ZF_NEW(zf_pattern, 1);
    *pattern = (zf_pattern){
        .code = code,
        .is_native = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0,
        .match = pcre2_match_data_create(1, NULL),
        .limits = pcre2_match_context_create(NULL),
    };
    ZF_REQUIRE(pattern->match && pattern->limits);
    return pattern;
}

zf_pattern *zf_pattern_read(const json_t *part, const char *key, zf_error *error) {
    const json_t *written = json_object_get(part, "pattern");
    if (*zf_text_at(written, "Regex"))
        return zf_pattern_compile(zf_text_at(written, "Regex"), error);
    zf_span literal = zf_part_span(json_object_get(written, "String"));
    if (literal.size == 0) {
        zf_part_damaged(error, key, "a String or a Regex", written);
        return NULL;
    }
    zf_pattern *pattern = ZF_NEW(zf_pattern, 1);
    pattern->literal = literal;
    return pattern;
}

bool zf_pattern_find(zf_pattern *pattern, zf_span text, int64_t from, int64_t *start, int64_t *end,
                     zf_error *error) {
    if (!pattern->code) {
        *start = zf_span_find(text, from, pattern->literal);
        *end = *start < text.size ? *start + pattern->literal.size : text.size;
        return true;
    }
    pcre2_set_match_limit(
        pattern->limits,
        (uint32_t)zf_min(FREE_STEPS + STEPS_A_BYTE * (text.size - from), UINT32_MAX));
    /* Checking the encoding would read the rest of the text again for every match. */
    int result = (pattern->is_native ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.data, (size_t)text.size, (size_t)from, PCRE2_NO_UTF_CHECK,
        pattern->match, pattern->limits);
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(pattern->match);
    *start = result >= 0 ? (int64_t)ends[0] : text.size;
    *end = result >= 0 ? (int64_t)ends[1] : text.size;
    return result >= 0 || result == PCRE2_ERROR_NOMATCH || fail_with(error, result);
}

zf_pattern_version zf_pattern_unicode_version(void) {
    zf_pattern_version version;
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version.text);
    return version;
}

void zf_pattern_free(zf_pattern *pattern) {
    if (!pattern)
        return;
    pcre2_match_context_free(pattern->limits);
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}
