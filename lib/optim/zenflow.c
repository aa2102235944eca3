/* The ZenFlow step.
 *
 * Offload keeps AdamW's state (the master weights and both moments) on the host, which makes
 * the device wait for the host in every step. But most of a gradient's norm lies in a few columns
 * (input channels) of each matrix, so ZenFlow divides the columns:
 *
 *   hot    The `topk_ratio` with the largest gradients, and all vectors and a classifier's head.
 *          The device keeps their state, each in a slot, and gives them AdamW in every step.
 *   cold   The rest. Their gradients go to the host, which adds them up over a window of about
 *          `update_interval` steps, and then makes one update that stands for all of them.
 *
 * Take a window of N steps that ends at step t. G is the sum of an element's clipped gradients, q
 * estimates the sum of their squares (see host_adam.simd.c), and L is the sum of the learning
 * rates:
 *
 *     m = b1^N m + (1 - b1^N) G / N
 *     v = b2^N v + (1 - b2^N) q / N
 *     w = w (1 - L decay) - L (m / (1 - b1^t)) / (sqrt(v / (1 - b2^t)) + eps)
 *
 * For N = 1 that is AdamW.
 *
 * Until the next window's update arrives, the device computes with cold weights that are on average
 * d steps old: (S + 1) / 2 for windows of S steps, or (S - 1) / 2 without `overlap_step`. Most of
 * what those steps will do is in the momentum already, so the host looks ahead. With u for the
 * quotient in the last line, it stores and sends not w but
 *
 *     w - c u,   where c = d min(1, 2 b1^S) L / N
 *
 * and the next update first puts c u back. The minimum shortens the look where the momentum does
 * not last a window. Each column has its own c. It is 0 in exact steps, for a column that is
 * turning hot or has just turned cold, and once the run has ended. Late gradients would still make
 * the loss's sharpest directions swing, so a cold column's b1 is larger than the job's: its
 * momentum lasts up to 4 d steps longer.
 *
 * All this is done unit by unit. A unit is a block, a group of its experts, or a slice of the
 * embedding or head, and its pieces are its matrices and vectors. Units end their windows in turn,
 * which spreads the host's work. Each has a pinned staging buffer, where its cold gradient arrives.
 * Its new weights go back to be committed: put in place of the old. Here are two steps for a unit
 * whose window ends at step t:
 *
 *            |--------------- step t ---------------|--------------- step t + 1 ---------------|
 *   device    forward  backward    split ... hot Adam forward  backward     commit   split ...
 *                                    |                                        ^        |
 *   copies                           | cold gradient              new weights |        |
 *                                    v                                        |        v
 *   host                          staging ................. host Adam ---> weights  staging
 *
 * So the host works on step t while the device runs step t + 1, and step t + 2 is the first to use
 * the new cold weights. Without `overlap_step`, step t waits for them. Within a window the host
 * only accumulates. If it is late the device waits, so results never depend on timing.
 *
 * At a window's end the selection may change too. It takes effect at that commit, so that step
 * t + 1's gradient is split by it, and a column that changes sides takes its state along: it
 * migrates.
 *
 * The other modes are this code too. With no offload every column is hot. In plain offload, and in
 * ZenFlow's warm-up rounds, every column is cold, a window is one step, and nothing is delayed.
 * With several ranks, each keeps a shard of the state, and all decide from the whole gradient.
 * With `offload_param` the weights are streamed: the cold ones stay on the host, and are uploaded
 * for each use.
 *
 * The host's state has two formats, which the state store hides. In fp32, new weights are written
 * over the staged gradient, and leave from there. Compact state (base/compact.h) has one byte for
 * each gradient and moment, and three for a master weight, of which two are the 16-bit weight. So
 * those are uploaded from where they lie. Its rounding is random, by the seed and the step. An
 * untied embedding then sends only the columns of the step's tokens (sparse_gradient.h), and may be
 * looked up on the host (runtime/embedding_rows.h).
 *
 * One thread runs this file. Except where it says that it waits, it only queues work: on the
 * device's streams, and on the pool's host lane, a queue for the CPU's threads in which a ticket
 * marks a place. Start at zf_zenflow_step, which follows its parts. */
#include "optim/zenflow.h"

#include <math.h>
#include <stdlib.h>

