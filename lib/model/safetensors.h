/* The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' bytes
 * end to end. All of it is little-endian, as is every machine that zf runs on. */
#ifndef ZF_MODEL_SAFETENSORS_H
#define ZF_MODEL_SAFETENSORS_H

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"
#include "graph/graph.h"

typedef struct {
    const char *name, *type_name;
    const json_t *dimensions;
    bool is_float; /* its type is a zf_dtype */
    zf_dtype type;
    int64_t elements;
    int64_t start, end; /* bytes from the start of the file */
} zf_stored_tensor;

typedef struct {
    char *path;
    int descriptor;
    json_t *header; /* owns what the tensors point to */
    zf_stored_tensor *tensors;
    int64_t count;
} zf_safetensors;

/* Checks that the header accounts for every byte of the file, once. Close the file either way. */
bool zf_safetensors_open(zf_safetensors *file, const char *path, zf_error *error);
void zf_safetensors_close(zf_safetensors *file);

bool zf_safetensors_read(const zf_safetensors *file, int64_t start, int64_t bytes, void *to,
                         zf_error *error);

/* A new array: the dimensions that a file gives this tensor. */
json_t *zf_safetensors_dimensions(const zf_param *tensor);

/* An element's type, as a header names it. */
typedef struct {
    const char *name;
    int64_t bytes;
} zf_stored_type;

zf_stored_type zf_stored_type_of(zf_dtype type);

/* All that precedes the data. Adding a tensor takes over `dimensions`, and gives the byte of the
 * data at which the tensor ends. Listing is for a type whose size zf need not know. */
json_t *zf_safetensors_new_header(void);
int64_t zf_safetensors_add(json_t *header, const char *name, zf_stored_type type,
                           json_t *dimensions, int64_t start);
void zf_safetensors_list(json_t *header, const char *name, const char *type, json_t *dimensions,
                         int64_t start, int64_t end);
void zf_safetensors_print_header(FILE *stream, const json_t *header);

#endif
