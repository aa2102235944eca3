/* A run that was killed logged steps after its last checkpoint. It will take them again, so their
 * lines are cut from the logs, as is a line that was left unfinished. */
#ifndef ZF_TRAIN_LOG_REWIND_H
#define ZF_TRAIN_LOG_REWIND_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Cuts events.jsonl from the first step after `step`, or all of it for 0. Counts the lines. */
bool zf_rewind_events(FILE *events, int64_t step, int64_t *cut_lines, zf_error *error);

/* Cuts a monitor's last rows, those after `records`. Other runs may share the table, so it is left
 * alone if there are over `most_rows`. */
bool zf_rewind_table(const char *path, int64_t records, int64_t most_rows, zf_error *error);

#endif
