/* The operations of a mixture of experts, under the conventions of graph/ops.h.
 *
 * Each token makes top_k choices of an expert, and its j-th has the number token x top_k + j.
 * Sorted by expert, they are the rows that the experts multiply. */
#ifndef ZF_GRAPH_EXPERT_OPS_H
#define ZF_GRAPH_EXPERT_OPS_H

#include <stdbool.h>

#include "base/dtype.h"

enum { ZF_MOST_EXPERTS = 1 << 16 };

/* Chooses the experts with the greatest logits, and lists them in ascending order. A tie goes to
 * the lower, and NaN counts as infinity. A choice weighs its chance in the softmax: over all the
 * experts, or if it `normalizes`, over the chosen. */
typedef struct {
    zf_dtype type;
    int64_t tokens, experts, top_k;
    bool normalizes;
    const void *logits; /* [tokens][experts], and one more in each row if there are `gates` */
    int32_t *chosen;    /* [tokens][top_k], like the next */
    float *weights;
    float *gates;   /* [tokens]: the sigmoid of that last logit; or NULL */
    float *chances; /* [tokens][experts]: the softmax over all; or NULL */
} zf_route_op;

typedef struct {
    zf_route_op route; /* as it ran; `chances` is not read */
    const float *d_weights, *d_gates;
    const float *d_chances; /* [experts], the same for every token; or NULL */
    void *d_logits;
} zf_route_backward_op;

/* Adds the rows from `first` on, each times its choice's weight, to their tokens' sums. A token's
 * rows are added in their order. */
typedef struct {
    zf_dtype type;
    int64_t rows, width, first, top_k;
    const void *in;         /* [rows][width] */
    const int32_t *choices; /* of every row; NULL where there is one row for each token */
    const int32_t *places;  /* the inverse: every choice's row. A token's ascend */
    const float *weights;   /* by choice; NULL for ones */
    bool overwrites;
    float *sums; /* [tokens][width] */
} zf_combine_op;

/* The backward of a row's weight w. Its gradient is the product of the rows of `gradient` and
 * `values`, and then the row of `gradient` is multiplied by w. */
typedef struct {
    zf_dtype type;
    int64_t rows, width;
    const int32_t *choices; /* [rows]: where each has its weight; NULL for the row's number */
    const float *weights;
    float *d_weights;
    void *gradient, *values;
    bool weighs_values; /* too */
    bool is_bias;       /* `values` is one row for all, and the product is added to d_weights */
} zf_weigh_op;

#endif
