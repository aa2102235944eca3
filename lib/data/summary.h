/* What a reading tells its user: how the file was understood, and what was cut or dropped. */
#ifndef ZF_DATA_SUMMARY_H
#define ZF_DATA_SUMMARY_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    ZF_CUT_TO_FIT,
    ZF_DROPPED_EMPTY_TEXT,
    ZF_DROPPED_EMPTY_ANSWER,
    ZF_DROPPED_UNANSWERED,
    ZF_DROPPED_LONG_PROMPT,
    ZF_DROPPED_NO_TARGET,
    ZF_LOSSES,
} zf_loss;

/* Zeroed, it is empty. Its owner releases `notes`. */
typedef struct {
    json_t *notes;
    int64_t line, record;     /* that is being read, from 1; 0 in plain text */
    int64_t untrained_tokens; /* besides the first of each record */
    struct {
        int64_t count;
        char first[192];
    } losses[ZF_LOSSES];
} zf_summary;

/* Adds a line, unless the summary has it already. */
void zf_summary_note(zf_summary *summary, const char *format, ...) ZF_PRINTF(2);

/* Counts the current record. `field` is the one to blame, or NULL. */
void zf_summary_count(zf_summary *summary, zf_loss loss, const char *field);

int64_t zf_summary_dropped(const zf_summary *summary);

/* Adds the lines of the losses, and of the totals unless there is no record. */
void zf_summary_close(zf_summary *summary, int64_t records, int64_t tokens, int64_t seq_len);

#endif
