/* The parameters of any shape, module by module as transformers builds them, and summed by part. */
#ifndef ZF_MODEL_MODULES_H
#define ZF_MODEL_MODULES_H

#include "model/shape.h"

typedef enum {
    ZF_IN_EMBEDDING, /* tokens, positions and whatever else precedes the layers */
    ZF_IN_ATTENTION, /* cross attention included */
    ZF_IN_MLP,       /* the dense MLP and the shared experts */
    ZF_IN_ROUTER,
    ZF_IN_EXPERTS, /* the routed ones */
    ZF_IN_NORMS,
    ZF_IN_HEAD, /* without the matrix that a tied head borrows */
    ZF_MODEL_PART_COUNT
} zf_model_part;

/* A weight and perhaps its bias. A vector has one input; a table's inputs are its rows. */
typedef struct {
    zf_model_part part;
    enum { ZF_VECTOR_MODULE, ZF_TABLE_MODULE, ZF_LINEAR_MODULE } kind;
    int64_t inputs, outputs;
    int64_t copies; /* the experts, which are stacked in one tensor; otherwise 1 */
    bool has_bias;
} zf_module;

typedef struct {
    zf_module items[48];
    int64_t count;
} zf_modules;

/* The modules of a layer. Layer -1 is what precedes the first, and `shape->layers` what follows the
 * last. */
zf_modules zf_shape_modules(const zf_shape *shape, int64_t layer);

typedef struct {
    int64_t parts[ZF_MODEL_PART_COUNT];
    int64_t total;
    int64_t active;     /* the total, less the experts that a token does not visit */
    int64_t multiplied; /* the weights that multiply a token: active matrices, and a tied head */
    int64_t largest_tensor, tensors;
} zf_parameter_count;

/* Counts the layers from `first` to `last`, both included and numbered as above. */
zf_parameter_count zf_shape_count(const zf_shape *shape, int64_t first, int64_t last);

#endif
