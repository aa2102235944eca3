#include "train/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "device/cuda.h"
#include "machine/machine.h"
#include "predict/fit.h"
#include "predict/report.h"
#include "train/seat.h"

enum {
    THREAD_BYTES = 8 << 20, /* its scratch memory and stack */
    MPI_BYTES = 32 << 20,   /* the library, and its shared memory */

    /* A candidate allows for all of the CUDA runtime, but an open device holds its context already.
     * The rest of the allowance is for the kernels that are loaded on first use. */
    CONTEXT_BYTES = 768 << 20,
};

static bool measure_own(const zf_target *target, zf_capacity *capacity, zf_error *error) {
    zf_device *gpu = target->gpu;
    if (!zf_local_capacity(capacity, error))
        return false;
    capacity->host_bytes /= zf_group_local_ranks(target->group);
    capacity->host_bytes -= target->threads * THREAD_BYTES + (target->group ? MPI_BYTES : 0);
    if (!gpu)
        return true;
    zf_card_memory memory = gpu->measure_memory(gpu);
    capacity->name = gpu->card;
    capacity->device_bytes = zf_min(memory.free_bytes + CONTEXT_BYTES, memory.total_bytes);
    capacity->is_cpu = false;
    capacity->is_unified = zf_cuda_seat_of(gpu).is_unified;
    if (capacity->is_unified)
        capacity->host_bytes += CONTEXT_BYTES;
    return gpu->check(gpu, error);
}

/* All ranks have one layout, so it must fit the least of them. */
static bool measure(const zf_target *target, zf_capacity *capacity, zf_error *error) {
    if (!zf_group_agree(target->group, measure_own(target, capacity, error), error))
        return false;
    capacity->host_bytes = zf_group_min(target->group, capacity->host_bytes);
    capacity->device_bytes = zf_group_min(target->group, capacity->device_bytes);
    return true;
}

/* The job as its planner saw it, but with the plan's global batch. */
static zf_job before_plan(const zf_job *job, const zf_plan_origin *plan) {
    zf_open_choices chose = plan->chose;
    zf_job open = *job;
    zf_strategy *strategy = &open.strategy;
    open.open = chose;
    open.open.offload &= !job->open.offload; /* a plan that was overruled chose nothing */
    if (open.open.offload) {
        strategy->offload = ZF_OFFLOAD_NONE;
        strategy->offload_parameters = strategy->offload_to_nvme = false;
        strategy->offload_activations = plan->parks_activations;
    }
    if (chose.micro_batch) {
        strategy->micro_batch = job->global_batch;
        strategy->grad_accum = 1;
    }
    if (chose.recompute)
        zf_set_recomputed_layers(strategy, 0, job->model.shape.layers);
    if (chose.partial_gradient)
        strategy->partial_gradient = ZF_PARTIAL_ON_HOST;
    if (chose.passes)
        strategy->passes = 1;
    return open;
}

static bool plan_again(zf_target *target, zf_job *job, const zf_capacity *capacity, const char *why,
                       zf_error *error) {
    zf_job open = before_plan(job, target->plan);
    zf_strategy found;
    if (!zf_fit_strategy(&open, open.open, capacity, &found, error))
        return false;
    json_t *keys = zf_strategy_describe(job->engine, &found);
    char *shown = zf_show_keys(keys);
    zf_console_note(target->console, "the plan %s, so it is fitted again: %s", why, shown);
    free(shown);
    json_decref(keys);
    found.zero_stage = zf_workable_stage(&found);
    job->strategy = found;
    job->open = open.open;
    target->plan = NULL;
    return true;
}

/* The offload mode changes what is computed, so it is chosen here only in a planner's place. */
bool zf_target_fit(zf_target *target, zf_job *job, zf_error *error) {
    zf_capacity capacity;
    if (!measure(target, &capacity, error))
        return false;
    char why[512];
    const char *meant = target->plan ? target->plan->device : NULL;
    const char *found = target->gpu ? target->gpu->card : "cpu";
    if (meant && zf_group_max(target->group, strcmp(meant, found) != 0)) {
        snprintf(why, sizeof why, "was made for %s, not %s", meant, found);
        return plan_again(target, job, &capacity, why, error);
    }
    zf_open_choices open = job->open;
    open.offload = false;
    zf_strategy strategy;
    if (zf_fit_strategy(job, open, &capacity, &strategy, error)) {
        job->strategy = strategy;
        return true;
    }
    snprintf(why, sizeof why, "does not fit %s", capacity.name);
    return target->plan && plan_again(target, job, &capacity, why, error);
}

