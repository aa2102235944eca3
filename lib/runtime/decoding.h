/* The forward passes of sampling, and their KV cache.
 *
 * A sequence has a slot, and a row of the cache for each token that it may come to have. Its rows
 * need not be neighbours: the slot's table lists them. So the cache has room for sequences of the
 * mean length, and a long one takes the rows that short ones leave. A recurrent layer keeps a
 * state for each slot instead.
 *
 * A step takes the whole prompt of each sequence that is new, and the latest token of each other.
 */
#ifndef ZF_RUNTIME_DECODING_H
#define ZF_RUNTIME_DECODING_H

#include "runtime/executor.h"

typedef struct zf_kv_cache zf_kv_cache;

/* The executor's model must be frozen, and laid out for sampling. */
zf_kv_cache *zf_kv_cache_new(zf_executor *executor);
void zf_kv_cache_free(zf_kv_cache *cache);

/* Adds a sequence that will be given up to `most_tokens`, its prompt included, to the next step.
 * Returns its slot, or -1 if there is no room for it yet. An empty cache has room for any of up to
 * seq_len tokens. The prompt must last until the step. */
int64_t zf_kv_cache_admit(zf_kv_cache *cache, const int32_t *prompt, int64_t length,
                          int64_t most_tokens);

/* After a step, each sequence is either given its next token or released. */
void zf_kv_cache_extend(zf_kv_cache *cache, int64_t slot, int32_t id);
void zf_kv_cache_release(zf_kv_cache *cache, int64_t slot);

/* Runs a step, and waits for it. */
void zf_decode_step(zf_kv_cache *cache);

/* The logits that the step gave for a sequence's next token. The caller may overwrite them. */
float *zf_next_logits(const zf_kv_cache *cache, int64_t slot);

#endif
