/* A folder's safetensors files, matched against a shape. */
#ifndef ZF_MODEL_WEIGHT_FILES_H
#define ZF_MODEL_WEIGHT_FILES_H

#include "base/console.h"
#include "model/safetensors.h"
#include "model/shape.h"

typedef struct {
    const zf_safetensors *file;
    const zf_stored_tensor *stored;
} zf_weight_place;

typedef struct {
    const zf_shape *shape;
    zf_params params;
    zf_safetensors *files;
    int64_t count;
    json_t *places; /* from a name, less the family's prefix, to [file, tensor] */
} zf_weight_files;

/* Checks that each tensor of the shape is stored once, with its dimensions and in a type that zf
 * reads, and notes what else is stored. Close `files` either way. */
bool zf_weight_files_open(zf_weight_files *files, const char *folder, const zf_shape *shape,
                          zf_console *console, zf_error *error);
void zf_weight_files_close(zf_weight_files *files);

/* Where a tensor is. A tied embedding may be stored as the head. */
zf_weight_place zf_weight_files_find(const zf_weight_files *files, const zf_param *tensor);

/* Reads `count` elements of a stored tensor, in the file's order, from element `first`. */
bool zf_weight_place_read(zf_weight_place place, int64_t first, int64_t count, float *values,
                          zf_error *error);

#endif
