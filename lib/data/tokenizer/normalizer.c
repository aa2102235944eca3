#include "data/tokenizer/normalizer.h"

#include "base/bounds.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/forms.h"
#include "data/tokenizer/pattern.h"

/* Each of several replacements could double a text. NFKD makes one character 11 times as long. */
enum { MOST_GROWTH = 32, FREE_GROWTH_BYTES = 1024 };

typedef struct zf_normal_step {
    /* Gets text that is not empty, and an empty `result`. */
    bool (*apply)(struct zf_normal_step *step, zf_span *text, zf_error *error);
    zf_form form;
    bool strips_left, strips_right;
    zf_pattern *pattern;
    zf_span content;
    zf_rewrite result;
    int64_t most_bytes; /* of the result; a step may stop past them */
} normal_step;

static bool add_step(zf_normalizer *normalizer, normal_step step) {
    normalizer->steps =
        zf_grow(normalizer->steps, &normalizer->capacity, normalizer->count + 1, sizeof step);
    normalizer->steps[normalizer->count++] = step;
    return true;
}

static bool apply_form(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    *text = zf_form_apply(step->form, *text, &step->result);
    return true;
}

static bool read_form(void *stage, const json_t *part, zf_error *error) {
    (void)error;
    const char *name = zf_part_text(part, "type");
    return add_step(stage,
                    (normal_step){apply_form, .form = {strchr(name, 'C'), strchr(name, 'K')}});
}

/* U+0130 is the one letter whose lower case is two characters. */
static bool apply_lowercase(normal_step *step, zf_span *text, zf_error *error) {
    (void)error;
    for (int64_t at = 0, next; at < text->size; at = next) {
        next = zf_step_character(*text, at, +1);
        int32_t code = zf_code_at(*text, at);
        char bytes[4];
        zf_rewrite_replace(&step->result, zf_span_part(*text, at, next),
                           code == 0x130 ? zf_span_of("i\u0307")
                                         : zf_spell_code(utf8proc_tolower(code), bytes));
    }
    *text = zf_rewrite_result(&step->result);
    return true;
}

static bool read_lowercase(void *stage, const json_t *part, zf_error *error) {
    (void)part, (void)error;
    return add_step(stage, (normal_step){.apply = apply_lowercase});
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
    return add_step(stage,
                    (normal_step){apply_strip, .strips_left = zf_part_flag(part, "strip_left"),
                                  .strips_right = zf_part_flag(part, "strip_right")});
}

static const zf_part_type TYPES[] = {
    {"NFC", read_form},
    {"NFD", read_form},
    {"NFKC", read_form},
    {"NFKD", read_form},
    {"Lowercase", read_lowercase},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {"Strip", read_strip},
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
            return zf_fail(
                error, ZF_BAD_INPUT,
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
