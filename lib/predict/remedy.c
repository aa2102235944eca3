#include "predict/remedy.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "predict/table.h"

enum { SHORTEST_ADVISED_SEQUENCE = 64, MOST_ADVISED_RANKS = 1024 };

/* A job that is being changed. It shares its strings and its model with the real one. */
typedef struct {
    zf_job job;
    zf_open_choices open;
    json_t *changes; /* under the job's keys */
} trial;

static bool note(trial *self, const char *key, json_t *value) {
    json_object_set_new(self->changes, key, value);
    return true;
}

/* Each change takes one more step in its direction, or says that there is none left to take. */

static bool flash_attention(trial *self) {
    if (self->job.stack.attention == ZF_ATTENTION_FLASH)
        return false;
    self->job.stack.attention = ZF_ATTENTION_FLASH;
    return note(self, "attention", json_string("flash"));
}

static bool fused_update(trial *self) {
    zf_optimizer *optimizer = &self->job.stack.optimizer;
    if (optimizer->kind != ZF_ADAM || optimizer->update == ZF_UPDATE_FUSED)
        return false;
    optimizer->update = ZF_UPDATE_FUSED;
    return note(self, "optimizer", json_string("adamw_fused"));
}

static bool smaller_micro_batch(trial *self) {
    zf_strategy *strategy = &self->job.strategy;
    if (self->open.micro_batch || strategy->micro_batch == 1)
        return false;
    int64_t share = strategy->micro_batch * strategy->grad_accum;
    strategy->micro_batch = zf_largest_divisor(share, strategy->micro_batch * 3 / 4);
    strategy->grad_accum = share / strategy->micro_batch;
    return note(self, "micro_batch", json_integer(strategy->micro_batch)) &&
           note(self, "grad_accum", json_integer(strategy->grad_accum));
}

static bool full_recomputation(trial *self) {
    if (self->open.recompute || self->job.strategy.recompute == ZF_RECOMPUTE_FULL)
        return false;
    self->job.strategy.recompute = ZF_RECOMPUTE_FULL;
    return note(self, "recompute", json_string("full"));
}

static bool higher_stage(trial *self) {
    zf_strategy *strategy = &self->job.strategy;
    bool changes_nothing = self->job.engine == ZF_ENGINE_ZF && strategy->dp == 1;
    if (changes_nothing || self->open.zero_stage || strategy->zero_stage == 3)
        return false;
    return note(self, "zero_stage", json_integer(++strategy->zero_stage));
}

static bool fused_loss(trial *self) {
    zf_loss_kind *loss = &self->job.stack.loss;
    if (*loss != ZF_LOSS_PLAIN && *loss != ZF_LOSS_COMPILED)
        return false;
    *loss = ZF_LOSS_FUSED_LINEAR;
    return note(self, "loss", json_string("fused_linear"));
}

/* The folder is only there to be named: nothing opens it. */
static bool state_on_a_drive(trial *self) {
    static char folder[] = "FOLDER";
    zf_job *job = &self->job;
    bool offloads = job->strategy.offload != ZF_OFFLOAD_NONE;
    if (job->engine != ZF_ENGINE_ZF || job->strategy.offload_to_nvme ||
        (self->open.offload ? job->nvme_path != NULL : !offloads))
        return false;
    job->strategy.offload_to_nvme = offloads;
    if (offloads)
        note(self, "offload", zf_offload_describe(&job->strategy));
    if (!job->nvme_path)
        note(self, "nvme_path", json_string(job->nvme_path = folder));
    return true;
}

static bool more_ranks(trial *self) {
    zf_job *job = &self->job;
    if (job->rank_batches || job->strategy.dp > MOST_ADVISED_RANKS / 2)
        return false;
    job->strategy.dp *= 2;
    if (job->gpus)
        note(self, "gpus", json_integer(job->gpus *= 2));
    else
        note(self, "dp", json_integer(job->strategy.dp));
    if (self->open.micro_batch && job->global_batch % job->strategy.dp == 0)
        return true;
    if (!self->open.micro_batch && job->strategy.grad_accum % 2 == 0)
        return note(self, "grad_accum", json_integer(job->strategy.grad_accum /= 2));
    return note(self, "global_batch", json_integer(job->global_batch *= 2));
}

static bool shorter_sequences(trial *self) {
    self->job.seq_len /= 2;
    return self->job.seq_len >= SHORTEST_ADVISED_SEQUENCE &&
           note(self, "seq_len", json_integer(self->job.seq_len));
}

static bool adapters_only(trial *self) {
    if (self->job.engine == ZF_ENGINE_ZF || self->job.stack.lora.rank > 0)
        return false;
    self->job.stack.lora = ZF_USUAL_LORA;
    return note(self, "lora", json_true());
}

