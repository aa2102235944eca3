#include "../support/scratch.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "data/tokenizer/pieces.h"

#define TINY "tests/unit/tiny-tokenizer/tokenizer.json"

/* The tiny tokenizer's ids. */
enum { END, A, B, C, SPACE, NEWLINE, ONE, TWO, AB, BC, AA, SPACE_AB, ONE_TWO, ABC, C3, A9, MASK };

/* Reads JSON that has ' for ". */
static json_t *parse(const char *quoted) {
    char *text = strdup(quoted);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(text, 0, NULL);
    assert_non_null(value);
    free(text);
    return value;
}

/* The tiny tokenizer, with the fields of `changes` laid over it. Its "settings" are the
 * tokenizer_config.json. */
static zf_tokenizer *read_changed(const char *changes, zf_error *error) {
    json_t *file = zf_json_read(TINY, error), *overlay = parse(changes);
    const json_t *settings = json_object_get(overlay, "settings");
    const char *settings_path = scratch_text("tokenizer_config.json", "{}");
    assert_true(!settings || json_dump_file(settings, settings_path, 0) == 0);
    assert_int_equal(json_object_update_recursive(file, overlay), 0);
    const char *path = scratch_path("tokenizer.json");
    assert_int_equal(json_dump_file(file, path, 0), 0);
    json_decref(overlay);
    json_decref(file);
    return zf_tokenizer_open(scratch_path("."), "", NULL, error);
}

/* Frees the tokenizer. */
static zf_ids encode_with(zf_tokenizer *tokenizer, const char *text) {
    zf_error error;
    assert_non_null(tokenizer);
    zf_ids ids = {0};
    assert_true(zf_tokenizer_encode(tokenizer, text, (int64_t)strlen(text), true, &ids, &error));
    zf_tokenizer_free(tokenizer);
    return ids;
}

static zf_ids encode(const char *changes, const char *text) {
    zf_error error;
    return encode_with(read_changed(changes, &error), text);
}

static void assert_same(zf_ids found, const int32_t *expected, int64_t count) {
    assert_int_equal(found.count, count);
    assert_memory_equal(found.items, expected, (size_t)count * sizeof *expected);
    free(found.items);
}

#define assert_ids(changes, text, ...)                                                             \
    assert_same(encode(changes, text), (int32_t[]){__VA_ARGS__},                                   \
                ZF_COUNT(((int32_t[]){__VA_ARGS__})))

static void merges_apply_by_rank_and_then_from_the_left(void **state) {
    (void)state;
    assert_ids("{}", "abc", AB, C);
    assert_ids("{}", "aaa", AA, A);
    assert_ids("{}", "aab ab ab\n", A, AB, SPACE_AB, SPACE_AB, NEWLINE);
}

static void merges_may_be_written_as_pairs(void **state) {
    (void)state;
    assert_ids("{'model': {'merges': [['b', 'c'], ['a', 'b']]}}", "abc", A, BC);
}

static void a_merge_may_join_tokens_that_hold_spaces(void **state) {
    (void)state;
    assert_ids(
        "{'pre_tokenizer': null, 'model': {'vocab': {' ': 20, '  ': 21}, 'merges': ['   ']}}",
        "a  ", A, 21);
}

static void ignore_merges_keeps_a_word_that_is_a_token_whole(void **state) {
    (void)state;
    assert_ids("{'model': {'ignore_merges': true}}", "abc\nabcc", ABC, NEWLINE, AB, C, C);
}

static void a_sequence_of_pre_tokenizers_splits_in_turn(void **state) {
    (void)state;
    assert_ids("{}", "12", ONE_TWO);
    assert_ids("{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
               "{'type': 'Digits', 'individual_digits': true},"
               "{'type': 'Split', 'pattern': {'Regex': '\\\\s'}, 'behavior': 'Isolated'},"
               "{'type': 'ByteLevel', 'use_regex': false}]}}",
               "12 ab", ONE, TWO, SPACE, AB);
}

static void a_prefix_space_is_added_only_where_there_is_none(void **state) {
    (void)state;
    const char *spaced = "{'pre_tokenizer': {'add_prefix_space': true}}";
    assert_ids(spaced, "ab<|end|> ab", SPACE_AB, END, SPACE_AB);
}

