/* The host's side of routing. GEMMs need their sizes on the host, so in each block's forward it
 * waits for the tokens' choices, and sorts them by expert. It also counts them over the step, for
 * the auxiliary loss, and so that an expert that got no token need not send its gradient. */
#ifndef ZF_RUNTIME_ROUTING_H
#define ZF_RUNTIME_ROUTING_H

#include "device/transfers.h"
#include "dist/group.h"
#include "layout/layout.h"

typedef struct zf_router zf_router;

/* NULL for a model without experts. The arguments must outlive the result. */
zf_router *zf_router_new(const zf_layout *layout, const zf_memory *memory, zf_transfers *transfers,
                         zf_group *group);
void zf_router_free(zf_router *router);

/* Both give the device the order of a block's rows in a pass of so many tokens, and return where
 * each expert's rows start. The first is for forward, and the second for the backward after it. */
const int64_t *zf_sort_choices(zf_router *router, int64_t layer, int64_t tokens, bool counts);
const int64_t *zf_restore_choices(zf_router *router, int64_t layer, int64_t tokens);

/* A step's counts start at zero. Once each of its `all_tokens` has been counted on its rank, every
 * rank sums them up. That returns the auxiliary loss with its weight, and gives the device the
 * gradient of `loss_scale` times that. */
void zf_clear_counts(zf_router *router);
double zf_sum_counts(zf_router *router, int64_t all_tokens, double loss_scale);

/* From then on: whether any token of the step chose that expert. */
bool zf_is_chosen(const zf_router *router, int64_t layer, int64_t expert);

#endif
