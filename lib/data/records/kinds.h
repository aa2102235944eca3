/* How each type of record becomes tokens. */
#ifndef ZF_DATA_RECORDS_KINDS_H
#define ZF_DATA_RECORDS_KINDS_H

#include "data/reader.h"

/* Adds the record to the reader's dataset, or counts it as dropped. An error names the field, and
 * leaves the line to the caller. */
typedef bool zf_record_reader(zf_reader *reader, const zf_record_fields *fields, zf_error *error);

zf_record_reader zf_read_token_record, zf_read_labelled_tokens; /* tokens.c */
zf_record_reader zf_read_text_record, zf_read_labelled_text;    /* texts.c */
zf_record_reader zf_read_sft_record, zf_read_segments;          /* sft.c */
zf_record_reader zf_read_text_as_prompt;                        /* likewise */

#endif