static void nfc_composes_a_letter_and_its_accent(void **state) {
    (void)state;
    assert_ids("{'normalizer': {'type': 'NFC'}}", "ae\xcc\x81", A, C3, A9);
}

static void added_tokens_are_found_and_may_swallow_spaces(void **state) {
    (void)state;
    assert_ids("{}", "a <|end|> <mask> b", A, SPACE, END, MASK, SPACE, B);
}

static void the_post_processor_frames_the_text(void **state) {
    (void)state;
    assert_ids("{'post_processor': {'type': 'TemplateProcessing', 'single': ["
               "{'SpecialToken': {'id': 'm'}}, {'Sequence': {'id': 'A'}},"
               "{'SpecialToken': {'id': 'e'}}],"
               "'special_tokens': {'m': {'ids': [16]}, 'e': {'ids': [0]}}}}",
               "c", MASK, C, END);
}

static void leftover_truncation_and_padding_are_ignored(void **state) {
    (void)state;
    const char *left = "{'truncation': {'max_length': 2}, 'padding': {'strategy': {'Fixed': 8}}}";
    assert_ids(left, "ccc", C, C, C);
}

static void a_word_of_a_million_letters_is_merged(void **state) {
    (void)state;
    enum { LETTERS = 1000000 };
    char *word = memset(ZF_NEW(char, LETTERS + 1), 'a', LETTERS);
    zf_ids ids = encode("{}", word);
    assert_int_equal(ids.count, LETTERS / 2);
    for (int64_t i = 0; i < ids.count; i++)
        assert_int_equal(ids.items[i], AA);
    free(ids.items);
    free(word);
}

/* A SentencePiece vocabulary over the tiny one. It has the bytes of U+00F1, and no others. */
#define PIECES(fields)                                                                             \
    "{'added_tokens': [{'content': '<|end|>'}], 'model': {'byte_fallback': true, 'fuse_unk': "     \
    "true,"                                                                                        \
    "'unk_token': '?', 'vocab': {'\u2581': 20, '\u2581ab': 21, '\u2581\u2581': 22, '<0xC3>': 23,"  \
    "'<0xB1>': 24, '?': 25}, 'merges': ['a b', '\u2581 ab', '\u2581 \u2581']}," fields "}"
#define LEGACY                                                                                     \
    "'pre_tokenizer': null, 'normalizer': {'type': 'Sequence', 'normalizers': ["                   \
    "{'type': 'Prepend', 'prepend': '\u2581'},"                                                    \
    "{'type': 'Replace', 'pattern': {'String': ' '}, 'content': '\u2581'}]}"
#define METASPACE(scheme)                                                                          \
    "'pre_tokenizer': {'type': 'Metaspace', 'replacement': '\u2581', 'split': false,"              \
    "'add_prefix_space': null, 'prepend_scheme': '" scheme "'}"

enum { MARK = 20, MARK_AB, TWO_MARKS, BYTE_C3, BYTE_B1, UNKNOWN };

static void a_character_outside_the_vocabulary_falls_back_on_its_bytes(void **state) {
    (void)state;
    assert_ids(PIECES(METASPACE("never")), "a\u00f1\u00e9zc", A, BYTE_C3, BYTE_B1, UNKNOWN, C);
}

static void each_sentencepiece_form_marks_the_start_in_its_own_way(void **state) {
    (void)state;
    const char *text = " ab   ab<|end|>ab";
    assert_ids(PIECES(LEGACY), text, MARK, MARK_AB, TWO_MARKS, MARK_AB, END, MARK_AB);
    assert_ids(PIECES(METASPACE("always")), text, MARK_AB, TWO_MARKS, MARK_AB, END, MARK_AB);
    assert_ids(PIECES(METASPACE("first")), "ab<|end|>ab", MARK_AB, END, AB);
    assert_ids(PIECES(METASPACE("first")), "<|end|>ab", END, AB);
}

static void a_chat_is_split_as_its_class_does_and_its_tokens_are_located(void **state) {
    (void)state;
    zf_error error;
    zf_tokenizer *tokenizer =
        read_changed(PIECES(LEGACY ", 'settings': {'tokenizer_class': 'LlamaTokenizer'}"), &error);
    zf_ids ids = {0}, ends = {0};
    const char *text = "ab \u00f1<|end|>ab";
    assert_true(zf_tokenizer_encode_chat(tokenizer, text, 14, &ids, &ends, &error));
    assert_same(ids, (int32_t[]){MARK_AB, MARK, BYTE_C3, BYTE_B1, END, AB}, 6);
    assert_same(ends, (int32_t[]){2, 3, 4, 5, 12, 14}, 6);
    zf_tokenizer_free(tokenizer);
}

