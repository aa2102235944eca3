/* Candidates as people read them, in the tables of predictions and plans and in messages. */
#ifndef ZF_PREDICT_TABLE_H
#define ZF_PREDICT_TABLE_H

#include <stdio.h>

#include "base/page.h"
#include "predict/footprint.h"

/* The line that heads a table about `job`. */
void zf_job_print_title(FILE *stream, const zf_job *job);

/* The columns that the tables share, for a page. Neither ends the line. */
void zf_candidate_print_heading(FILE *stream, const zf_job *job);
void zf_candidate_print_row(FILE *stream, const zf_job *job, const zf_candidate *candidate);

/* Where the memory goes, as bars: by part, and by phase and stage where those differ. */
void zf_candidate_print_bars(const zf_terminal *terminal, const zf_job *job,
                             const zf_candidate *candidate);

/* A strategy's keys, without the kinds of parallelism that it does not use. */
json_t *zf_telling_keys(const zf_job *job, const zf_strategy *strategy);

/* "offload none, micro_batch 4", which the caller frees. */
char *zf_show_keys(json_t *keys);

/* Explains the letters in a row's offload column, once for a table. */
void zf_print_offload_legend(FILE *stream, const zf_strategy *strategy, bool *was_printed);

#endif
