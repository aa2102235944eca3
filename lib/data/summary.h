/* What the user is told about the data: how it was understood, and what was cut or dropped. */
#ifndef ZF_DATA_SUMMARY_H
#define ZF_DATA_SUMMARY_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    ZF_SPLIT_INTO_TURNS,
    ZF_CALLS_SEPARATED,
    ZF_REASONING_LEFT_OUT,
    ZF_TEXT_LEFT_OUT,
    ZF_CUT_TO_FIT, /* the records counted up to here are kept */
    ZF_DROPPED_EMPTY_TEXT,
    ZF_DROPPED_EMPTY_ANSWER,
    ZF_DROPPED_UNANSWERED,
    ZF_DROPPED_BROKEN_CALL,
    ZF_DROPPED_LONG_PROMPT,
    ZF_DROPPED_NO_TARGET,
    ZF_DROPPED_BROKEN_TEXT, /* it holds half of a surrogate pair */
    ZF_DROPPED_DISPREFERRED,
    ZF_DROPPED_UNLABELLED,
    ZF_DROPPED_TOTALS,
    ZF_DATA_ISSUES,
} zf_data_issue;

/* Where a record is, as "line 4 (record 2)", or "row 7 of b.parquet" in one of several files. */
typedef struct {
    char text[320];
    int64_t file_number, record; /* for ordering positions */
} zf_file_position;

/* Zeroed, it is empty. Its owner releases `notes`. */
typedef struct {
    json_t *notes;
    const char *file; /* that is being read, if it is one of several; or NULL */
    int64_t file_number;
    int64_t line, record;     /* in it, from 1. Plain text has neither, and Parquet no line */
    int64_t untrained_tokens; /* besides the first of each record */
    struct {
        int64_t count;
        zf_file_position first; /* its record is 0 if there is none to name */
        char field[88];
    } issues[ZF_DATA_ISSUES];
} zf_summary;

/* Adds a line, unless the summary has it already. */
void zf_summary_note(zf_summary *summary, const char *format, ...) ZF_PRINTF(2);

/* Adds a line about the current file, which it names if there are several. */
void zf_summary_note_file(zf_summary *summary, const char *format, ...) ZF_PRINTF(2);

zf_file_position zf_summary_position(const zf_summary *summary);

/* Counts the current record. `field` is the one to blame, or NULL. */
void zf_summary_count(zf_summary *summary, zf_data_issue issue, const char *field);

/* Counts records that were read earlier, the first of them at `first`. */
void zf_summary_count_earlier(zf_summary *summary, zf_data_issue issue, int64_t count,
                              const zf_file_position *first);

int64_t zf_summary_dropped(const zf_summary *summary);

/* Adds a line for each issue that occurred, and one of totals unless there is no record. */
void zf_summary_close(zf_summary *summary, int64_t records, int64_t tokens, int64_t seq_len);

#endif
