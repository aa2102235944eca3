/* A reader for each format of file. Each adds all of a file's records to the reader's dataset. */
#ifndef ZF_DATA_FORMATS_FORMATS_H
#define ZF_DATA_FORMATS_FORMATS_H

#include "data/reader.h"

/* Running text, cut into consecutive records of seq_len tokens. */
bool zf_read_plain_text(zf_reader *reader, zf_text_stream *stream, zf_error *error);

/* Where prompts are wanted, each line of a text is a record of its own. */
bool zf_read_lines(zf_reader *reader, zf_text_stream *stream, zf_error *error);
bool zf_read_line(zf_reader *reader, zf_span line, zf_error *error);

/* JSON Lines, a JSON array, or a table that was saved as one object. */
bool zf_read_json_records(zf_reader *reader, zf_text_stream *stream, zf_error *error);

/* CSV or TSV. `separator` is the one to try first. */
bool zf_read_csv_records(zf_reader *reader, zf_text_stream *stream, char separator,
                         zf_error *error);

/* Closes the descriptor. */
bool zf_read_parquet_records(zf_reader *reader, int descriptor, zf_error *error);

#endif
