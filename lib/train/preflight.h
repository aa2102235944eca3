/* The checks of a run that need no device, so that a job can pass them before it joins a queue. */
#ifndef ZF_TRAIN_PREFLIGHT_H
#define ZF_TRAIN_PREFLIGHT_H

#include "train/inputs.h"
#include "train/output.h"

int64_t zf_saved_model_bytes(const zf_job *job);

/* Whether the output's disk can hold the model and two checkpoints of the job's strategy. */
bool zf_check_checkpoint_room(const zf_job *job, zf_error *error);

/* Whether nvme_path can take so many ranks' state, if the job keeps that there. Writes nothing. */
bool zf_check_drive(const zf_job *job, int ranks, zf_console *console, zf_error *error);

/* Whether the job is one for this engine, and whether its output folder can be had. To resume, the
 * folder is locked as by zf_output_hold. */
bool zf_check_engine(const zf_job *job, zf_error *error);
bool zf_check_output(const zf_job *job, bool resumes, zf_output *output, zf_error *error);

/* Both, and then reads the data, and fetches and opens the weights if asked. */
bool zf_preflight(zf_job *job, bool with_weights, bool resumes, zf_console *console,
                  zf_run_length *length, zf_error *error);

#endif
