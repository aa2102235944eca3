/* Where each engine can keep its state, for a job that leaves that open. */
#ifndef ZF_PREDICT_PLACEMENTS_H
#define ZF_PREDICT_PLACEMENTS_H

#include "job/job.h"

enum { ZF_MOST_PLACEMENTS = 32 };

typedef struct {
    zf_strategy items[ZF_MOST_PLACEMENTS];
    int64_t count;
} zf_placements;

/* `split` with each offload and stage that is worth trying, from the fastest to the leanest on the
 * device. Some may be equal. */
void zf_placements_of(const zf_job *job, zf_open_choices open, const zf_strategy *split,
                      zf_placements *placements);

/* Whether it sends more than gradients away from the zf engine's device, or the optimizer's state
 * on to a drive, though the job did not ask for that. It is taken only where nothing else fits. */
bool zf_is_last_resort(const zf_job *job, const zf_strategy *strategy);

#endif
