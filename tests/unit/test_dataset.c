#include "../support/scratch.h"

#include <stdlib.h>
#include <string.h>

#include "../support/dataset.h"
#include "base/file.h"
#include "base/memory.h"

#define TINY_FOLDER "tests/unit/tiny-tokenizer"

static const zf_model BARE = {.shape.vocab = 256};
static const zf_model TINY = {.shape.vocab = 17, .folder = TINY_FOLDER, .pretrained = true};

static char notes[1024];

static zf_dataset *read_file(const zf_model *model, const char *name, const char *content,
                             zf_error *error) {
    FILE *stream = fmemopen(notes, sizeof notes, "w");
    zf_console console = {.stream = stream, .program = "test"};
    zf_read_options reading = {.model = model, .seq_len = 4};
    zf_dataset *dataset = dataset_of(scratch_text(name, content), &reading, &console, error);
    fclose(stream);
    return dataset;
}

/* `expected` lists each record's ids, and after a "/" any labels of its own: "1 2|3 4 /-100 4|".
 * Frees the dataset. */
static void assert_holds(zf_dataset *dataset, const char *expected) {
    assert_non_null(dataset);
    char found[512];
    FILE *stream = fmemopen(found, sizeof found, "w");
    int64_t tokens = 0;
    for (int64_t i = 0; i < zf_dataset_records(dataset); i++) {
        zf_record record = zf_dataset_record(dataset, i);
        for (int64_t j = 0; j < record.length; j++)
            fprintf(stream, j ? " %d" : "%d", record.ids[j]);
        for (int64_t j = 0; record.labels != record.ids && j < record.length; j++)
            fprintf(stream, j ? " %d" : " /%d", record.labels[j]);
        fputc('|', stream);
        tokens += record.length;
    }
    fclose(stream);
    assert_string_equal(found, expected);
    assert_int_equal(zf_dataset_tokens(dataset), tokens);
    zf_dataset_free(dataset);
}

static void assert_read(const zf_model *model, const char *name, const char *content,
                        const char *expected) {
    zf_error error;
    assert_holds(read_file(model, name, content, &error), expected);
}

static void assert_refused(const zf_model *model, const char *name, const char *content,
                           const char *words) {
    zf_error error;
    assert_null(read_file(model, name, content, &error));
    assert_error(&error, ZF_BAD_INPUT, name);
    assert_error(&error, ZF_BAD_INPUT, words);
}

#define assert_noted(words) assert_non_null(strstr(notes, words))

static void plain_text_is_cut_into_chunks_with_its_newlines(void **state) {
    (void)state;
    assert_read(&TINY, "a.txt", "ab\n\ncc ab", "8 5 5 3|3 11|");
    assert_noted("a.txt: 2 records, 6 tokens");
    assert_read(&TINY, "a.txt", "ab\n\ncc", "8 5 5 3|");
}

static void a_byte_order_mark_and_crlf_change_nothing(void **state) {
    (void)state;
    assert_read(&TINY, "a.txt",
                "\xef\xbb\xbf"
                "c\r\nc",
                "3 5 3|");
    assert_read(&TINY, "a.jsonl", "\xef\xbb\xbf{\"text\": \"cc\"}\r\n\r\n{\"text\": \"bb\"}",
                "3 3|2 2|");
}

static void a_model_from_scratch_trains_on_bytes_and_says_so(void **state) {
    (void)state;
    assert_read(&BARE, "a.jsonl", "{\"text\": \"a\xe2\x80\xa8\"}", "97 226 128 168|");
    assert_noted("trains on bytes");
    assert_refused(&(zf_model){.shape.vocab = 255}, "a.txt", "abc", "vocabulary of 256 or more");
}

static void a_pretrained_model_without_a_tokenizer_takes_only_ids(void **state) {
    (void)state;
    zf_model model = {.shape.vocab = 256, .folder = "tests/unit", .pretrained = true};
    assert_refused(&model, "a.txt", "abc", "tests/unit/tokenizer.json is missing");
    assert_read(&model, "a.jsonl", "{\"input_ids\": [1, 2]}", "1 2|");
}

