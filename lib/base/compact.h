/* The number formats of compact optimizer state, an element at a time, for C and for a GPU's
 * kernels. device/cpu/compact.h gives the same bits a vector at a time.
 *
 *   e4m3    Gradients and first moments: a sign, 4 bits of exponent and 3 of mantissa, with
 *           subnormals. From 2^-17 to 1.875, and 0. It is an fp16 below 2, less its last 7 bits.
 *   e5m3    Second moments: 5 bits of exponent and 3 of mantissa. From 2^-31 to 1.875. It has no
 *           zero, since Adam divides by it.
 *   master  A bf16 or fp16 with 8 more bits of mantissa. It is stored as the nearest 16-bit number,
 *           which is the weight that the device computes with, and a signed remainder.
 *
 * A byte stands for its number times its column's scale. A scale of 0 means a column of zeros,
 * whatever its bytes are. So memory that is all zero bits is a valid state.
 *
 * `random` is from base/dither.h, and rounds up or down so that the mean is the value given. */
#ifndef ZF_BASE_COMPACT_H
#define ZF_BASE_COMPACT_H

#include <string.h>

#include "base/dither.h"
#include "base/dtype.h"

/* As `random`, it rounds to the nearest in every format. */
#define ZF_NEAREST 0x80008000U

#define ZF_LARGEST_BYTE 1.875F

ZF_HOST_DEVICE uint32_t zf_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

ZF_HOST_DEVICE float zf_float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The scale for magnitudes up to `bound`: the least power of two with bound < 1.75 scale. A power
 * of two changes no mantissa, so a value that stands still is not rounded anew. It is at least
 * 2^-90, which keeps subnormal floats, on which processors are slow, out of the arithmetic. A bound
 * that is not finite, or is near that, gives NaN, and so does every byte that is multiplied by it.
 */
ZF_HOST_DEVICE float zf_scale_for(float bound) {
    uint32_t bits = zf_bits_of(bound) & 0x7fffffffU, power = (bits + 0x200000U) & 0xff800000U;
    if (bits == 0)
        return 0;
    if (power > zf_bits_of(0x1p126F))
        return zf_float_of(0x7fc00000U);
    return power < zf_bits_of(0x1p-90F) ? 0x1p-90F : zf_float_of(power);
}

/* What to multiply by before encoding. */
ZF_HOST_DEVICE float zf_inverse_scale(float scale) {
    return scale == 0 ? 0 : 1 / scale;
}

/* `x` is at most ZF_LARGEST_BYTE in magnitude. It is first rounded to the nearest fp16, which
 * processors do in one instruction, and bits 9 to 15 of `random` then decide on its last 7 bits. */
ZF_HOST_DEVICE uint8_t zf_to_e4m3(float x, uint32_t random) {
    uint32_t bits = zf_bits_of(x) & 0x7fffffffU;
    uint32_t half = bits < zf_bits_of(0x1p-14F) /* beside 0.5, a float's last place is fp16's */
                        ? zf_bits_of(zf_float_of(bits) + 0.5F) - zf_bits_of(0.5F)
                        : (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1)) >> 13;
    return (uint8_t)((zf_bits_of(x) >> 24 & 0x80U) | ((half + (random >> 9 & 0x7fU)) >> 7 & 0x7fU));
}

ZF_HOST_DEVICE float zf_from_e4m3(uint8_t byte) {
    uint32_t code = byte & 0x7fU;
    float magnitude = code < 8 ? (float)code * 0x1p-17F : zf_float_of((code << 20) + (112U << 23));
    return zf_float_of(zf_bits_of(magnitude) | (byte & 0x80U) << 24);
}

/* `x` is from 0 to ZF_LARGEST_BYTE. A step changes a second moment by as little as a ten-thousandth
 * of itself, so all 20 bits that are dropped take part. */
ZF_HOST_DEVICE uint8_t zf_to_e5m3(float x, uint32_t random) {
    uint32_t least = zf_bits_of(0x1p-31F);
    return (uint8_t)((zf_bits_of(x > 0x1p-31F ? x : 0x1p-31F) - least + (random >> 12)) >> 20);
}

ZF_HOST_DEVICE float zf_from_e5m3(uint8_t byte) {
    return zf_float_of(((uint32_t)byte << 20) + zf_bits_of(0x1p-31F));
}

typedef struct {
    uint16_t weight;  /* bf16 or fp16 */
    int8_t remainder; /* in 256ths of the weight's last place, away from zero */
} zf_master;

/* The 24 bits of a master weight, as one floating-point number. Adding 2^-14 to a subnormal fp16
 * gives its mantissa the place that a normal one's has. Too large a weight becomes infinite. */
ZF_HOST_DEVICE uint32_t zf_master_bits(zf_dtype type, float x, uint32_t random) {
    if (type == ZF_BF16)
        return (zf_bits_of(x) + (random >> 24)) >> 8;
    float size = zf_float_of(zf_bits_of(x) & 0x7fffffffU);
    float lifted = size < 0x1p-14F ? size + 0x1p-14F : size < 0x1p16F ? 2 * size : 0x1p17F;
    return (zf_bits_of(x) >> 31 << 23) |
           (zf_bits_of(lifted) - zf_bits_of(0x1p-14F) + (random >> 27)) >> 5;
}

/* It is rounded before it is cut in two, so that steps far smaller than the remainder's last place
 * still carry a weight from one 16-bit number to the next. */
ZF_HOST_DEVICE zf_master zf_to_master(zf_dtype type, float x, uint32_t random) {
    uint32_t bits = zf_master_bits(type, x, random);
    zf_master master = {(uint16_t)((bits + 128) >> 8), (int8_t)(uint8_t)bits};
    return master;
}

ZF_HOST_DEVICE float zf_from_master(zf_dtype type, zf_master master) {
    uint32_t bits = ((uint32_t)master.weight << 8) + (uint32_t)(int32_t)master.remainder;
    if (type == ZF_BF16)
        return zf_float_of(bits << 8);
    float lifted = zf_float_of(((bits & 0x7fffffU) << 5) + zf_bits_of(0x1p-14F));
    float size = lifted < 0x1p-13F ? lifted - 0x1p-14F : lifted / 2;
    return zf_float_of(zf_bits_of(size) | bits >> 23 << 31);
}

#endif
