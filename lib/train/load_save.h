/* Loads the model from its files and saves it, a piece at a time through the staging
 * buffer. No window may be open, unless the job keeps its best model. */
#ifndef ZF_TRAIN_LOAD_SAVE_H
#define ZF_TRAIN_LOAD_SAVE_H

#include "base/digest.h"
#include "model/weights.h"
#include "train/engine.h"

/* `digest`, which may be NULL, covers the weights that came from files. The rest follow from the
 * seed. */
bool zf_load_model(zf_engine *engine, zf_weights *weights, zf_digest *digest, zf_console *console,
                   zf_error *error);

/* Writes the model's weights, or its adapter's. Every rank calls it, since each may hold some of
 * the weights: all but one with no folder. `source` is what the model was loaded from. */
bool zf_save_model(zf_engine *engine, const zf_weights *source, const char *folder,
                   zf_console *console, zf_error *error);

#endif
