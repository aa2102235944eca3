#include "train/resources.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "device/cuda.h"
#include "dist/affinity.h"
#include "dist/collectives.h"
#include "machine/machine.h"
#include "predict/fit.h"
#include "predict/inference.h"
#include "predict/report.h"
#include "train/checkpoint/run_file.h"

enum {
    THREAD_BYTES = 8 << 20, /* its scratch memory and stack */
    GROUP_BYTES = 32 << 20, /* a rank's message buffers, and MPI if it is loaded */

    /* A candidate allows for all of the CUDA runtime, but an open device holds its context already.
     * The rest of the allowance is for the kernels that are loaded on first use. */
    CONTEXT_BYTES = 768 << 20,
};

static bool measure_own(const zf_resources *self, zf_capacity *capacity, zf_error *error) {
    zf_device *gpu = self->gpu;
    *capacity = zf_local_capacity();
    capacity->host_bytes /= zf_group_local_ranks(self->group);
    capacity->host_bytes -= self->threads * THREAD_BYTES + (self->group ? GROUP_BYTES : 0);
    if (!gpu)
        return true;
    zf_card_memory memory = gpu->measure_memory(gpu);
    capacity->name = gpu->card;
    capacity->device_bytes = zf_min(memory.free_bytes + CONTEXT_BYTES, memory.total_bytes);
    capacity->is_cpu = false;
    capacity->is_unified = zf_cuda_location_of(gpu).is_unified;
    if (capacity->is_unified)
        capacity->host_bytes += CONTEXT_BYTES;
    return gpu->check(gpu, error);
}

/* All ranks have one layout, so it must fit the one with the least memory. They must also agree on
 * what is fastest, so a card's own rates count only if all have that card. */
static bool measure(const zf_resources *self, zf_capacity *capacity, zf_error *error) {
    if (!zf_group_agree(self->group, measure_own(self, capacity, error), error))
        return false;
    capacity->host_bytes = zf_group_min(self->group, capacity->host_bytes);
    capacity->device_bytes = zf_group_min(self->group, capacity->device_bytes);
    zf_error unknown;
    const zf_gpu *card =
        self->gpu ? zf_catalog_find(&zf_built_in_catalog, self->gpu->card, &unknown) : NULL;
    int64_t index = card ? card - zf_gpus : -1;
    if (zf_group_min(self->group, index) == zf_group_max(self->group, index) && card)
        capacity->node = zf_usual_node(card);
    return true;
}

static bool is_resumed(const zf_resources *self) {
    return self->earlier.micro_batch > 0;
}

/* The job as its planner saw it, but with the plan's global batch. */
static zf_job before_plan(const zf_resources *self, const zf_job *job) {
    const zf_plan_origin *plan = self->plan;
    zf_open_choices chose = plan->chose;
    zf_job open = *job;
    zf_strategy *strategy = &open.strategy;
    open.open = chose;
    open.open.offload = self->plan_chose_offload;
    if (open.open.offload) {
        open.open.keeps_offload_mode = is_resumed(self);
        strategy->offload = is_resumed(self) ? self->earlier.offload : ZF_OFFLOAD_NONE;
        strategy->offload_parameters = strategy->offload_to_nvme = false;
        strategy->offload_activations = plan->offloads_activations;
    }
    open.open.optimizer_state &= self->earlier.optimizer_state == ZF_AUTO_STATE;
    if (open.open.optimizer_state)
        strategy->optimizer_state = ZF_AUTO_STATE;
    open.open.topk_ratio &= self->earlier_topk_ratio == 0;
    if (open.open.topk_ratio)
        open.zenflow.topk_ratio = plan->topk_ratio;
    if (chose.micro_batch) {
        strategy->micro_batch = job->global_batch;
        strategy->grad_accum = 1;
    }
    return open;
}

