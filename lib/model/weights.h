/* A model's weights in and out, a run of columns at a time. A transposed tensor goes whole.
 * Neither side keeps more than a few MiB of the file in memory. */
#ifndef ZF_MODEL_WEIGHTS_H
#define ZF_MODEL_WEIGHTS_H

#include "base/digest.h"
#include "model/build.h"
#include "model/inventory.h"

typedef struct zf_weights zf_weights;

/* Opens a fetched model's safetensors, and checks that every tensor of its shape is there, whole
 * and of the right size. A model that is not pretrained gets transformers' initial distribution,
 * drawn from `seed`. The model must outlive the result. */
zf_weights *zf_weights_open(const zf_model *model, uint64_t seed, zf_console *console,
                            zf_error *error);

/* Gives the model what only its weights tell: its `layer_scales`, and its `carried_bytes` when it
 * is saved as `type`. */
void zf_weights_complete(const zf_weights *weights, zf_model *model, zf_dtype type);

/* NULL unless there are weights, and they are pretrained. */
const zf_inventory *zf_weights_inventory(const zf_weights *weights);

/* From now on, stored weights that `type` cannot hold are refused. NaN and infinity always are. */
void zf_weights_set_precision(zf_weights *weights, zf_dtype type);

/* Fills `values` with `columns` x `tensor->length` numbers. Drawing them cannot fail, and several
 * threads may do it at once. A new token of a pretrained model gets the mean of the stored ones. */
bool zf_weights_read(zf_weights *weights, const zf_param *tensor, int64_t first_column,
                     int64_t columns, float *values, zf_error *error);

/* Whether a tensor comes from files. Otherwise it follows from the seed. */
bool zf_weights_are_stored(const zf_weights *weights, const zf_param *tensor);

/* Of a pretrained base: the type of its matrices, and a digest of a sample of its weights, which
 * tells it from other models of its shape. */
zf_dtype zf_weights_stored_type(const zf_weights *weights);
zf_digest zf_weights_fingerprint(const zf_weights *weights);

void zf_weights_close(zf_weights *weights);

typedef struct zf_weights_writer zf_weights_writer;

/* model.safetensors, or an adapter's file. */
const char *zf_saved_weights_file(const zf_model *model);

/* Starts that file, which appears only when it is committed. A whole model gets the tensors of
 * `source` that are carried over; it may be NULL. Both it and the model must outlive the writer. */
zf_weights_writer *zf_weights_writer_open(const char *folder, const zf_model *model,
                                          const zf_weights *source, zf_dtype type, zf_error *error);

/* Appends the next columns, given in the writer's type. Tensors come in zf_saved_params' order. */
bool zf_weights_write(zf_weights_writer *writer, const zf_param *tensor, int64_t columns,
                      const void *values, zf_error *error);

/* Both free the writer. */
bool zf_weights_writer_commit(zf_weights_writer *writer, zf_error *error);
void zf_weights_writer_discard(zf_weights_writer *writer);

#endif
