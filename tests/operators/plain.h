/* What the operations in plain loops are written with. */
#ifndef ZF_TESTS_PLAIN_H
#define ZF_TESTS_PLAIN_H

#include "base/dtype.h"

#define EACH(i, count) for (int64_t(i) = 0; (i) < (count); (i)++)

/* An absent array reads as zeros. */
static inline double get(const void *array, zf_dtype type, int64_t index) {
    float value = 0;
    if (array)
        zf_to_floats(&value, zf_element(array, type, index), type, 1);
    return value;
}

static inline void put(void *array, zf_dtype type, int64_t index, double value) {
    if (array)
        zf_from_floats(zf_element(array, type, index), type, &(float){(float)value}, 1);
}

#endif