#include "base/dither.h"
#include "base/memory.h"
#include "optim/device_adam.h"
#include "optim/gradients.h"
#include "optim/migration.h"
#include "optim/sparse_gradient.h"

/* A unit's host Adam task. What it is to do follows from the unit's progress. */
typedef struct {
    bool is_started;
    zf_ticket done;
} host_task;

typedef enum {
    EXACT,           /* AdamW for all: another mode, or a warm-up round */
    FIRST_SELECTION, /* ZenFlow's first step, which starts with empty slots */
    SELECTED,
    ENDING, /* no step: the run is over, and its windows are being closed */
} step_regime;

enum { FORWARD, BACKWARD, PASS_END, MARKS };

struct zf_zenflow_state {
    const zf_job *job;
    zf_sharding *sharding;
    zf_weight_store *weights;
    zf_state_store *store;
    zf_sparse_gradient *sparse;
    zf_executor *executor;
    zf_pool *pool;
    zf_device *device;
    zf_stalls *stalls;
    int64_t unit_count;
    int64_t select_steps;        /* between selections that are not automatic; 0 for never */
    double extra_momentum_steps; /* of the cold columns */

    int64_t updates;            /* steps applied so far. A dropped step does not count */
    step_regime regime;         /* of the step that is under way, or next */
    zf_unit_progress *progress; /* [units] */
    host_task *tasks;           /* [units] */
    int64_t next_task;          /* no later unit's task is waiting to be started */
    bool weights_are_stale;     /* see zf_zenflow_refresh_weights */

    const zf_unit_shard *reducing; /* the unit whose gradient is being summed over the ranks */
    int64_t reducing_pass;         /* ... and the pass that made it */
    int64_t last_pass;             /* of the step that is under way */

    zf_event *marks[MARKS]; /* NULL unless the job asks for a breakdown of its time */
    zf_snapshot snapshot;
};

/* No task is under way when columns stop being all cold, since warm-up rounds do not overlap. */
static void choose_regime(zf_zenflow_state *self) {
    bool is_zenflow = self->job->strategy.offload == ZF_OFFLOAD_ZENFLOW;
    int64_t since_warm_up = self->updates - self->job->zenflow.warm_up_rounds;
    if (!is_zenflow || since_warm_up < 0)
        self->regime = EXACT;
    else
        self->regime = since_warm_up == 0 ? FIRST_SELECTION : SELECTED;
    zf_set_all_cold(self->sharding, is_zenflow && self->regime == EXACT);
    self->weights_are_stale |= self->regime == FIRST_SELECTION;
}

/* The host's side. A unit's task starts once its gradient is in the staging buffer, and is received
 * before the next gradient is sent there. The unit has no download in between, so what the task
 * wrote can be uploaded without waiting for one. */

static bool is_due(const zf_unit_progress *progress) {
    return progress->has_gradient || progress->ends_window;
}

static void open_window(zf_unit_progress *progress) {
    progress->window = (zf_window){0};
    progress->ends_window = false;
}

static void start_task(zf_zenflow_state *self, const zf_unit_shard *unit) {
    const zf_unit_progress *progress = &self->progress[unit->index];
    bool looks_ahead =
        self->job->zenflow.looks_ahead && self->regime != EXACT && self->regime != ENDING;
    zf_host_task task = progress->window.steps > 0
                            ? zf_window_task(self->job, progress, self->updates,
                                             self->extra_momentum_steps, looks_ahead)
                            : zf_last_task(self->job, self->updates);
    const char *name = task.ends_window ? "host_update" : "host_accumulate";
    zf_open_span *span = zf_span_on_host(&self->stalls->timeline, name, self->pool);
    if (progress->has_gradient)
        zf_spread_touched(self->sparse, unit);
    zf_state_store_submit(self->store, unit, task);
    if (self->sharding->count == 1)
        zf_migrate_on_host(self->store, unit, false);
    zf_span_end(&self->stalls->timeline, span);
    self->tasks[unit->index].is_started = true;
    self->tasks[unit->index].done = zf_pool_ticket(self->pool, ZF_HOST_LANE);
}

/* Starts the tasks whose gradients have arrived, in the order in which backward will need them. A
 * step calls this often. A checkpoint, which falls between steps, finds them all unstarted. */
