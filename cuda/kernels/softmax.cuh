/* A softmax's denominator from one pass over the row, for attention and for the loss. */
#ifndef ZF_CUDA_KERNELS_SOFTMAX_CUH
#define ZF_CUDA_KERNELS_SOFTMAX_CUH

#include <float.h>

#include "rows.cuh"

/* `sum` is that of e^(x - greatest), over the elements added so far. */
struct Softmax {
    float greatest = -FLT_MAX; /* finite, since a thread may be given only minus infinity */
    float sum = 0;

    template <int N> DEVICE void add(Pack<N> x) {
        float raised = greatest;
        for (int i = 0; i < N; i++)
            raised = fmaxf(raised, x.at[i]);
        sum = sum_from(raised) + sum_of(exponential(x - raised));
        greatest = raised;
    }

    /* Turns each thread's share into the whole row's. */
    DEVICE void join_threads() {
        float raised = row_max(greatest);
        sum = row_sum(sum_from(raised));
        greatest = raised;
    }

    DEVICE float sum_from(float raised) const {
        return sum * __expf(greatest - raised);
    }
};

#endif
