/* The keys of a ds.json, and what zf does with each. */
#ifndef ZF_JOB_DS_KEYS_H
#define ZF_JOB_DS_KEYS_H

#include "job/rule.h"

typedef enum {
    ZF_HONOURED,
    ZF_NO_EFFECT,    /* cannot change the result here; noted, unless it is `harmless` */
    ZF_UNMODELLED,   /* honoured, but no estimate follows what it does to DeepSpeed's memory */
    ZF_REFUSED,      /* would change the result, unless it is `harmless` */
    ZF_STRICT_BLOCK, /* an unknown key in it is an error, as in DeepSpeed */
    ZF_LOOSE_BLOCK,  /* an unknown key in it has no effect */
} zf_treatment;

typedef struct zf_ds_key {
    const char *names; /* "bf16|bfloat16": every key that the row stands for */
    zf_treatment treatment;
    zf_rule rule;
    const char *job_key;  /* takes the value as it is, by its own rule */
    const char *harmless; /* values that ask for what zf does anyway */
    const char *instead;  /* advice, for a refusal */
    bool is_modelled;     /* the deepspeed engine takes it, or any key of the block, as it is */
    const struct zf_ds_key *keys; /* a block's, up to a row without names */
} zf_ds_key;

/* The keys of zero_optimization that are also `options` of the deepspeed engine. */
#define ZF_DS_SWITCHES "contiguous_gradients|overlap_comm"
#define ZF_DS_SIZES                                                                                \
    "reduce_bucket_size|allgather_bucket_size|sub_group_size|"                                     \
    "prefetch_bucket_size|stage3_prefetch_bucket_size|"                                            \
    "param_persistence_threshold|stage3_param_persistence_threshold|"                              \
    "max_live_parameters|stage3_max_live_parameters|max_reuse_distance|stage3_max_reuse_distance"

/* The top level. */
extern const zf_ds_key ZF_DS_KEYS[];

#endif
