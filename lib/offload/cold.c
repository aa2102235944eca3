/* The host's side of the optimizer. A unit's pass starts when its gradient has landed, and is
 * received before its next gradient is sent, because both use the same landing buffer. */
#include "offload/state.h"

void zf_assign_host_pass(zf_offload *offload, const zf_unit *unit, zf_host_duty duty,
                         int64_t step) {
    zf_unit_state *state = zf_state_of(offload, unit);
    state->due_window = state->window;
    duty.steps = state->window.steps;
    duty.has_accumulated = duty.steps > (duty.has_landed ? 1 : 0);
    if (duty.ends_window) {
        zf_adamw adamw = zf_job_adamw(offload->job, step);
        duty.adam = zf_window_constants(&adamw, state->window, step);
        state->window = (zf_window){0};
    }
    state->duty = duty;
    state->pass = zf_cold_parameters(unit->size) > 0 ? ZF_PASS_DUE : ZF_PASS_NONE;
    offload->next_to_start = 0;
}

static void submit_piece(zf_offload *offload, const zf_piece *piece, zf_host_duty duty) {
    int64_t first_cold = zf_cold_parameters(piece->start);
    zf_host_pass pass = {
        .duty = duty,
        .type = offload->job->precision,
        .columns = zf_cold_columns(piece->size),
        .length = piece->length,
        .column_of = zf_selection_of(offload, piece).order + piece->size.hot_columns,
        .landing = zf_numbers_at(offload, ZF_LANDING, first_cold),
        .energy = zf_floats_at(offload, ZF_WINDOW_ENERGY, piece->start.columns),
        .master = zf_host_plane(offload, piece, ZF_MASTER_PLANE),
        .first_moments = zf_host_plane(offload, piece, ZF_FIRST_MOMENTS_PLANE),
        .second_moments = zf_host_plane(offload, piece, ZF_SECOND_MOMENTS_PLANE),
    };
    if (duty.has_accumulated || !duty.ends_window)
        pass.accumulator = zf_floats_at(offload, ZF_ACCUMULATOR, first_cold);
    zf_pool_submit(offload->pool, ZF_HOST_LANE, offload->host_work(&pass), &pass, sizeof pass);
}

static void start_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    zf_timeline *timeline = &offload->link->stalls.timeline;
    const char *name = state->duty.ends_window ? "host_update" : "host_accumulate";
    zf_open_span *span = zf_span_on_host(timeline, name, offload->pool);
    ZF_FOR_EACH_PIECE (piece, unit)
        submit_piece(offload, piece, state->duty);
    zf_trade_state_on_host(offload, unit, true);
    zf_span_end(timeline, span);
    state->pass = ZF_PASS_STARTED;
    state->pass_over = zf_pool_ticket(offload->pool, ZF_HOST_LANE);
}

void zf_offload_poll(zf_offload *offload) {
    for (; offload->next_to_start < offload->partition->unit_count; offload->next_to_start++) {
        int64_t index = offload->landing_order[offload->next_to_start];
        if (offload->units[index].pass != ZF_PASS_DUE)
            continue;
        if (!offload->device->has_happened(offload->device, offload->units[index].landed))
            return;
        start_pass(offload, &offload->partition->units[index]);
    }
}

void zf_hold_host_passes(zf_offload *offload) {
    offload->next_to_start = offload->partition->unit_count;
}

void zf_offload_release(zf_offload *offload) {
    offload->next_to_start = 0;
    zf_offload_poll(offload);
}

static void await_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    zf_stalls *stalls = &offload->link->stalls;
    zf_stalls_start(stalls);
    if (state->pass == ZF_PASS_DUE) {
        offload->device->await(offload->device, state->landed);
        zf_stalls_blame(stalls, ZF_STALL_DOWNLOAD);
        start_pass(offload, unit);
    }
    zf_offload_poll(offload);
    zf_pool_await(offload->pool, state->pass_over);
    zf_stalls_blame(stalls, ZF_STALL_HOST_UPDATE);
}

void zf_receive_host_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    if (state->pass == ZF_PASS_NONE)
        return;
    await_pass(offload, unit);
    state->pass = ZF_PASS_NONE;
    if (!state->duty.ends_window)
        return;
    zf_merge_cold_columns(offload, unit); /* by the old order */
    zf_receive_arriving_state(offload, unit);
}
