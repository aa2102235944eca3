/* What the events tell of a step's time, beyond its length: its stalls by cause, the system's
 * paging, and for a few steps a timeline. */
#ifndef ZF_TRAIN_LOG_PROFILE_H
#define ZF_TRAIN_LOG_PROFILE_H

#include <jansson.h>

#include "device/stalls.h"
#include "machine/limits.h"

/* It starts as zeros. */
typedef struct {
    zf_timeline *timeline; /* of the step under way */
    int64_t first_step;    /* that this process took */
    zf_paging_meter paging;
} zf_profile;

/* Which steps get a timeline. Their number grows with the logarithm of the run's length. */
bool zf_step_has_timeline(int64_t step, int64_t first_step, int64_t last_step);

void zf_profile_begin_step(zf_profile *profile, zf_stalls *stalls, int64_t step, int64_t last_step);

/* Adds to the step's event. */
void zf_profile_end_step(zf_profile *profile, const double stall_seconds[ZF_STALL_CAUSES],
                         double seconds, json_t *event);

void zf_profile_close(zf_profile *profile);

#endif
