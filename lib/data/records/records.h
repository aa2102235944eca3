/* The way in for a record of any file format: its fields are matched with a kind of record, its
 * values are checked, and that kind turns it into tokens. */
#ifndef ZF_DATA_RECORDS_RECORDS_H
#define ZF_DATA_RECORDS_RECORDS_H

#include "data/reader.h"

/* Announces the names of the coming records' fields, an array of strings. Fails if they make no
 * kind of record, or if it is unclear which field has which role. */
bool zf_reader_expect(zf_reader *reader, json_t *names, zf_error *error);

/* Adds a record: an array with a value for each of those names. A table's are all strings.
 */
bool zf_read_record(zf_reader *reader, const json_t *values, bool is_row, zf_error *error);

#endif