static void start_ready_tasks(zf_zenflow_state *self) {
    for (; self->next_task >= 0; self->next_task--) {
        const zf_unit_shard *unit = &self->sharding->units[self->next_task];
        const zf_unit_progress *progress = &self->progress[unit->index];
        if (self->tasks[unit->index].is_started || !is_due(progress))
            continue;
        if (!self->device->has_happened(self->device, unit->downloaded) ||
            (progress->ends_window && !zf_state_store_has_room(self->store, unit)))
            return;
        start_task(self, unit);
    }
}

/* Has the host write a unit's streamed weights again, from its fp32 master weights. Compact ones
 * are the streamed weights already. */
static void round_streamed_weights(zf_zenflow_state *self, const zf_unit_shard *unit) {
    const zf_layout *layout = self->sharding->layout;
    if (layout->weight_placement != ZF_STREAMED_WEIGHTS || layout->is_compact || !unit->has_cold)
        return;
    zf_state_store_submit_rounding(self->store, unit,
                                   zf_weight_store_streamed(self->weights, unit));
    zf_weight_store_commit_streamed(self->weights, unit, zf_pool_ticket(self->pool, ZF_HOST_LANE));
}

/* Waits for the unit's task, if it has one. */
static void await_task(zf_zenflow_state *self, const zf_unit_shard *unit) {
    if (!is_due(&self->progress[unit->index]))
        return;
    zf_stalls_start(self->stalls);
    if (!self->tasks[unit->index].is_started) {
        self->device->await(self->device, unit->downloaded);
        zf_stalls_blame(self->stalls, ZF_STALL_DOWNLOAD);
        start_task(self, unit);
    }
    start_ready_tasks(self);
    zf_state_store_await(self->store, self->tasks[unit->index].done);
}

/* The same, and at a window's end commits the new cold weights, and then lets the new selection
 * take effect. */
static void receive_task(zf_zenflow_state *self, const zf_unit_shard *unit) {
    zf_unit_progress *progress = &self->progress[unit->index];
    await_task(self, unit);
    self->tasks[unit->index].is_started = progress->has_gradient = false;
    if (!progress->ends_window)
        return;

    open_window(progress);
    /* Ranks start a task at different points, so they can migrate only when they receive it. */
    if (self->sharding->count > 1)
        zf_migrate_on_host(self->store, unit, false);
    zf_weight_store_commit_cold(self->weights, unit);
    if (zf_migrate_in(unit, false))
        round_streamed_weights(self, unit);
}

static void receive_all_tasks(zf_zenflow_state *self) {
    self->next_task = self->unit_count - 1;
    for (int64_t i = self->unit_count - 1; i >= 0; i--)
        receive_task(self, &self->sharding->units[i]);
}

/* Backward: what becomes of each unit's gradient */

/* Fills the unit's empty slots with the best columns by the norms last downloaded, and waits for
 * their state. The host's copy is the true one until a step is applied, so this can be repeated. */
static void fill_slots(zf_zenflow_state *self, const zf_unit_shard *unit) {
    zf_stalls_start(self->stalls);
    /* A neighbour's state may still be on its way up, from the buffer that they share. */
    self->device->drain(self->device, ZF_COMPUTE_STREAM);
    zf_select_first(unit);
    zf_stalls_blame(self->stalls, ZF_STALL_BOOKKEEPING);
    zf_migrate_on_host(self->store, unit, true);
    zf_state_store_await(self->store, zf_pool_ticket(self->pool, ZF_HOST_LANE));
    zf_migrate_in(unit, true);
    round_streamed_weights(self, unit);
}

/* A finished gradient, fp32 [columns][length] for each of the unit's matrices, is rounded and
 * split: [hot][length] stays in the slots, and [cold][length] goes to the staging buffer. The
 * unit's weights may change from here on, since the step has done with them. The first selection
 * is made from this very gradient. */
static void take_gradient(zf_zenflow_state *self, const zf_unit_shard *unit) {
    receive_task(self, unit);
    if (self->regime == FIRST_SELECTION && unit->has_hot) {
        zf_measure_unit(unit);
        fill_slots(self, unit);
        self->progress[unit->index].selected_step = self->updates + 1;
    }
    zf_split_gradient(unit, zf_list_touched(self->sparse, unit),
                      zf_state_store_staging(self->store, unit),
                      zf_dither_key(self->job->seed, self->updates + 1, 0));
}

