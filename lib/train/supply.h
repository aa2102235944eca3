/* Has on the device, in time, what each part of a pass reads: its weights, and in backward its
 * input. Where both stay there, it does nothing.
 *
 * Every rank makes every call, in the model's order, even if it has no tokens. What a call supplies
 * lasts until the next one. */
#ifndef ZF_TRAIN_SUPPLY_H
#define ZF_TRAIN_SUPPLY_H

#include "train/batch.h"

zf_supply *zf_supply_new(zf_engine *engine);
void zf_supply_free(zf_supply *supply);

/* Begins a pass, and supplies the embeddings. */
void zf_supply_begin(zf_supply *supply, const zf_batch *pass, bool has_backward);

/* One past the last `layer` is the final norm and the head, for their backward too. */
void zf_supply_forward(zf_supply *supply, int64_t layer);
void zf_supply_backward(zf_supply *supply, int64_t layer);

#endif
