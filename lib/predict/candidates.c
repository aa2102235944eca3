#include "predict/candidates.h"

#include "base/integers.h"
#include "base/memory.h"
#include "machine/catalog.h"
#include "predict/placements.h"
#include "predict/splits.h"

enum {
    ROOMY_COUNTS = 4,   /* numbers of GPUs to list, from the first that needs no offload */
    SPLITS_A_COUNT = 4, /* the least model-parallel; the most is always added */
    NODE_GPUS = 8,
    USUAL_PIPELINE = 16,
    MOST_GPUS = 1 << 14,
};

/* Each rung saves activation memory in another way. The last is the leanest. */
typedef struct {
    int64_t most_tokens; /* in a micro-batch, on one context rank; 0 ends a ladder */
    bool recompute;
} rung;

/* Some 4096 tokens are enough to keep a GPU's matrix units busy. The zf engine holds a whole
 * pass's activations, so a small micro-batch alone would save it nothing. */
static const rung OWN_LADDER[] = {{INT64_MAX, false}, {4096, true}, {1, true}, {0}};
static const rung DATA_LADDER[] = {{8192, false}, {2048, false}, {8192, true}, {1, true}, {0}};
static const rung PIPELINE_LADDER[] = {{2048, false}, {1, true}, {0}};

typedef struct {
    const zf_job *job;
    zf_open_choices open;
    bool on_cpu;
    zf_candidates *found;
    int64_t most_bytes; /* on a device; what needs more is not worth listing */
    bool has_refusal;
    zf_error *refusal; /* the first */
} search;

static int64_t largest_share(const zf_job *job, int64_t dp) {
    int64_t share = job->global_batch / dp;
    for (int64_t rank = 0; job->rank_batches && rank < dp; rank++)
        share = zf_max(share, job->rank_batches[rank]);
    return share;
}

static zf_strategy on_rung(const search *self, zf_strategy strategy, const rung *limit) {
    int64_t share = largest_share(self->job, strategy.dp);
    if (self->open.recompute && limit->recompute)
        strategy.recompute = ZF_RECOMPUTE_FULL;
    if (self->open.micro_batch) /* a pipeline needs a micro-batch for each stage */
        strategy.micro_batch = zf_largest_divisor(
            share, zf_min(share / strategy.pp,
                          limit->most_tokens / zf_divide_up(self->job->seq_len, strategy.cp)));
    else if (!self->open.grad_accum)
        strategy.micro_batch = share / strategy.grad_accum;
    strategy.grad_accum = share / strategy.micro_batch;
    return strategy;
}

static bool is_listed(const zf_candidates *candidates, const zf_strategy *b) {
    for (int64_t i = 0; i < candidates->count; i++) {
        const zf_strategy *a = &candidates->items[i].strategy;
        if (a->offload == b->offload && a->offload_parameters == b->offload_parameters &&
            a->offload_activations == b->offload_activations &&
            a->offload_to_nvme == b->offload_to_nvme && a->micro_batch == b->micro_batch &&
            a->recompute == b->recompute && a->zero_stage == b->zero_stage && a->dp == b->dp &&
            a->tp == b->tp && a->pp == b->pp && a->cp == b->cp)
            return true;
    }
    return false;
}

static bool is_sensible(search *self, const zf_strategy *strategy, zf_candidate *candidate) {
    zf_error later;
    if (zf_estimate_memory(self->job, strategy, self->on_cpu, candidate,
                           self->has_refusal ? &later : self->refusal))
        return candidate->device_bytes <= self->most_bytes;
    self->has_refusal = true;
    return false;
}

static void add_ladder(search *self, const zf_strategy *base) {
    const rung *first = self->job->engine == ZF_ENGINE_ZF ? OWN_LADDER
                        : base->pp > 1                    ? PIPELINE_LADDER
                                                          : DATA_LADDER;
    if (zf_is_last_resort(self->job, base) && self->open.recompute)
        first++; /* recomputation is the lesser evil */
    const rung *last = first;
    while (last[1].most_tokens)
        last++;
    zf_candidates *found = self->found;
    zf_candidate candidate, leanest;
    zf_strategy strategy = on_rung(self, *base, last);
    if (found->count == ZF_MOST_CANDIDATES || is_listed(found, &strategy))
        return;
    bool has_leanest = is_sensible(self, &strategy, &leanest);
    if (!has_leanest && self->most_bytes < INT64_MAX)
        return;
    for (const rung *limit = first; limit <= last && found->count < ZF_MOST_CANDIDATES; limit++) {
        strategy = on_rung(self, *base, limit);
        if (is_listed(found, &strategy))
            continue;
        if (limit == last ? has_leanest : is_sensible(self, &strategy, &candidate))
            found->items[found->count++] = limit == last ? leanest : candidate;
    }
}

static void add_placements(search *self, const zf_strategy *split) {
    zf_placements placements;
    zf_placements_of(self->job, self->open, split, &placements);
    for (int64_t i = 0; i < placements.count; i++)
        add_ladder(self, &placements.items[i]);
}