/* Between passes a gradient must make room for the next unit's. With compact state it waits in the
 * staging buffer, in bytes, once the last step's task has read that. The task's new weights are not
 * committed yet, since all passes must use the same. */
static void stash_gradient(zf_zenflow_state *self, const zf_unit_shard *unit, int64_t pass) {
    if (!self->sharding->layout->stashes_bytes) {
        zf_stash_gradient(unit);
        return;
    }
    await_task(self, unit);
    zf_stash_bytes(unit, zf_state_store_staging(self->store, unit),
                   zf_dither_key(self->job->seed, self->updates + 1, pass + 1));
}

/* The last pass finishes a gradient, and earlier ones stash it for the next. */
static void take_or_stash(zf_zenflow_state *self, const zf_unit_shard *unit, int64_t pass) {
    if (pass == self->last_pass)
        take_gradient(self, unit);
    else
        stash_gradient(self, unit, pass);
}

static void finish_reduce(zf_zenflow_state *self) {
    if (!self->reducing)
        return;
    zf_await_bucket(self->sharding);
    take_or_stash(self, self->reducing, self->reducing_pass);
    self->reducing = NULL;
}

static void restore_gradient(zf_zenflow_state *self, const zf_unit_shard *unit) {
    if (!zf_is_stashed(unit))
        return;
    if (self->reducing == unit) /* no other unit is trained, so none has pushed it on */
        finish_reduce(self);
    if (self->sharding->layout->stashes_bytes)
        zf_restore_bytes(unit, zf_state_store_staging(self->store, unit));
    else
        zf_restore_gradient(unit);
}

/* A gradient that has a place of its own on the device, as a tied embedding's does, stays there
 * between passes. Among several ranks one is first summed over them, while the next unit's backward
 * runs. */
static void after_backward(zf_zenflow_state *self, const zf_unit_shard *unit, int64_t pass) {
    bool is_last_pass = pass == self->last_pass;
    if (!is_last_pass && !zf_is_stashed(unit))
        return;
    bool has_peers = zf_group_ranks(self->sharding->group) > 1;
    if (has_peers && (is_last_pass || self->sharding->layout->reduces_each_pass)) {
        finish_reduce(self);
        zf_start_reduce(unit);
        self->reducing = unit;
        self->reducing_pass = pass;
    } else {
        take_or_stash(self, unit, pass);
    }
}

/* The update */

/* Takes the loss scale out as well, so nothing after it knows of one. */
static float clip_factor(double norm, double limit, double loss_scale) {
    return (float)((limit > 0 ? fmin(1, limit / (norm + 1e-6)) : 1) / loss_scale);
}

static void update_hot_columns(zf_zenflow_state *self, float clip, double learning_rate) {
    zf_adamw adamw = zf_job_adamw(self->job, self->updates);
    zf_adam_constants adam =
        zf_window_constants(&adamw, (zf_window){1, learning_rate}, self->updates);
    for (int64_t i = self->unit_count - 1; i >= 0; i--)
        if (self->sharding->units[i].has_hot)
            zf_device_adam(self->weights, &self->sharding->units[i], clip, adam,
                           zf_dither_key(self->job->seed, self->updates, 0));
}

/* Adds the step's norms to the window's. At its end they give each column a score, by which the
 * unit may select again. Returns how many columns are to turn hot. */
static int64_t reselect(zf_zenflow_state *self, const zf_unit_shard *unit) {
    zf_unit_progress *progress = &self->progress[unit->index];
    bool is_automatic = self->job->zenflow.select_strategy == ZF_SELECT_AUTO;
    bool is_time =
        self->select_steps > 0 && self->updates - progress->selected_step >= self->select_steps;
    bool selects = progress->ends_window && (is_automatic || is_time);
    zf_stalls_start(self->stalls);
    zf_score_columns(unit, progress);
    int64_t count = selects ? zf_select_again(unit, is_automatic) : 0;
    zf_stalls_blame(self->stalls, ZF_STALL_BOOKKEEPING);
    if (selects && (count > 0 || !is_automatic))
        progress->selected_step = self->updates;
    zf_migrate_out(unit);
    return count;
}

