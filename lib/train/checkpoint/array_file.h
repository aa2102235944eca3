/* Reads one of a checkpoint's arrays from its file, NAME.safetensors. */
#ifndef ZF_TRAIN_CHECKPOINT_ARRAY_FILE_H
#define ZF_TRAIN_CHECKPOINT_ARRAY_FILE_H

#include "optim/snapshot_arrays.h"

char *zf_array_path(const char *folder, zf_array array);

/* Whether the manifest lists the array's file, which has then been verified with the others. */
bool zf_array_is_listed(const json_t *manifest, zf_array array);

typedef struct zf_array_file zf_array_file;

/* Refuses a file that is not listed. Closing takes NULL. */
zf_array_file *zf_array_file_open(const char *folder, const json_t *manifest, zf_array array,
                                  zf_error *error);
void zf_array_file_close(zf_array_file *self);

bool zf_array_file_has(const zf_array_file *self, const zf_param *tensor);

/* Goes to a row of a tensor, which must have `rows` in all, of the array's type and width. */
bool zf_array_file_seek(zf_array_file *self, const zf_param *tensor, int64_t rows, int64_t row,
                        zf_error *error);

/* Reads on from there. */
bool zf_array_file_read(zf_array_file *self, void *to, int64_t bytes, zf_error *error);

#endif
