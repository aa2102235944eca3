/* The strategy that the claims give, and which parts of it they leave open. */
#include <inttypes.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "job/fill.h"

static bool has(const zf_claims *claims, const char *key) {
    return zf_claims_find(claims, key) != NULL;
}

/* Naming dp settles the number of GPUs, so the sizes that the job then leaves out are 1. */
static void fill_model_parallelism(const zf_claims *claims, zf_job *job) {
    zf_strategy *strategy = &job->strategy;
    zf_open_choices *open = &job->open;
    bool is_settled = has(claims, "dp") && !has(claims, "gpus");
    strategy->tp = zf_claims_integer(claims, "tp", 1);
    strategy->cp = zf_claims_integer(claims, "cp", 1);
    strategy->ep = zf_claims_integer(claims, "ep", 1);
    strategy->vpp = zf_claims_integer(claims, "vpp", 1);
    strategy->pp = zf_claims_integer(claims, "pp", 1);
    strategy->sequence_parallel = json_is_true(zf_claims_value(claims, "sequence_parallel"));
    open->tp &= !is_settled && !has(claims, "tp");
    open->pp &= !is_settled && !has(claims, "pp");
    open->cp &= !is_settled && !has(claims, "cp");
    open->ep &= !is_settled && !has(claims, "ep");
    open->sequence_parallel = open->tp && !has(claims, "sequence_parallel");
}

/* Whatever implies dp, or else the least that the experts allow. */
static int64_t implied_ranks(const zf_claims *claims, const zf_job *job) {
    const zf_strategy *strategy = &job->strategy;
    int64_t global = zf_claims_integer(claims, "global_batch", 0);
    int64_t each =
        zf_claims_integer(claims, "micro_batch", 0) * zf_claims_integer(claims, "grad_accum", 0);
    if (global && each)
        return global / each;
    int64_t ranks = zf_max(1, job->gpus / (strategy->tp * strategy->pp * strategy->cp));
    if (!job->gpus)
        while (ranks * strategy->cp % strategy->ep != 0)
            ranks++;
    return ranks;
}

static bool check_gpus(const zf_claims *claims, const zf_job *job, zf_error *error) {
    const zf_strategy *strategy = &job->strategy;
    bool has_slack = job->open.tp || job->open.pp || job->open.cp;
    int64_t gpus = zf_strategy_gpus(strategy);
    if (!job->gpus || (has_slack ? job->gpus % gpus == 0 : job->gpus == gpus))
        return true;
    return zf_fail(error, ZF_BAD_INPUT,
                   "%s: found %" PRId64 ", but dp x tp x pp x cp is %" PRId64 " x %" PRId64
                   " x %" PRId64 " x %" PRId64 "; make them agree",
                   zf_claims_find(claims, "gpus")->place, job->gpus, strategy->dp, strategy->tp,
                   strategy->pp, strategy->cp);
}

static bool check_batch(const zf_claims *claims, const zf_job *job, zf_error *error) {
    const zf_claim *global = zf_claims_find(claims, "global_batch");
    const zf_claim *micro = zf_claims_find(claims, "micro_batch");
    const zf_claim *factor = micro ? micro : zf_claims_find(claims, "grad_accum");
    int64_t dp = job->strategy.dp, each = factor ? json_integer_value(factor->value) : 1;
    if (factor && job->global_batch > ZF_LARGEST_BATCH)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: it makes a global batch of %" PRId64 ", and %d is the most",
                       factor->place, job->global_batch, ZF_LARGEST_BATCH);
    if (global && !job->rank_batches && job->global_batch % (dp * each) != 0)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %" PRId64 ", which is no multiple of dp %" PRId64
                       "; the global batch must be micro_batch x grad_accum x dp, unless "
                       "rank_batches shares it out",
                       global->place, job->global_batch, dp);
    return true;
}

