/* Parquet: a record in each row, read as the JSON Lines that the table was made from would be. */
#include <stdlib.h>

#include "base/json_text.h"
#include "base/memory.h"
#include "data/formats/formats.h"
#include "data/parquet.h"
#include "data/records/records.h"

typedef struct {
    zf_reader *reader;
    zf_parquet *file;
    json_t *values;       /* of the row, by column; null for those that are not used */
    int64_t *rows_read;   /* by column */
    int64_t label_column; /* or -1 */
    json_t *labels;       /* what its numbers stand for, or NULL */
} table;

/* The datasets package describes its columns in the file's metadata. */
static void find_label_names(table *self) {
    json_t *text = json_object_get(zf_parquet_metadata(self->file), "huggingface");
    const char *column = zf_column_name(zf_parquet_names(self->file), self->label_column);
    if (!text || !column || !self->reader->options->classify || self->reader->options->regress)
        return;
    json_t *about = zf_json_unwrap(text, 0), *names = NULL;
    json_unpack(about, "{s:{s:{s:{s:o}}}}", "info", "features", column, "names", &names);
    bool are_names = json_array_size(names) > 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        are_names = are_names && json_is_string(json_array_get(names, i));
    if (are_names)
        self->labels = zf_adopt_label_names(self->reader->dataset, self->reader->options, names);
    json_decref(about);
}

static bool fetch_value(table *self, int64_t column, int64_t row, zf_error *error) {
    if (column < 0 || self->rows_read[column] > row)
        return true;
    json_t *value = zf_parquet_value(self->file, column, row, error);
    if (!value)
        return false;
    self->rows_read[column] = row + 1;
    json_t *label = column == self->label_column && json_is_integer(value)
                        ? json_array_get(self->labels, (size_t)json_integer_value(value))
                        : NULL;
    json_array_set(self->values, (size_t)column, label ? label : value);
    json_decref(value);
    return true;
}

static bool fetch_used(table *self, int64_t row, zf_error *error) {
    for (int role = 0; role < ZF_ROLES; role++)
        if (!fetch_value(self, self->reader->binding.columns[role], row, error))
            return false;
    return true;
}

/* Where records of several kinds were made one table, a row has nulls in all the columns that
 * another kind needs. Returns new names without those columns, if such a row has a kind of its own;
 * or else NULL. */
static json_t *names_of_other_kind(const table *self) {
    const zf_reader *reader = self->reader;
    const zf_binding *binding = &reader->binding;
    for (int role = 0; role < ZF_ROLES; role++)
        if (binding->kind->required[role] &&
            !json_is_null(json_array_get(self->values, (size_t)binding->columns[role])))
            return NULL;
    json_t *names = json_copy(reader->names);
    for (int role = 0; role < ZF_ROLES; role++)
        if (binding->kind->required[role])
            json_array_set_new(names, (size_t)binding->columns[role], json_string(""));
    zf_binding other;
    zf_error unused;
    if (!reader->options->classify && zf_bind(names, false, &reader->columns, &other, &unused) &&
        other.kind && other.kind != binding->kind)
        return names;
    json_decref(names);
    return NULL;
}

static bool read_row(table *self, int64_t row, zf_error *error) {
    for (json_t *names = json_incref(zf_parquet_names(self->file)); names;
         names = self->reader->lacks_field ? NULL : names_of_other_kind(self)) {
        bool is_read = (names == self->reader->names && !self->reader->lacks_field) ||
                       zf_reader_expect(self->reader, names, error);
        json_decref(names);
        if (!is_read || !fetch_used(self, row, error))
            return false;
    }
    return zf_read_record(self->reader, self->values, false, error);
}

static bool read_rows(table *self, zf_error *error) {
    int64_t rows = zf_parquet_rows(self->file);
    if (rows > 0 && !zf_reader_expect(self->reader, zf_parquet_names(self->file), error))
        return false;
    self->label_column = rows > 0 ? self->reader->binding.columns[ZF_ROLE_LABEL] : -1;
    find_label_names(self);
    for (int64_t row = 0; row < rows; row++) {
        zf_reader_reach_row(self->reader, (double)row / (double)rows);
        if (!read_row(self, row, error))
            return zf_reader_blame(self->reader, error);
    }
    return true;
}

bool zf_read_parquet_records(zf_reader *reader, int descriptor, zf_error *error) {
    zf_parquet *file = zf_parquet_open(descriptor, error);
    if (!file)
        return false;
    int64_t columns = zf_json_length(zf_parquet_names(file));
    table self = {reader, file, json_array(), .rows_read = ZF_NEW(int64_t, columns)};
    for (int64_t i = 0; i < columns; i++)
        json_array_append_new(self.values, json_null());
    bool read = read_rows(&self, error);
    json_decref(self.labels);
    json_decref(self.values);
    free(self.rows_read);
    zf_parquet_close(file);
    return read;
}
