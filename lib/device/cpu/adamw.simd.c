/* AdamW for the hot columns. */
#include "device/cpu/adam.h"
#include "device/cpu/compact.h"
#include "device/cpu/kernels.h"

/* A bf16 is the upper half of a float. */
VEC_INLINE vec round_moments(vec x, zf_dtype type, vec_bits random) {
    return type == ZF_FP32 ? x : (vec)(((vec_bits)x + (random >> 16)) & 0xffff0000U);
}

VEC_INLINE void update_slot(zf_dtype kept, const zf_adamw_op *op, int64_t slot) {
    int64_t n = op->length, column = op->order ? op->order[slot] : slot;
    const void *gradient = zf_element(op->gradient, op->type, slot * n);
    float *master = op->master + slot * ZF_OR(op->master_stride, n);
    void *first = zf_element(op->first_moments, kept, slot * n);
    void *second = zf_element(op->second_moments, kept, slot * n);
    void *weights = zf_element(op->weights, op->type, column * ZF_OR(op->weight_stride, n));

    int64_t place = kept == ZF_FP32 ? 0 : op->first_place + op->places[slot];
    uint64_t key = op->dither_key;
    vec_dither for_m = start_vec_dither(zf_dither_of(key, ZF_DITHER_FIRST_MOMENTS, place));
    vec_dither for_v = start_vec_dither(zf_dither_of(key, ZF_DITHER_SECOND_MOMENTS, place));
    for (int64_t i = 0; i < n; i += LANES) {
        vec g = vec_load(gradient, op->type, i, n) * op->clip;
        adam_lanes lanes = {vec_load(master, ZF_FP32, i, n), vec_load(first, kept, i, n),
                            vec_load(second, kept, i, n)};
        lanes = adam_advance(&op->adam, lanes, g, g * g);
        vec_store(first, kept, i, n, round_moments(lanes.m, kept, draw_vec(&for_m)));
        vec_store(second, kept, i, n, round_moments(lanes.v, kept, draw_vec(&for_v)));
        vec_store(master, ZF_FP32, i, n, lanes.w);
        vec_store(weights, op->type, i, n, lanes.w);
    }
}

static void update_slots(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_adamw_op op = *(const zf_adamw_op *)arguments;
    for (int64_t slot = begin; slot < end; slot++)
        if (op.moments_type == ZF_FP32)
            update_slot(ZF_FP32, &op, slot);
        else
            update_slot(ZF_BF16, &op, slot);
}

ZF_CPU_KERNEL(adamw) {
    return (zf_work){update_slots, op->columns, zf_grain(op->length)};
}
