/* Where in its output folder a resumed job goes on from, and whether it may. */
#ifndef ZF_TRAIN_CHECKPOINT_RESUME_H
#define ZF_TRAIN_CHECKPOINT_RESUME_H

#include "train/checkpoint/counters.h"
#include "train/checkpoint/run_file.h"
#include "train/output.h"

typedef struct {
    const zf_job *job;
    const zf_output *output;
    json_t *identity; /* see checkpoint/identity.h */
    int64_t steps;
    bool allows_new_data;
    zf_console *console;
} zf_resume_request;

/* All zero for a run that has not begun. */
typedef struct {
    json_t *identity; /* of the run that is resumed */
    json_t *manifest; /* of its newest whole checkpoint, or NULL */
    int64_t step;     /* of that checkpoint, or 0 */
    zf_saved_model model;
    zf_progress progress;
} zf_resume_point;

/* Writes nothing. Refuses a job that is not the one which the folder was begun with, or that would
 * lose the folder's model. The point is to be freed after a failure too. */
bool zf_resume_find(const zf_resume_request *request, zf_resume_point *point, zf_error *error);
void zf_resume_point_free(zf_resume_point *point);

/* Turns the difference that `error` names into a refusal to resume from the checkpoint of `step`,
 * or for 0 from the folder. */
bool zf_resume_refuse(const zf_output *output, int64_t step, zf_error *error);

#endif
