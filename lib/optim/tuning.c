/* What ZenFlow decides from the columns' gradient norms: the selection and the interval. It never
 * reads a clock. */
#include "optim/state.h"

static const float smoothing = 0.75F;  /* what a score keeps of itself at a window's end */
static const double good_enough = 0.9; /* of the best choice's score */

static const float *norms_of(const zf_offload *offload, const zf_piece *piece) {
    return zf_floats_at(offload, ZF_HOST_NORMS, piece->start.columns);
}

/* Every hot column arrives and none leaves, which is told as each slot trading with itself. */
static void select_piece_afresh(zf_offload *offload, const zf_piece *piece) {
    zf_select_afresh(zf_selection_of(offload, piece), norms_of(offload, piece));
    zf_swaps swaps = zf_swaps_of(offload, piece);
    for (int32_t slot = 0; slot < piece->size.hot_columns; slot++)
        swaps.slots[slot] = swaps.partners[slot] = slot;
    *zf_swap_count_of(offload, piece) = piece->size.hot_columns;
}

void zf_select_by_last_norms(zf_offload *offload, const zf_unit *unit) {
    ZF_FOR_EACH_PIECE (piece, unit)
        select_piece_afresh(offload, piece);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_BOOKKEEPING);
    zf_trade_state_on_host(offload, unit, false);
    zf_await_host(offload, zf_pool_ticket(offload->pool, ZF_HOST_LANE));

    zf_put_moved_slots(offload, unit);
    zf_receive_arriving_state(offload, unit);
}

/* This selection routes the very gradient that it is made from, so the device waits for it. The
 * host's state stays the true one until a step is applied, so after a dropped step it is made
 * again. */
void zf_select_first(zf_offload *offload, const zf_unit *unit) {
    if (unit->size.hot_columns == 0)
        return;
    zf_measure_columns(offload, unit);
    zf_download_norms(offload, unit);
    offload->transfers->traffic.reselection_bytes += unit->shard.columns * (int64_t)sizeof(float);

    zf_stalls_start(&offload->transfers->stalls);
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    zf_gather_norms(offload, unit);
    zf_select_by_last_norms(offload, unit);
    zf_state_of(offload, unit)->selected_step = offload->step;
}

int64_t zf_choose_interval(const zf_offload *offload) {
    if (offload->job->zenflow.update_interval > 0)
        return offload->job->zenflow.update_interval;
    zf_side hot = {0}, cold = {0};
    zf_stalls_start(&offload->transfers->stalls);
    for (int64_t i = 0; i < offload->partition->piece_count; i++) {
        const zf_piece *piece = &offload->partition->pieces[i];
        if (!piece->tensor->is_selected)
            continue;
        zf_selection selection = zf_selection_of(offload, piece);
        const float *norms = norms_of(offload, piece);
        hot.energy += zf_score_of(selection, norms, 0, selection.hot_columns);
        hot.columns += selection.hot_columns;
        cold.energy += zf_score_of(selection, norms, selection.hot_columns, selection.columns);
        cold.columns += zf_cold_columns(piece->size);
    }
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_BOOKKEEPING);
    return zf_automatic_interval(hot, cold);
}

void zf_gather_energy(zf_offload *offload, const zf_unit *unit, float clip) {
    const float *norms = norms_of(offload, unit->pieces);
    float *energy = zf_floats_at(offload, ZF_WINDOW_NORMS, unit->start.columns);
    bool opens_window = zf_state_of(offload, unit)->window.steps == 1;
    zf_stalls_start(&offload->transfers->stalls);
    for (int64_t column = 0; column < unit->size.columns; column++)
        energy[column] = (opens_window ? 0 : energy[column]) + clip * (clip * norms[column]);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_BOOKKEEPING);
}

static void smooth_scores(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    const float *energy = zf_floats_at(offload, ZF_WINDOW_NORMS, unit->start.columns);
    float *scores = zf_floats_at(offload, ZF_SCORES, unit->start.columns);
    float kept = state->has_scores ? smoothing : 0, steps = (float)state->window.steps;
    for (int64_t column = 0; column < unit->size.columns; column++)
        scores[column] = kept * scores[column] + (1 - kept) * energy[column] / steps;
    state->has_scores = true;
}

typedef struct {
    double held, gain; /* the hot columns' score, and what the swaps would add */
    int64_t swaps;
} proposal;

static proposal propose_swaps(zf_offload *offload, const zf_unit *unit) {
    proposal found = {0};
    ZF_FOR_EACH_PIECE (piece, unit) {
        if (!piece->tensor->is_selected)
            continue;
        zf_selection selection = zf_selection_of(offload, piece);
        const float *scores = zf_floats_at(offload, ZF_SCORES, piece->start.columns);
        zf_swaps swaps = zf_swaps_of(offload, piece);
        zf_find_swaps(selection, scores, &swaps);
        *zf_swap_count_of(offload, piece) = swaps.count;
        found.held += zf_score_of(selection, scores, 0, selection.hot_columns);
        found.gain += zf_gain_of(selection, scores, &swaps);
        found.swaps += swaps.count;
    }
    return found;
}

int64_t zf_reselect(zf_offload *offload, const zf_unit *unit) {
    zf_unit_state *state = zf_state_of(offload, unit);
    bool automatic = offload->job->zenflow.select_strategy == ZF_SELECT_AUTO;
    bool is_time =
        offload->select_steps > 0 && offload->step - state->selected_step >= offload->select_steps;
    zf_stalls_start(&offload->transfers->stalls);
    smooth_scores(offload, unit);
    proposal found = automatic || is_time ? propose_swaps(offload, unit) : (proposal){0};
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_BOOKKEEPING);
    if (!automatic && !is_time)
        return 0;
    if (automatic && found.held >= good_enough * (found.held + found.gain)) {
        ZF_FOR_EACH_PIECE (piece, unit)
            *zf_swap_count_of(offload, piece) = 0;
        return 0;
    }
    state->selected_step = offload->step;
    if (found.swaps > 0)
        zf_send_leaving_state(offload, unit);
    return found.swaps;
}