/* Says whether anything that it added does without offload, where that is a choice. */
static bool add_count(search *self, int64_t gpus) {
    zf_splits splits;
    zf_splits_of(self->job, self->open, gpus, &splits);
    int64_t first = self->found->count, taken = 0;
    for (int64_t i = 0; i < splits.count; i++) {
        int64_t before = self->found->count;
        if (taken < SPLITS_A_COUNT || i == splits.count - 1)
            add_placements(self, &splits.items[i]);
        taken += self->found->count > before;
    }
    for (int64_t i = first; i < self->found->count; i++)
        if (!self->open.offload || self->found->items[i].strategy.offload == ZF_OFFLOAD_NONE)
            return true;
    return false;
}

int64_t zf_largest_card_bytes(void) {
    int64_t mib = 0;
    for (int64_t i = 0; i < ZF_GPU_COUNT; i++)
        mib = zf_max(mib, zf_gpus[i].memory_mib);
    return mib << 20;
}

static int64_t odd_part(int64_t number) {
    while (number % 2 == 0)
        number /= 2;
    return number;
}

/* Counts double. Where the batch would soon stop that, multiples of its odd factor are tried too.
 */
static void add_counts(search *self, int64_t first) {
    int64_t least = zf_strategy_gpus(&self->job->strategy), roomy = 0;
    int64_t share = self->job->global_batch / self->job->strategy.dp, odd = odd_part(share);
    int64_t between = odd > 1 && share / odd < (1 << ROOMY_COUNTS) ? least * odd : INT64_MAX;
    for (int64_t gpus = first; gpus <= MOST_GPUS && roomy < ROOMY_COUNTS; gpus *= 2) {
        roomy += add_count(self, gpus);
        if (between < 2 * gpus) {
            add_count(self, between);
            between *= 2;
        }
    }
}

static void sort_by_count(zf_candidates *candidates) {
    zf_candidate *items = candidates->items;
    for (int64_t i = 1; i < candidates->count; i++) {
        zf_candidate next = items[i];
        int64_t at = i, gpus = zf_strategy_gpus(&next.strategy);
        for (; at > 0 && zf_strategy_gpus(&items[at - 1].strategy) > gpus; at--)
            items[at] = items[at - 1];
        items[at] = next;
    }
}

/* Where stages must be equal, a model too large for a node, whose layers do not halve often enough,
 * is also tried on pipelines of an odd depth. */
static void add_larger_counts(search *self) {
    const zf_job *job = self->job;
    int64_t layers = job->model.shape.layers, odd = odd_part(layers), own = self->found->count;
    add_counts(self, 2 * zf_strategy_gpus(&job->strategy));
    bool fits_a_node = self->found->count > own &&
                       zf_strategy_gpus(&self->found->items[own].strategy) <= NODE_GPUS;
    if (!self->open.pp || !zf_stages_must_be_equal(job) || fits_a_node ||
        layers / odd >= USUAL_PIPELINE || odd == 1)
        return;
    zf_job deeper = *job;
    int64_t divisor = zf_largest_divisor(odd, USUAL_PIPELINE);
    deeper.strategy.pp = divisor > 1 ? divisor : odd;
    self->job = &deeper;
    add_counts(self, zf_strategy_gpus(&deeper.strategy));
    self->job = job;
    sort_by_count(self->found);
}

bool zf_candidates_of(const zf_job *job, zf_open_choices open, bool on_cpu,
                      zf_candidates *candidates, zf_error *error) {
    return zf_candidates_within(job, open, on_cpu, zf_largest_card_bytes(), candidates, error);
}

bool zf_candidates_within(const zf_job *job, zf_open_choices open, bool on_cpu, int64_t card_bytes,
                          zf_candidates *candidates, zf_error *error) {
    search self = {job, open, on_cpu, candidates, card_bytes, .refusal = error};
    int64_t least = job->gpus ? job->gpus : zf_strategy_gpus(&job->strategy);
    bool may_split = open.tp || open.pp || open.cp;
    candidates->count = 0;
    if (job->gpus && may_split)
        add_count(&self, least);
    if (candidates->count == 0) { /* what fits no card still shows how far off it is */
        search unlimited = self;
        unlimited.most_bytes = INT64_MAX;
        add_count(&unlimited, least);
        self.has_refusal = unlimited.has_refusal;
    }
    if (!job->gpus && (open.dp || may_split))
        add_larger_counts(&self);
    if (candidates->count > 0 || self.has_refusal)
        return candidates->count > 0;
    return zf_fail(error, ZF_BAD_INPUT,
                   "gpus: no parallel sizes share this model and global_batch out over so many; "
                   "raise global_batch, or set tp, pp and dp");
}

zf_open_choices zf_without_more_gpus(const zf_job *job, zf_open_choices open) {
    if (!job->gpus)
        open.dp = open.tp = open.pp = open.cp = false;
    return open;
}