#define BEGINS_WITH_END                                                                            \
    "'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'e': {'ids': [0]}},"      \
    "'single': [{'SpecialToken': {'id': 'e'}}, {'Sequence': {'id': 'A'}}]}"
#define SETTINGS(fields) "'settings': {'bos_token': '<|end|>', 'eos_token': '<mask>', " fields "}"

static void the_settings_add_or_remove_the_tokens_around_a_text(void **state) {
    (void)state;
    assert_ids("{" SETTINGS("'add_bos_token': true, 'add_eos_token': true") "}", "c", END, C, MASK);
    assert_ids("{" BEGINS_WITH_END "," SETTINGS("'add_bos_token': true") "}", "c", END, C);
    assert_ids("{" BEGINS_WITH_END "," SETTINGS("'add_bos_token': null") "}", "c", END, C);
    assert_ids("{" BEGINS_WITH_END "," SETTINGS("'add_bos_token': false") "}", "c", C);
}

/* Most words of this text end inside an added token, where it must not be cut. */
static void a_text_in_pieces_gets_the_ids_of_the_whole(void **state) {
    (void)state;
    enum { COPIES = 2000, PIECE_BYTES = 4001 };
    static const char UNIT[] = "ab   c<|end|><|end|>ab\n<|end|>";
    static char text[COPIES * sizeof UNIT];
    char *end = text;
    for (int i = 0; i < COPIES; i++)
        end = stpcpy(end, UNIT);
    zf_error error;
    zf_pieces pieces = {.tokenizer = read_changed(PIECES(LEGACY "," BEGINS_WITH_END), &error)};
    zf_ids ids = {0};
    int64_t used;
    const char *at = text;
    for (; end - at > PIECE_BYTES; at += used) {
        assert_true(zf_pieces_encode(&pieces, at, PIECE_BYTES, false, &ids, &used, &error));
        assert_true(used > 0);
    }
    assert_true(zf_pieces_encode(&pieces, at, end - at, true, &ids, &used, &error));
    assert_same(encode_with(pieces.tokenizer, text), ids.items, ids.count);
    free(ids.items);
}

static void tokens_that_only_the_settings_add_are_numbered_in_order(void **state) {
    (void)state;
    assert_ids("{'settings': {'added_tokens_decoder': {'18': {'content': '<y>'},"
               "'16': {'content': '<mask>'}, '17': {'content': '<x>'}}}}",
               "<x><y><mask>", 17, 18, MASK);
}