static bool open_card(zf_target *target, const zf_job *job, zf_error *error) {
    target->gpu = zf_cuda_device_open(target->host, zf_group_local_rank(target->group),
                                      target->console, error);
    return target->gpu &&
           (job->precision != ZF_BF16 || target->gpu->has_bf16 || job->may_use_fp16 ||
            zf_fail(error, ZF_NO_FIT,
                    "the %s has no bf16, which the job trains in; it needs --precision fp16 or "
                    "fp32",
                    target->gpu->card));
}

/* NCCL takes memory of the card too, so the ranks join before what is free is measured. */
static bool fit_gpu(zf_target *target, zf_job *job, zf_error *error) {
    if ((target->group && !zf_cuda_collectives_join(target->gpu, target->group, error)) ||
        !zf_target_fit(target, job, error))
        return false;
    if (job->precision == ZF_BF16 && !zf_group_min(target->group, target->gpu->has_bf16)) {
        zf_console_note(target->console, "the %s has no bf16, so the job trains in fp16",
                        target->gpu->has_bf16 ? "card of another rank" : target->gpu->card);
        job->precision = ZF_FP16; /* the two take the same memory */
    }
    return true;
}

/* NVML also knows of a card that this build, or a container without libcuda, cannot reach. */
static bool machine_has_card(void) {
    if (zf_cuda_finds_card())
        return true;
    zf_machine *machine = ZF_NEW(zf_machine, 1);
    zf_error ignored;
    bool has_card = zf_machine_detect(machine, NULL, &ignored) && machine->gpu_count > 0;
    free(machine);
    return has_card;
}

static bool offer_cpu(zf_error *error) {
    zf_error cause = *error;
    return zf_fail(error, cause.status, "%s; or use --device cpu, which is far slower",
                   cause.message);
}

/* Whoever has a card means to use it, and would find out too late that the CPU was used. */
bool zf_may_fall_back(zf_group *group, zf_error *error) {
    return !zf_group_max(group, machine_has_card()) || offer_cpu(error);
}

static bool take_device(zf_target *target, zf_device_choice choice, zf_job *job, zf_error *error) {
    if (choice == ZF_CPU_DEVICE)
        return zf_target_fit(target, job, error);
    bool is_open = zf_group_agree(target->group, open_card(target, job, error), error);
    if (is_open && !zf_seat_check_cards(target->group, target->gpu, error))
        return false;
    if (is_open && fit_gpu(target, job, error))
        return true;
    if (choice == ZF_CUDA_DEVICE)
        return zf_fail_in(error, "--device cuda");
    if (is_open)
        return offer_cpu(error);
    if (!zf_may_fall_back(target->group, error))
        return false;
    zf_console_note(target->console, "using the CPU: %s", error->message);
    return zf_target_fit(target, job, error);
}

bool zf_target_open(zf_target *target, zf_target_request request, zf_job *job, zf_console *console,
                    zf_error *error) {
    *target = (zf_target){.host = zf_host_open(error),
                          .group = request.group,
                          .plan = request.plan,
                          .console = console};
    if (!target->host)
        return false;
    target->cores = zf_host_cores(target->host);
    int64_t threads = request.threads > 0 ? request.threads : target->cores;
    target->threads = zf_max(threads / zf_group_local_ranks(target->group), 1);
    if (!zf_group_agree(target->group, take_device(target, request.device, job, error), error))
        return false;
    if (!target->group)
        return true;
    target->cores = zf_seat_take_cores(target->group, target->host,
                                       target->gpu ? zf_cuda_node(target->gpu) : ZF_ANY_NODE);
    if (request.threads == 0)
        target->threads = target->cores;
    return true;
}

void zf_target_close(zf_target *target) {
    if (target->gpu)
        target->gpu->close(target->gpu);
    zf_host_close(target->host);
}

zf_device_choice zf_device_named(const char *name) {
    return !name ? ZF_ANY_DEVICE : strcmp(name, "cuda") == 0 ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
}
