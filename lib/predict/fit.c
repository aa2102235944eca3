#include "predict/fit.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/limits.h"
#include "predict/candidates.h"
#include "predict/report.h"

zf_capacity zf_local_capacity(void) {
    int64_t bytes = zf_limits_available_bytes("");
    return (zf_capacity){"this machine", bytes, bytes, .is_cpu = true};
}

static bool lacks_bf16(const zf_job *job, const zf_gpu *gpu) {
    return job->precision == ZF_BF16 && gpu->capability < ZF_AMPERE;
}

static const char *instead_of_bf16(const zf_job *job) {
    return job->may_use_fp16 ? "fp16" : "fp32";
}

bool zf_job_for_gpu(const zf_job *job, const zf_gpu *gpu, zf_job *adapted) {
    zf_error ignored;
    if (!lacks_bf16(job, gpu) || json_object_get(job->stated, "precision") ||
        !zf_job_resolve_with(job, "precision", instead_of_bf16(job), NULL, adapted, &ignored))
        return false;
    adapted->estimator = job->estimator;
    adapted->open = job->open;
    if (!lacks_bf16(adapted, gpu))
        return true;
    zf_job_free(adapted); /* its config asks for bf16 */
    return false;
}

void zf_adapt_precision(zf_job *job, const zf_gpu *gpu, zf_console *console) {
    zf_job adapted;
    if (!zf_job_for_gpu(job, gpu, &adapted))
        return;
    zf_job_free(job);
    *job = adapted;
    zf_console_note(console, "%s has no bf16, so these figures are for %s", gpu->name,
                    json_string_value(json_object_get(job->stated, "precision")));
}

bool zf_gpu_capacity(const zf_job *job, const zf_gpu *gpu, zf_capacity *capacity, zf_error *error) {
    if (lacks_bf16(job, gpu))
        return zf_fail(error, ZF_NO_FIT,
                       "has no bf16, which the job trains in; set precision to fp16 to use it");
    if (job->stack.recipe.fp8_linear && gpu->capability < ZF_ADA)
        return zf_fail(error, ZF_NO_FIT, "has no fp8; turn precision.fp8_linear off to use it");
    *capacity =
        (zf_capacity){gpu->name, gpu->memory_mib << 20, INT64_MAX, .is_unified = gpu->is_unified};
    return true;
}

/* What a candidate asks of one kind of memory. */
typedef struct {
    const char *memory;
    int64_t needed_bytes, available_bytes;
} demand;

static int64_t excess_bytes(demand asked) {
    return zf_max(asked.needed_bytes - asked.available_bytes, 0);
}

static int64_t on_host(int64_t bytes, const zf_candidate *candidate, const zf_capacity *capacity) {
    return zf_multiply(bytes, capacity->is_whole_host ? zf_strategy_gpus(&candidate->strategy) : 1);
}

static bool shares_memory(const zf_capacity *capacity) {
    return capacity->is_cpu || capacity->is_unified;
}

/* The demand that falls as passes are added. */
static demand device_demand(const zf_candidate *candidate, const zf_capacity *capacity) {
    demand own = {"device memory", candidate->device_bytes, capacity->device_bytes};
    demand shared = {
        "memory",
        on_host(zf_add(candidate->device_bytes, candidate->host_bytes), candidate, capacity),
        capacity->host_bytes};
    return shares_memory(capacity) && excess_bytes(shared) >= excess_bytes(own) ? shared : own;
}

static demand host_demand(const zf_candidate *candidate, const zf_capacity *capacity) {
    return (demand){"host memory",
                    shares_memory(capacity) ? 0
                                            : on_host(candidate->host_bytes, candidate, capacity),
                    capacity->host_bytes};
}

static int64_t shortfall_bytes(const zf_candidate *candidate, const zf_capacity *capacity) {
    return zf_add(excess_bytes(device_demand(candidate, capacity)),
                  excess_bytes(host_demand(candidate, capacity)));
}

