/* AdamW for the hot columns. */
#include "base/dither.h"
#include "device/cpu/adam.h"
#include "device/cpu/kernels.h"

/* The numbers of elements 0 to LANES - 1. */
VEC_INLINE vec_bits first_dithers(zf_dither dither) {
    vec_bits numbers;
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = zf_dither_at(dither, lane);
    return numbers;
}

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
    zf_dither for_m = zf_dither_of(op->dither_key, ZF_DITHER_FIRST_MOMENTS, place);
    zf_dither for_v = zf_dither_of(op->dither_key, ZF_DITHER_SECOND_MOMENTS, place);
    vec_bits m_random = first_dithers(for_m), v_random = first_dithers(for_v);
    for (int64_t i = 0; i < n; i += LANES) {
        vec g = vec_load(gradient, op->type, i, n) * op->clip;
        adam_lanes lanes = {vec_load(master, ZF_FP32, i, n), vec_load(first, kept, i, n),
                            vec_load(second, kept, i, n)};
        lanes = adam_advance(&op->adam, lanes, g, g * g);
        vec_store(first, kept, i, n, round_moments(lanes.m, kept, m_random));
        vec_store(second, kept, i, n, round_moments(lanes.v, kept, v_random));
        vec_store(master, ZF_FP32, i, n, lanes.w);
        vec_store(weights, op->type, i, n, lanes.w);
        m_random += LANES * for_m.stride;
        v_random += LANES * for_v.stride;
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