/* Adds the step to every unit's window, which makes its host task due. */
static void extend_windows(zf_zenflow_state *self, float clip, double learning_rate,
                           zf_update *update) {
    bool is_exact = self->regime == EXACT;
    update->update_interval = is_exact ? 0 : self->job->zenflow.update_interval;
    if (!is_exact && update->update_interval == 0) {
        zf_stalls_start(self->stalls);
        update->update_interval = zf_choose_interval(self->sharding);
        zf_stalls_blame(self->stalls, ZF_STALL_BOOKKEEPING);
    }
    for (int64_t i = self->unit_count - 1; i >= 0; i--) {
        const zf_unit_shard *unit = &self->sharding->units[i];
        zf_unit_progress *progress = &self->progress[i];
        progress->window.steps++;
        progress->window.rate_sum += learning_rate;
        progress->clip = clip;
        progress->has_gradient = unit->has_cold;
        progress->ends_window =
            is_exact || zf_window_ends(progress->window, self->updates, i, update->update_interval);
        if (!is_exact)
            update->reselected_columns += reselect(self, unit);
        if (!unit->has_cold && progress->ends_window)
            open_window(progress); /* there is no task to wait for */
    }
}

/* Hot columns are updated at once, and cold ones are left to the host. */
static void apply(zf_zenflow_state *self, double learning_rate, double loss_scale,
                  zf_update *update) {
    self->updates++;
    float clip = clip_factor(update->gradient_norm, self->job->clip_norm, loss_scale);
    update_hot_columns(self, clip, learning_rate);
    extend_windows(self, clip, learning_rate, update);
    bool overlaps = self->regime != EXACT && self->job->zenflow.overlap;
    if (!overlaps)
        receive_all_tasks(self);
    /* This waits for the device, and so also finishes the collectives. */
    if (!overlaps || self->sharding->count > 1)
        zf_stalls_collect(self->stalls, update->stall_seconds);
    choose_regime(self);
}

/* The step */

/* Begins a phase in the timeline, and for wall_clock_breakdown. */
static void enter_phase(const zf_zenflow_state *self, int phase) {
    zf_timeline_enter_phase(&self->stalls->timeline, phase == FORWARD ? "forward" : "backward");
    if (self->marks[phase])
        self->device->record(self->device, ZF_COMPUTE_STREAM, self->marks[phase]);
}

static void forward(zf_zenflow_state *self, int64_t pass, double loss_scale) {
    enter_phase(self, FORWARD);
    zf_begin_pass(self->executor, self->updates + 1, pass, loss_scale);
    while (zf_forward_layer(self->executor))
        start_ready_tasks(self);
}

/* From the last unit to the first, so the device holds only a few units' gradients. */
static void backward(zf_zenflow_state *self, int64_t pass) {
    enter_phase(self, BACKWARD);
    for (zf_range next; (next = zf_next_backward(self->executor)).count > 0;) {
        const zf_unit_shard *units = &self->sharding->units[next.first];
        for (int64_t i = next.count - 1; pass > 0 && i >= 0; i--)
            restore_gradient(self, &units[i]);
        zf_backward_units(self->executor, next);
        for (int64_t i = next.count - 1; i >= 0; i--) {
            after_backward(self, &units[i], pass);
            start_ready_tasks(self);
        }
    }
}

static void time_pass(const zf_zenflow_state *self, zf_step_result *result) {
    zf_device *device = self->device;
    zf_event *const *marks = self->marks;
    if (!marks[PASS_END])
        return;
    device->record(device, ZF_COMPUTE_STREAM, marks[PASS_END]);
    device->await(device, marks[PASS_END]);
    result->forward_seconds += device->seconds_between(device, marks[FORWARD], marks[BACKWARD]);
    result->backward_seconds += device->seconds_between(device, marks[BACKWARD], marks[PASS_END]);
}

