/* The true weights that a checkpoint holds, of either version and in either format, read without an
 * engine. The look-ahead is taken out. Gradients that wait in an open window are not applied. */
#ifndef ZF_TRAIN_CHECKPOINT_WEIGHTS_H
#define ZF_TRAIN_CHECKPOINT_WEIGHTS_H

#include <jansson.h>

#include "base/console.h"
#include "graph/graph.h"

typedef struct zf_checkpoint_weights zf_checkpoint_weights;

/* `folder` is a checkpoint's, such as checkpoints/step-100. It is verified first. */
zf_checkpoint_weights *zf_checkpoint_weights_open(const char *folder, zf_console *console,
                                                  zf_error *error);
void zf_checkpoint_weights_close(zf_checkpoint_weights *self); /* it takes NULL */

/* Its copy of run.json. */
const json_t *zf_checkpoint_weights_run(const zf_checkpoint_weights *self);

/* False for a tensor that the run did not train. */
bool zf_checkpoint_weights_has(const zf_checkpoint_weights *self, const zf_param *tensor);

/* values[columns][length]. Reading in the order of the model's tensors is fastest. */
bool zf_checkpoint_weights_read(zf_checkpoint_weights *self, const zf_param *tensor,
                                int64_t first_column, int64_t columns, float *values,
                                zf_error *error);

#endif
