/* The output folder. A run takes only one that is new or empty, or else resumes the run in it, so
 * nothing is overwritten. From then on it holds the folder itself and not its name. It locks
 * events.jsonl, and the lock ends with the process. */
#ifndef ZF_TRAIN_OUTPUT_H
#define ZF_TRAIN_OUTPUT_H

#include <stdint.h>
#include <stdio.h>

#include "base/held_folder.h"

#define ZF_CHECKPOINTS_FOLDER "checkpoints"
#define ZF_EVENTS_FILE "events.jsonl"
#define ZF_RUN_FILE "run.json"

/* The caller sets the name. */
typedef struct {
    const char *name;
    zf_held_folder *held; /* NULL until the folder is resumed or locked */
    FILE *lock;           /* its events, open for reading and writing; or NULL */
    char *temporary;      /* the directory in it where the model is put together; or NULL */
} zf_output;

/* The path by which to reach the folder, and its name for people, which the caller frees. */
const char *zf_output_folder(const zf_output *output);
char *zf_output_name(const zf_output *output);

/* Checks, writing nothing, that the folder can be taken and has room for `bytes`. */
bool zf_output_check(const char *folder, int64_t bytes, zf_error *error);

/* The same for a writer that is no run, and so is not told to resume one. */
bool zf_output_check_new(const char *folder, int64_t bytes, zf_error *error);

/* Of that, only that it can be made and written in, and has the room. */
bool zf_output_check_room(const char *folder, int64_t bytes, zf_error *error);

/* Of a folder with no run.json: that it holds only what a run leaves if killed before that. */
bool zf_output_check_unused(const char *folder, zf_error *error);

/* To resume, in place of zf_output_check. If a run has been there, the folder is held and locked,
 * and its room is not checked: the run may have nothing left to write. */
bool zf_output_hold(zf_output *output, int64_t bytes, zf_error *error);

/* Returns events.jsonl, for appending. Unless zf_output_hold has locked it, it is created, which
 * only one of two runs can do, and locked. */
FILE *zf_output_lock(zf_output *output, zf_error *error);

/* Makes the temporary directory. Anyone who empties the folder, and any other run that resumes in
 * it, removes that. So zf_output_check_ours looks for it, and fails if the folder is no longer this
 * run's. */
bool zf_output_make_temporary(zf_output *output, zf_error *error);
bool zf_output_check_ours(const zf_output *output, zf_error *error);

/* Moves the temporary directory's files into the folder, each in one step and the weights last. */
bool zf_output_publish(const zf_output *output, zf_error *error);

/* Removes the temporary directory, and lets the folder go. */
void zf_output_close(zf_output *output);

#endif
