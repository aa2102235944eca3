/* The names of tensors. A graph has those of transformers' class for the text model alone. Files
 * may have older ones, another prefix, or all of a layer's experts in one tensor.
 *
 * The caller frees each string that is returned. */
#ifndef ZF_MODEL_NAMES_H
#define ZF_MODEL_NAMES_H

#include <jansson.h>

#include "model/shape.h"

#define ZF_HEAD_NAME "lm_head.weight"

/* A stored tensor's name as a graph would have it. Only a missing "model." is not restored. */
char *zf_name_in_graph(const char *stored);

/* The name under which the family's published files have a tensor. */
char *zf_name_in_files(const zf_shape *shape, const char *name);

/* `name`, with `prefix` in place of any "model." at its start. */
char *zf_name_under(const char *prefix, const char *name);

/* In memory, that prefix of a multimodal model's text model. */
#define ZF_WRAPPED_PREFIX "model.language_model."

/* A matrix or a vector of a file that is a parameter, or a part of a group of experts: one
 * expert's, or only its gate or its up. */
typedef struct {
    zf_param own;           /* its name and size, as if it were a parameter */
    int64_t column, output; /* where it lies in the whole parameter */
    int64_t stacked, first; /* the experts in its tensor, or 0; and its first element there */
} zf_slab;

int64_t zf_slab_count(const zf_param *tensor, bool is_stacked);
zf_slab zf_slab_of(const zf_shape *shape, const zf_param *tensor, bool is_stacked, int64_t index);

/* A new array: the dimensions of the tensor that holds it. */
json_t *zf_slab_dimensions(const zf_slab *slab);

/* Gemma 4 keeps a constant factor for each layer among its weights. */
char *zf_layer_scale_name(int64_t layer);

/* Whether the family's published files stack the experts. */
bool zf_saves_stacks(const zf_shape *shape);

#endif
