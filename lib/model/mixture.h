/* The sparse MLP, for the builders of families that are mixtures of experts. */
#ifndef ZF_MODEL_MIXTURE_H
#define ZF_MODEL_MIXTURE_H

#include "graph/builder.h"
#include "model/field.h"

/* Ends a block with `stream` plus what the shape's experts make of `in`: the routed ones, and any
 * shared one with its gate. */
zf_value zf_build_experts(zf_builder *builder, const zf_shape *shape, zf_value in, zf_value stream);

/* The keys of the router's auxiliary loss. */
extern const zf_field zf_mixture_fields[];

#endif
