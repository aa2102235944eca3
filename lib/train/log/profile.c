#include "train/log/profile.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

enum { STEPS_IN_A_ROW = 4 }; /* a whole window, at the usual update interval */

static bool is_in_row(int64_t step, int64_t first) {
    return step >= first && step < first + STEPS_IN_A_ROW;
}

bool zf_step_has_timeline(int64_t step, int64_t first_step, int64_t last_step) {
    int64_t power = 1;
    while (power <= step / 2)
        power *= 2;
    return is_in_row(step, first_step) || is_in_row(step, power) || is_in_row(last_step, step);
}

void zf_profile_begin_step(zf_profile *profile, zf_stalls *stalls, int64_t step,
                           int64_t last_step) {
    if (profile->first_step == 0) {
        profile->first_step = step;
        zf_paging_open(&profile->paging, "");
    }
    profile->timeline = &stalls->timeline;
    zf_timeline_begin_step(profile->timeline,
                           zf_step_has_timeline(step, profile->first_step, last_step));
    zf_paging_restart(&profile->paging);
}

/* The host's threads are the ones that fault, so paging shows as a wait for their work. */
static void blame_paging(double seconds[ZF_STALL_CAUSES], double paging_seconds) {
    static const zf_stall_cause on_host[] = {ZF_STALL_HOST_UPDATE, ZF_STALL_DATA};
    for (int64_t i = 0; i < ZF_COUNT(on_host); i++) {
        double moved = fmin(paging_seconds, seconds[on_host[i]]);
        seconds[on_host[i]] -= moved;
        seconds[ZF_STALL_SWAPPING] += moved;
        paging_seconds -= moved;
    }
}

static json_t *describe_stalls(const double measured[ZF_STALL_CAUSES], double paging_seconds) {
    double seconds[ZF_STALL_CAUSES];
    memcpy(seconds, measured, sizeof seconds);
    blame_paging(seconds, paging_seconds);
    json_t *stalls = json_object();
    for (int cause = 0; cause < ZF_STALL_CAUSES; cause++)
        if (cause <= ZF_STALL_UPLOAD || seconds[cause] > 0)
            json_object_set_new(stalls, zf_stall_names[cause].key, json_real(seconds[cause]));
    return stalls;
}

static double to_microsecond(double seconds) {
    return floor(seconds * 1e6) / 1e6;
}

static json_t *describe_spans(const zf_timeline *timeline) {
    json_t *lists = json_object();
    for (int64_t i = 0; i < timeline->count; i++) {
        zf_timed_span span = timeline->spans[i];
        double begin = to_microsecond(span.begin_seconds), end = to_microsecond(span.end_seconds);
        if (end <= begin)
            continue;
        if (!json_object_get(lists, span.name))
            json_object_set_new(lists, span.name, json_array());
        zf_add_item(json_object_get(lists, span.name), "[f, f]", begin, end);
    }
    return lists;
}

void zf_profile_end_step(zf_profile *profile, const double stall_seconds[ZF_STALL_CAUSES],
                         double seconds, json_t *event) {
    zf_timeline *timeline = profile->timeline;
    if (timeline)
        zf_timeline_end_step(timeline, seconds);
    zf_paging paging = zf_paging_read(&profile->paging);
    paging.seconds = fmin(paging.seconds, seconds);
    json_object_set_new(event, "stalls", describe_stalls(stall_seconds, paging.seconds));
    if (paging.major_faults > 0)
        json_object_set_new(event, "paging",
                            json_pack("{s:I, s:f}", "major_faults", (json_int_t)paging.major_faults,
                                      "seconds", paging.seconds));
    if (timeline && timeline->count > 0)
        json_object_set_new(event, "timeline", describe_spans(timeline));
}

void zf_profile_close(zf_profile *profile) {
    zf_paging_close(&profile->paging);
}
