/* Arithmetic on sizes and counts, which are 64-bit and not negative. */
#ifndef ZF_BASE_INTEGERS_H
#define ZF_BASE_INTEGERS_H

#include <math.h>
#include <stdint.h>

static inline int64_t zf_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t zf_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t zf_divide_up(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline int64_t zf_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static inline int64_t zf_largest_divisor(int64_t number, int64_t at_most) {
    int64_t divisor = zf_max(zf_min(number, at_most), 1);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

/* These three saturate at INT64_MAX, so one check at the end of a formula finds any overflow. */
static inline int64_t zf_multiply(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static inline int64_t zf_add(int64_t a, int64_t b) {
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

static inline int64_t zf_round_up(int64_t count, int64_t multiple) {
    return zf_multiply(zf_divide_up(count, multiple), multiple);
}

/* ceil(factor * count), ignoring rounding noise: 0.07 x 100 gives 7, not 8. */
static inline int64_t zf_ceil_product(double factor, int64_t count) {
    return (int64_t)fmin(ceil(factor * (double)count * (1 - 1e-12)), 0x1p62);
}

#endif
