#include "predict/fit.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/units.h"
#include "machine/limits.h"
#include "predict/report.h"

zf_capacity zf_local_capacity(void) {
    int64_t bytes = zf_limits_available_bytes("");
    return (zf_capacity){"this machine", bytes, bytes, .is_cpu = true};
}

static bool lacks_bf16(const zf_job *job, const zf_gpu *gpu) {
    return job->precision == ZF_BF16 && gpu->capability < ZF_AMPERE;
}

bool zf_job_for_gpu(const zf_job *job, const zf_gpu *gpu, zf_job *adapted) {
    zf_error ignored;
    if (!lacks_bf16(job, gpu) || json_object_get(job->stated, "precision") ||
        !zf_job_resolve_with(job, "precision", job->may_use_fp16 ? "fp16" : "fp32", NULL, adapted,
                             &ignored))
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
                    zf_string_at(job->stated, "precision"));
}

bool zf_gpu_capacity(const zf_job *job, const zf_gpu *gpu, zf_capacity *capacity, zf_error *error) {
    if (lacks_bf16(job, gpu))
        return zf_fail(error, ZF_NO_FIT,
                       "has no bf16, which the job trains in; set precision to fp16 to use it");
    if (job->stack.recipe.fp8_linear && gpu->capability < ZF_ADA)
        return zf_fail(error, ZF_NO_FIT, "has no fp8; turn precision.fp8_linear off to use it");
    *capacity = (zf_capacity){gpu->name, gpu->memory_mib << 20, INT64_MAX,
                              .is_unified = gpu->is_unified, .node = zf_usual_node(gpu)};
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

static demand device_demand(const zf_candidate *candidate, const zf_capacity *capacity) {
    demand own = {"device memory", candidate->device_bytes, capacity->device_bytes};
    demand shared = {
        "memory",
        on_host(zf_add(candidate->device_bytes, candidate->host_bytes), candidate, capacity),
        capacity->host_bytes};
    return (capacity->is_cpu || capacity->is_unified) && excess_bytes(shared) >= excess_bytes(own)
               ? shared
               : own;
}

static demand host_demand(const zf_candidate *candidate, const zf_capacity *capacity) {
    int64_t bytes = capacity->is_cpu || capacity->is_unified ? 0 : candidate->host_bytes;
    return (demand){"host memory", on_host(bytes, candidate, capacity), capacity->host_bytes};
}

static int64_t shortfall_bytes(const zf_candidate *candidate, const zf_capacity *capacity) {
    return zf_add(excess_bytes(device_demand(candidate, capacity)),
                  excess_bytes(host_demand(candidate, capacity)));
}

/* Tuning the zf engine: the micro-batch, passes and recomputation that are fastest within the
 * memory. Memory is that of full-length records, and time that of a mean step. */

/* They stand in for a device whose rates are unknown. */
static const zf_gpu typical_card = {.capability = ZF_AMPERE,
                                    .tensor_tflops = 300,
                                    .fp32_tflops = 40,
                                    .memory_gb_per_second = 1500,
                                    .pcie_generation = 4};
static const zf_gpu typical_cpu = {.is_cpu = true,
                                   .measured = {3e11, 3e11, 4e10, 2e10, 1e10, 4e10}};

typedef struct {
    const zf_workload *work;
    zf_open_choices open;
    const zf_capacity *capacity;
    zf_keeping keeping;
    zf_node node;
    zf_kernel_rates rates;
    zf_layout layout;
    zf_step_costs costs[8]; /* a cache, by the logarithm of the micro-batch */

    /* The trial. */
    zf_strategy strategy;
    int64_t recomputed_layers, most_layers;

    zf_candidate best; /* until a trial fits, the one that comes nearest */
    double best_score; /* and until then, INFINITY */

    /* Of the candidate that leads the list, once one fits. */
    int64_t leader_gpus;
    double seconds_to_beat;
    bool leader_is_slow;
} tuner;

static zf_candidate size_trial(tuner *self) {
    const zf_job *job = self->work->job;
    zf_set_recomputed_layers(&self->strategy, self->recomputed_layers, job->model.shape.layers);
    return zf_resize_candidate(job, &self->strategy, self->capacity->is_cpu, &self->layout);
}

/* Sets a count of the trial to the least in a range at which it fits. Says whether there is one. */
static bool bisect(tuner *self, int64_t *count, int64_t least, int64_t most) {
    int64_t enough = most + 1;
    for (*count = most; least < enough; *count = least + (enough - least) / 2) {
        zf_candidate tried = size_trial(self);
        int64_t shortfall = shortfall_bytes(&tried, self->capacity);
        if (shortfall < shortfall_bytes(&self->best, self->capacity))
            self->best = tried;
        if (shortfall == 0)
            enough = *count;
        else
            least = *count + 1;
    }
    return enough <= most;
}

static zf_speed speed_of(tuner *self, zf_strategy strategy, int64_t recomputed_layers) {
    const zf_job *job = self->work->job;
    zf_set_recomputed_layers(&strategy, recomputed_layers, job->model.shape.layers);
    zf_step_costs *costs =
        &self->costs[ilogb((double)strategy.micro_batch) % ZF_COUNT(self->costs)];
    if (costs->micro_batch != strategy.micro_batch || costs->grad_accum != strategy.grad_accum)
        *costs = zf_step_costs_of(job, &self->work->layout, &strategy, &self->rates);
    return zf_speed_given(self->work, &strategy, &self->node, costs);
}

/* Without the host's update: where that sets the pace, all trials would tie. */
static double device_seconds(zf_speed speed) {
    return speed.step_seconds - speed.parts[ZF_TIME_HOST] - speed.parts[ZF_TIME_DRIVE];
}

/* Less is better. A second pass must gain 5%, unless time alone counts. */
static double score(tuner *self, int64_t recomputed_layers) {
    double extra_passes = zf_mean_passes(self->work->job, &self->strategy) - 1;
    double handicap = self->keeping == ZF_KEEP_FASTEST ? 0 : 0.05 * fmin(extra_passes, 1);
    return device_seconds(speed_of(self, self->strategy, recomputed_layers)) * (1 + handicap);
}

/* Takes the trial, with as little recomputation as fits, if that is the best so far. Time is all
 * but linear in the layers, which tells how many there can be for it to gain. Says whether the
 * `least` fit. */
static bool try_layers(tuner *self, int64_t least, int64_t most, double least_score) {
    double each = (score(self, most) - least_score) / (double)zf_max(most - least, 1);
    double affordable = fmin((self->best_score - least_score) / each + 1, (double)(most - least));
    if (!bisect(self, &self->recomputed_layers, least, least + (int64_t)affordable))
        return false;
    double found = score(self, self->recomputed_layers);
    if (found < self->best_score) {
        self->best = size_trial(self);
        self->best_score = found;
    }
    return self->recomputed_layers == least;
}

/* From the fewest passes that fit, it trades recomputation for more passes while that may gain. */
static void try_passes(tuner *self, int64_t fewest, int64_t most) {
    int64_t *passes = &self->strategy.passes, micro_batches = self->strategy.grad_accum;
    int64_t least_layers = self->open.recompute ? 0 : self->most_layers;
    self->recomputed_layers = self->most_layers;
    *passes = fewest;
    if (score(self, least_layers) >= self->best_score || !bisect(self, passes, fewest, most))
        return;
    while (*passes <= most) {
        double least_score = score(self, least_layers);
        int64_t per_pass = zf_divide_up(micro_batches, *passes);
        if (least_score >= self->best_score ||
            try_layers(self, least_layers, self->most_layers, least_score) || per_pass == 1)
            return;
        *passes = zf_divide_up(micro_batches, per_pass - zf_divide_up(per_pass, 8));
    }
}

/* One pass is tried apart, since only a second needs room for a partial gradient. */
static void try_micro_batch(tuner *self, const zf_strategy *first, int64_t micro_batch) {
    self->strategy = *first;
    self->strategy.micro_batch = micro_batch;
    self->strategy.grad_accum = first->micro_batch * first->grad_accum / micro_batch;
    int64_t fewest = self->open.passes ? 2 : first->passes;
    int64_t most = self->open.passes ? self->strategy.grad_accum : first->passes;
    if (self->open.passes)
        try_passes(self, 1, 1);
    self->strategy.partial_gradient = ZF_PARTIAL_ON_DEVICE;
    if (self->open.partial_gradient && most > 1)
        try_passes(self, fewest, most);
    self->strategy.partial_gradient = first->partial_gradient;
    try_passes(self, fewest, most);
}

/* `first` is the first candidate of an offload mode and stage. If it fits and recomputes no more
 * than it must, it stays whatever the rates, so zf-predict knows what zf-train will allocate. */
static zf_candidate tune(tuner *self, const zf_candidate *first) {
    static const int64_t MOST_TOKENS[] = {INT64_MAX, 8192, 4096, 2048, 1};
    const zf_job *job = self->work->job;
    const zf_strategy *strategy = &first->strategy;
    if (shortfall_bytes(first, self->capacity) == 0 &&
        !(self->open.recompute && strategy->recompute))
        return *first;
    int64_t layers = job->model.shape.layers,
            records = strategy->micro_batch * strategy->grad_accum;
    self->most_layers = self->open.recompute ? layers : zf_recomputed_layers(strategy, layers);
    self->best = *first;
    self->best_score = INFINITY;
    zf_layout_partition(&self->layout, job, strategy);
    for (int64_t i = 0, tried = 0; i < ZF_COUNT(MOST_TOKENS); i++) {
        int64_t micro_batch = self->open.micro_batch
                                  ? zf_largest_divisor(records, MOST_TOKENS[i] / job->seq_len)
                                  : strategy->micro_batch;
        if (micro_batch != tried)
            try_micro_batch(self, strategy, micro_batch);
        tried = micro_batch;
    }
    zf_partition_free(&self->layout.partition);
    return self->best;
}

static bool is_better(const zf_job *job, const zf_candidate *a, const zf_candidate *b,
                      const zf_capacity *capacity) {
    int64_t a_short = shortfall_bytes(a, capacity), b_short = shortfall_bytes(b, capacity);
    if (a_short != b_short)
        return a_short < b_short;
    if (zf_strategy_gpus(&a->strategy) != zf_strategy_gpus(&b->strategy))
        return zf_strategy_gpus(&a->strategy) < zf_strategy_gpus(&b->strategy);
    return zf_is_last_resort(job, &a->strategy) < zf_is_last_resort(job, &b->strategy);
}

/* Tunes the first candidate of an offload mode and stage, unless it could not matter, and says
 * whether it is kept. A mode may change what is learnt, so the first that fits leads. Only if its
 * passes make a step half as long again, which recomputation cannot, does the fastest lead, if
 * it gains 10%. */
static bool try_mode(tuner *self, zf_candidate *next, bool *leads) {
    const zf_strategy first = next->strategy;
    bool has_leader = self->leader_gpus > 0, by_time = self->keeping == ZF_KEEP_FASTEST;
    bool competes = (self->leader_is_slow || by_time) &&
                    speed_of(self, first, 0).step_seconds < self->seconds_to_beat;
    if (has_leader && !competes && self->keeping != ZF_KEEP_ALL)
        return false;
    *next = tune(self, next);
    if (shortfall_bytes(next, self->capacity) > 0)
        return true;
    int64_t layers = zf_recomputed_layers(&next->strategy, self->work->job->model.shape.layers);
    zf_speed speed = speed_of(self, next->strategy, layers);
    if (!has_leader) {
        self->leader_gpus = first.dp;
        self->leader_is_slow =
            device_seconds(speed) > 1.5 * device_seconds(speed_of(self, first, 0));
        self->seconds_to_beat = speed.step_seconds / (by_time ? 1 : 1.1);
    } else if (competes && first.dp == self->leader_gpus &&
               speed.step_seconds < self->seconds_to_beat) {
        *leads = self->leader_is_slow;
        self->seconds_to_beat = speed.step_seconds;
    }
    return true;
}

void zf_keep_fitting(const zf_workload *work, zf_open_choices open, const zf_capacity *capacity,
                     zf_keeping keeping, zf_candidates *candidates) {
    const zf_job *job = work->job;
    tuner self = {work,    open,           capacity,
                  keeping, capacity->node, .layout.graph = work->layout.graph};
    if (!self.node.gpu || !zf_has_rates(job, self.node.gpu))
        self.node = zf_usual_node(capacity->is_cpu ? &typical_cpu : &typical_card);
    self.rates = zf_kernel_rates_of(job, self.node.gpu);
    zf_strategy mode = {0};
    int64_t count = candidates->count, fitting = 0;
    candidates->count = 0;
    for (int64_t i = 0; i < count; i++) {
        zf_candidate next = candidates->items[i];
        bool is_first = !zf_differ_only_in_batch(&next.strategy, &mode), leads = false;
        mode = next.strategy;
        if (zf_is_exact(job) &&
            !(is_first ? try_mode(&self, &next, &leads)
                       : keeping == ZF_KEEP_ALL && !zf_candidates_have(candidates, &next.strategy)))
            continue;
        fitting += shortfall_bytes(&next, capacity) == 0;
        int64_t at = candidates->count++;
        for (; at > 0 && (leads || is_better(job, &next, &candidates->items[at - 1], capacity));
             at--)
            candidates->items[at] = candidates->items[at - 1];
        candidates->items[at] = next;
    }
    candidates->count = fitting;
}

/* Fails only if the engine can run no candidate. */
static bool list_fitting(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                         zf_keeping keeping, zf_candidates *fitting, zf_error *error) {
    if (!zf_candidates_of(job, open, capacity->is_cpu, fitting, error))
        return false;
    zf_workload work = zf_workload_of(job);
    zf_keep_fitting(&work, open, capacity, keeping, fitting);
    zf_workload_free(&work);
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
    int64_t layers = self->job.model.shape.layers;
    if (self->open.recompute || zf_recomputed_layers(&self->job.strategy, layers) == layers)
        return false;
    zf_set_recomputed_layers(&self->job.strategy, layers, layers);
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
    if (!list_fitting(job, open, capacity, ZF_KEEP_BEST, &found, &ignored) || found.count == 0)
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
           (open.partial_gradient && zf_is_one_of(key, "partial_gradient")) ||
           (open.zero_stage && zf_is_one_of(key, "zero_stage"));
}

/* Lets the search choose anew what the job had fixed, and names what it chose otherwise. */
static char *try_freeing(const zf_job *job, zf_open_choices open, zf_open_choices freer,
                         const zf_capacity *capacity) {
    zf_strategy best;
    if (memcmp(&open, &freer, sizeof open) == 0 || !fits(job, freer, capacity, &best))
        return NULL;
    json_t *before = zf_strategy_describe(job->engine, &job->strategy), *value;
    json_t *after = zf_strategy_describe(job->engine, &best);
    const char *key;
    void *next;
    json_object_foreach_safe(after, next, key, value) {
        if (is_open(key, open) || json_equal(value, json_object_get(before, key)))
            json_object_del(after, key);
    }
    json_decref(before);
    return advise(after);
}

static zf_open_choices with_any_batch(const zf_job *job, zf_open_choices open) {
    open.micro_batch = open.recompute = true;
    open.passes = open.partial_gradient = zf_usual_choices(job->engine).passes;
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

/* The error does not repeat the capacity's name. */
static bool fit_candidates(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                           zf_keeping keeping, zf_candidates *fitting, zf_error *error) {
    return list_fitting(job, open, capacity, keeping, fitting, error) &&
           (fitting->count > 0 ||
            zf_report_shortage(job, &fitting->items[0], capacity, &open, error));
}

bool zf_fit_strategy(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
                     zf_strategy *strategy, zf_error *error) {
    zf_candidates fitting;
    if (!fit_candidates(job, zf_without_more_gpus(job, open), capacity, ZF_KEEP_BEST, &fitting,
                        error))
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
    if (done && !fit_candidates(job, open, &capacity, ZF_KEEP_ALL, candidates, error))
        done = error->status == ZF_NO_FIT &&
               zf_fail_in(error, "the job does not fit%s%s", device ? " " : "",
                          device ? capacity.name : "");
    zf_catalog_close(&catalog);
    return done;
}