zf_step_result zf_zenflow_step(zf_zenflow_state *self, const zf_record *records, int64_t count,
                               double learning_rate, double loss_scale) {
    zf_sharding *sharding = self->sharding;
    zf_timeline *timeline = &self->stalls->timeline;

    zf_zenflow_refresh_weights(self);
    zf_stalls_start(self->stalls);
    const zf_batch *batch = zf_executor_load(self->executor, records, count);
    zf_note_tokens(self->sparse, records, count);
    zf_stalls_blame(self->stalls, ZF_STALL_DATA);

    /* The host sets to work on the last step's cold gradients. */
    self->next_task = self->unit_count - 1;
    start_ready_tasks(self);

    sharding->transfers->traffic = (zf_traffic){0};
    zf_step_result result = {.records = count,
                             .tokens = batch->all_tokens,
                             .micro_batches = batch->micro_batch_count,
                             .passes = batch->pass_count,
                             .loss_scale = sharding->type == ZF_FP16 ? loss_scale : 0};

    /* A pass takes as many micro-batches as have room for their activations: usually all. */
    self->last_pass = batch->pass_count - 1;
    for (int64_t pass = 0; pass <= self->last_pass; pass++) {
        forward(self, pass, loss_scale);
        backward(self, pass);
        time_pass(self, &result);
    }
    zf_timeline_enter_phase(timeline, "update");
    finish_reduce(self);

    /* The only wait for the host that every step has: the clip factor needs the norm. */
    zf_update *update = &result.update;
    update->gradient_norm = zf_gradient_norm(sharding) / loss_scale;
    update->applied = isfinite(update->gradient_norm);
    zf_stalls_collect(self->stalls, update->stall_seconds);
    if (update->applied)
        apply(self, learning_rate, loss_scale, update);
    else if (self->regime != SELECTED)
        self->weights_are_stale = true; /* the step overwrote them, or chose other hot columns */

    zf_timeline_enter_phase(timeline, NULL);
    result.traffic = sharding->transfers->traffic;
    zf_add_score(self->executor, &result.score);
    return result;
}

/* Between steps */

/* Gives the caller the host's buffers. Gradients and offloaded moments may be on their way there,
 * even after a dropped step, and the host may be rounding weights. */
static void settle(zf_zenflow_state *self) {
    self->device->drain(self->device, ZF_DOWNLOAD_STREAM);
    zf_pool_await(self->pool, zf_pool_ticket(self->pool, ZF_HOST_LANE));
}

/* Weights that are not on the device are put together for each use, from the host's cold columns
 * and the slots' hot ones. So the slots must be filled as soon as some columns count as hot. And
 * with fp32 state the cold ones lie in the staging buffers as [cold][length], where they are lost
 * when a buffer is put to another use, and when the warm-up ends and fewer columns are cold. */
void zf_zenflow_refresh_weights(zf_zenflow_state *self) {
    const zf_layout *layout = self->sharding->layout;
    bool is_streamed = layout->weight_placement == ZF_STREAMED_WEIGHTS;
    if (!self->weights_are_stale || !(is_streamed || layout->looks_up_rows))
        return;
    self->weights_are_stale = false;
    self->device->drain(self->device, ZF_DOWNLOAD_STREAM); /* a dropped step's gradients */
    for (const zf_unit_shard *unit = self->sharding->units; unit < self->sharding->end; unit++) {
        /* Until there is a gradient the first columns are hot, as they are after a resume. */
        if (self->regime == FIRST_SELECTION && unit->has_hot &&
            (is_streamed || zf_is_looked_up(layout, unit->whole->pieces))) {
            zf_forget_norms(unit);
            fill_slots(self, unit);
        } else {
            round_streamed_weights(self, unit);
        }
    }
}

/* The last step's tasks have not started, so each can end its window. A unit with an empty one gets
 * a task too, which only takes the look-ahead out. */
void zf_zenflow_close_windows(zf_zenflow_state *self) {
    if (self->regime == SELECTED) {
        self->regime = ENDING;
        for (int64_t i = 0; i < self->unit_count; i++)
            self->progress[i].ends_window = self->sharding->units[i].has_cold;
        receive_all_tasks(self);
        choose_regime(self);
    }
    settle(self);
}

void zf_zenflow_load(zf_zenflow_state *self, const zf_piece *piece, float *values) {
    const zf_piece_shard *own = zf_shard_of(self->sharding, piece);
    float *own_values = values + own->columns.first * own->length;
    float *hot_master = zf_hot_plane(own, ZF_MASTER_PLANE); /* the slots' master weights */
    if (self->job->strategy.offload != ZF_OFFLOAD_NONE) {
        zf_state_store_load(self->store, own, own_values);
    } else if (hot_master && own->columns.count > 0) {
        zf_upload(self->sharding->transfers, hot_master, own_values,
                  own->columns.count * own->length * (int64_t)sizeof *values);
        self->device->drain(self->device, ZF_COMPUTE_STREAM);
    }
    zf_from_floats(values, self->sharding->type, values, piece->size.parameters);
    zf_weight_store_load(self->weights, piece, values);
    self->weights_are_stale = true;
}

