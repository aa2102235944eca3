/* The strategies that are worth trying for what a job leaves open. All keep its global batch. */
#ifndef ZF_PREDICT_CANDIDATES_H
#define ZF_PREDICT_CANDIDATES_H

#include "predict/memory.h"

enum { ZF_MOST_CANDIDATES = 256 };

typedef struct {
    zf_candidate items[ZF_MOST_CANDIDATES];
    int64_t count;
} zf_candidates;

/* By number of GPUs, and then from the fastest to the leanest. All keep the job's `passes`. There
 * is at least one: if the engine can run none, the error is its reason. */
bool zf_candidates_of(const zf_job *job, zf_open_choices open, bool on_cpu,
                      zf_candidates *candidates, zf_error *error);

/* On more than the fewest GPUs, that list has only what fits the largest built-in card. This one is
 * for a card of any size. */
bool zf_candidates_within(const zf_job *job, zf_open_choices open, bool on_cpu, int64_t card_bytes,
                          zf_candidates *candidates, zf_error *error);
int64_t zf_largest_card_bytes(void);

bool zf_candidates_have(const zf_candidates *candidates, const zf_strategy *strategy);

/* Whether all is equal but the micro-batches, passes and recomputation. */
bool zf_differ_only_in_batch(const zf_strategy *a, const zf_strategy *b);

/* `open` without the choices that would add GPUs to the fewest that the job allows. */
zf_open_choices zf_without_more_gpus(const zf_job *job, zf_open_choices open);

/* Whether plain offload's state is compact, though the job did not ask for that. */
bool zf_compacts_to_fit(const zf_job *job, const zf_strategy *strategy);

/* Whether it sends more than gradients away from the zf engine's device, puts the optimizer's state
 * on a drive, or does that, unasked. It is taken only where nothing else fits. */
bool zf_is_last_resort(const zf_job *job, const zf_strategy *strategy);

#endif