static bool plan_again(zf_resources *self, zf_job *job, const zf_capacity *capacity,
                       const char *why, zf_error *error) {
    zf_job open = before_plan(self, job);
    zf_strategy found;
    if (!zf_fit_strategy(&open, open.open, capacity, &found, error))
        return false;
    json_t *keys = zf_strategy_describe(job->engine, &found);
    char *shown = zf_show_keys(keys);
    zf_console_note(self->console, "the plan %s, so it is fitted again: %s", why, shown);
    free(shown);
    json_decref(keys);
    found.zero_stage = zf_workable_stage(&found);
    job->strategy = found;
    job->open = open.open;
    job->zenflow = open.zenflow;
    if (open.open.topk_ratio)
        json_object_del(job->origins, "topk_ratio");
    self->is_refitted = true;
    return true;
}

/* The micro-batches and passes decide the order of a step's sums. So a resumed run keeps its own
 * if they still fit, whatever would now be faster. */
static bool fit_as_before(const zf_resources *self, zf_job job, zf_open_choices open,
                          const zf_capacity *capacity, zf_strategy *strategy) {
    int64_t records = job.strategy.micro_batch * job.strategy.grad_accum;
    if (self->earlier.micro_batch < 1 || self->earlier.passes < 1)
        return false;
    if (open.micro_batch && records % self->earlier.micro_batch == 0) {
        job.strategy.micro_batch = self->earlier.micro_batch;
        job.strategy.grad_accum = records / self->earlier.micro_batch;
        open.micro_batch = false;
    }
    if (open.micro_batch || (open.passes && self->earlier.passes > job.strategy.grad_accum))
        return false;
    job.strategy.passes = open.passes ? self->earlier.passes : job.strategy.passes;
    open.passes = false;
    if (open.partial_gradient && zf_is_compact(&job.strategy)) { /* only the host rounds it */
        job.strategy.partial_gradient = self->earlier.partial_gradient;
        open.partial_gradient = false;
    }
    zf_error ignored;
    return zf_fit_strategy(&job, open, capacity, strategy, &ignored);
}

/* Another plan may have another topk_ratio, but the saved hot columns go with the run's own. */
static void keep_topk_ratio(const zf_resources *self, zf_job *job) {
    bool is_open = self->plan ? self->plan->chose.topk_ratio : job->open.topk_ratio;
    if (!is_open || self->earlier_topk_ratio == 0 ||
        self->earlier_topk_ratio == zf_topk_ratio(job, &job->strategy))
        return;
    job->zenflow.topk_ratio = self->earlier_topk_ratio;
    job->strategy.lowered_topk_ratio = 0;
    zf_set_text(job->origins, "topk_ratio", "the run that is resumed");
}

/* The offload mode, the state's format and topk_ratio change what is computed, so they are chosen
 * here only if a plan had chosen them. */
bool zf_resources_fit(zf_resources *self, zf_job *job, zf_error *error) {
    zf_capacity capacity;
    if (!measure(self, &capacity, error))
        return false;
    if (job->inference)
        zf_shrink_inference(job, &capacity);
    keep_topk_ratio(self, job);
    char why[512];
    bool follows_plan = self->plan && !self->is_refitted;
    const char *meant = follows_plan ? self->plan->device : NULL;
    const char *found = self->gpu ? self->gpu->card : "cpu";
    if (meant && zf_group_max(self->group, strcmp(meant, found) != 0)) {
        snprintf(why, sizeof why, "was made for %s, not %s", meant, found);
        return plan_again(self, job, &capacity, why, error);
    }
    if (is_resumed(self) && self->plan_chose_offload &&
        job->strategy.offload != self->earlier.offload)
        return plan_again(self, job, &capacity, "offloads otherwise than the saved run", error);
    zf_open_choices open = job->open;
    open.offload = open.optimizer_state = open.topk_ratio = false;
    zf_strategy strategy;
    if (fit_as_before(self, *job, open, &capacity, &strategy) ||
        zf_fit_strategy(job, open, &capacity, &strategy, error)) {
        job->strategy = strategy;
        return true;
    }
    snprintf(why, sizeof why, "does not fit %s", capacity.name);
    return follows_plan && plan_again(self, job, &capacity, why, error);
}

