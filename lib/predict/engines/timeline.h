/* One step of one stage, walked from moment to moment. An engine says what it holds and when; the
 * walk adds the model's own tensors and finds each phase's peak. */
#ifndef ZF_PREDICT_ENGINES_TIMELINE_H
#define ZF_PREDICT_ENGINES_TIMELINE_H

#include "predict/engines/rank.h"

typedef struct {
    double bytes[ZF_USE_COUNT];
} zf_uses;

/* What an engine keeps on the device, by phase. */
typedef struct {
    zf_uses loading;  /* all that is held at the peak of start-up */
    zf_uses resident; /* from then on */

    /* Besides `resident`. */
    zf_uses forward, loss, backward;
    zf_uses finish; /* as backward reaches the embeddings */
    zf_uses step;

    /* The bytes of gradient that the step uses and then frees. They appear as backward goes, and
     * are there throughout if it accumulates. */
    double gradient_bytes;
    bool gradients_have_own_stream;
    bool accumulates_in_gemms; /* a layer's weight gradients never exist by themselves */
    bool head_gradient_waits;  /* until backward ends, as a tied head's always does */
    bool keeps_layer_inputs;   /* and their gradients, until backward ends */
} zf_engine_memory;

typedef struct {
    zf_uses peaks[ZF_PHASE_COUNT];
    double reserved_bytes;
    double offloaded_bytes; /* of activations, on the host */
} zf_memory_timeline;

zf_memory_timeline zf_timeline_of(const zf_run *run, const zf_stage *stage,
                                  const zf_engine_memory *memory);

#endif
