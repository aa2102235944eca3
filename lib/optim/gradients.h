/* A unit's fp32 gradient, from the end of its backward until the optimizer has it. */
#ifndef ZF_OPTIM_GRADIENTS_H
#define ZF_OPTIM_GRADIENTS_H

#include "dist/sharding.h"

/* Among several ranks: sums the gradient into ZF_REDUCED_GRADIENT, while the compute stream goes
 * on. Nothing else may use the bucket until zf_await_bucket. */
void zf_start_reduce(const zf_unit_shard *unit);

/* Whether the unit's gradient must make room between the passes of a step. If so it is stashed
 * after each, reduced first if the layout `reduces_each_pass`, and restored before the next. */
bool zf_is_stashed(const zf_unit_shard *unit);

/* In fp32, in ZF_PARTIAL_GRADIENT. */
void zf_stash_gradient(const zf_unit_shard *unit);
void zf_restore_gradient(const zf_unit_shard *unit);

/* Where the layout `stashes_bytes`: rounded by `dither_key`, in the unit's idle staging buffer. */
void zf_stash_bytes(const zf_unit_shard *unit, void *staging, uint64_t dither_key);
void zf_restore_bytes(const zf_unit_shard *unit, const void *staging);

/* On the device, for each piece of a unit where its columns lie, a list of its hot ones and `cold`
 * of the others. The rest of its gradient is zero. {0} stands for all columns. */
typedef struct {
    const int32_t *order;
    const int64_t *cold; /* [the unit's pieces] */
} zf_split_list;

/* Rounds a finished gradient and takes its columns' squared norms. The hot columns go to their
 * slots in ZF_HOT_GRADIENT, and the cold ones to `staging` on the host: with compact state as
 * bytes, which `dither_key` rounds. */
void zf_split_gradient(const zf_unit_shard *unit, zf_split_list list, void *staging,
                       uint64_t dither_key);

/* Both wait for the compute stream, and leave all ranks' squared norms in ZF_HOST_NORMS: those of
 * one unit before it is split, or of all after that. The second also brings those bytes' scales to
 * ZF_HOST_SCALES, and returns the gradient's norm. */
void zf_measure_unit(const zf_unit_shard *unit);
double zf_gradient_norm(const zf_sharding *sharding);

#endif