static bool open_card(zf_resources *self, const zf_job *job, zf_error *error) {
    self->gpu =
        zf_cuda_device_open(self->host, zf_group_local_rank(self->group), self->console, error);
    return self->gpu &&
           (job->precision != ZF_BF16 || self->gpu->has_bf16 || job->may_use_fp16 ||
            zf_fail(error, ZF_NO_FIT,
                    "the %s has no bf16, which the job trains in; it needs --precision fp16 or "
                    "fp32",
                    self->gpu->card));
}

/* NCCL takes memory of the card too, so the ranks join before what is free is measured. */
static bool fit_gpu(zf_resources *self, zf_job *job, zf_error *error) {
    if ((self->group && !zf_cuda_collectives_open(self->gpu, self->group, error)) ||
        !zf_resources_fit(self, job, error))
        return false;
    if (job->precision == ZF_BF16 && !zf_group_min(self->group, self->gpu->has_bf16)) {
        zf_console_note(self->console, "the %s has no bf16, so the job trains in fp16",
                        self->gpu->has_bf16 ? "card of another rank" : self->gpu->card);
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

static bool take_device(zf_resources *self, zf_device_choice choice, zf_job *job, zf_error *error) {
    if (choice == ZF_CPU_DEVICE)
        return zf_resources_fit(self, job, error);
    bool is_open = zf_group_agree(self->group, open_card(self, job, error), error);
    if (is_open && !zf_check_distinct_gpus(self->group, self->gpu, error))
        return false;
    if (is_open && fit_gpu(self, job, error))
        return true;
    if (choice == ZF_CUDA_DEVICE)
        return zf_fail_in(error, "--device cuda");
    if (is_open)
        return offer_cpu(error);
    if (!zf_may_fall_back(self->group, error))
        return false;
    zf_console_note(self->console, "using the CPU: %s", error->message);
    return zf_resources_fit(self, job, error);
}

/* The job has the saved run's format of state already, unless it states another. */
static void recall(zf_resources *self, const json_t *earlier, const zf_job *job) {
    const json_t *settings = json_object_get(earlier, "settings");
    if (!settings)
        return;
    self->earlier = (zf_strategy){.offload = zf_earlier_offload(earlier),
                                  .optimizer_state = job->strategy.optimizer_state,
                                  .micro_batch = zf_integer_at(settings, "micro_batch"),
                                  .passes = zf_integer_at(settings, "passes")};
    if (zf_value_is(json_object_get(settings, "partial_gradient"), "device"))
        self->earlier.partial_gradient = ZF_PARTIAL_ON_DEVICE;
    self->earlier_topk_ratio = zf_number_at(settings, "topk_ratio");
}

bool zf_resources_open(zf_resources *self, zf_resources_request request, zf_job *job,
                       zf_console *console, zf_error *error) {
    *self = (zf_resources){.host = zf_host_open(error),
                           .group = request.group,
                           .plan = request.plan,
                           .console = console};
    if (!self->host)
        return false;
    /* A plan that was overruled chose nothing. */
    self->plan_chose_offload = request.plan && request.plan->chose.offload && !job->open.offload;
    recall(self, request.earlier, job);
    self->cores = zf_host_cores(self->host);
    int64_t threads = request.threads > 0 ? request.threads : self->cores;
    self->threads = zf_max(threads / zf_group_local_ranks(self->group), 1);
    if (!zf_group_agree(self->group, take_device(self, request.device, job, error), error))
        return false;
    if (!self->group)
        return true;
    self->cores = zf_bind_to_cores(self->group, self->host,
                                   self->gpu ? zf_cuda_location_of(self->gpu).node : ZF_ANY_NODE);
    if (request.threads == 0)
        self->threads = self->cores;
    return true;
}

void zf_resources_close(zf_resources *self) {
    if (self->gpu)
        self->gpu->close(self->gpu);
    zf_host_close(self->host);
}

zf_device_choice zf_device_named(const char *name) {
    return !name ? ZF_ANY_DEVICE : strcmp(name, "cuda") == 0 ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
}
