/* The kernels that zf-train launches on a card, added up from the model's shape. */
#ifndef ZF_PREDICT_OWN_KERNELS_H
#define ZF_PREDICT_OWN_KERNELS_H

#include "graph/costs.h"
#include "predict/speed.h"

typedef struct {
    zf_cost gemms, attention;
    zf_cost sweeps; /* those that only read and write memory */
} zf_own_kernels;

/* Forward and backward, for a mean micro-batch of full-length sequences. */
zf_own_kernels zf_own_micro_batch(const zf_workload *work, const zf_strategy *strategy,
                                  const zf_kernel_rates *rates);

/* The rest of a step, for a rank that updates `parameters`: a `hot_share` on its card, and the
 * others on its host every `window_steps`. */
zf_cost zf_own_update(const zf_workload *work, double parameters, double hot_share,
                      double window_steps, const zf_kernel_rates *rates);

#endif
