#include "data/tokenizer/pre_tokenizer.h"

#include <stdlib.h>

#include "base/text.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/rewrite.h"

/* ByteLevel's own pattern, which tokenizer.json does not spell out. */
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* BERT's: each mark of punctuation, which all of ASCII's symbols count as, and the words between.
 */
#define PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"
#define BERT_PATTERN "[" PUNCTUATION "]|[^\\s" PUNCTUATION "]+"

typedef enum { NEVER, AT_THE_START, ALWAYS } prefix_rule;

typedef struct zf_split_step {
    zf_span space;      /* how a space is written, in a step that adds or replaces them */
    prefix_rule prefix; /* when a piece that does not begin with a space gets one */
    bool replaces_spaces, splits_before_spaces;
    zf_pattern *pattern; /* NULL leaves a piece whole */
    bool drops_matches, drops_gaps;
    bool ends_with_matches; /* a match stays with the gap before it */
    zf_rewrite rewritten;
} split_step;

static bool add_step(zf_pre_tokenizer *pre_tokenizer, split_step step, zf_error *error) {
    ZF_APPEND(pre_tokenizer->steps, pre_tokenizer->count, pre_tokenizer->capacity, step);
    return !pre_tokenizer->is_byte_level ||
           zf_part_refuse(error, "a pre-tokenizer that follows ByteLevel");
}

static bool is_on_by_default(const json_t *part, const char *key) {
    return !json_equal(json_object_get(part, key), json_false());
}

static bool read_byte_level(void *stage, const json_t *part, zf_error *error) {
    zf_pre_tokenizer *pre_tokenizer = stage;
    split_step step = {.space = zf_span_of(" "),
                       .prefix = zf_flag_at(part, "add_prefix_space") ? ALWAYS : NEVER};
    if (is_on_by_default(part, "use_regex") &&
        !(step.pattern = zf_pattern_compile(GPT2_PATTERN, error)))
        return false;
    pre_tokenizer->is_byte_level = add_step(pre_tokenizer, step, error);
    return pre_tokenizer->is_byte_level;
}

/* Older files have add_prefix_space in place of prepend_scheme, and no "split". */
static bool read_metaspace(void *stage, const json_t *part, zf_error *error) {
    const json_t *replacement = json_object_get(part, "replacement");
    const json_t *written = json_object_get(part, "prepend_scheme");
    const char *scheme = written ? zf_part_span(written).data : "always";
    if (json_string_length(replacement) == 0)
        return zf_part_damaged(error, "pre_tokenizer.replacement", "a character", replacement);
    if (!zf_is_one_of(scheme, "always|first|never"))
        return zf_part_damaged(error, "pre_tokenizer.prepend_scheme", "always, first or never",
                               written);
    split_step step = {.space = zf_part_span(replacement),
                       .replaces_spaces = true,
                       .splits_before_spaces = is_on_by_default(part, "split")};
    if (is_on_by_default(part, "add_prefix_space") && strcmp(scheme, "never") != 0)
        step.prefix = strcmp(scheme, "first") == 0 ? AT_THE_START : ALWAYS;
    return add_step(stage, step, error);
}

static bool read_digits(void *stage, const json_t *part, zf_error *error) {
    const char *source = zf_flag_at(part, "individual_digits") ? "\\p{N}" : "\\p{N}+";
    split_step step = {.pattern = zf_pattern_compile(source, error)};
    return step.pattern && add_step(stage, step, error);
}

static bool read_split(void *stage, const json_t *part, zf_error *error) {
    const char *behavior = zf_text_at(part, "behavior");
    bool removes = strcmp(behavior, "Removed") == 0, inverts = zf_flag_at(part, "invert");
    bool merges = strcmp(behavior, "MergedWithPrevious") == 0 && !inverts;
    if (!removes && !merges && strcmp(behavior, "Isolated") != 0)
        return zf_part_refuse(error, "the Split behavior \"%s\"", behavior);
    split_step step = {.pattern = zf_pattern_read(part, "pre_tokenizer.pattern", error),
                       .drops_matches = removes && !inverts,
                       .drops_gaps = removes && inverts,
                       .ends_with_matches = merges};
    return step.pattern && add_step(stage, step, error);
}

static bool read_bert(void *stage, const json_t *part, zf_error *error) {
    (void)part;
    split_step step = {.pattern = zf_pattern_compile(BERT_PATTERN, error), .drops_gaps = true};
    return step.pattern && add_step(stage, step, error);
}

