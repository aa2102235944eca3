/* The compact formats in double precision, as zf-design(7) defines them. This shares no code with
 * the library: it counts and scales where that shifts and masks. */
#ifndef ZF_TESTS_FORMATS_H
#define ZF_TESTS_FORMATS_H

#include <math.h>
#include <stdint.h>

static inline double plain_scale(double bound) {
    if (bound == 0 || !isfinite(bound))
        return bound == 0 ? 0 : NAN;
    double scale = 0x1p-90;
    while (bound >= 1.75 * scale)
        scale *= 2;
    return scale;
}

static inline double plain_from_e4m3(uint8_t byte) {
    int exponent = byte % 128 / 8, mantissa = byte % 8;
    double size = exponent == 0 ? ldexp(mantissa, -17) : ldexp(8 + mantissa, exponent - 18);
    return byte >= 128 ? -size : size;
}

/* The way from one code to the next has 128 steps, and the draw is of as many. */
static inline uint8_t plain_to_e4m3(double x, uint32_t random) {
    int exponent = fabs(x) < 0x1p-14 ? -14 : ilogb(x);
    double steps = nearbyint(ldexp(fabs(x), 10 - exponent)) + 1024 * (exponent + 14);
    uint32_t draw = random % 65536 / 512;
    return (uint8_t)((signbit(x) ? 128 : 0) + floor((steps + draw) / 128));
}

static inline double plain_from_e5m3(uint8_t byte) {
    return ldexp(8 + byte % 8, byte / 8 - 34);
}

#endif