/* Raises `passes` to the fewest at which the device has room, if that brings the candidate nearer
 * to fitting. From the second pass on, more passes never need more memory, so bisection works. */
static bool add_passes(const zf_job *job, const zf_capacity *capacity, zf_candidate *candidate,
                       zf_error *error) {
    zf_strategy strategy = candidate->strategy;
    zf_candidate trial, enough;
    int64_t too_few = strategy.passes;
    if (too_few == strategy.grad_accum)
        return true;
    strategy.passes = strategy.grad_accum;
    if (!zf_estimate_memory(job, &strategy, capacity->is_cpu, &enough, error))
        return false;
    while (excess_bytes(device_demand(&enough, capacity)) == 0 &&
           too_few + 1 < enough.strategy.passes) {
        strategy.passes = too_few + (enough.strategy.passes - too_few) / 2;
        if (!zf_estimate_memory(job, &strategy, capacity->is_cpu, &trial, error))
            return false;
        if (excess_bytes(device_demand(&trial, capacity)) > 0)
            too_few = strategy.passes;
        else
            enough = trial;
    }
    if (shortfall_bytes(&enough, capacity) < shortfall_bytes(candidate, capacity))
        *candidate = enough;
    return true;
}

/* An extra pass sends an fp32 gradient over the link and back, twice the traffic of plain
 * offload in bf16, so passes outrank the order of preference. */
static bool is_better(const zf_job *job, const zf_candidate *a, const zf_candidate *b,
                      const zf_capacity *capacity) {
    int64_t a_short = shortfall_bytes(a, capacity), b_short = shortfall_bytes(b, capacity);
    if (a_short != b_short)
        return a_short < b_short;
    if (zf_strategy_gpus(&a->strategy) != zf_strategy_gpus(&b->strategy))
        return zf_strategy_gpus(&a->strategy) < zf_strategy_gpus(&b->strategy);
    if (zf_is_last_resort(job, &a->strategy) != zf_is_last_resort(job, &b->strategy))
        return zf_is_last_resort(job, &b->strategy);
    return a->strategy.passes < b->strategy.passes;
}

bool zf_keep_fitting(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                     zf_candidates *candidates, zf_error *error) {
    zf_candidate *items = candidates->items;
    int64_t fitting = 0;
    for (int64_t i = 0; i < candidates->count; i++) {
        zf_candidate next = items[i];
        if (open.passes && shortfall_bytes(&next, capacity) > 0 &&
            !add_passes(job, capacity, &next, error))
            return false;
        fitting += shortfall_bytes(&next, capacity) == 0;
        int64_t at = i;
        for (; at > 0 && is_better(job, &next, &items[at - 1], capacity); at--)
            items[at] = items[at - 1];
        items[at] = next;
    }
    candidates->count = fitting;
    return true;
}

/* Remedies: the smallest change to a job that makes it fit */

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
    int64_t rank_batch = strategy->micro_batch * strategy->grad_accum;
    strategy->micro_batch = zf_largest_divisor(rank_batch, strategy->micro_batch * 3 / 4);
    strategy->grad_accum = rank_batch / strategy->micro_batch;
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

