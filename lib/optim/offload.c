/* The order of things in a step. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "optim/residence.h"
#include "optim/state.h"

/* No pass is under way when the partition changes, since warm-up rounds do not overlap. */
void zf_begin_step(zf_offload *offload) {
    offload->step++;
    bool warms_up =
        offload->job->strategy.offload == ZF_OFFLOAD_ZENFLOW && zf_zenflow_step(offload) < 1;
    offload->partition = warms_up ? &offload->all_cold : &offload->layout->partition;
    offload->lacks_weights |= zf_zenflow_step(offload) == 1; /* they are laid out by side */
}

static void start_in_natural_order(zf_offload *offload) {
    const zf_partition *partition = offload->partition;
    for (int64_t i = 0; i < partition->piece_count; i++) {
        zf_selection selection = zf_selection_of(offload, &partition->pieces[i]);
        for (int32_t column = 0; column < selection.columns; column++)
            selection.order[column] = column;
    }
    for (int64_t i = 0; i < partition->unit_count; i++)
        zf_adopt_order(offload, &partition->units[i]);
}

zf_offload *zf_offload_new(const zf_offload_setup *setup) {
    const zf_partition *partition = &setup->layout->partition;
    const zf_zenflow *zenflow = &setup->job->zenflow;
    zf_device *device = setup->transfers->device;
    int64_t select_unit =
        zenflow->select_strategy == ZF_SELECT_BY_EPOCH ? setup->steps_per_epoch : 1;
    zf_offload *offload = ZF_NEW(zf_offload, 1);
    *offload = (zf_offload){
        .job = setup->job,
        .layout = setup->layout,
        .memory = setup->memory,
        .transfers = setup->transfers,
        .device = device,
        .pool = setup->pool,
        .drive = setup->drive,
        .host_work = ZF_SIMD_FOR(setup->isa, zf_host_adam),
        .select_steps = zf_multiply(zenflow->select_interval, select_unit),
        .peers = zf_peers_of(setup->group, setup->collectives, setup->transfers),
        .owner = partition->shard_count > 1 ? zf_group_rank(setup->group) : 0,
        .summed = device->new_event(device),
        .exchanged = device->new_event(device),
        .uploaded = device->new_event(device),
        .gathered = device->new_event(device),
        .all_cold = zf_partition_of(&setup->layout->graph, 0, false, partition->shard_count),
        .units = ZF_NEW(zf_unit_state, partition->unit_count),
        .holdings = ZF_NEW(zf_holding, partition->piece_count),
        .swap_counts = ZF_NEW(int64_t, partition->piece_count),
        .landing_order = ZF_NEW(int64_t, partition->unit_count),
        .next_to_start = partition->unit_count,
    };
    for (int64_t i = 0; i < partition->unit_count; i++) {
        offload->units[i].landed = device->new_event(device);
        device->record(device, ZF_DOWNLOAD_STREAM, offload->units[i].landed);
    }
    zf_begin_step(offload);
    start_in_natural_order(offload);
    return offload;
}

void zf_offload_free(zf_offload *offload) {
    if (!offload)
        return;
    zf_partition_free(&offload->all_cold);
    free(offload->units);
    free(offload->holdings);
    free(offload->swap_counts);
    free(offload->landing_order);
    free(offload);
}

void zf_offload_load_piece(zf_offload *offload, const zf_piece *piece, float *values) {
    zf_device *device = offload->device;
    zf_dtype type = offload->job->precision;
    zf_range own = zf_own_columns(offload, piece);
    const float *own_values = values + own.first * piece->length;
    if (offload->job->strategy.offload != ZF_OFFLOAD_NONE) {
        zf_write_rows(offload, piece, ZF_MASTER_PLANE, (zf_range){0, own.count}, own_values);
    } else if (offload->memory->at[ZF_HOT_MASTER] && own.count > 0) {
        zf_upload(offload->transfers,
                  zf_floats_at(offload, ZF_HOT_MASTER, piece->shard_start.parameters), own_values,
                  own.count * piece->length * (int64_t)sizeof *values);
        device->drain(device, ZF_COMPUTE_STREAM);
    }
    zf_from_floats(values, type, values, piece->size.parameters);
    zf_put_weights(offload, piece, values);
}