static void a_token_outside_the_vocabulary_is_an_error(void **state) {
    (void)state;
    zf_model model = {.shape.vocab = 8, .folder = TINY_FOLDER};
    assert_refused(&model, "a.txt", "cab", "id 8, outside the model's vocabulary of 8");
    model.config = json_pack("{s:i}", "eos_token_id", 50256);
    assert_refused(&model, "a.jsonl", "{\"text\": \"c\"}", "end-of-text token has id 50256");
    json_decref(model.config);
}

static void a_document_ends_with_one_trained_end_token(void **state) {
    (void)state;
    zf_model model = TINY;
    model.config = json_pack("{s:[i,i]}", "eos_token_id", 0, 16);
    assert_read(&model, "a.json", "[{\"text\": \"c\"}, {\"text\": \"b<|end|>\"}]", "3 0|2 0|");
    assert_read(&model, "a.jsonl", "{\"text\": \"cccb\"}", "3 3 3 2|2 0|");
    assert_read(&model, "a.jsonl", "{\"text\": \"\", \"id\": 1}\n{\"text\": \"c\"}", "3 0|");
    assert_noted("dropped 1 record ");
    assert_noted("not using [\"id\"]");
    json_decref(model.config);
}

static void the_tokenizer_settings_name_the_end_token_before_the_config(void **state) {
    (void)state;
    zf_bytes file;
    zf_error error;
    assert_true(zf_file_read(TINY_FOLDER "/tokenizer.json", &file, &error));
    scratch_text("model/tokenizer.json", file.data);
    scratch_text("model/tokenizer_config.json", "{\"eos_token\": {\"content\": \"<mask>\"}}");
    zf_model model = {.shape.vocab = 17, .folder = (char *)scratch_path("model")};
    model.config = json_pack("{s:i}", "eos_token_id", 2);
    assert_read(&model, "a.jsonl", "{\"text\": \"c\"}", "3 16|");
    json_decref(model.config);
    free(file.data);
}

static void ids_are_taken_as_they_are_and_losses_are_counted(void **state) {
    (void)state;
    assert_read(&BARE, "a.jsonl",
                "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, 9]}\n"
                "{\"input_ids\": [1, 2, 3, 4, 5], \"labels\": [1, -100, -100, -100, 5]}\n"
                "{\"input_ids\": [7]}\n"
                "{\"input_ids\": [5, 4, 3, 2, 1], \"labels\": null}\n",
                "1 2 3 /-100 -100 9|5 4 3 2|");
    assert_noted("cut 1 record to seq_len (4); the first is at line 4 (record 4)");
    assert_noted("dropped 2 records with nothing to predict; the first is at line 2");
    assert_noted("2 records, 7 tokens, 4 of them trained");
}

static void padding_is_left_out_on_either_side(void **state) {
    (void)state;
    assert_read(&BARE, "a.jsonl",
                "{\"input_ids\": [1, 2, 0], \"attention_mask\": [1, 1, 0]}\n"
                "{\"input_ids\": [0, 0, 0, 1, 2, 0], \"attention_mask\": [0, 0, 0, 1, 1, 1],"
                " \"labels\": [-100, -100, -100, -100, 2, 0]}\n",
                "1 2|1 2 0 /-100 2 0|");
    assert_noted("leaving out the padding");
}

static void a_bad_record_is_named_by_line_field_and_value(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{\"text\": \"ab\"}\n\n{\"text\": {}}", "line 3 (record 2): text: expected a string"},
        {"[\n{\"text\": \"ab\"},\n{\"text\": []}]", "line 3 (record 2): text"},
        {"{\"input_ids\": [1, 256]}", "input_ids[1]: expected an id"},
        {"{\"input_ids\": [1, 2, 3, 4, -100]}", "(0 to 255), found -100"},
        {"[{\"input_ids\": [[1, 2]]}]", "found [1, 2]"},
        {"{\"input_ids\": \"1 2\"}", "expected a list of token ids, found \"1 2\""},
        {"{\"input_ids\": [1, 2], \"labels\": [1, -1]}", "labels[1]: expected -100 or an id"},
        {"{\"input_ids\": [1, 2], \"labels\": [2]}", "each of the 2 input_ids, found 1"},
        {"{\"input_ids\": [1, 0], \"attention_mask\": [1]}", "attention_mask: expected one for"},
        {"{\"text\": \"a\", \"text\": \"b\"}", "duplicate"},
        {"{\"text\": \"ab\"}\n{\"text\": \"a",
         "line 2 (record 2): not valid JSON (is the file cut"},
        {"[{\"text\": \"ab\"}", "cut off"},
        {"[{\"text\": \"ab\"} {\"text\": \"ab\"}]", "expected ',' or ']'"},
        {"[]", "holds no records"},
        {"{\"input_ids\": [1]}", "two tokens or more"},
    };
    for (int64_t i = 0; i < ZF_COUNT(CASES); i++)
        assert_refused(&BARE, "bad.json", CASES[i][0], CASES[i][1]);
}

