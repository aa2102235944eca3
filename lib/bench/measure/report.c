#include "bench/measure/report.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/page.h"
#include "base/units.h"

json_t *zf_add_row(json_t *rows, json_t *labels) {
    zf_set_text(labels, "status", "ok");
    json_array_append_new(rows, labels);
    return labels;
}

#define FORMAT_INTO(text, format)                                                                  \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    json_t *const text = json_vsprintf(format, values);                                            \
    va_end(values)

static void set_status(json_t *row, const char *status, json_t *reason) {
    zf_set_text(row, "status", status);
    json_object_set_new(row, "reason", reason);
}

void zf_row_lacks(json_t *row, const char *format, ...) {
    FORMAT_INTO(reason, format);
    set_status(row, "not_available", reason);
}

void zf_row_fails(json_t *row, const char *format, ...) {
    FORMAT_INTO(reason, format);
    set_status(row, "failed", reason);
}

void zf_warn(json_t *document, const char *format, ...) {
    FORMAT_INTO(sentence, format);
    json_array_append_new(json_object_get(document, "warnings"), sentence);
}

static bool has_status(const json_t *row, const char *status) {
    return strcmp(zf_text_at(row, "status"), status) == 0;
}

bool zf_row_is_ok(const json_t *row) {
    return !json_object_get(row, "reason");
}

bool zf_check_rows(const json_t *document, zf_error *error) {
    if (has_status(document, "failed"))
        return zf_fail(error, ZF_FAILED, "a measurement failed: %s",
                       zf_text_at(document, "reason"));
    ZF_FOR_EACH_ITEM (item, document)
        if (!zf_check_rows(item, error))
            return false;
    ZF_FOR_EACH_MEMBER (key, value, document)
        if (!zf_check_rows(value, error))
            return false;
    return true;
}

typedef struct {
    char text[64];
} cell_text;

static cell_text show_cell(const json_t *row, const zf_column *column) {
    static const struct {
        double unit;
        int decimals;
        const char *sign;
    } forms[] = {[ZF_SHOW_INTEGER] = {1, 0, ""}, [ZF_SHOW_MICRO] = {1e-6, 1, ""},
                 [ZF_SHOW_MEGA] = {1e6, 0, ""},  [ZF_SHOW_GIGA] = {1e9, 2, ""},
                 [ZF_SHOW_TERA] = {1e12, 3, ""}, [ZF_SHOW_PERCENT] = {0.01, 0, "%"}};
    const json_t *value = json_object_get(row, column->key);
    cell_text cell = {"-"};
    if (json_is_string(value))
        snprintf(cell.text, sizeof cell.text, "%s", json_string_value(value));
    else if (json_is_number(value) && column->kind == ZF_SHOW_BYTES)
        snprintf(cell.text, sizeof cell.text, "%s", zf_show_bytes(json_integer_value(value)).text);
    else if (json_is_number(value) && column->kind != ZF_SHOW_TEXT)
        snprintf(cell.text, sizeof cell.text, "%.*f%s", forms[column->kind].decimals,
                 json_number_value(value) / forms[column->kind].unit, forms[column->kind].sign);
    return cell;
}

/* As printf takes it: negative for text, which goes to the left. */
static int width_of(const json_t *rows, const zf_column *column) {
    int64_t width = (int64_t)strlen(column->heading);
    ZF_FOR_EACH_ITEM (row, rows)
        width = zf_max(width, (int64_t)strlen(show_cell(row, column).text));
    return (int)(column->kind == ZF_SHOW_TEXT ? -width : width);
}

static void print_row(FILE *stream, const json_t *row, const zf_column *columns, const int *widths,
                      int64_t count) {
    for (int64_t i = 0; i < count && (zf_row_is_ok(row) || !columns[i].meaning); i++)
        fprintf(stream, "%s %*s", i > 0 ? ZF_COLUMN : " ", widths[i],
                show_cell(row, &columns[i]).text);
    if (!zf_row_is_ok(row))
        fprintf(stream, ZF_REMARK "  %s: %s",
                has_status(row, "failed") ? "FAILED" : "not available", zf_text_at(row, "reason"));
    fputc('\n', stream);
}

void zf_print_rows(FILE *stream, const json_t *rows, const zf_column *columns, int64_t count) {
    int *widths = ZF_NEW(int, count);
    fputc('\n', stream);
    for (int64_t i = 0; i < count; i++) {
        widths[i] = width_of(rows, &columns[i]);
        fprintf(stream, "%s %*s", i > 0 ? ZF_COLUMN : " ", widths[i], columns[i].heading);
    }
    fputc('\n', stream);
    ZF_FOR_EACH_ITEM (row, rows)
        print_row(stream, row, columns, widths, count);
    fputc('\n', stream);
    for (int64_t i = 0; i < count; i++)
        if (columns[i].meaning)
            fprintf(stream, "  %s: %s\n", columns[i].heading, columns[i].meaning);
    free(widths);
}

void zf_print_warnings(FILE *stream, const json_t *document) {
    const json_t *warnings = json_object_get(document, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(stream, "%swarning: %s\n", i == 0 ? "\n" : "", zf_string_in(warnings, i));
}
