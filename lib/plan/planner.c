#include "plan/planner.h"

#include <inttypes.h>
#include <math.h>

#include "base/memory.h"
#include "predict/fit.h"

static const double nominal_steps = 1000;

/* ZenFlow changes what is learnt, and weights that come and go risk more stalls than are modelled.
 * A gain within the speed model's error calls for neither. */
static const double least_gain = 1.1;

static void set_length(zf_job_variant *variant, int64_t steps, double mean_seq_len) {
    variant->timed = *variant->job;
    variant->timed.steps = steps;
    variant->timed.mean_seq_len = mean_seq_len;
    zf_workload_free(&variant->work);
    variant->work = zf_workload_of(&variant->timed);
}

bool zf_planner_start(zf_planner *planner, const zf_job *job, zf_error *error) {
    *planner = (zf_planner){.job = job, .own.job = job};
    if (!zf_candidates_of(job, job->open, false, &planner->own.candidates, error))
        return false;
    set_length(&planner->own, job->steps, job->mean_seq_len);
    return true;
}

void zf_planner_set_length(zf_planner *planner, int64_t steps, int64_t mean_seq_len) {
    const zf_job *job = planner->job;
    if (job->mean_seq_len == 0)
        zf_set_integer(job->stated, "mean_seq_len", mean_seq_len);
    set_length(&planner->own, steps,
               job->mean_seq_len > 0 ? job->mean_seq_len : (double)mean_seq_len);
}

void zf_planner_close(zf_planner *planner) {
    zf_workload_free(&planner->own.work);
    zf_workload_free(&planner->adapted.work);
    if (planner->adapted.job)
        zf_job_free(&planner->adapted_job);
    *planner = (zf_planner){0};
}

static void adapt(zf_planner *self, const zf_gpu *gpu) {
    zf_job *job = &self->adapted_job;
    zf_error ignored;
    self->has_tried_adapting = true;
    if (!zf_job_for_gpu(self->job, gpu, job))
        return;
    self->adapted.job = job;
    set_length(&self->adapted, self->own.timed.steps, self->own.timed.mean_seq_len);
    if (!zf_candidates_of(job, job->open, false, &self->adapted.candidates, &ignored))
        self->adapted.candidates.count = 0;
}

static const zf_job_variant *variant_for(zf_planner *self, const zf_gpu *gpu) {
    if (gpu->capability >= ZF_AMPERE)
        return &self->own;
    if (!self->has_tried_adapting)
        adapt(self, gpu);
    return self->adapted.candidates.count > 0 ? &self->adapted : &self->own;
}

json_t *zf_plan_strategy(const zf_plan *plan) {
    json_t *strategy = zf_strategy_describe(plan->job->engine, &plan->candidate.strategy);
    if (plan->batch_count == 0)
        return strategy;
    json_t *batches = json_array();
    for (int64_t rank = 0; rank < plan->gpus; rank++)
        json_array_append_new(batches, json_integer(zf_plan_rank_batch(plan, rank)));
    json_object_set_new(strategy, "rank_batches", batches);
    return strategy;
}

double zf_plan_seconds(const zf_plan *plan) {
    if (isnan(plan->speed.step_seconds))
        return INFINITY;
    return isnan(plan->speed.total_seconds) ? nominal_steps * plan->speed.step_seconds
                                            : plan->speed.total_seconds;
}

/* The state is written whole when it is loaded, in each warm-up round, and then once a window. */
zf_drive_use zf_plan_drive_use(const zf_plan *plan) {
    const zf_job *job = plan->work ? plan->work->job : plan->job;
    const zf_strategy *strategy = &plan->candidate.strategy;
    int64_t held = zf_multiply(plan->candidate.drive_bytes, plan->gpus);
    double window = zf_window_steps(job, strategy);
    double steps = job->steps ? (double)job->steps
                              : round(plan->speed.total_seconds / plan->speed.step_seconds);
    double exact = fmin((double)job->zenflow.warm_up_rounds, steps);
    return (zf_drive_use){held, (double)held / window,
                          (double)held * (1 + exact + (steps - exact) / window)};
}

int64_t zf_plan_mode(const zf_plan *plan) {
    const zf_strategy *strategy = &plan->candidate.strategy;
    bool selects = strategy->offload == ZF_OFFLOAD_ZENFLOW;
    int64_t hot_parts = selects ? llround(1e9 * zf_topk_ratio(plan->job, strategy)) : 0;
    return hot_parts << 8 | (int64_t)strategy->offload << 2 |
           (int64_t)zf_compacts_to_fit(plan->job, strategy) << 1 | plan->is_adapted;
}

