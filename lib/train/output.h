/* The output folder. A run takes only one that is new or empty, or else resumes the run in it, so
 * nothing is overwritten. It locks events.jsonl, and the lock ends with the process. */
#ifndef ZF_TRAIN_OUTPUT_H
#define ZF_TRAIN_OUTPUT_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

#define ZF_CHECKPOINTS_FOLDER "checkpoints"
#define ZF_RUN_FILE "run.json"

/* Checks, writing nothing, that the folder can be taken and has room for `bytes`. */
bool zf_output_check(const char *folder, int64_t bytes, zf_error *error);

/* Of that, only that it can be made and written in, and has the room. */
bool zf_output_check_room(const char *folder, int64_t bytes, zf_error *error);

/* Of a folder with no run.json: that it holds only what a run leaves if killed before that. */
bool zf_output_check_unused(const char *folder, zf_error *error);

/* To resume, in place of zf_output_check. If a run has been there, sets `lock` to its events, open
 * for reading and writing. The folder is held until that is closed. */
bool zf_output_hold(const char *folder, int64_t bytes, FILE **lock, zf_error *error);

/* Returns events.jsonl, for appending. Without a `lock` it is created, which only one of two runs
 * can do, and locked. */
FILE *zf_output_claim(const char *folder, FILE **lock, zf_error *error);

#endif