static bool fill_rank_batches(const zf_claims *claims, zf_job *job, zf_error *error) {
    const zf_claim *claim = zf_claims_find(claims, "rank_batches");
    if (!claim)
        return true;
    if (job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: only the zf engine takes unequal shares; remove the key", claim->place);
    if (zf_claims_global_batch(claims) > ZF_LARGEST_BATCH)
        return zf_fail(error, ZF_BAD_INPUT, "%s: the shares add up to over %d; lower them",
                       claim->place, ZF_LARGEST_BATCH);
    job->rank_batches = ZF_NEW(int64_t, claims->dp);
    for (int64_t rank = 0; rank < claims->dp; rank++)
        job->rank_batches[rank] = json_integer_value(json_array_get(claim->value, (size_t)rank));
    return true;
}

static bool fill_batch(zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    zf_strategy *strategy = &job->strategy;
    zf_open_choices *open = &job->open;
    bool has_micro = has(claims, "micro_batch"), has_accum = has(claims, "grad_accum");
    bool is_own = job->engine == ZF_ENGINE_ZF;
    if (!is_own && open->dp && has_micro && has_accum && !has(claims, "dp") && !job->gpus &&
        !has(claims, "global_batch"))
        zf_console_note(console, "micro_batch and grad_accum fix the batch, so there is one "
                                 "data-parallel rank; set dp for more");
    if (!is_own)
        claims->dp = zf_claims_integer(claims, "dp", implied_ranks(claims, job));
    strategy->dp = claims->dp;
    job->global_batch = zf_claims_global_batch(claims);
    open->dp &= !has(claims, "dp") && !(has_micro && has_accum);
    open->dp &= !is_own || !zf_claims_named_ranks(claims, ZF_ALL_RANKS);
    open->micro_batch = !has_micro && !has_accum;
    open->grad_accum = !has_accum;
    /* The other sizes can take up the GPUs that the batch has no sequences for. */
    int64_t sequences = job->global_batch / zf_claims_integer(claims, "micro_batch", 1) /
                        zf_claims_integer(claims, "grad_accum", 1);
    if (job->gpus && open->dp && (open->tp || open->pp || open->cp))
        strategy->dp = zf_common_divisor(strategy->dp, sequences);
    if (!check_batch(claims, job, error))
        return false;
    int64_t share = is_own ? zf_claims_largest_share(claims) : job->global_batch / strategy->dp;
    strategy->micro_batch = zf_claims_integer(claims, "micro_batch",
                                              share / zf_claims_integer(claims, "grad_accum", 1));
    strategy->grad_accum = share / strategy->micro_batch;
    return true;
}

static bool follows_plan(const zf_claims *claims) {
    for (int64_t i = 0; i < claims->count; i++)
        if (claims->items[i].stands && claims->items[i].rank == ZF_FROM_PLAN)
            return true;
    return false;
}

static bool fill_passes(const zf_claims *claims, zf_job *job, zf_error *error) {
    const zf_claim *passes = zf_claims_find(claims, "passes");
    zf_strategy *strategy = &job->strategy;
    strategy->passes = zf_claims_integer(claims, "passes", 1);
    job->open.passes &= !passes;
    const zf_claim *partial = zf_claims_find(claims, "partial_gradient");
    if (partial && zf_value_is(partial->value, "device"))
        strategy->partial_gradient = ZF_PARTIAL_ON_DEVICE;
    /* A plan that does not say was fitted with partial gradients on the host. */
    job->open.partial_gradient &= !partial && !follows_plan(claims);
    if (partial && job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_BAD_INPUT, "%s: only the zf engine has passes; remove the key",
                       partial->place);
    if (passes && strategy->passes > 1 && job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_BAD_INPUT, "%s: only the zf engine has passes; remove the key",
                       passes->place);
    if (passes && strategy->passes > strategy->grad_accum)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %" PRId64 ", but a step has only %" PRId64
                       " micro-batches to share out; lower it, or raise grad_accum",
                       passes->place, strategy->passes, strategy->grad_accum);
    return true;
}