/* `values` may be the staging buffer, where saving a piece overwrites streamed weights. So each
 * unit's are written again just before they are read, and all are stale after the last piece. */
void zf_zenflow_save(zf_zenflow_state *self, const zf_piece *piece, void *values) {
    const zf_piece_shard *own = zf_shard_of(self->sharding, piece);
    zf_zenflow_refresh_weights(self);
    if (own == own->unit->pieces)
        round_streamed_weights(self, own->unit);
    zf_weight_store_save(self->weights, piece, values);
    bool is_last = own + 1 == self->sharding->end[-1].end;
    self->weights_are_stale = is_last;
}

zf_snapshot *zf_zenflow_pause(zf_zenflow_state *self) {
    self->device->drain(self->device, ZF_DOWNLOAD_STREAM);
    for (int64_t i = 0; i < self->unit_count; i++)
        if (self->progress[i].has_gradient)
            zf_spread_touched(self->sparse, &self->sharding->units[i]);
    settle(self);
    self->snapshot = (zf_snapshot){.job = self->job,
                                   .sharding = self->sharding,
                                   .weights = self->weights,
                                   .store = self->store,
                                   .progress = self->progress,
                                   .updates = self->updates};
    return &self->snapshot;
}

bool zf_zenflow_restore(zf_zenflow_state *self, json_t *counters, int64_t steps, zf_error *error) {
    if (!zf_snapshot_read_counters(&self->snapshot, counters, steps, error))
        return false;
    self->updates = self->snapshot.updates;
    self->weights_are_stale = true;
    choose_regime(self);
    return true;
}

/* A snapshot borrows the buffer of migrating state. The slots still have what was in it. */
void zf_zenflow_resume(zf_zenflow_state *self) {
    for (const zf_unit_shard *unit = self->sharding->units; unit < self->sharding->end; unit++)
        zf_migrate_out(unit);
    zf_stalls_collect(self->stalls, (double[ZF_STALL_CAUSES]){0}); /* they are no step's */
}

zf_zenflow_state *zf_zenflow_open(const zf_job *job, zf_sharding *sharding,
                                  zf_weight_store *weights, zf_executor *executor, zf_pool *pool,
                                  int64_t steps_per_epoch, int64_t total_steps, zf_error *error) {
    zf_device *device = sharding->device;
    zf_state_store *store = zf_state_store_open(sharding, weights, pool, job->nvme_path, error);
    if (!store)
        return NULL;
    int64_t units = sharding->end - sharding->units;
    bool by_epoch = job->zenflow.select_strategy == ZF_SELECT_BY_EPOCH;
    zf_zenflow_state *self = ZF_NEW(zf_zenflow_state, 1);
    *self = (zf_zenflow_state){
        .job = job,
        .sharding = sharding,
        .weights = weights,
        .store = store,
        .sparse = zf_sparse_gradient_new(sharding, store, zf_executor_router(executor)),
        .executor = executor,
        .pool = pool,
        .device = device,
        .stalls = &sharding->transfers->stalls,
        .unit_count = units,
        .select_steps = zf_multiply(job->zenflow.select_interval, by_epoch ? steps_per_epoch : 1),
        .extra_momentum_steps = zf_extra_momentum_steps(job, total_steps),
        .progress = ZF_NEW(zf_unit_progress, units),
        .tasks = ZF_NEW(host_task, units)};
    for (int which = 0; job->logging.wall_clock_breakdown && which < MARKS; which++)
        self->marks[which] = device->new_timed_event(device);
    choose_regime(self);
    return self;
}

bool zf_zenflow_check(zf_zenflow_state *self, zf_error *error) {
    return !self || zf_state_store_check(self->store, error);
}

void zf_zenflow_close(zf_zenflow_state *self) {
    if (!self)
        return;
    zf_sparse_gradient_free(self->sparse);
    zf_state_store_close(self->store);
    free(self->progress);
    free(self->tasks);
    free(self);
}
