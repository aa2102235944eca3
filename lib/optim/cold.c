/* The host's side of the optimizer. A unit's pass starts when its gradient has landed, and is
 * received before its next gradient is sent, because both use the same landing buffer. */
#include "optim/state.h"

void zf_assign_host_pass(zf_offload *offload, const zf_unit *unit, zf_host_task duty,
                         int64_t step) {
    zf_unit_state *state = zf_state_of(offload, unit);
    state->due_window = state->window;
    duty.steps = state->window.steps;
    duty.has_accumulated = duty.steps > (duty.has_staged ? 1 : 0);
    if (duty.ends_window) {
        zf_adamw adamw = zf_job_adamw(offload->job, step);
        duty.adam = zf_window_constants(&adamw, state->window, step);
        state->window = (zf_window){0};
    }
    state->task = duty;
    state->pass = unit->size.cold_parameters > 0 ? ZF_PASS_DUE : ZF_PASS_NONE;
    offload->next_to_start = 0;
}

static void submit_piece(zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                         zf_host_task duty) {
    const zf_holding *own = zf_holding_of(offload, piece);
    zf_host_adam_op pass = {
        .task = duty,
        .type = offload->job->precision,
        .columns = own->cold_columns,
        .length = piece->length,
        .column_of = zf_own_order(offload, piece, false) + own->hot_columns,
        .staging = (duty.only_rounds ? zf_host_weights : zf_landing_of)(offload, unit, piece),
        .squared_norms = zf_floats_at(offload, ZF_WINDOW_NORMS,
                                      piece->start.columns + zf_own_columns(offload, piece).first),
    };
    if (duty.has_accumulated || !duty.ends_window)
        pass.accumulator =
            zf_floats_at(offload, ZF_ACCUMULATOR, zf_cold_start(offload, unit, piece));
    zf_submit_host_pass(offload, piece, pass);
}

static void submit_unit(zf_offload *offload, const zf_unit *unit, zf_host_task duty) {
    ZF_FOR_EACH_PIECE (piece, unit)
        submit_piece(offload, unit, piece, duty);
    if (offload->drive && duty.ends_window && !duty.only_rounds)
        zf_drive_settle(offload->drive);
}

static void start_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    zf_timeline *timeline = &offload->transfers->stalls.timeline;
    const char *name = state->task.ends_window ? "host_update" : "host_accumulate";
    zf_open_span *span = zf_span_on_host(timeline, name, offload->pool);
    submit_unit(offload, unit, state->task);
    if (!zf_is_sharded(offload))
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
    zf_restore_weights(offload);
    offload->next_to_start = 0;
    zf_offload_poll(offload);
}

static void await_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    zf_stalls *stalls = &offload->transfers->stalls;
    zf_stalls_start(stalls);
    if (state->pass == ZF_PASS_DUE) {
        offload->device->await(offload->device, state->landed);
        zf_stalls_blame(stalls, ZF_STALL_DOWNLOAD);
        start_pass(offload, unit);
    }
    zf_offload_poll(offload);
    zf_await_host(offload, state->pass_over);
}

void zf_receive_host_pass(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    if (state->pass == ZF_PASS_NONE)
        return;
    await_pass(offload, unit);
    state->pass = ZF_PASS_NONE;
    if (!state->task.ends_window)
        return;
    if (zf_is_sharded(offload)) /* ranks start a pass at different points, but receive it at one */
        zf_trade_state_on_host(offload, unit, true);
    zf_merge_cold_columns(offload, unit); /* by the old order */
    zf_receive_arriving_state(offload, unit);
}

void zf_round_cold_weights(zf_offload *offload, const zf_unit *unit) {
    if (!zf_weights_are_offloaded(offload) || unit->size.cold_parameters == 0)
        return;
    submit_unit(offload, unit, (zf_host_task){.ends_window = true, .only_rounds = true});
    zf_state_of(offload, unit)->rounded = zf_pool_ticket(offload->pool, ZF_HOST_LANE);
}

void zf_await_cold_weights(zf_offload *offload, const zf_unit *unit) {
    zf_ticket rounded = zf_state_of(offload, unit)->rounded;
    if (zf_pool_has_reached(offload->pool, rounded))
        return;
    zf_stalls_start(&offload->transfers->stalls);
    zf_await_host(offload, rounded);
}
