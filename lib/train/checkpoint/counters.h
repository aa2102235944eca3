/* The counters of the run and of its loss scale, as a manifest has them. */
#ifndef ZF_TRAIN_CHECKPOINT_COUNTERS_H
#define ZF_TRAIN_CHECKPOINT_COUNTERS_H

#include "train/checkpoint.h"
#include "train/scaler.h"

json_t *zf_progress_describe(zf_progress progress);
json_t *zf_scaler_describe(const zf_scaler *scaler);

/* A checksum can be forged, so these refuse what no run could have counted. */
bool zf_progress_read(const json_t *manifest, zf_progress *progress, zf_error *error);
bool zf_scaler_read(const json_t *manifest, zf_scaler *scaler, zf_error *error);

#endif
