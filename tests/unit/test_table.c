#include "../support/scratch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"

/* Each row as "LINE:cell/cell ", or the error's message. The caller frees it. */
static char *read_rows(const char *content, char usual) {
    char *found;
    size_t size;
    FILE *out = open_memstream(&found, &size);
    zf_text_stream stream;
    zf_table table;
    zf_error error;
    assert_true(zf_text_open(&stream, scratch_text("table", content), INT64_MAX, &error));
    bool read = zf_table_open(&table, &stream, usual, "text|label", &error);
    for (json_t *row; read && (read = zf_table_next(&table, &row, &error)) && row;) {
        fprintf(out, "%" PRId64, table.line);
        for (size_t i = 0; i < json_array_size(row); i++)
            fprintf(out, "%c%s", i ? '/' : ':', json_string_value(json_array_get(row, i)));
        fputc(' ', out);
        json_decref(row);
    }
    fputs(read ? "" : error.message, out);
    fclose(out);
    zf_table_close(&table);
    zf_text_close(&stream);
    return found;
}

static void assert_rows(char usual, const char *const cases[][2], int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        char *found = read_rows(cases[i][0], usual);
        if (!zf_starts_with(found, cases[i][1]) ||
            (zf_ends_with(cases[i][1], " ") && strcmp(found, cases[i][1]) != 0))
            fail_msg("%s gave %s", cases[i][0], found);
        free(found);
    }
}

static void a_csv_is_read_however_it_was_saved(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"text,label\n\"a, \"\"b\"\"\nc\",1\nd,0", "2:a, \"b\"\nc/1 4:d/0 "},
        {"\xef\xbb\xbfText ;LABEL\r\na, b;1\r\n;\r\n\r\nc, d;0\r\n", "2:a, b/1 5:c, d/0 "},
        {"text,label\r\"a\nb\",1\rc,0\r", "2:a\nb/1 4:c/0 "},
        {"text,label\r\r\na,1\r\r\n", "3:a/1 "},
        {"sep=|\nReviews, May\n\ntext|label\na|1\n", "5:a/1 "},
        {"text, label\n\"a,b\", 1\ntext, label\n", "2:a,b/1 "},
        {"text,label\na,1\n\xef\xbb\xbf\"text\",label\nb,0\n", "2:a/1 4:b/0 "},
        {"text\na; b\nc; d\n", "2:a; b 3:c; d "},
        {"Title;\na, b;1\nc;0\ntext;1\n", "2:a, b/1 3:c/0 4:text/1 "},
        {"text,label\n5\" nail,1\n", "2:5\" nail/1 "},
    };
    assert_rows(',', CASES, ZF_COUNT(CASES));
}

static void a_quote_in_a_tsv_is_text_unless_the_file_is_quoted(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"text\tlabel\n\"a\" b\t1\n\"c\t0\n", "2:\"a\" b/1 3:\"c/0 "},
        {"text\tlabel\n\"a\t1\nb\"\t0\n", "2:\"a/1 3:b\"/0 "},
        {"text\tlabel\n\"a\"\t1\nb\t0\n", "2:\"a\"/1 3:b/0 "},
        {"text\tlabel\n\"\"\"a\"\" b\"\t1\nc\t0\n", "2:\"a\" b/1 3:c/0 "},
        {"text\tlabel\n\"a\nb\"\t1\nc\t0\n", "2:a\nb/1 4:c/0 "},
        {"text\n\"a\nb\"\nc\n", "2:a\nb 4:c "},
        {"text\tlabel\n\"a, b\"\t1\nc\t0\n", "2:a, b/1 3:c/0 "},
        {"\"text\"\t\"label\"\n\"a\"\t1\n", "2:a/1 "},
    };
    assert_rows('\t', CASES, ZF_COUNT(CASES));
}

static void a_broken_row_is_named_by_its_line(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"text,label\n\na,b,1\n", "line 3: found 3 cells in a table of 2 columns"},
        {"text,label\n\"a,1\nb,0\n", "line 2: a quote opens and is never closed"},
        {"text,label\n\"a\" b,1\n", "line 2: text follows a closing quote"},
        {"text,label\ncaf\xe9,1\n", "line 2: byte 0xe9 is not UTF-8"},
    };
    assert_rows(',', CASES, ZF_COUNT(CASES));
}

static char *repeated(const char *head, const char *body, int64_t times, const char *tail) {
    char *text =
        ZF_NEW(char, (int64_t)(strlen(head) + strlen(tail)) + times * (int64_t)strlen(body) + 1);
    char *end = stpcpy(text, head);
    for (int64_t i = 0; i < times; i++)
        end = stpcpy(end, body);
    stpcpy(end, tail);
    return text;
}

static void quoting_may_first_show_far_down_a_tsv(void **state) {
    (void)state;
    char *content =
        repeated("text\tlabel\n", "a rather ordinary row\t1\n", 20000, "\"b\"\"\"\t0\n");
    char *found = read_rows(content, '\t');
    assert_true(zf_ends_with(found, " 20001:a rather ordinary row/1 20002:b\"/0 "));
    free(found);
    free(content);
}

/* A unit of an odd number of bytes, or of UTF-16 units, meets a block's end at each of them. */
static void a_block_may_end_inside_a_character_or_a_line_end(void **state) {
    (void)state;
    enum { TIMES = 70000 };
    static const uint16_t UNIT[] = {'a', 0xd83d, 0xde00, '\r', '\n'};
    uint16_t *utf16 = ZF_NEW(uint16_t, 1 + TIMES * ZF_COUNT(UNIT));
    utf16[0] = 0xfeff;
    for (int64_t i = 0; i < TIMES * ZF_COUNT(UNIT); i++)
        utf16[1 + i] = UNIT[i % ZF_COUNT(UNIT)];
    char *utf8 = repeated("", "a\xf0\x9f\x98\x80\r\n", TIMES, "");
    char *expected = repeated("", "a\xf0\x9f\x98\x80\n", TIMES, "");
    const char *paths[] = {scratch_text("8", utf8),
                           scratch_bytes("16", utf16, 2 + TIMES * (int64_t)sizeof UNIT)};
    zf_bytes text;
    zf_error error;
    for (int64_t i = 0; i < ZF_COUNT(paths); i++) {
        assert_true(zf_file_read_text(paths[i], ZF_LARGEST_FILE, &text, &error));
        assert_true(strcmp(text.data, expected) == 0);
        free(text.data);
    }
    assert_false(
        zf_file_read_text(scratch_bytes("cut", utf16, 16), ZF_LARGEST_FILE, &text, &error));
    assert_error(&error, ZF_BAD_INPUT, "line 2: broken UTF-16");
    free(expected);
    free(utf8);
    free(utf16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_csv_is_read_however_it_was_saved),
        cmocka_unit_test(a_quote_in_a_tsv_is_text_unless_the_file_is_quoted),
        cmocka_unit_test(a_broken_row_is_named_by_its_line),
        cmocka_unit_test(quoting_may_first_show_far_down_a_tsv),
        cmocka_unit_test(a_block_may_end_inside_a_character_or_a_line_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
