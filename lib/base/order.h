/* Putting numbers in order. */
#ifndef ZF_BASE_ORDER_H
#define ZF_BASE_ORDER_H

#include <stdint.h>
#include <stdlib.h>

static inline int zf_compare_reals(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static inline void zf_sort_reals(double *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, zf_compare_reals);
}

#endif
