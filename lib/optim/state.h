/* What the parts of the optimizer share. Private to lib/optim. */
#ifndef ZF_OPTIM_STATE_H
#define ZF_OPTIM_STATE_H

#include "optim/host_adam.h"
#include "optim/offload.h"
#include "optim/selection.h"
#include "optim/window.h"

typedef struct {
    zf_window window;
    zf_event *landed; /* follows the latest download of anything of this unit's */

    /* Its host pass is due, then started, then received by the device. */
    enum { ZF_PASS_NONE, ZF_PASS_DUE, ZF_PASS_STARTED } pass;
    zf_host_task task;
    zf_window due_window; /* the one that the duty belongs to, and may have ended */
    zf_ticket pass_over;

    bool has_scores;
    int64_t selected_step;
    int64_t cold_parameters; /* that this rank holds */

    /* With offloaded weights. */
    bool lands_in_twin;
    zf_ticket rounded; /* follows the last zf_round_cold_weights */
} zf_unit_state;

/* The units whose weights are still to be fetched. */
typedef struct {
    const int64_t *units;
    int64_t length;
} zf_route;

/* How this rank's columns of a piece are divided now. */
typedef struct {
    int64_t hot_columns, cold_columns;
    int64_t cold_start; /* among the cold parameters that it holds of the unit */
} zf_holding;

/* A gradient that is being summed over the ranks, and what is to be done with it. */
typedef struct {
    const zf_unit *unit; /* NULL for none */
    void (*then)(zf_offload *, const zf_unit *);
} zf_sum;

struct zf_offload {
    const zf_job *job;
    const zf_layout *layout;
    const zf_memory *memory;
    zf_transfers *transfers;
    zf_device *device;
    zf_pool *pool;
    zf_drive *drive; /* or NULL */
    zf_host_adam_kernel *host_work;
    int64_t select_steps; /* between selections that are not automatic; 0 for never */

    zf_peers peers;
    int64_t
        owner; /* which of the partition's this rank is: in stage 0 every rank is the only one */
    zf_sum sum;
    zf_event *summed, *exchanged; /* follow that sum, and any other collective */

    zf_route route;
    zf_event *uploaded, *gathered; /* follow the weights that are on their way */
    bool lacks_weights;            /* offloaded ones, until zf_restore_weights */

    int64_t step;                  /* the one under way, counting applied steps from 1 */
    const zf_partition *partition; /* for this step: the layout's, or `all_cold` */
    zf_partition all_cold;

    zf_unit_state *units;
    zf_holding *holdings;
    int64_t *swap_counts; /* of each piece, from its unit's window end until the pass is received */
    int64_t *landing_order; /* the units as backward finishes them */
    int64_t finished;       /* how many it has in this step */
    int64_t next_to_start;  /* the place in that order before which no pass is due */
};

/* Which of ZenFlow's own steps this is, from 1. Not positive in its warm-up, or in another mode. */
static inline int64_t zf_zenflow_step(const zf_offload *offload) {
    const zf_job *job = offload->job;
    return job->strategy.offload == ZF_OFFLOAD_ZENFLOW ? offload->step - job->zenflow.warm_up_rounds
                                                       : 0;
}

void zf_begin_step(zf_offload *offload);

/* Element `index` of a buffer of fp32, of int32, or of numbers in the training precision. */
static inline float *zf_floats_at(const zf_offload *offload, zf_buffer_id id, int64_t index) {
    return offload->memory->at[id] ? (float *)offload->memory->at[id] + index : NULL;
}

static inline int32_t *zf_indices_at(const zf_offload *offload, zf_buffer_id id, int64_t index) {
    return (int32_t *)offload->memory->at[id] + index;
}

static inline void *zf_numbers_at(const zf_offload *offload, zf_buffer_id id, int64_t index) {
    void *buffer = offload->memory->at[id];
    return buffer ? zf_element(buffer, offload->job->precision, index) : NULL;
}

static inline zf_unit_state *zf_state_of(const zf_offload *offload, const zf_unit *unit) {
    return &offload->units[unit - offload->partition->units];
}

static inline int64_t zf_cold_bytes(const zf_offload *offload, const zf_unit *unit) {
    return zf_state_of(offload, unit)->cold_parameters * zf_dtype_bytes(offload->job->precision);
}

static inline int64_t *zf_swap_count_of(const zf_offload *offload, const zf_piece *piece) {
    return &offload->swap_counts[piece - offload->partition->pieces];
}