static bool fits(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                 zf_strategy *best) {
    zf_candidates found;
    zf_error ignored;
    if (!zf_candidates_of(job, open, capacity->is_cpu, &found, &ignored) ||
        !zf_keep_fitting(job, open, capacity, &found, &ignored) || found.count == 0)
        return false;
    *best = found.items[0].strategy;
    return true;
}

/* The advice for `changes`, which it releases. */
static char *advise(json_t *changes) {
    char *keys = zf_show_keys(changes), *advice = zf_format("it would fit with %s", keys);
    free(keys);
    json_decref(changes);
    return advice;
}

static char *try_change(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                        bool (*change)(trial *)) {
    trial self = {*job, open, json_object()};
    zf_strategy best;
    while (change(&self))
        if (fits(&self.job, open, capacity, &best))
            return advise(self.changes);
    json_decref(self.changes);
    return NULL;
}

/* What the search would choose again by itself needs no saying. */
static bool is_open(const char *key, zf_open_choices open) {
    return (open.micro_batch && zf_is_one_of(key, "micro_batch|grad_accum")) ||
           (open.recompute && zf_is_one_of(key, "recompute")) ||
           (open.passes && zf_is_one_of(key, "passes")) ||
           (open.zero_stage && zf_is_one_of(key, "zero_stage"));
}

/* Lets the search choose anew what the job had fixed, and names what it chose otherwise. */
static char *try_freeing(const zf_job *job, zf_open_choices open, zf_open_choices freer,
                         const zf_capacity *capacity) {
    zf_job freed = *job;
    if (freer.recompute)
        freed.strategy.recompute = ZF_RECOMPUTE_NONE;
    zf_strategy best;
    if (memcmp(&open, &freer, sizeof open) == 0 || !fits(&freed, freer, capacity, &best))
        return NULL;
    json_t *before = zf_strategy_describe(job->engine, &job->strategy), *value;
    json_t *after = zf_strategy_describe(job->engine, &best);
    const char *key;
    json_object_foreach(before, key, value) {
        if (is_open(key, open) || json_equal(value, json_object_get(after, key)))
            json_object_del(after, key);
    }
    json_decref(before);
    return advise(after);
}

static zf_open_choices with_any_batch(const zf_job *job, zf_open_choices open) {
    open.micro_batch = open.recompute = true;
    open.passes = zf_usual_choices(job->engine).passes;
    return open;
}

static zf_open_choices with_any_placement(const zf_job *job, zf_open_choices open) {
    open.offload = zf_usual_choices(job->engine).offload;
    open.zero_stage = zf_usual_choices(job->engine).zero_stage;
    return open;
}

static zf_open_choices with_more_gpus(const zf_job *job, zf_open_choices open) {
    open.dp = job->open.dp;
    open.tp = job->open.tp;
    open.pp = job->open.pp;
    open.cp = job->open.cp;
    return open;
}

/* From what leaves the results and the hardware alone to what changes the job itself. */
static char *search_remedies(const zf_job *job, zf_open_choices open, const zf_capacity *capacity) {
    static bool (*const SLIGHT[])(trial *) = {flash_attention,     fused_update,
                                              smaller_micro_batch, higher_stage,
                                              full_recomputation,  fused_loss};
    static bool (*const GRAVE[])(trial *) = {state_on_a_drive, more_ranks, shorter_sequences,
                                             adapters_only};
    const zf_open_choices freer[] = {with_any_batch(job, open), with_any_placement(job, open),
                                     with_any_batch(job, with_any_placement(job, open)),
                                     with_more_gpus(job, open)};
    char *advice = NULL;
    for (int64_t i = 0; !advice && i < ZF_COUNT(SLIGHT); i++)
        advice = try_change(job, open, capacity, SLIGHT[i]);
    for (int64_t i = 0; !advice && i < ZF_COUNT(freer); i++)
        advice = try_freeing(job, open, freer[i], capacity);
    for (int64_t i = 0; !advice && i < ZF_COUNT(GRAVE); i++)
        advice = try_change(job, zf_without_more_gpus(job, open), capacity, GRAVE[i]);
    return advice;
}

/* On the CPU device, weights that leave the device are still in the same memory. */
static bool is_hopeless(const zf_job *job, const zf_capacity *capacity) {
    int64_t weights = zf_shape_parameters(&job->model.shape) * zf_dtype_bytes(job->precision);
    return job->engine == ZF_ENGINE_ZF && capacity->is_cpu && weights > capacity->host_bytes;
}

char *zf_find_remedy(const zf_job *job, zf_open_choices open, const zf_capacity *capacity) {
    zf_capacity room = *capacity;
    if (job->engine == ZF_ENGINE_ZF) { /* more ranks are a remedy to name, and bring no more host */
        open = zf_without_more_gpus(job, open);
        room.host_bytes = zf_multiply(room.host_bytes, job->strategy.dp);
        room.is_whole_host = true;
    }
    char *advice = is_hopeless(job, &room) ? NULL : search_remedies(job, open, &room);
    return advice ? advice : zf_copy_text("use a smaller model or more memory");
}
