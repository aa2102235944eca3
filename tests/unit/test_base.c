#include "../support/scratch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

static zf_error error;

static void assert_owned_text(char *found, const char *expected) {
    assert_string_equal(found, expected);
    free(found);
}

static void assert_reads_as(const void *stored, int64_t size, const char *expected) {
    zf_bytes text;
    assert_true(
        zf_file_read_text(scratch_bytes("text", stored, size), ZF_LARGEST_FILE, &text, &error));
    assert_int_equal(text.size, strlen(expected));
    assert_owned_text(text.data, expected);
}

static void text_reads_the_same_however_it_was_saved(void **state) {
    (void)state;
    assert_reads_as("\xef\xbb\xbf"
                    "a\r\n\xc3\xa9",
                    8, "a\n\xc3\xa9");
    assert_reads_as("\xff\xfe"
                    "a\0\r\0\n\0\xe9\0",
                    10, "a\n\xc3\xa9");
    assert_reads_as("\xfe\xff\0a\0\n\0\xe9", 8, "a\n\xc3\xa9");
}

static void text_in_another_encoding_is_refused_with_its_line(void **state) {
    (void)state;
    zf_bytes text;
    assert_false(
        zf_file_read_text(scratch_text("latin", "one\ncaf\xe9\n"), ZF_LARGEST_FILE, &text, &error));
    assert_error(&error, ZF_BAD_INPUT, "latin: line 2: byte 0xe9");
}

static void a_new_file_replaces_nothing_until_it_is_committed(void **state) {
    (void)state;
    const char *path = scratch_text("kept", "old");
    zf_new_file file;
    zf_bytes found;
    for (int commits = 0; commits <= 1; commits++) {
        assert_true(zf_new_file_open(&file, path, &error));
        char *temporary = zf_copy_text(file.temporary_path);
        fputs("new", file.stream);
        if (commits)
            assert_true(zf_new_file_commit(&file, &error));
        zf_new_file_discard(&file);
        assert_false(zf_path_exists(temporary));
        free(temporary);
        assert_true(zf_file_read(path, &found, &error));
        assert_owned_text(found.data, commits ? "new" : "old");
    }
}

static void a_relative_path_is_taken_against_its_folder(void **state) {
    (void)state;
    assert_owned_text(zf_path_absolute("/jobs", "./a/b.txt"), "/jobs/a/b.txt");
    assert_owned_text(zf_path_absolute("/", "b"), "/b");
    assert_owned_text(zf_path_absolute("/jobs", "."), "/jobs");
    assert_owned_text(zf_path_absolute("/jobs", "/b"), "/b");
}

static void bf16_rounds_to_nearest_even_and_keeps_nan(void **state) {
    (void)state;
    float values[] = {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-8F + 0x1p-20F, -INFINITY, NAN}, back[5];
    zf_from_floats(values, ZF_BF16, values, 5);
    zf_to_floats(back, values, ZF_BF16, 5);
    assert_memory_equal(back, ((float[]){1, 1 + 0x1p-6F, 1 + 0x1p-7F, -INFINITY}),
                        4 * sizeof(float));
    assert_true(isnan(back[4]));
}

static void fp16_widens_exactly(void **state) {
    (void)state;
    float found[5];
    zf_to_floats(found, (uint16_t[]){0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00}, ZF_FP16, 5);
    assert_memory_equal(found, ((float[]){1, -2.5F, 0x1p-24F, 65504, -INFINITY}), sizeof found);
}

static void sizes_are_read_and_shown_as_people_write_them(void **state) {
    (void)state;
    int64_t bytes;
    assert_true(zf_parse_bytes("1.5 GiB", &bytes, &error));
    assert_int_equal(bytes, 1610612736);
    assert_string_equal(zf_show_bytes(bytes).text, "1.50 GiB");
    assert_true(zf_parse_bytes("80GB", &bytes, &error));
    assert_int_equal(bytes, 80000000000);
    for (const char **bad = (const char *[]){"-1G", "GiB", "1e30", "nan", "3 pints", NULL}; *bad;
         bad++)
        assert_false(zf_parse_bytes(*bad, &bytes, &error));
    assert_string_equal(zf_show_seconds(7500).text, "2h 05m");
    assert_string_equal(zf_show_count(124439808).text, "124.4M");
}