static bool check_offload_words(const zf_claim *claim, zf_error *error) {
    static const char known[] = "optimizer|zenflow|parameters|parameters_only|activations|nvme";
    bool is_known = zf_value_is(claim->value, "none") || zf_value_names(claim->value, known);
    for (size_t i = 0; i < json_array_size(claim->value); i++)
        is_known &= zf_value_is(json_array_get(claim->value, i), known);
    return is_known ||
           zf_fail(error, ZF_BAD_INPUT, "%s: found %s, expected none, or one or a list of %s",
                   claim->place, zf_json_show(claim->value).text, known);
}

static bool fill_offload(const zf_claims *claims, zf_job *job, zf_error *error) {
    const zf_claim *claim = zf_claims_find(claims, "offload");
    const json_t *words = claim ? claim->value : NULL;
    bool is_implied = !claim && job->engine == ZF_ENGINE_DEEPSPEED &&
                      zf_value_is(zf_claims_value(claims, "optimizer"), "cpu_adam");
    bool is_fixed = claim && claim->rank != ZF_FROM_DEEPSPEED;
    zf_strategy *strategy = &job->strategy;
    zf_offload_read(words, strategy);
    if (is_implied)
        strategy->offload = ZF_OFFLOAD_OPTIMIZER;
    job->open.offload &=
        !is_fixed && !is_implied && !zf_value_is(zf_claims_value(claims, "zero_stage"), "0");
    if (claim && job->engine == ZF_ENGINE_ZF && strategy->offload_to_nvme &&
        strategy->offload == ZF_OFFLOAD_NONE)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: zf keeps only the optimizer's state on a drive, and parameters_only "
                       "leaves that on the device; use parameters",
                       claim->place);
    return !claim || check_offload_words(claim, error);
}

int64_t zf_usual_stage(zf_engine_kind engine, const zf_strategy *strategy) {
    if (!zf_engine_has_zero(engine))
        return ZF_ENGINE_DEFAULTS[engine].zero_stage;
    if (strategy->offload_parameters || (engine != ZF_ENGINE_ZF && strategy->offload_to_nvme))
        return 3;
    bool is_shared = engine == ZF_ENGINE_ZF && strategy->dp > 1;
    return strategy->offload != ZF_OFFLOAD_NONE || is_shared ? 2 : 0;
}

int64_t zf_workable_stage(const zf_strategy *strategy) {
    return strategy->offload != ZF_OFFLOAD_NONE && strategy->zero_stage == 0 ? 2
                                                                             : strategy->zero_stage;
}

static void fill_stage(const zf_claims *claims, zf_job *job) {
    job->strategy.zero_stage =
        zf_claims_integer(claims, "zero_stage", zf_usual_stage(job->engine, &job->strategy));
    job->open.zero_stage &= !has(claims, "zero_stage");
}

static void fill_recompute(const zf_claims *claims, zf_job *job) {
    const json_t *word = zf_claims_value(claims, "recompute");
    for (zf_recompute kind = ZF_RECOMPUTE_NONE; kind <= ZF_RECOMPUTE_SELECTIVE_LAYER; kind++)
        if (zf_value_is(word, zf_recompute_name(kind)))
            job->strategy.recompute = kind;
    job->open.recompute = !word;
}

bool zf_fill_strategy(zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    job->open = zf_usual_choices(job->engine);
    job->gpus = zf_claims_integer(claims, "gpus", 0);
    fill_model_parallelism(claims, job);
    fill_recompute(claims, job);
    if (!fill_rank_batches(claims, job, error) || !fill_batch(claims, console, job, error) ||
        !check_gpus(claims, job, error) || !fill_passes(claims, job, error) ||
        !fill_offload(claims, job, error))
        return false;
    fill_stage(claims, job);
    return true;
}
