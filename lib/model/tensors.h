/* The tensors of a shape, as zf holds them: a run of columns, each contiguous. A column is one
 * input channel of a matrix, or one token's or position's vector. A 1-D tensor is one column. */
#ifndef ZF_MODEL_TENSORS_H
#define ZF_MODEL_TENSORS_H

#include "model/shape.h"

/* Tensors are listed in this order, the block's roles repeated for each layer. A role's bias, if
 * it has one, follows its weight. */
typedef enum {
    ZF_TOKEN_EMBEDDING,
    ZF_POSITION_EMBEDDING,
    ZF_ATTENTION_NORM,
    ZF_QKV, /* when fused; otherwise the next three */
    ZF_QUERY,
    ZF_KEY,
    ZF_VALUE,
    ZF_QUERY_NORM,
    ZF_KEY_NORM,
    ZF_ATTENTION_OUTPUT,
    ZF_MLP_NORM,
    ZF_MLP_GATE,
    ZF_MLP_UP,
    ZF_MLP_DOWN,
    ZF_HEAD, /* a column for each token, or for each class; absent when tied */
    ZF_FINAL_NORM,
    ZF_ROLE_COUNT
} zf_role;

typedef struct {
    char name[96]; /* as transformers saves it */
    zf_role role;
    int64_t layer; /* -1 outside the blocks */
    bool is_bias;
    bool is_matrix;
    bool is_selected; /* ZenFlow chooses among its columns; otherwise all are hot */
    bool transposed;  /* files hold it as [length][columns] */
    int64_t columns, length;
    int64_t offset; /* the number of parameters listed before it */
} zf_param;

typedef struct {
    zf_param *items; /* the caller frees it */
    int64_t count;
} zf_params;

zf_params zf_shape_tensors(const zf_shape *shape);

/* Whether a pretrained model's files have nothing for this tensor. */
static inline bool zf_tensor_is_new(const zf_shape *shape, const zf_param *tensor) {
    return tensor->role == ZF_HEAD && shape->has_new_head;
}

#endif
