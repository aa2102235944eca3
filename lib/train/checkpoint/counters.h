/* The counters of the run and of its loss scale, as a manifest has them. */
#ifndef ZF_TRAIN_CHECKPOINT_COUNTERS_H
#define ZF_TRAIN_CHECKPOINT_COUNTERS_H

#include "base/digest.h"
#include "train/log/events.h"
#include "train/scaler.h"

/* Where a run's evaluations stand: the lowest held-out loss, and how many have come since. */
typedef struct {
    bool has_best;
    int64_t best_step;
    double best_loss;
    int64_t since_best;
    zf_digest held_out; /* of the records; losses on any others cannot be compared with these */
} zf_standing;

/* Takes an evaluation into the standing. A loss that is not finite is never the lowest. */
void zf_standing_add(zf_standing *standing, int64_t step, double loss);

json_t *zf_standing_describe(const zf_standing *standing);
bool zf_standing_read(const json_t *saved, zf_standing *standing, zf_error *error);

/* How far a run has come. Its steps alone give its place in the data. */
typedef struct {
    zf_tally tally;
    int64_t last_applied_step;
    zf_standing standing;
    bool owes_evaluation; /* one was due after the last step, and a stop cut it short */
    bool has_model;       /* the folder had one when this part of the run began */
    bool is_finished;     /* that is the model of all the job's steps, and is to stay */
} zf_progress;

json_t *zf_progress_describe(zf_progress progress);
json_t *zf_scaler_describe(const zf_scaler *scaler);

/* A checksum can be forged, so these refuse what no run could have counted. */
bool zf_progress_read(const json_t *manifest, zf_progress *progress, zf_error *error);
bool zf_scaler_read(const json_t *manifest, zf_scaler *scaler, zf_error *error);

#endif