/* The one point in every step where the device waits for the host: the clip factor needs it. */
static double measure_gradient(zf_offload *offload, double stall_seconds[ZF_STALL_CAUSES]) {
    const float *norms = offload->memory->at[ZF_HOST_NORMS];
    const zf_partition *partition = offload->partition;
    const zf_unit all = {partition->pieces, partition->piece_count, .size = partition->total,
                         .shard = partition->shard};
    zf_download_norms(offload, &all);
    zf_stalls_start(&offload->transfers->stalls);
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    zf_gather_norms(offload, &all);
    double sum = 0;
    for (int64_t column = 0; column < all.size.columns; column++)
        sum += norms[column];
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_BOOKKEEPING);
    zf_stalls_collect(&offload->transfers->stalls, stall_seconds);
    return sqrt(sum);
}

/* Takes the loss scale out as well, so nothing after it knows of one. */
static float clip_factor(double norm, double limit, double loss_scale) {
    return (float)((limit > 0 ? fmin(1, limit / (norm + 1e-6)) : 1) / loss_scale);
}

static const zf_unit *landed_unit(const zf_offload *offload, int64_t place) {
    return &offload->partition->units[offload->landing_order[place]];
}

static void update_hot_side(zf_offload *offload, float clip, double rate) {
    zf_adamw adamw = zf_job_adamw(offload->job, offload->step);
    zf_adam_constants adam = zf_window_constants(&adamw, (zf_window){1, rate}, offload->step);
    for (int64_t i = 0; i < offload->partition->unit_count; i++)
        zf_update_hot_columns(offload, landed_unit(offload, i), clip, adam);
}

static void extend_windows(zf_offload *offload, float clip, double rate, zf_update *update) {
    bool zenflow = zf_zenflow_step(offload) >= 1;
    update->update_interval = zenflow ? zf_choose_interval(offload) : 0;
    for (int64_t i = 0; i < offload->partition->unit_count; i++) {
        const zf_unit *unit = landed_unit(offload, i);
        zf_window *window = &zf_state_of(offload, unit)->window;
        *window = (zf_window){window->steps + 1, window->rate_sum + rate};
        bool ends = !zenflow || zf_window_ends(*window, offload->step, offload->landing_order[i],
                                               update->update_interval);
        if (zenflow)
            zf_gather_energy(offload, unit, clip);
        if (zenflow && ends)
            update->reselected_columns += zf_reselect(offload, unit);
        zf_host_task duty = {.has_staged = true, .clip = clip, .ends_window = ends};
        zf_assign_host_pass(offload, unit, duty, offload->step);
    }
}

static void receive_all(zf_offload *offload) {
    for (int64_t i = 0; i < offload->partition->unit_count; i++)
        zf_receive_host_pass(offload, landed_unit(offload, i));
}

zf_update zf_offload_apply(zf_offload *offload, double learning_rate, double loss_scale) {
    ZF_REQUIRE(offload->finished == offload->partition->unit_count);
    offload->finished = 0;
    zf_finish_sum(offload);
    zf_update update = {0};
    update.gradient_norm = measure_gradient(offload, update.stall_seconds) / loss_scale;
    update.applied = isfinite(update.gradient_norm);
    if (!update.applied) {
        zf_note_dropped_step(offload);
        return update;
    }

    float clip = clip_factor(update.gradient_norm, offload->job->clip_norm, loss_scale);
    update_hot_side(offload, clip, learning_rate);
    extend_windows(offload, clip, learning_rate, &update);
    bool overlaps = zf_zenflow_step(offload) >= 1 && offload->job->zenflow.overlap;
    if (!overlaps)
        receive_all(offload);
    if (!overlaps || zf_is_sharded(offload)) /* which also finishes the collectives */
        zf_stalls_collect(&offload->transfers->stalls, update.stall_seconds);
    zf_hold_host_passes(offload);
    zf_begin_step(offload);
    return update;
}

void zf_offload_close_windows(zf_offload *offload) {
    receive_all(offload);
    for (int64_t i = 0; i < offload->partition->unit_count; i++)
        if (offload->units[i].window.steps > 0)
            zf_assign_host_pass(offload, &offload->partition->units[i],
                                (zf_host_task){.ends_window = true}, offload->step - 1);
    receive_all(offload);
    /* From here on the compute stream may use the landing buffer, even after a dropped step. */
    offload->device->drain(offload->device, ZF_DOWNLOAD_STREAM);
}