static const zf_part_type TYPES[] = {
    {"BertPreTokenizer", read_bert}, {"ByteLevel", read_byte_level}, {"Digits", read_digits},
    {"Metaspace", read_metaspace},   {"Split", read_split},
};

bool zf_pre_tokenizer_read(zf_pre_tokenizer *pre_tokenizer, const json_t *part, zf_error *error) {
    const zf_part_kind kind = {"pre-tokenizer", "pretokenizers", TYPES, ZF_COUNT(TYPES)};
    return zf_part_read(&kind, part, pre_tokenizer, error);
}

static bool split_at_matches(const split_step *step, zf_span text, zf_sink next, zf_error *error) {
    for (int64_t done = 0, from = 0; done < text.size;) {
        int64_t start, end;
        if (!zf_pattern_find(step->pattern, text, from, &start, &end, error))
            return false;
        int64_t cut = step->ends_with_matches ? done : start;
        if (!(step->drops_gaps || zf_sink_put(next, zf_span_part(text, done, cut), error)) ||
            !(step->drops_matches || zf_sink_put(next, zf_span_part(text, cut, end), error)))
            return false;
        done = end;
        from = start < end ? end : end + 1; /* or an empty match would be found for ever */
        while (!zf_span_is_boundary(text, from))
            from++;
    }
    return true;
}

static bool split_before_spaces(const split_step *step, zf_span text, zf_sink next,
                                zf_error *error) {
    for (int64_t start = 0, end; start < text.size; start = end) {
        end = zf_span_find(text, start + 1, step->space);
        if (!zf_sink_put(next, zf_span_part(text, start, end), error))
            return false;
    }
    return true;
}

static zf_span with_spaces(split_step *step, zf_span piece, bool is_first) {
    bool adds = (step->prefix == ALWAYS || (step->prefix == AT_THE_START && is_first)) &&
                !zf_span_starts_with(piece, zf_span_of(" ")) &&
                !zf_span_starts_with(piece, step->space);
    if (!adds && !step->replaces_spaces)
        return piece;
    zf_rewrite *result = &step->rewritten;
    zf_rewrite_clear(result);
    if (adds)
        zf_rewrite_replace(result, zf_span_part(piece, 0, 1), step->space);
    for (int64_t start = 0, end; start < piece.size; start = end + 1) {
        end = step->replaces_spaces ? zf_span_find(piece, start, zf_span_of(" ")) : piece.size;
        zf_rewrite_keep(result, zf_span_part(piece, start, end));
        if (end < piece.size)
            zf_rewrite_replace(result, zf_span_part(piece, end, end + 1), step->space);
    }
    return zf_rewrite_result(result);
}

typedef struct {
    zf_pre_tokenizer *pre_tokenizer;
    int64_t step;
    const char *start; /* of the piece that this step splits */
    bool is_first;     /* that piece begins the text */
    zf_sink words;
} position;

static bool apply_step(void *context, zf_span piece, zf_error *error) {
    const position *here = context;
    zf_pre_tokenizer *pre_tokenizer = here->pre_tokenizer;
    split_step *step = &pre_tokenizer->steps[here->step];
    bool is_first = here->is_first && piece.data == here->start;
    piece = with_spaces(step, piece, is_first);
    position after = {pre_tokenizer, here->step + 1, piece.data, is_first, here->words};
    zf_sink next = after.step < pre_tokenizer->count ? (zf_sink){apply_step, &after} : here->words;
    if (step->splits_before_spaces)
        return split_before_spaces(step, piece, next, error);
    return step->pattern ? split_at_matches(step, piece, next, error)
                         : zf_sink_put(next, piece, error);
}

bool zf_pre_tokenize(zf_pre_tokenizer *pre_tokenizer, zf_span text, bool is_first, zf_sink words,
                     zf_error *error) {
    position first = {pre_tokenizer, 0, text.data, is_first, words};
    return zf_sink_put(pre_tokenizer->count > 0 ? (zf_sink){apply_step, &first} : words, text,
                       error);
}

void zf_pre_tokenizer_free(zf_pre_tokenizer *pre_tokenizer) {
    for (int64_t i = 0; i < pre_tokenizer->count; i++) {
        zf_pattern_free(pre_tokenizer->steps[i].pattern);
        zf_rewrite_free(&pre_tokenizer->steps[i].rewritten);
    }
    free(pre_tokenizer->steps);
}
