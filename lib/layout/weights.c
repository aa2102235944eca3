/* The weights in the training precision, which the passes read. */
#include "layout/needs.h"

void zf_lay_out_weights(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    (void)strategy;
    DEVICE(WEIGHTS, "weights", layout->partition.total.parameters, zf_dtype_bytes(job->precision));
}