static void other_formats_are_refused_by_extension_or_content(void **state) {
    (void)state;
    static const char *const CASES[][3] = {
        {"a.json", "[{\"en\": \"a\", \"fr\": \"b\"}]", "the fields [\"en\", \"fr\"]; name them"},
        {"train", "[[1, 2], [3, 4]]", "expected a record such as"},
        {"train", "x\t1\t\tsaid \"a\ny\t0\t*\tb\n", "line 1: cannot tell what to train on"},
        {"a.parquet", "", "does not end as a Parquet file does"},
        {"a.parquet", "version https://git-lfs.github.com/spec/v1\n", "`git lfs pull`"},
        {"a.txt", "PK\x03\x04", "ZIP or Excel is not supported"},
        {"a.tar.gz", "", "tar is not supported"},
        {"a.arrow", "", "Arrow is not supported"},
    };
    for (int64_t i = 0; i < ZF_COUNT(CASES); i++)
        assert_refused(&BARE, CASES[i][0], CASES[i][1], CASES[i][2]);
}

static void prose_is_not_taken_for_a_table_or_for_json(void **state) {
    (void)state;
    static const char *const TEXTS[] = {"Yes, sir.\nNo, sir.\n", "\tOne\n\tTwo\n", "[1] A note",
                                        "{braces} first"};
    for (int64_t i = 0; i < ZF_COUNT(TEXTS); i++) {
        zf_error error;
        zf_dataset *dataset = read_file(&BARE, "corpus", TEXTS[i], &error);
        assert_non_null(dataset);
        assert_int_equal(zf_dataset_record(dataset, 0).ids[0], TEXTS[i][0]);
        zf_dataset_free(dataset);
    }
}

static void json_under_a_text_extension_is_text_with_a_note(void **state) {
    (void)state;
    assert_read(&BARE, "a.txt", "{\"\"}", "123 34 34 125|");
    assert_noted("looks like JSON");
}

static void holding_out_moves_the_last_records(void **state) {
    (void)state;
    zf_error error;
    zf_dataset *dataset = read_file(&TINY, "a.jsonl",
                                    "{\"text\": \"ccccb\"}\n"
                                    "{\"input_ids\": [1, 2], \"labels\": [-100, 2]}\n",
                                    &error);
    assert_null(zf_dataset_hold_out(dataset, 0.9, &error));
    assert_error(&error, ZF_BAD_INPUT, "leaves none to train on");
    assert_holds(zf_dataset_hold_out(dataset, 0.01, &error), "1 2 /-100 2|");
    assert_holds(zf_dataset_hold_out(dataset, 0.5, &error), "3 2|");
    assert_holds(dataset, "3 3 3 3|");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_text_is_cut_into_chunks_with_its_newlines),
        cmocka_unit_test(a_byte_order_mark_and_crlf_change_nothing),
        cmocka_unit_test(a_model_from_scratch_trains_on_bytes_and_says_so),
        cmocka_unit_test(a_pretrained_model_without_a_tokenizer_takes_only_ids),
        cmocka_unit_test(a_token_outside_the_vocabulary_is_an_error),
        cmocka_unit_test(a_document_ends_with_one_trained_end_token),
        cmocka_unit_test(the_tokenizer_settings_name_the_end_token_before_the_config),
        cmocka_unit_test(ids_are_taken_as_they_are_and_losses_are_counted),
        cmocka_unit_test(padding_is_left_out_on_either_side),
        cmocka_unit_test(a_bad_record_is_named_by_line_field_and_value),
        cmocka_unit_test(other_formats_are_refused_by_extension_or_content),
        cmocka_unit_test(prose_is_not_taken_for_a_table_or_for_json),
        cmocka_unit_test(json_under_a_text_extension_is_text_with_a_note),
        cmocka_unit_test(holding_out_moves_the_last_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
