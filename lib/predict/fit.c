#include "predict/fit.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/host.h"
#include "predict/placements.h"
#include "predict/remedy.h"
#include "predict/table.h"

bool zf_local_capacity(zf_capacity *capacity, zf_error *error) {
    zf_host *host = zf_host_open(error);
    if (!host)
        return false;
    int64_t bytes = zf_host_available_bytes(host);
    zf_host_close(host);
    *capacity = (zf_capacity){"this machine", bytes, bytes, .is_cpu = true};
    return true;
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
static bool ranks_before(const zf_job *job, const zf_candidate *a, const zf_candidate *b,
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
        for (; at > 0 && ranks_before(job, &next, &items[at - 1], capacity); at--)
            items[at] = items[at - 1];
        items[at] = next;
    }
    candidates->count = fitting;
    return true;
}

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
    char *remedy = open ? zf_find_remedy(job, *open, capacity) : NULL;
    char *device = show_shortage(device_demand(nearest, capacity));
    char *host = show_shortage(host_demand(nearest, capacity));
    json_t *keys = zf_telling_keys(job, &nearest->strategy);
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

bool zf_fit_candidates(const zf_job *job, zf_open_choices open, const zf_capacity *capacity,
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
    if (!zf_fit_candidates(job, zf_without_more_gpus(job, open), capacity, &fitting, error))
        return zf_fail_in(error, "the job does not fit %s", capacity->name);
    *strategy = fitting.items[0].strategy;
    return true;
}
