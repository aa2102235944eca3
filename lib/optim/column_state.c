#include "optim/column_state.h"

#include <math.h>

#include "base/compact.h"

static float first_moment(zf_column_state column, int64_t i) {
    const void *row = column.rows.first_moments;
    if (!column.rows.remainders)
        return ((const float *)row)[i];
    return zf_from_e4m3(((const uint8_t *)row)[i]) * column.header->first_scale;
}

static float second_moment(zf_column_state column, int64_t i) {
    const void *row = column.rows.second_moments;
    if (!column.rows.remainders)
        return ((const float *)row)[i];
    return zf_from_e5m3(((const uint8_t *)row)[i]) * column.header->second_scale;
}

/* A remainder of -128 lies halfway between two 16-bit numbers. It is read as the next float towards
 * its own, so that whoever rounds the result gets the stored weight. */
static float stored_weight(zf_column_state column, int64_t i) {
    if (!column.rows.remainders)
        return ((const float *)column.rows.master)[i];
    zf_master master = {((const uint16_t *)column.rows.master)[i], column.rows.remainders[i]};
    return zf_float_of(zf_bits_of(zf_from_master(column.type, master)) +
                       (master.remainder == INT8_MIN));
}

void zf_decode_plane(zf_column_state column, zf_plane plane, float epsilon, float *values) {
    zf_column_header header = *column.header;
    for (int64_t i = 0; i < column.length; i++)
        values[i] = plane == ZF_MASTER_PLANE          ? stored_weight(column, i)
                    : plane == ZF_FIRST_MOMENTS_PLANE ? first_moment(column, i)
                                                      : second_moment(column, i);
    for (int64_t i = 0; plane == ZF_MASTER_PLANE && header.look_ahead != 0 && i < column.length;
         i++)
        values[i] += header.look_ahead * first_moment(column, i) /
                     (sqrtf(second_moment(column, i) * header.correction2) + epsilon);
}

static void encode_master(zf_column_state column, const float *values) {
    const uint16_t *weights = column.rows.master;
    zf_from_floats(column.rows.master, column.type, values, column.length);
    for (int64_t i = 0; i < column.length; i++) {
        int32_t rest =
            (int32_t)zf_master_bits(column.type, values[i], ZF_NEAREST) - (int32_t)weights[i] * 256;
        rest = rest < INT8_MIN ? INT8_MIN : rest > INT8_MAX ? INT8_MAX : rest;
        column.rows.remainders[i] = (int8_t)(isfinite(values[i]) ? rest : 0);
    }
}

static float scale_of(const float *values, int64_t count) {
    uint32_t largest = 0; /* magnitudes order as their bits do, with NaN above all */
    for (int64_t i = 0; i < count; i++) {
        uint32_t magnitude = zf_bits_of(values[i]) & 0x7fffffffU;
        largest = magnitude > largest ? magnitude : largest;
    }
    return zf_scale_for(zf_float_of(largest));
}

static void encode_moments(zf_column_state column, bool is_first, const float *values) {
    uint8_t *bytes = is_first ? column.rows.first_moments : column.rows.second_moments;
    float scale = scale_of(values, column.length), inverse = zf_inverse_scale(scale);
    *(is_first ? &column.header->first_scale : &column.header->second_scale) = scale;
    for (int64_t i = 0; i < column.length; i++)
        bytes[i] = is_first ? zf_to_e4m3(values[i] * inverse, ZF_NEAREST)
                            : zf_to_e5m3(values[i] * inverse, ZF_NEAREST);
}

void zf_encode_plane(zf_column_state column, zf_plane plane, const float *values) {
    void *rows[] = {[ZF_MASTER_PLANE] = column.rows.master,
                    [ZF_FIRST_MOMENTS_PLANE] = column.rows.first_moments,
                    [ZF_SECOND_MOMENTS_PLANE] = column.rows.second_moments};
    column.header->look_ahead = column.header->correction2 = 0;
    if (!column.rows.remainders)
        memmove(rows[plane], values, (size_t)column.length * sizeof *values);
    else if (plane == ZF_MASTER_PLANE)
        encode_master(column, values);
    else
        encode_moments(column, plane == ZF_FIRST_MOMENTS_PLANE, values);
}