bool zf_plan_on_cpu(const zf_job *job, int64_t host_bytes, zf_plan *plan, zf_error *error) {
    int64_t rank_bytes = host_bytes / job->strategy.dp;
    const zf_capacity capacity = {"this machine", rank_bytes, rank_bytes, .is_cpu = true};
    *plan = (zf_plan){job, .gpus = job->strategy.dp, .nodes = 1, .speed = ZF_UNKNOWN_SPEED,
                      .price_per_hour = NAN};
    zf_strategy strategy;
    return zf_fit_strategy(job, job->open, &capacity, &strategy, error) &&
           zf_estimate_memory(job, &strategy, true, &plan->candidate, error);
}

/* A candidate that does not fit, and what it was tried on. */
typedef struct {
    zf_candidate candidate;
    zf_capacity capacity;
    int64_t nodes;  /* 0 until there is a miss */
    int64_t weight; /* of its host's shortage: more ranks of zf on a node only divide that up */
} miss;

typedef struct {
    const zf_planner *planner;
    const zf_job_variant *variant;
    const zf_hardware *hardware;
    zf_capacity card;
    zf_plans *found;
    int64_t found_before;
    miss nearest;
} search;

static int64_t gpus_of(const zf_candidate *candidate) {
    return zf_strategy_gpus(&candidate->strategy);
}

static zf_plan plan_of(const search *self, const zf_candidate *candidate, int64_t nodes) {
    zf_node node = self->hardware->node;
    node.gpus = gpus_of(candidate) / nodes;
    const zf_job_variant *variant = self->variant;
    return (zf_plan){.job = variant->job,
                     .gpu = node.gpu,
                     .gpus = gpus_of(candidate),
                     .nodes = nodes,
                     .candidate = *candidate,
                     .speed = zf_speed_on(&variant->work, &candidate->strategy, &node),
                     .work = &variant->work,
                     .price_per_hour = NAN,
                     .is_adapted = variant != &self->planner->own};
}

static bool is_worth_taking(const zf_plan *next, const zf_plan *best) {
    bool adds_zenflow = next->candidate.strategy.offload == ZF_OFFLOAD_ZENFLOW &&
                        best->candidate.strategy.offload == ZF_OFFLOAD_NONE;
    bool moves_more = next->job->engine == ZF_ENGINE_ZF &&
                      (next->candidate.strategy.zero_stage == 3 ||
                       zf_is_last_resort(next->job, &next->candidate.strategy)) &&
                      best->candidate.strategy.zero_stage < 3;
    return next->speed.step_seconds * (adds_zenflow || moves_more ? least_gain : 1) <
           best->speed.step_seconds;
}

static zf_plan best_of(const search *self, const zf_candidates *fitting, int64_t nodes) {
    bool takes_first = self->planner->job->engine == ZF_ENGINE_ZF && !self->planner->wants_speed;
    zf_plan best = plan_of(self, &fitting->items[0], nodes);
    for (int64_t i = 1; !takes_first && i < fitting->count; i++) {
        zf_plan next = plan_of(self, &fitting->items[i], nodes);
        if (is_worth_taking(&next, &best))
            best = next;
    }
    return best;
}

static void add(zf_plans *plans, zf_plan plan) {
    ZF_APPEND(plans->items, plans->count, plans->capacity, plan);
}

static int64_t device_excess(const miss *tried) {
    return zf_max(tried->candidate.device_bytes - tried->capacity.device_bytes, 0);
}

static int64_t host_excess(const miss *tried) {
    return zf_max(tried->candidate.host_bytes - tried->capacity.host_bytes, 0) * tried->weight;
}

/* A host can be given more memory and a card cannot, so what fits the card is nearest. */
static bool is_nearer(const miss *a, const miss *b) {
    if ((device_excess(a) == 0) != (device_excess(b) == 0))
        return device_excess(a) == 0;
    return zf_add(device_excess(a), host_excess(a)) < zf_add(device_excess(b), host_excess(b));
}

static void note_miss(search *self, const miss *tried) {
    if (self->nearest.nodes == 0 || is_nearer(tried, &self->nearest))
        self->nearest = *tried;
}

static void keep_fitting(const search *self, const zf_candidate *first, int64_t count,
                         const zf_capacity *capacity, zf_keeping keeping, zf_candidates *fitting) {
    for (fitting->count = 0; fitting->count < count; fitting->count++)
        fitting->items[fitting->count] = first[fitting->count];
    zf_keep_fitting(&self->variant->work, self->variant->job->open, capacity, keeping, fitting);
}

