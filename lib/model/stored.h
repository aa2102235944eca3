/* The numbers of a stored tensor. Those in fp8 or MXFP4 are expanded as they are read: each is a
 * code's value times the scale of its block, which a second tensor holds. */
#ifndef ZF_MODEL_STORED_H
#define ZF_MODEL_STORED_H

#include "model/safetensors.h"

/* Refuses a quantization_config that describes anything else. */
bool zf_quantization_check(const json_t *config, zf_error *error);

typedef struct {
    const zf_safetensors *file;
    const zf_stored_tensor *tensor; /* NULL if no file has it */

    /* The rest is set by zf_stored_set_scales. Its last two dimensions are [rows][width]. */
    const zf_safetensors *scales_file;
    const zf_stored_tensor *scales;
    int64_t rows, width, block_rows, block_width;
    bool is_mxfp4; /* which also swaps those two, against the plain tensor */
} zf_stored;

bool zf_is_fp8(const zf_stored_tensor *tensor);

/* Checks that codes and scales belong together. `config` may give the size of a block. */
bool zf_stored_set_scales(zf_stored *codes, const zf_stored *scales, const json_t *config,
                          zf_error *error);

static inline bool zf_stored_is_readable(const zf_stored *stored) {
    return stored->tensor->is_float || stored->scales;
}

/* A new array: those of the plain tensor. */
json_t *zf_stored_dimensions(const zf_stored *stored);

/* Reads `count` elements, in the file's order. */
bool zf_stored_read(const zf_stored *stored, int64_t first, int64_t count, float *values,
                    zf_error *error);

#endif
