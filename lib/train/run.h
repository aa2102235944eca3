/* A whole training run. */
#ifndef ZF_TRAIN_RUN_H
#define ZF_TRAIN_RUN_H

#include <stdio.h>

#include "train/checkpoint.h"
#include "train/resources.h"

typedef struct {
    zf_resources_request resources;
    zf_checkpoint_policy checkpoints;
    bool check_only;      /* stop after the start event, having written nothing else */
    bool discards_model;  /* write no output folder */
    uint64_t jitter_seed; /* see zf_pool_start */
    FILE *stream;         /* for the events */
    bool as_table;
} zf_run_settings;

/* Settles the job's open choices to fit this machine, trains, and writes the model to its output
 * folder. Bad input is found before the first event, and leaves nothing behind. A run that takes
 * checkpoints catches the signals of dist/signals.h, and then fails with ZF_STOPPED.
 * Every rank of the group calls it, and only the first writes. */
bool zf_train(zf_job *job, const zf_run_settings *settings, zf_console *console, zf_error *error);

#endif
