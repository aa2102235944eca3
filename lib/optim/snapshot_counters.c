/* The part of a snapshot that is not in arrays: where each unit stands in its window. */
#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "optim/snapshot.h"
#include "optim/state.h"

static json_t *describe_unit(const zf_unit *unit, const zf_unit_state *state) {
    ZF_REQUIRE(state->pass != ZF_PASS_STARTED);
    bool is_due = state->pass == ZF_PASS_DUE;
    zf_window window = is_due ? state->due_window : state->window;
    return json_pack("{s:s, s:I, s:I, s:f, s:b, s:b, s:f, s:b, s:I}", "tensor",
                     unit->pieces[0].tensor->name, "first_column",
                     (json_int_t)unit->pieces[0].first_column, "window_steps",
                     (json_int_t)window.steps, "rate_sum", window.rate_sum, "has_gradient", is_due,
                     "ends_window", is_due && state->task.ends_window, "clip",
                     is_due ? (double)state->task.clip : 0.0, "has_scores", state->has_scores,
                     "selected_update", (json_int_t)state->selected_step);
}

json_t *zf_snapshot_take(zf_offload *offload) {
    /* Gradients and parked moments may still be on their way. */
    offload->device->drain(offload->device, ZF_DOWNLOAD_STREAM);
    /* The host may still be rounding offloaded weights. */
    zf_pool_await(offload->pool, zf_pool_ticket(offload->pool, ZF_HOST_LANE));
    const zf_partition *partition = offload->partition;
    json_t *units = json_array();
    for (int64_t i = 0; offload->memory->at[ZF_SCORES] && i < partition->unit_count; i++)
        json_array_append_new(units, describe_unit(&partition->units[i], &offload->units[i]));
    return json_pack("{s:I, s:o}", "updates", (json_int_t)offload->step - 1, "units", units);
}

static bool restore_unit(zf_offload *offload, const zf_unit *unit, json_t *saved, zf_error *error) {
    const char *name;
    json_int_t first_column, steps, selected;
    double rate_sum, clip;
    int is_due, ends_window, has_scores;
    if (json_unpack(saved, "{s:s, s:I, s:I, s:F, s:b, s:b, s:F, s:b, s:I}", "tensor", &name,
                    "first_column", &first_column, "window_steps", &steps, "rate_sum", &rate_sum,
                    "has_gradient", &is_due, "ends_window", &ends_window, "clip", &clip,
                    "has_scores", &has_scores, "selected_update", &selected) != 0 ||
        strcmp(name, unit->pieces[0].tensor->name) != 0 ||
        first_column != unit->pieces[0].first_column)
        return zf_fail(error, ZF_BAD_INPUT, "units: expected the one that starts in %s, found %s",
                       unit->pieces[0].tensor->name, zf_json_show(saved).text);
    /* The first selection may have been made in a step that was then dropped. */
    if (steps < is_due || steps >= offload->step || selected < 0 || selected > offload->step)
        return zf_fail(error, ZF_BAD_INPUT,
                       "units: %s: window_steps or selected_update does not go with %" PRId64
                       " updates",
                       name, offload->step - 1);
    zf_unit_state *state = zf_state_of(offload, unit);
    state->window = (zf_window){steps, rate_sum};
    state->has_scores = has_scores;
    state->selected_step = selected;
    zf_host_task duty = {.has_staged = true, .clip = (float)clip, .ends_window = ends_window};
    if (is_due)
        zf_assign_host_pass(offload, unit, duty, offload->step - 1);
    return true;
}

bool zf_snapshot_restore(zf_offload *offload, json_t *counters, int64_t steps, zf_error *error) {
    json_int_t updates;
    json_t *units;
    if (json_unpack(counters, "{s:I, s:o}", "updates", &updates, "units", &units) != 0)
        return zf_fail(error, ZF_BAD_INPUT, "expected updates and units, found %s",
                       zf_json_show(counters).text);
    if (updates < 0 || updates > steps)
        return zf_fail(error, ZF_BAD_INPUT, "updates: found %" PRId64 " in %" PRId64 " steps",
                       (int64_t)updates, steps);
    offload->step = updates;
    zf_begin_step(offload);
    const zf_partition *partition = offload->partition;
    for (int64_t i = 0; i < partition->unit_count; i++) {
        offload->landing_order[i] = partition->unit_count - 1 - i;
        if (offload->memory->at[ZF_SCORES] &&
            !restore_unit(offload, &partition->units[i], json_array_get(units, (size_t)i), error))
            return false;
    }
    zf_hold_host_passes(offload);
    return true;
}

/* The arrays went through the exchange buffer. What it should hold is still on the device. */
void zf_snapshot_finish(zf_offload *offload) {
    const zf_partition *partition = offload->partition;
    for (int64_t i = 0; i < partition->unit_count; i++)
        zf_send_leaving_state(offload, &partition->units[i]);
    double of_no_step[ZF_STALL_CAUSES] = {0};
    zf_stalls_collect(&offload->transfers->stalls, of_no_step);
}
