#include "bench/stalls/step_event.h"

#include <math.h>

#include "base/json.h"
#include "base/memory.h"

static const double largest = 1e15, least = 1e-15; /* anything smaller counts as 0 */

/* Events print 15 digits, so a step's causes may miss its stall by a rounding error. */
static const double rounding_seconds = 1e-9;

typedef enum { OPTIONAL, REQUIRED } presence;

static bool is_amount(const json_t *value) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= largest;
}

static bool read_amount(const json_t *object, const char *key, presence need, double *amount,
                        zf_error *error) {
    const json_t *value = json_object_get(object, key);
    if (!value && need == OPTIONAL)
        return true;
    if (!is_amount(value))
        return zf_fail(error, ZF_BAD_INPUT, "%s: expected a number from 0 to %g, found %s", key,
                       largest, zf_json_show(value).text);
    *amount = json_number_value(value) < least ? 0 : json_number_value(value);
    return true;
}

static bool read_loss(const json_t *event, double *loss) {
    const json_t *value = json_object_get(event, "loss");
    *loss = is_amount(value) ? json_number_value(value) : 0;
    return is_amount(value);
}

static bool read_causes(const json_t *stalls, zf_stretch *step, zf_error *error) {
    double rest = step->stall_seconds;
    for (int cause = 0; cause < ZF_STALL_CAUSES; cause++) {
        double *seconds = &step->cause_seconds[cause];
        if (cause != ZF_STALL_CHECKPOINT &&
            !read_amount(stalls, zf_stall_names[cause].key, OPTIONAL, seconds, error))
            return false;
        rest -= *seconds;
    }
    step->cause_seconds[ZF_CAUSE_UNATTRIBUTED] = rest > rounding_seconds ? rest : 0;
    return true;
}

static bool read_paging(const json_t *paging, zf_stretch *step, zf_error *error) {
    return (read_amount(paging, "major_faults", OPTIONAL, &step->major_faults, error) &&
            read_amount(paging, "seconds", OPTIONAL, &step->paging_seconds, error)) ||
           zf_fail_in(error, "paging");
}

bool zf_step_event_read(const json_t *event, int64_t usual_step, zf_stretch *step,
                        zf_error *error) {
    double number = (double)usual_step;
    *step =
        (zf_stretch){.steps = 1, .dropped_steps = json_is_true(json_object_get(event, "dropped"))};
    step->losses = read_loss(event, &step->loss);
    if (!read_amount(event, "step", OPTIONAL, &number, error))
        return false;
    step->first_step = step->last_step = (int64_t)number;
    return read_amount(event, "seconds", REQUIRED, &step->seconds, error) &&
           read_amount(event, "stall_seconds", REQUIRED, &step->stall_seconds, error) &&
           read_amount(event, "d2h_bytes", OPTIONAL, &step->d2h_bytes, error) &&
           read_amount(event, "h2d_bytes", OPTIONAL, &step->h2d_bytes, error) &&
           read_amount(event, "reselection_bytes", OPTIONAL, &step->reselection_bytes, error) &&
           read_causes(json_object_get(event, "stalls"), step, error) &&
           read_paging(json_object_get(event, "paging"), step, error);
}

bool zf_checkpoint_event_read(const json_t *event, int64_t after_step, zf_stretch *checkpoint,
                              zf_error *error) {
    *checkpoint = (zf_stretch){.first_step = after_step, .last_step = after_step, .checkpoints = 1};
    return read_amount(event, "seconds", OPTIONAL, &checkpoint->cause_seconds[ZF_STALL_CHECKPOINT],
                       error);
}

zf_stretch zf_eval_event_read(const json_t *event) {
    zf_stretch evaluation = {0};
    evaluation.was_evaluated = read_loss(event, &evaluation.held_out_loss);
    return evaluation;
}

static bool read_span(const json_t *pair, int activity, zf_recorded_step *step, zf_error *error) {
    const json_t *begin = json_array_get(pair, 0), *end = json_array_get(pair, 1);
    if (!is_amount(begin) || !is_amount(end) || json_number_value(end) < json_number_value(begin))
        return zf_fail(error, ZF_BAD_INPUT, "expected [begin, end] in seconds, found %s",
                       zf_json_show(pair).text);
    zf_busy_span span = {activity, json_number_value(begin),
                         fmin(json_number_value(end), step->seconds)};
    if (span.end_seconds > span.begin_seconds) {
        step->spans = zf_grow(step->spans, &step->capacity, step->count + 1, sizeof span);
        step->spans[step->count++] = span;
    }
    return true;
}

bool zf_step_event_read_spans(json_t *timeline, zf_recorded_step *step, zf_error *error) {
    if (!json_is_object(timeline))
        return zf_fail(error, ZF_BAD_INPUT, "expected an object, found %s",
                       zf_json_show(timeline).text);
    const char *name;
    json_t *pairs;
    json_object_foreach(timeline, name, pairs) {
        int activity = zf_activity_named(name);
        if (activity >= 0 && !json_is_array(pairs))
            return zf_fail(error, ZF_BAD_INPUT, "%s: expected a list of spans, found %s", name,
                           zf_json_show(pairs).text);
        for (size_t i = 0; activity >= 0 && i < json_array_size(pairs); i++)
            if (!read_span(json_array_get(pairs, i), activity, step, error))
                return zf_fail_in(error, "%s", name);
    }
    return true;
}