static inline int64_t zf_column_bytes(const zf_offload *offload, const zf_piece *piece) {
    return piece->length * zf_dtype_bytes(offload->job->precision);
}

/* A rank may have no columns to move. */
static inline void zf_move(const zf_offload *offload, zf_move_columns_op move) {
    if (move.columns > 0)
        offload->device->launch(offload->device,
                                &(zf_op){.kind = ZF_OP_move_columns, .as.move_columns = move});
}

static inline bool zf_is_sharded(const zf_offload *offload) {
    return offload->layout->partition.shard_count > 1;
}

static inline bool zf_weights_are_offloaded(const zf_offload *offload) {
    return offload->layout->weight_placement == ZF_STREAMED_WEIGHTS;
}

static inline zf_range zf_own_columns(const zf_offload *offload, const zf_piece *piece) {
    return zf_shard_range(piece->size.columns, piece->shard.columns, offload->owner);
}

static inline zf_range zf_own_slots(const zf_offload *offload, const zf_piece *piece) {
    return zf_shard_range(piece->size.hot_columns, piece->shard.hot_columns, offload->owner);
}

static inline zf_holding *zf_holding_of(const zf_offload *offload, const zf_piece *piece) {
    return &offload->holdings[piece - offload->partition->pieces];
}

/* Where a piece's own cold columns start in ZF_STAGING and ZF_ACCUMULATOR. */
static inline int64_t zf_cold_start(const zf_offload *offload, const zf_unit *unit,
                                    const zf_piece *piece) {
    return unit->shard_start.cold_parameters + zf_holding_of(offload, piece)->cold_start;
}

static inline zf_buffer_id zf_landing_buffer(const zf_offload *offload, const zf_unit *unit) {
    return zf_state_of(offload, unit)->lands_in_twin ? ZF_SECOND_STAGING : ZF_STAGING;
}

static inline void *zf_landing_of(const zf_offload *offload, const zf_unit *unit,
                                  const zf_piece *piece) {
    return zf_numbers_at(offload, zf_landing_buffer(offload, unit),
                         zf_cold_start(offload, unit, piece));
}

static inline zf_selection zf_selection_of(const zf_offload *offload, const zf_piece *piece) {
    return (zf_selection){zf_indices_at(offload, ZF_HOST_ORDER, piece->start.columns),
                          piece->size.columns, piece->size.hot_columns};
}

static inline zf_swaps zf_swaps_of(const zf_offload *offload, const zf_piece *piece) {
    return (zf_swaps){zf_indices_at(offload, ZF_HOST_MIGRATING_SLOTS, piece->start.hot_columns),
                      zf_indices_at(offload, ZF_MIGRATING_PARTNERS, piece->start.hot_columns),
                      *zf_swap_count_of(offload, piece)};
}

#define ZF_FOR_EACH_PIECE(piece, unit)                                                             \
    for (const zf_piece *(piece) = (unit)->pieces; (piece) < (unit)->pieces + (unit)->piece_count; \
         (piece)++)

/* A column's optimizer state is three planes of fp32. */
enum { ZF_MASTER_PLANE, ZF_FIRST_MOMENTS_PLANE, ZF_SECOND_MOMENTS_PLANE, ZF_PLANES };

/* holdings.c: what this rank holds. */

const int32_t *zf_own_order(const zf_offload *offload, const zf_piece *piece, bool on_device);
/* On the device, and only of a sharded piece: the slots that its own hot columns have. */
const int32_t *zf_slots_of_own_columns(const zf_offload *offload, const zf_piece *piece);
void zf_put_indices(zf_offload *offload, zf_buffer_id to, zf_buffer_id from, zf_range which);
/* Makes the device and the holdings follow the host's order. No window may hold a gradient. */
void zf_adopt_order(zf_offload *offload, const zf_unit *unit);

/* gradient.c: from backward to the optimizer. */

/* What this rank's records gave, for every column; and what all gave, for its own columns. */
float *zf_local_gradient(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece);
const float *zf_own_gradient(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece);
void zf_finish_sum(zf_offload *offload);
/* Together they fill ZF_HOST_NORMS. The compute stream is to be drained between the two. */
void zf_download_norms(zf_offload *offload, const zf_unit *units);
void zf_gather_norms(zf_offload *offload, const zf_unit *units);

/* dealing.c: between the ranks' devices. No sum may be under way. */

void zf_start_sum(zf_offload *offload, const zf_unit *unit);
/* The gradients of a rank's hot columns go to the ranks that have their slots. */
void *zf_outgoing_hot_gradient(const zf_offload *offload, const zf_unit *unit,
                               const zf_piece *piece);