static void durations_are_read_as_people_write_them(void **state) {
    (void)state;
    static const struct {
        const char *text;
        double seconds;
    } cases[] = {{"2h", 7200},       {"90min", 5400},      {"1.5 Days", 129600},   {"1h30m", 5400},
                 {"1d 12h", 129600}, {"36:00:05", 129605}, {"1-12:30:00", 131400}, {"45s", 45}};
    double seconds;
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        assert_true(zf_parse_seconds(cases[i].text, &seconds, &error));
        assert_true(seconds == cases[i].seconds);
    }
    for (const char **bad = (const char *[]){"", "90", "1:30", "-2h", "2h30", "h", "2 months",
                                             "infh", "1:00:00:00", NULL};
         *bad; bad++)
        assert_false(zf_parse_seconds(*bad, &seconds, &error));
}

static void sizes_saturate_instead_of_wrapping(void **state) {
    (void)state;
    assert_int_equal(zf_add(zf_multiply(INT64_C(1) << 40, INT64_C(1) << 40), 1), INT64_MAX);
}

static void only_a_close_word_is_suggested(void **state) {
    (void)state;
    zf_suggestion close = {.word = "seq_length"}, far = {.word = "optimiser_kind"};
    for (const char **known = (const char *[]){"seed", "seq_len", "steps", NULL}; *known; known++) {
        zf_suggestion_offer(&close, *known);
        zf_suggestion_offer(&far, *known);
    }
    assert_string_equal(close.nearest, "seq_len");
    assert_null(far.nearest);
}

static void a_document_of_another_kind_or_version_is_refused_by_name(void **state) {
    (void)state;
    const char *later = scratch_text("later.json", "{\"schema\": \"zf.plan/2\"}");
    assert_null(zf_document_read(later, "plan", &error));
    assert_error(&error, ZF_BAD_INPUT, "found zf.plan/2, and this version reads zf.plan/1");
    assert_null(zf_document_read(later, "prediction", &error));
    assert_error(&error, ZF_BAD_INPUT, "expected a zf.prediction/1 document, found zf.plan/2");
}

static void values_are_the_same_whether_their_numbers_are_whole_or_real(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{\"a\": [0, {\"b\": 1.0}], \"c\": null}", "{\"c\": null, \"a\": [0.0, {\"b\": 1}]}",
         NULL},
        {"{\"a\": 9007199254740992}", "{\"a\": 9007199254740993}", "a"},
        {"{\"a\": [1]}", "{\"a\": [1, 1]}", "a"},
        {"{\"a\": 0}", "{\"a\": false}", "a"},
        {"{\"a\": 1}", "{\"a\": 1, \"b\": null}", "b"},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++)
        for (int side = 0; side < 2; side++) {
            json_t *a = json_loads(cases[i][side], 0, NULL),
                   *b = json_loads(cases[i][!side], 0, NULL);
            assert_int_equal(zf_json_same(a, b), !cases[i][2]);
            if (cases[i][2])
                assert_string_equal(zf_json_differing_key(a, b), cases[i][2]);
            json_decref(a);
            json_decref(b);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_reads_the_same_however_it_was_saved),
        cmocka_unit_test(text_in_another_encoding_is_refused_with_its_line),
        cmocka_unit_test(a_new_file_replaces_nothing_until_it_is_committed),
        cmocka_unit_test(a_relative_path_is_taken_against_its_folder),
        cmocka_unit_test(bf16_rounds_to_nearest_even_and_keeps_nan),
        cmocka_unit_test(fp16_widens_exactly),
        cmocka_unit_test(sizes_are_read_and_shown_as_people_write_them),
        cmocka_unit_test(durations_are_read_as_people_write_them),
        cmocka_unit_test(sizes_saturate_instead_of_wrapping),
        cmocka_unit_test(only_a_close_word_is_suggested),
        cmocka_unit_test(a_document_of_another_kind_or_version_is_refused_by_name),
        cmocka_unit_test(values_are_the_same_whether_their_numbers_are_whole_or_real),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
