/* Checks a ds.json key by key: each is honoured, noted as having no effect, or refused. */
#ifndef ZF_JOB_DS_KEYS_H
#define ZF_JOB_DS_KEYS_H

#include "job/settings.h"

/* The keys of zero_optimization that are also `options` of the deepspeed engine. */
#define ZF_DS_SWITCHES "contiguous_gradients|overlap_comm"
#define ZF_DS_SIZES                                                                                \
    "reduce_bucket_size|allgather_bucket_size|sub_group_size|"                                     \
    "prefetch_bucket_size|stage3_prefetch_bucket_size|"                                            \
    "param_persistence_threshold|stage3_param_persistence_threshold|"                              \
    "max_live_parameters|stage3_max_live_parameters|max_reuse_distance|stage3_max_reuse_distance"

/* Fills `settings->config`, whose name is set, and adds a setting for each plain job key in it. */
bool zf_ds_check_keys(json_t *root, zf_settings *settings, zf_error *error);

/* Says whether the file is read as DeepSpeed reads it, rather than for zf to train with. */
static inline bool zf_ds_is_for_deepspeed(const zf_settings *settings) {
    return settings->engine == ZF_ENGINE_DEEPSPEED;
}

/* "auto" and null leave a value to the job. */
static inline bool zf_ds_is_literal(const json_t *value) {
    return value && !json_is_null(value) && !zf_value_is(value, "auto");
}

#endif