void zf_hand_over_hot_gradient(zf_offload *offload, const zf_unit *unit);
/* Every rank gets the new weights of every rank's slots. */
void *zf_outgoing_hot_weights(const zf_offload *offload, const zf_unit *unit,
                              const zf_piece *piece);
void zf_spread_hot_weights(zf_offload *offload, const zf_unit *unit);
/* Every rank gets the weights of every rank's columns. */
void zf_spread_weights(zf_offload *offload, const zf_unit *unit);

/* residence.c: where the weights live. */

/* This rank's columns of weights that stay on the device. */
void *zf_own_weights(const zf_offload *offload, const zf_piece *piece);
/* Its cold columns of offloaded ones, laid out as in the landing buffer. */
void *zf_host_weights(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece);
/* What a window's last host pass wrote becomes the unit's offloaded weights. */
void zf_keep_landed_weights(zf_offload *offload, const zf_unit *unit);
void zf_note_dropped_step(zf_offload *offload);
/* Makes offloaded weights that are lacking from the master weights, before any host pass starts. */
void zf_restore_weights(zf_offload *offload);

/* hot.c: the device's side. */

/* Where a unit's hot moments rest between updates: on the device, or parked on the host. */
float *zf_hot_moments(const zf_offload *offload, const zf_unit *unit);
/* A plane of a piece by own hot slot, given where its unit's moments are. */
float *zf_hot_plane(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                    float *moments, int plane);
void zf_measure_columns(zf_offload *offload, const zf_unit *unit);
void zf_keep_hot_send_cold(zf_offload *offload, const zf_unit *unit);
void zf_update_hot_columns(zf_offload *offload, const zf_unit *unit, float clip,
                           zf_adam_constants adam);
/* From this rank's cold columns of a unit, `packed` as they land, to its `columns` of a piece. */
void zf_place_cold_columns(zf_offload *offload, const zf_piece *piece, void *packed, void *columns);
void zf_merge_cold_columns(zf_offload *offload, const zf_unit *unit);

/* rows.c: the host's master weights and moments. */

/* Copy a run of this rank's columns, counted from its first, while the unit has no pass running. */
void zf_read_rows(const zf_offload *offload, const zf_piece *piece, int plane, zf_range rows,
                  float *to);
void zf_write_rows(const zf_offload *offload, const zf_piece *piece, int plane, zf_range rows,
                   const float *from);
/* Gives a pass its planes, and the host lane the pass. */
void zf_submit_host_pass(zf_offload *offload, const zf_piece *piece, zf_host_adam_op pass);
/* Waits for a ticket of the host lane, and blames the update or the drive. */
void zf_await_host(zf_offload *offload, zf_ticket ticket);

/* cold.c: the host's side. */

/* Ends the unit's window if `duty` says so, and makes its pass due. */
void zf_assign_host_pass(zf_offload *offload, const zf_unit *unit, zf_host_task duty, int64_t step);
/* Until zf_offload_release, polling starts none. */
void zf_hold_host_passes(zf_offload *offload);
/* Waits for the unit's pass, if it has one, and gives the device what came of it. */
void zf_receive_host_pass(zf_offload *offload, const zf_unit *unit);
/* Starts making a unit's offloaded weights, if there are any, from its master weights; and waits.
 */
void zf_round_cold_weights(zf_offload *offload, const zf_unit *unit);
void zf_await_cold_weights(zf_offload *offload, const zf_unit *unit);

/* exchange.c: columns that change sides take their state along. */

bool zf_has_swaps(const zf_offload *offload, const zf_unit *unit);
void zf_put_moved_slots(zf_offload *offload, const zf_unit *unit);
void zf_send_leaving_state(zf_offload *offload, const zf_unit *unit);
/* A sole owner's trade joins the pool's host lane. Among several, it is done when this returns. */
void zf_trade_state_on_host(zf_offload *offload, const zf_unit *unit, bool any_leave);
void zf_receive_arriving_state(zf_offload *offload, const zf_unit *unit);

/* tuning.c: what is decided from the gradients' norms. */

void zf_select_by_last_norms(zf_offload *offload, const zf_unit *unit);
void zf_select_first(zf_offload *offload, const zf_unit *unit);
int64_t zf_choose_interval(const zf_offload *offload);
void zf_gather_energy(zf_offload *offload, const zf_unit *unit, float clip);
/* At a window's end. Returns how many columns will become hot. */
int64_t zf_reselect(zf_offload *offload, const zf_unit *unit);

#endif
