#include "data/tokenizer/normalizer.h"

#include "base/bounds.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/rewrite.h"

/* Unicode's four normal forms. */

typedef struct {
    bool composes, is_compatible; /* the C and the K of NFKC */
} normal_form;

enum { LONGEST_DECOMPOSITION = 18, COMBINING_CLASSES = 256 };

static void decompose(normal_form form, zf_span text, zf_ids *codes) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.is_compatible ? UTF8PROC_COMPAT : 0);
    codes->count = 0;
    for (int64_t at = 0; at < text.size;) {
        int32_t code, parts[LONGEST_DECOMPOSITION];
        at += utf8proc_iterate((const uint8_t *)text.data + at, text.size - at, &code);
        int64_t count = utf8proc_decompose_char(code, parts, ZF_COUNT(parts), options, NULL);
        ZF_REQUIRE(count > 0 && count <= ZF_COUNT(parts));
        zf_ids_add_all(codes, &(zf_ids){.items = parts, .count = count});
    }
}

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort. utf8proc's own takes quadratic time on a long run of marks. */
static void sort_marks(int32_t *marks, int64_t count) {
    int64_t starts[COMBINING_CLASSES + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (int i = 0; i < COMBINING_CLASSES; i++)
        starts[i + 1] += starts[i];
    int32_t *sorted = ZF_NEW(int32_t, count);
    for (int64_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, (size_t)count * sizeof *marks);
    free(sorted);
}

static void order_marks(zf_ids *codes) {
    for (int64_t start = 0, end = 0; start < codes->count; start = ++end) {
        while (end < codes->count && combining_class(codes->items[end]) != 0)
            end++;
        if (end - start > 1)
            sort_marks(codes->items + start, end - start);
    }
}

static void append_codes(normal_form form, int32_t *codes, int64_t count, zf_span_buffer *result) {
    if (form.composes)
        count = utf8proc_normalize_utf32(codes, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    char bytes[4];
    for (int64_t i = 0; i < count; i++)
        zf_span_append(result, zf_spell_code(codes[i], bytes));
}

/* U+11A7 composes with nothing, but utf8proc 2.8 loses it after a Hangul syllable. */
static zf_span normalized(normal_form form, zf_span text, zf_ids *codes, zf_span_buffer *result) {
    decompose(form, text, codes);
    order_marks(codes);
    result->size = 0;
    for (int64_t start = 0, end = 1; start < codes->count; start = end++) {
        while (end < codes->count && codes->items[end] != 0x11a7)
            end++;
        append_codes(form, codes->items + start, end - start, result);
    }
    return zf_span_held(result);
}

static int64_t end_of_run(zf_span text, int64_t at, bool ascii) {
    while (at < text.size && ((unsigned char)text.data[at] < 0x80) == ascii)
        at++;
    return at;
}

/* The text itself, or its normal form in `result`, which must be empty. An ASCII character never
 * combines with what precedes it, so each run of other characters is normalized alone, with the one
 * before it. */
static zf_span to_normal_form(normal_form form, zf_span text, zf_rewrite *result) {
    if (end_of_run(text, 0, true) == text.size)
        return text;
    zf_ids codes = {0};
    zf_span_buffer buffer = {0};
    for (int64_t at = 0, end; at < text.size; at = end) {
        int64_t start = end_of_run(text, at, true);
        end = end_of_run(text, start, false);
        start -= start > at;
        zf_span run = zf_span_part(text, start, end),
                normal = normalized(form, run, &codes, &buffer);
        bool is_same = normal.size == run.size && zf_span_starts_with(normal, run);
        zf_rewrite_keep(result, zf_span_part(text, at, is_same ? end : start));
        if (!is_same)
            zf_rewrite_replace(result, run, normal);
    }
    free(buffer.data);
    free(codes.items);
    return zf_rewrite_result(result);
}

/* The steps */

/* Each of several replacements could double a text. NFKD makes one character 11 times as long. */
enum { MOST_GROWTH = 32, FREE_GROWTH_BYTES = 1024 };

enum { SPELLING_BYTES = 6 }; /* a character between two spaces */

typedef struct zf_normal_step {
    /* Gets text that is not empty, and an empty `result`. */
    bool (*apply)(struct zf_normal_step *step, zf_span *text, zf_error *error);
    normal_form form;
    bool strips_left, strips_right;
    zf_span (*respell)(zf_span character, char bytes[static SPELLING_BYTES]);
    zf_pattern *pattern;
    zf_span content;
    zf_rewrite result;
    int64_t most_bytes; /* of the result; a step may stop past them */
} normal_step;

static bool add_step(zf_normalizer *normalizer, normal_step step) {
    ZF_APPEND(normalizer->steps, normalizer->count, normalizer->capacity, step);
    return true;
}

static bool apply_form(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    *text = to_normal_form(step->form, *text, &step->result);
    return true;
}

static bool read_form(void *stage, const json_t *part, zf_error *error) {
    (void)error;
    const char *name = zf_text_at(part, "type");
    return add_step(stage,
                    (normal_step){apply_form, .form = {strchr(name, 'C'), strchr(name, 'K')}});
}

static bool apply_to_characters(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    for (int64_t at = 0, next; at < text->size; at = next) {
        next = zf_step_character(*text, at, +1);
        zf_span character = zf_span_part(*text, at, next);
        char bytes[SPELLING_BYTES];
        zf_rewrite_replace(&step->result, character, step->respell(character, bytes));
    }
    *text = zf_rewrite_result(&step->result);
    return true;
}

/* U+0130 is the one letter whose lower case is two characters. */
static zf_span in_lower_case(zf_span character, char bytes[static SPELLING_BYTES]) {
    int32_t code = zf_code_at(character, 0);
    return code == 0x130 ? zf_span_of("i\u0307") : zf_spell_code(utf8proc_tolower(code), bytes);
}

static bool read_lowercase(void *stage, const json_t *part, zf_error *error) {
    (void)part, (void)error;
    return add_step(stage, (normal_step){apply_to_characters, .respell = in_lower_case});
}

static zf_span cleaned(zf_span character, char bytes[static SPELLING_BYTES]) {
    int32_t code = zf_code_at(character, 0);
    utf8proc_category_t category = utf8proc_category(code);
    bool is_control = category >= UTF8PROC_CATEGORY_CC && code != '\t' && code != '\n' &&
                      code != '\r'; /* or for formatting, or for private use */
    if (is_control || code == 0xfffd)
        return zf_span_of("");
    return zf_is_space(code) ? zf_spell_code(' ', bytes) : character;
}

static zf_span with_ideographs_apart(zf_span character, char bytes[static SPELLING_BYTES]) {
    static const int32_t BLOCKS[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    int32_t code = zf_code_at(character, 0);
    for (int64_t i = 0; i < ZF_COUNT(BLOCKS) && code >= BLOCKS[i][0]; i++) {
        if (code > BLOCKS[i][1])
            continue;
        memset(bytes, ' ', SPELLING_BYTES);
        return zf_span_at(bytes, zf_spell_code(code, bytes + 1).size + 2);
    }
    return character;
}

static zf_span without_accents(zf_span character, char bytes[static SPELLING_BYTES]) {
    int32_t code = zf_code_at(character, 0);
    return utf8proc_category(code) == UTF8PROC_CATEGORY_MN ? zf_span_of("")
                                                           : zf_spell_code(code, bytes);
}

/* Accents go with the case, unless strip_accents says otherwise. */
static bool read_bert(void *stage, const json_t *part, zf_error *error) {
    const json_t *strips = json_object_get(part, "strip_accents");
    bool lowers = zf_flag_at(part, "lowercase");
    if (zf_flag_at(part, "clean_text"))
        add_step(stage, (normal_step){apply_to_characters, .respell = cleaned});
    if (zf_flag_at(part, "handle_chinese_chars"))
        add_step(stage, (normal_step){apply_to_characters, .respell = with_ideographs_apart});
    if (json_is_boolean(strips) ? json_is_true(strips) : lowers) {
        add_step(stage, (normal_step){.apply = apply_form}); /* NFD */
        add_step(stage, (normal_step){apply_to_characters, .respell = without_accents});
    }
    return !lowers || read_lowercase(stage, part, error);
}

static bool apply_prepend(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    zf_rewrite_replace(&step->result, zf_span_part(*text, 0, 1), step->content);
    zf_rewrite_keep(&step->result, *text);
    *text = zf_rewrite_result(&step->result);
    return true;
}

static bool read_prepend(void *stage, const json_t *part, zf_error *error) {
    const json_t *content = json_object_get(part, "prepend");
    if (!json_is_string(content))
        return zf_part_damaged(error, "normalizer.prepend", "a string", content);
    return add_step(stage, (normal_step){apply_prepend, .content = zf_part_span(content)});
}

static bool apply_replace(normal_step *step, zf_span *text, zf_error *error) {
    for (int64_t done = 0, start, end;
         done < text->size && step->result.text.size <= step->most_bytes; done = end) {
        if (!zf_pattern_find(step->pattern, *text, done, &start, &end, error))
            return false;
        if (start == end && start < text->size)
            return zf_part_refuse(error, "a Replace normalizer whose pattern matches empty text");
        zf_rewrite_keep(&step->result, zf_span_part(*text, done, start));
        if (start < end)
            zf_rewrite_replace(&step->result, zf_span_part(*text, start, end), step->content);
    }
    *text = zf_rewrite_result(&step->result);
    return true;
}

static bool read_replace(void *stage, const json_t *part, zf_error *error) {
    const json_t *content = json_object_get(part, "content");
    if (!json_is_string(content))
        return zf_part_damaged(error, "normalizer.content", "a string", content);
    normal_step step = {apply_replace, .content = zf_part_span(content),
                        .pattern = zf_pattern_read(part, "normalizer.pattern", error)};
    return step.pattern && add_step(stage, step);
}

static bool apply_strip(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    int64_t start = 0, end = text->size;
    while (step->strips_left && zf_is_space(zf_code_at(*text, start)))
        start = zf_step_character(*text, start, +1);
    while (step->strips_right && end > start &&
           zf_is_space(zf_code_at(*text, zf_step_character(*text, end, -1))))
        end = zf_step_character(*text, end, -1);
    *text = zf_span_part(*text, start, end);
    return true;
}

static bool read_strip(void *stage, const json_t *part, zf_error *error) {
    (void)error;
    return add_step(stage, (normal_step){apply_strip, .strips_left = zf_flag_at(part, "strip_left"),
                                         .strips_right = zf_flag_at(part, "strip_right")});
}

static const zf_part_type TYPES[] = {
    {"BertNormalizer", read_bert}, {"NFC", read_form},        {"NFD", read_form},
    {"NFKC", read_form},           {"NFKD", read_form},       {"Lowercase", read_lowercase},
    {"Prepend", read_prepend},     {"Replace", read_replace}, {"Strip", read_strip},
};

bool zf_normalizer_read(zf_normalizer *normalizer, const json_t *part, zf_error *error) {
    const zf_part_kind kind = {"normalizer", "normalizers", TYPES, ZF_COUNT(TYPES)};
    return zf_part_read(&kind, part, normalizer, error);
}

bool zf_normalize(zf_normalizer *normalizer, zf_span *text, zf_error *error) {
    int64_t most_bytes = FREE_GROWTH_BYTES + MOST_GROWTH * text->size;
    for (int64_t i = 0; i < normalizer->count && text->size > 0; i++) {
        normal_step *step = &normalizer->steps[i];
        zf_rewrite_clear(&step->result);
        step->most_bytes = most_bytes;
        if (!step->apply(step, text, error))
            return false;
        if (text->size > most_bytes)
            return zf_refuse(
                error,
                "the tokenizer's normalizer makes a text " ZF_OVER_LIMIT("%d times its size"),
                MOST_GROWTH);
    }
    return true;
}

void zf_normalizer_free(zf_normalizer *normalizer) {
    for (int64_t i = 0; i < normalizer->count; i++) {
        zf_pattern_free(normalizer->steps[i].pattern);
        zf_rewrite_free(&normalizer->steps[i].result);
    }
    free(normalizer->steps);
}