static void a_vocabulary_with_merges_is_read_by_its_class(void **state) {
    (void)state;
    const char *folder = scratch_path("old");
    zf_error error;
    scratch_text("old/vocab.json", "{\"1\": 0, \"2\": 1, \"12\": 2, \"<|endoftext|>\": 3}");
    assert_null(zf_tokenizer_open(folder, "gpt2", NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "merges.txt: cannot open");
    scratch_text("old/merges.txt", "#version: 0.2\r\n1 2\r\n");
    assert_null(zf_tokenizer_open(folder, "llama", NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "tokenizer_class");
    scratch_text("old/added_tokens.json", "{\"<x>\": 4}");
    const char *text = "12<|endoftext|><x>";
    assert_same(encode_with(zf_tokenizer_open(folder, "gpt2", NULL, &error), text),
                (int32_t[]){2, 3, 4}, 3);
    scratch_text("old/tokenizer_config.json",
                 "{\"tokenizer_class\": \"Qwen2Tokenizer\", \"model_max_length\": "
                 "1000000000000000019884624838656}");
    assert_same(encode_with(zf_tokenizer_open(folder, "gpt2", NULL, &error), text),
                (int32_t[]){0, 1, 3, 4}, 4);
}

static void a_binary_tokenizer_model_alone_is_refused(void **state) {
    (void)state;
    zf_error error;
    scratch_text("binary/tokenizer.model", "\n\016");
    assert_true(zf_tokenizer_is_in(scratch_path("binary")));
    assert_null(zf_tokenizer_open(scratch_path("binary"), "llama", NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "does not read tokenizer.model");
}

#define SPLIT(regex, behavior)                                                                     \
    ("{'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '" regex "'},"                      \
     "'behavior': '" behavior "'}}")

static void other_kinds_are_refused_by_name(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{'model': {'type': 'WordLevel'}}", "a WordLevel tokenizer"},
        {"{'model': {'type': 'WordPiece'}}", "WordPiece after the ByteLevel"},
        {"{'model': {'type': null, 'unk_id': 0}}", "a Unigram tokenizer"},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'normalizer': {'type': 'Precompiled'}}", "the Precompiled normalizer"},
        {"{'pre_tokenizer': {'type': 'Whitespace'}}", "the Whitespace pre-tokenizer"},
        {"{'post_processor': {'type': 'Other'}}", "the Other post-processor"},
        {SPLIT("a", "MergedWithNext"), "MergedWithNext"},
        {SPLIT("\\\\w+", "Isolated"), "\\w in the pattern"},
        {SPLIT("[a[b]]", "Isolated"), "[ in the pattern"},
    };
    for (int64_t i = 0; i < ZF_COUNT(CASES); i++) {
        zf_error error;
        assert_null(read_changed(CASES[i][0], &error));
        assert_error(&error, ZF_BAD_INPUT, CASES[i][1]);
        assert_error(&error, ZF_BAD_INPUT, "records work with any model");
    }
}

static void a_damaged_file_is_reported_with_its_key(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{'model': null}", "tokenizer.json: model: expected"},
        {"{'model': {'merges': ['c a']}}", "model.merges"},
        {"{'model': {'merges': [7]}}", "found 7"},
        {"{'added_tokens': [{}]}", "added_tokens"},
        {"{'post_processor': {'type': 'TemplateProcessing'}}", "post_processor.single"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "as cls and as sep"},
        {"{'pre_tokenizer': null, 'model': {'type': 'WordPiece'}}", "unk_token: expected"},
        {"{'normalizer': {'type': 'Replace', 'content': ''}}", "normalizer.pattern"},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "pre_tokenizer.replacement"},
        {SPLIT("(a", "Isolated"), "pattern failed"},
    };
    for (int64_t i = 0; i < ZF_COUNT(CASES); i++) {
        zf_error error;
        assert_null(read_changed(CASES[i][0], &error));
        assert_error(&error, ZF_BAD_INPUT, CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_apply_by_rank_and_then_from_the_left),
        cmocka_unit_test(merges_may_be_written_as_pairs),
        cmocka_unit_test(a_merge_may_join_tokens_that_hold_spaces),
        cmocka_unit_test(ignore_merges_keeps_a_word_that_is_a_token_whole),
        cmocka_unit_test(a_sequence_of_pre_tokenizers_splits_in_turn),
        cmocka_unit_test(a_prefix_space_is_added_only_where_there_is_none),
        cmocka_unit_test(nfc_composes_a_letter_and_its_accent),
        cmocka_unit_test(added_tokens_are_found_and_may_swallow_spaces),
        cmocka_unit_test(the_post_processor_frames_the_text),
        cmocka_unit_test(leftover_truncation_and_padding_are_ignored),
        cmocka_unit_test(a_word_of_a_million_letters_is_merged),
        cmocka_unit_test(a_character_outside_the_vocabulary_falls_back_on_its_bytes),
        cmocka_unit_test(each_sentencepiece_form_marks_the_start_in_its_own_way),
        cmocka_unit_test(a_chat_is_split_as_its_class_does_and_its_tokens_are_located),
        cmocka_unit_test(the_settings_add_or_remove_the_tokens_around_a_text),
        cmocka_unit_test(a_text_in_pieces_gets_the_ids_of_the_whole),
        cmocka_unit_test(tokens_that_only_the_settings_add_are_numbered_in_order),
        cmocka_unit_test(a_vocabulary_with_merges_is_read_by_its_class),
        cmocka_unit_test(a_binary_tokenizer_model_alone_is_refused),
        cmocka_unit_test(other_kinds_are_refused_by_name),
        cmocka_unit_test(a_damaged_file_is_reported_with_its_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
