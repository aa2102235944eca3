/* How much of a run the device spent waiting, on what, and what would help. */
#ifndef ZF_BENCH_STALLS_REPORT_H
#define ZF_BENCH_STALLS_REPORT_H

#include "base/terminal.h"
#include "base/units.h"
#include "bench/stalls/advice.h"

/* The zf.stalls/1 document, and the same for people, with a timeline. */
json_t *zf_stalls_describe(const zf_run_log *run);
void zf_stalls_print(const zf_terminal *terminal, const zf_run_log *run);

/* The same as one web page, which runs no script and fetches nothing. The stream's owner finds any
 * write error. */
void zf_html_report(FILE *page, const zf_run_log *run);

/* One step or checkpoint: as a zf.step/1 document, or as a row under the heading. */
json_t *zf_stalls_describe_step(const zf_step_sums *step);
void zf_stalls_print_heading(const zf_terminal *terminal);
void zf_stalls_print_step(const zf_terminal *terminal, const zf_step_sums *step);

/* The error is ZF_MISSED if the run did not end, or if it stalled for more than `percent`. */
bool zf_stalls_check(const zf_run_log *run, double percent, zf_error *error);

/* What every kind of report says. */

/* "40 steps in 12.5 s; the run ended". The caller frees it. */
char *zf_stalls_headline(const zf_run_log *run);

/* A line of the table of where the time went. A cause is a part of the line above. */
typedef struct {
    const char *words;
    int activity; /* or -1 for the sum of the stalls */
    bool is_cause;
    double seconds, percent; /* of the steps' time */
} zf_time_row;

enum { ZF_MOST_TIME_ROWS = ZF_CAUSE_COUNT + 2 };

/* Returns their number. Causes too small to show in tenths of a percent are left out. */
int zf_time_rows(const zf_step_sums *total, zf_time_row rows[ZF_MOST_TIME_ROWS]);

#endif
