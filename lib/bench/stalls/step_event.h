/* The numbers in single events, checked so that no sum or drawing of them can overflow. */
#ifndef ZF_BENCH_STALLS_STEP_EVENT_H
#define ZF_BENCH_STALLS_STEP_EVENT_H

#include <jansson.h>

#include "bench/stalls/history.h"

/* `usual_step` is for an event that gives no number. */
bool zf_step_event_read(const json_t *event, int64_t usual_step, zf_stretch *step, zf_error *error);
bool zf_checkpoint_event_read(const json_t *event, int64_t after_step, zf_stretch *checkpoint,
                              zf_error *error);
zf_stretch zf_eval_event_read(const json_t *event);

/* Spans with unknown names are passed over. */
bool zf_step_event_read_spans(json_t *timeline, zf_recorded_step *step, zf_error *error);

#endif