/* Tries `count` candidates, which all have one number of GPUs, on so many nodes. */
static void try_split(search *self, const zf_candidate *first, int64_t count, int64_t nodes) {
    zf_candidates fitting;
    int64_t each = gpus_of(first) / nodes;
    bool is_own = self->variant->job->engine == ZF_ENGINE_ZF;
    miss tried = {.capacity = self->card, .nodes = nodes, .weight = is_own ? each : 1};
    tried.capacity.host_bytes = self->hardware->host_bytes / each;
    tried.capacity.node = self->hardware->node;
    tried.capacity.node.gpus = each;
    keep_fitting(self, first, count, &tried.capacity,
                 self->planner->wants_speed ? ZF_KEEP_FASTEST : ZF_KEEP_BEST, &fitting);
    if (fitting.count > 0) {
        add(self->found, best_of(self, &fitting, nodes));
    }
    if (self->found->count > self->found_before) /* a miss would not be reported */
        return;
    keep_fitting(self, first, count, &self->card, ZF_KEEP_ALL, &fitting);
    for (int64_t i = 0; i < zf_max(fitting.count, 1); i++) {
        tried.candidate = fitting.items[i];
        note_miss(self, &tried);
    }
}

static void try_count(search *self, const zf_candidate *first, int64_t count) {
    int64_t gpus = gpus_of(first);
    int64_t most = self->planner->most_gpus;
    if ((gpus > 1 && self->hardware->node.gpu->is_slice) || (most > 0 && gpus > most))
        return;
    for (int64_t each = zf_min(gpus, self->hardware->node.gpus); each > 0; each--) {
        if (gpus % each != 0 || gpus / each > self->hardware->nodes)
            continue;
        try_split(self, first, count, gpus / each);
        if (!self->planner->spreads)
            break;
    }
}

/* PyTorch's allocator gives back its slack before it fails, so that does not count here. */
static bool may_yet_fit(const miss *tried) {
    const zf_candidate *candidate = &tried->candidate;
    return candidate->margin > 0 && host_excess(tried) == 0 &&
           (double)candidate->allocated_bytes * (1 - candidate->margin) <=
               (double)tried->capacity.device_bytes;
}

static bool settle_for_nearest(search *self, bool explains, zf_error *error) {
    const zf_job *job = self->variant->job;
    const miss *nearest = &self->nearest;
    if (nearest->nodes == 0 && self->hardware->node.gpu->is_slice)
        return zf_fail(error, ZF_NO_FIT, "is a MIG slice, and the job needs several whole GPUs");
    int64_t fewest = gpus_of(&self->variant->candidates.items[0]), most = self->planner->most_gpus;
    if (nearest->nodes == 0 && most > 0 && fewest > most)
        return zf_fail(error, ZF_NO_FIT, "the job needs %" PRId64 " GPUs, more than --max-gpus",
                       fewest);
    if (nearest->nodes == 0)
        return zf_fail(error, ZF_NO_FIT,
                       "too few: the job needs %" PRId64 " GPUs, as many from each of its nodes",
                       fewest);
    if (!self->planner->allows_tight || !may_yet_fit(nearest)) {
        int64_t sharers = gpus_of(&nearest->candidate) / nearest->nodes;
        zf_report_shortage(job, &nearest->candidate, &nearest->capacity,
                           explains && self->planner->seeks_remedy ? &job->open : NULL, error);
        return sharers > 1 && host_excess(nearest) > 0 &&
               zf_fail_in(error, "for each of a node's %" PRId64 " GPUs", sharers);
    }
    zf_plan plan = plan_of(self, &nearest->candidate, nearest->nodes);
    plan.is_tight = true;
    add(self->found, plan);
    return true;
}

bool zf_plans_on(zf_planner *planner, const zf_hardware *hardware, bool explains, zf_plans *plans,
                 zf_error *error) {
    search self = {planner, variant_for(planner, hardware->node.gpu), hardware, .found = plans,
                   .found_before = plans->count};
    if (!zf_gpu_capacity(self.variant->job, hardware->node.gpu, &self.card, error))
        return false;
    const zf_job *job = self.variant->job;
    zf_candidates roomier;
    bool is_outsize = self.card.device_bytes > zf_largest_card_bytes();
    if (is_outsize &&
        !zf_candidates_within(job, job->open, false, self.card.device_bytes, &roomier, error))
        return false;
    const zf_candidates *all = is_outsize ? &roomier : &self.variant->candidates;
    for (int64_t first = 0, end = 0; first < all->count; first = end) {
        while (end < all->count && gpus_of(&all->items[end]) == gpus_of(&all->items[first]))
            end++;
        try_count(&self, &all->items[first], end - first);
    }
    if (plans->count > self.found_before || settle_for_nearest(&self, explains, error))
        return true;
    return self.variant != &planner->own &&
           zf_fail_in(error, "has no bf16, and in %s", zf_dtype_name(job->precision));
}

bool zf_plan_fits(const zf_plan *plan, const zf_gpu *gpu) {
    zf_capacity capacity;
    zf_error ignored;
    return zf_gpu_capacity(plan->job, gpu, &capacity, &ignored) &&
           plan->candidate.device_bytes <= capacity.device_bytes &&
           (plan->gpus == 1 || !gpu->is_slice);
}
