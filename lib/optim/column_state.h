/* A cold column's optimizer state as the host stores it, in either format, and as plain fp32.
 *
 * The stored master weights are looked ahead (see zenflow.c): they are w - c u, for the true
 * weights w and the direction u of the last update. u follows from the stored moments, so w can be
 * had back. */
#ifndef ZF_OPTIM_COLUMN_STATE_H
#define ZF_OPTIM_COLUMN_STATE_H

#include "layout/layout.h"

/* What a column has beside its elements. All zero bits mean no moments and no look-ahead.
 *
 *     w = master + look_ahead m / (sqrt(v correction2) + epsilon) */
typedef struct {
    float first_scale, second_scale; /* of the moments' bytes; not used in fp32 */
    float look_ahead;                /* c / (1 - beta1^t), for the step t that wrote the moments */
    float correction2;               /* 1 / (1 - beta2^t) */
} zf_column_header;

/* Rows of [length] elements. The formats are those of base/compact.h. */
typedef struct {
    void *master;         /* fp32; or if compact, the weights in 16 bits */
    int8_t *remainders;   /* if compact, of those weights. NULL says that the state is fp32 */
    void *first_moments;  /* fp32 or e4m3 */
    void *second_moments; /* fp32 or e5m3 */
} zf_state_rows;

typedef struct {
    zf_dtype type; /* of the weights */
    int64_t length;
    zf_state_rows rows;
    zf_column_header *header;
} zf_column_state;

/* values[length] = one plane. The master's gives the true weights, for which it reads the moments
 * too, unless there is no look-ahead. `epsilon` is Adam's. */
void zf_decode_plane(zf_column_state column, zf_plane plane, float epsilon, float *values);

/* Stores one plane, rounded to nearest, and leaves the column without a look-ahead. The 16 bits of
 * a compact master are those that zf_from_floats gives. */
void zf_encode_plane(zf_column_state column, zf_plane plane, const float *values);

#endif