static zf_open_choices with_any_offload(const zf_job *job, zf_open_choices open) {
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
    const zf_open_choices freer[] = {with_any_batch(job, open), with_any_offload(job, open),
                                     with_any_batch(job, with_any_offload(job, open)),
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

/* A clause such as "it would fit with recompute full", which the caller frees. The advice has been
 * tried, with `open` still to be chosen. */
static char *find_remedy(const zf_job *job, zf_open_choices open, const zf_capacity *capacity) {
    zf_capacity room = *capacity;
    if (job->engine == ZF_ENGINE_ZF) { /* more ranks are a remedy to name, and bring no more host */
        open = zf_without_more_gpus(job, open);
        room.host_bytes = zf_multiply(room.host_bytes, job->strategy.dp);
        room.is_whole_host = true;
    }
    char *advice = is_hopeless(job, &room) ? NULL : search_remedies(job, open, &room);
    return advice ? advice : zf_copy_text("use a smaller model or more memory");
}

/* Fitting a job, or refusing it */

static char *show_shortage(demand asked) {
    if (excess_bytes(asked) == 0)
        return zf_copy_text("");
    return zf_format("%s is short by %s (%s needed, %s available)", asked.memory,
                     zf_show_bytes(excess_bytes(asked)).text,
                     zf_show_bytes(asked.needed_bytes).text,
                     zf_show_bytes(asked.available_bytes).text);
}

bool zf_report_shortage(const zf_job *job, const zf_candidate *nearest, const zf_capacity *capacity,
                        const zf_open_choices *open, zf_error *error) {
    char *remedy = open ? find_remedy(job, *open, capacity) : NULL;
    char *device = show_shortage(device_demand(nearest, capacity));
    char *host = show_shortage(host_demand(nearest, capacity));
    json_t *keys = zf_relevant_keys(job, &nearest->strategy);
    char *strategy = zf_show_keys(keys);
    zf_error_set(error, ZF_NO_FIT, "%s%s%s with %s%s%s", device, *device && *host ? " and " : "",
                 host, strategy, remedy ? "; " : "", remedy ? remedy : "");
    free(remedy);
    free(device);
    free(host);
    free(strategy);
    json_decref(keys);
    return false;
}

/* Every candidate that fits, best first. The error does not repeat the capacity's name. */
static bool fit_candidates(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                           zf_candidates *fitting, zf_error *error) {
    if (!zf_candidates_of(job, open, capacity->is_cpu, fitting, error) ||
        !zf_keep_fitting(job, open, capacity, fitting, error))
        return false;
    return fitting->count > 0 ||
           zf_report_shortage(job, &fitting->items[0], capacity, &open, error);
}

bool zf_fit_strategy(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                     zf_strategy *strategy, zf_error *error) {
    zf_candidates fitting;
    if (!fit_candidates(job, zf_without_more_gpus(job, open), capacity, &fitting, error))
        return zf_fail_in(error, "the job does not fit %s", capacity->name);
    *strategy = fitting.items[0].strategy;
    return true;
}

/* A number that names a card, such as 4090, is that card rather than so many bytes. */
static bool read_device(const char *text, const zf_catalog *catalog, zf_console *console,
                        zf_job *job, zf_capacity *capacity, zf_error *error) {
    zf_error not_a_size;
    bool is_size = zf_parse_bytes(text, &capacity->device_bytes, &not_a_size);
    bool is_model_number = strlen(text) == 4 && strspn(text, "0123456789") == 4;
    const zf_gpu *gpu = zf_catalog_find(catalog, text, error);
    if (!gpu || (is_size && !is_model_number))
        return is_size || zf_fail_in(error, "--fits takes a size such as 24GiB, or a GPU");
    zf_adapt_precision(job, gpu, console);
    return zf_gpu_capacity(job, gpu, capacity, error) || zf_fail_in(error, "%s", gpu->name);
}

bool zf_answer_fit(const char *device, int64_t host_bytes, zf_console *console, zf_job *job,
                   zf_candidates *candidates, zf_error *error) {
    zf_catalog catalog;
    zf_capacity capacity = {.name = device, .device_bytes = INT64_MAX};
    bool done = zf_catalog_open(NULL, &catalog, error) &&
                (!device || read_device(device, &catalog, console, job, &capacity, error));
    capacity.host_bytes = host_bytes;
    zf_open_choices open = device ? zf_without_more_gpus(job, job->open) : job->open;
    if (done && !fit_candidates(job, open, &capacity, candidates, error))
        done = error->status == ZF_NO_FIT &&
               zf_fail_in(error, "the job does not fit%s%s", device ? " " : "",
                          device ? capacity.name : "");
    zf_catalog_close(&catalog);
    return done;
}
