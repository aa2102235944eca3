/* A unit's gradient, from the end of its backward to the optimizer, or to the host until the next
 * pass. Among several ranks it is summed on the way, while backward goes on with the next unit. */
#include <string.h>

#include "optim/state.h"

enum { FLOAT_BYTES = sizeof(float) };

static bool has_peers(const zf_offload *offload) {
    return zf_group_ranks(offload->peers.group) > 1;
}

float *zf_local_gradient(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece) {
    return zf_floats_at(offload, ZF_GRADIENT,
                        zf_gradient_offset(offload->layout, unit) + piece->start.parameters -
                            unit->start.parameters);
}

const float *zf_own_gradient(const zf_offload *offload, const zf_unit *unit,
                             const zf_piece *piece) {
    if (!has_peers(offload))
        return zf_local_gradient(offload, unit, piece);
    return zf_floats_at(offload, ZF_REDUCED_GRADIENT,
                        piece->shard_start.parameters - unit->shard_start.parameters);
}

static void take(zf_offload *offload, const zf_unit *unit) {
    zf_receive_host_pass(offload, unit);
    if (zf_zenflow_step(offload) == 1)
        zf_select_first(offload, unit);
    zf_keep_hot_send_cold(offload, unit);
}

static float *partial_gradient(const zf_offload *offload, const zf_piece *piece) {
    const zf_layout *layout = offload->layout;
    zf_extent start = layout->reduces_each_pass ? piece->shard_start : piece->start;
    return zf_floats_at(offload, ZF_PARTIAL_GRADIENT, start.parameters - layout->tied_partial);
}

static void keep_on_host(zf_offload *offload, const zf_unit *unit) {
    bool is_summed = offload->layout->reduces_each_pass;
    zf_stalls_start(&offload->transfers->stalls);
    zf_download(offload->transfers, partial_gradient(offload, unit->pieces),
                (is_summed ? zf_own_gradient(offload, unit, unit->pieces)
                           : zf_local_gradient(offload, unit, unit->pieces)),
                (is_summed ? unit->shard : unit->size).parameters * FLOAT_BYTES);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_DOWNLOAD);
}

void zf_finish_sum(zf_offload *offload) {
    zf_sum sum = offload->sum;
    if (!sum.unit)
        return;
    offload->sum = (zf_sum){0};
    zf_peers_wait(&offload->peers, offload->summed);
    sum.then(offload, sum.unit);
}

static void begin_sum(zf_offload *offload, zf_sum sum) {
    zf_finish_sum(offload);
    zf_start_sum(offload, sum.unit);
    offload->sum = sum;
}

void zf_offload_finish_unit(zf_offload *offload, int64_t unit_index) {
    const zf_unit *unit = &offload->partition->units[unit_index];
    offload->landing_order[offload->finished++] = unit_index;
    if (has_peers(offload))
        begin_sum(offload, (zf_sum){unit, take});
    else
        take(offload, unit);
}

void zf_offload_suspend_unit(zf_offload *offload, int64_t unit_index) {
    const zf_unit *unit = &offload->partition->units[unit_index];
    if (offload->layout->reduces_each_pass)
        begin_sum(offload, (zf_sum){unit, keep_on_host});
    else
        keep_on_host(offload, unit);
}

/* Each column's owner starts from the sum so far and the others from zeros, so the next sum holds
 * it once. */
static void put_own_columns(zf_offload *offload, const zf_unit *unit) {
    ZF_LAUNCH(offload->device, zero, .to = zf_local_gradient(offload, unit, unit->pieces),
              .bytes = unit->size.parameters * FLOAT_BYTES);
    ZF_FOR_EACH_PIECE (piece, unit) {
        zf_range own = zf_own_columns(offload, piece);
        if (own.count > 0)
            zf_upload(offload->transfers,
                      zf_local_gradient(offload, unit, piece) + own.first * piece->length,
                      partial_gradient(offload, piece), own.count * piece->length * FLOAT_BYTES);
    }
}

void zf_offload_resume_unit(zf_offload *offload, int64_t unit_index) {
    const zf_unit *unit = &offload->partition->units[unit_index];
    ZF_REQUIRE(unit != offload->sum.unit);
    zf_stalls_start(&offload->transfers->stalls);
    if (offload->layout->reduces_each_pass)
        put_own_columns(offload, unit);
    else
        zf_upload(offload->transfers, zf_local_gradient(offload, unit, unit->pieces),
                  partial_gradient(offload, unit->pieces), unit->size.parameters * FLOAT_BYTES);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_UPLOAD);
}

void zf_download_norms(zf_offload *offload, const zf_unit *units) {
    int64_t count = units->shard.columns;
    float *to = zf_is_sharded(offload)
                    ? zf_floats_at(offload, ZF_HOST_NORM_SHARDS, offload->owner * count)
                    : zf_floats_at(offload, ZF_HOST_NORMS, units->start.columns);
    zf_download(offload->transfers, to, zf_floats_at(offload, ZF_NORMS, units->shard_start.columns),
                count * FLOAT_BYTES);
}

void zf_gather_norms(zf_offload *offload, const zf_unit *units) {
    if (!zf_is_sharded(offload))
        return;
    int64_t owners = offload->partition->shard_count, count = units->shard.columns;
    float *shares = offload->memory->at[ZF_HOST_NORM_SHARDS];
    zf_stalls_start(&offload->transfers->stalls);
    offload->device->drain(offload->device, ZF_COLLECTIVE_STREAM); /* weights, gathered ahead */
    zf_group_gather(offload->peers.group, shares, shares + offload->owner * count,
                    count * FLOAT_BYTES);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_COLLECTIVES);
    offload->transfers->traffic.collective_bytes += owners * count * FLOAT_BYTES;
    offload->transfers->traffic.selection_bytes += owners * count * FLOAT_BYTES;
    ZF_FOR_EACH_PIECE (piece, units) {
        const float *part = shares + (piece->shard_start.columns - units->shard_start.columns);
        for (int64_t owner = 0; owner < owners; owner++) {
            zf_range run = zf_shard_range(piece->size.columns, piece->shard.columns, owner);
            memcpy(zf_floats_at(offload, ZF_HOST_NORMS, piece->start.columns + run.first),
                   part + owner * count, (size_t)run.count * FLOAT_BYTES);
        }
    }
}
