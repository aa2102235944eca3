/* Megatron-LM. Weights and gradients live in flat buffers for the whole run. Stage 1 stands for
 * the distributed optimizer. */
#include <inttypes.h>
#include <math.h>

#include "predict/engines/timeline.h"

/* Transformer Engine has a cuBLAS workspace of its own, and one for each stream of its grouped
 * GEMM. */
static const double workspace_bytes = 32 * ZF_MIB;
static const double grouped_gemm_streams = 4;

/* The fraction of its parameters that a rank updates. Experts have fewer replicas to share with. */
static double fraction_updated(const zf_run *run, const zf_param_counts *counts) {
    if (run->strategy->zero_stage == 0 || counts->trained == 0)
        return 1;
    double experts = counts->trained_experts / counts->trained;
    return (1 - experts) / run->replicas + experts / zf_expert_replicas(run);
}

static bool fuses_accumulation(const zf_run *run) {
    const zf_megatron_options *options = &run->stack->options.megatron;
    return !options->no_gradient_accumulation_fusion && !options->local_transformer && !run->frozen;
}

static double workspaces(const zf_run *run, const zf_stage *stage) {
    const zf_megatron_options *options = &run->stack->options.megatron;
    if (options->local_transformer) {
        /* Its attention writes the raw scores into a buffer that is never freed. */
        double rows = run->tokens * (double)run->shape->heads / run->tp;
        bool is_eager = run->stack->attention == ZF_ATTENTION_EAGER;
        return is_eager ? rows * (double)run->job->seq_len * run->value_bytes : 0;
    }
    bool is_grouped = options->moe_grouped_gemm && stage->all.experts > 0;
    double bytes = workspace_bytes * (1 + (is_grouped ? grouped_gemm_streams : 0));

    /* Autograd is handed a stand-in for a fused gradient, cached for each shape. */
    if (fuses_accumulation(run))
        bytes += stage->all.distinct * run->stream_bytes;

    /* The fp8 copy of each matrix, and its transpose, last from one micro-batch to the next. */
    return bytes + (run->stack->recipe.fp8_linear ? 2 * stage->all.matrices : 0);
}

/* Gathered inputs share one buffer: the head's under sequence parallelism, and the all-gather
 * dispatcher's tokens. A pipeline has a tensor on its way in each direction. */
static double communication(const zf_run *run, const zf_stage *stage) {
    double stream = zf_stream_bytes(run), ranks = 0;
    if (stage->is_last && run->stream_tokens < run->tokens)
        ranks = run->tp;
    if (stage->all.experts > 0 && !run->stack->options.megatron.moe_all_to_all)
        ranks = fmax(ranks, run->expert_tp * (double)run->strategy->ep);
    return stream * (ranks + (run->strategy->pp > 1 ? 2 : 0));
}

static zf_engine_memory device_memory(const zf_run *run, const zf_stage *stage) {
    zf_states states = zf_states_of(run, &stage->all);
    double fraction =
        run->strategy->offload == ZF_OFFLOAD_NONE ? fraction_updated(run, &stage->all) : 0;
    zf_engine_memory memory = {.resident = {{[ZF_USE_WEIGHTS] = states.weights,
                                             [ZF_USE_GRADIENTS] = states.gradients,
                                             [ZF_USE_MASTER] = states.master * fraction}},
                               .accumulates_in_gemms = fuses_accumulation(run)};
    memory.loading = memory.resident;
    memory.resident.bytes[ZF_USE_OPTIMIZER] = states.optimizer * fraction;
    memory.resident.bytes[ZF_USE_COMMUNICATION] = communication(run, stage);
    memory.resident.bytes[ZF_USE_WORKSPACES] = workspaces(run, stage);

    /* Gradients that are narrower than the master weights are widened for the update. */
    if (states.master > states.gradients)
        memory.step.bytes[ZF_USE_GRADIENTS] = states.master * fraction;
    memory.step.bytes[ZF_USE_TEMPORARIES] =
        zf_update_scratch_bytes(run, stage->all.trained * fraction,
                                fmin(stage->all.largest_trained, stage->all.trained * fraction));
    return memory;
}

static void host_memory(const zf_run *run, const zf_stage *stage, zf_host_estimate *host) {
    zf_states states = zf_states_of(run, &stage->all);
    if (run->strategy->offload == ZF_OFFLOAD_OPTIMIZER) {
        double fraction = fraction_updated(run, &stage->all);
        double fp32_bytes = stage->all.trained * fraction * 4,
               block = stage->largest_layer.largest * 4;
        zf_host_add_pinned(host, "master weights", fp32_bytes, block);
        zf_host_add_pinned(host, "gradients", fp32_bytes, block);
        zf_host_add(host, "optimizer state", states.optimizer * fraction);
    }
    zf_host_add_process(host, states.weights);
}

static bool accepts(const zf_run *run, zf_error *error) {
    const zf_strategy *strategy = run->strategy;
    int64_t layers = run->shape->layers;
    if (layers % strategy->pp != 0 && zf_stages_must_be_equal(run->job))
        return zf_refuse(error,
                         "pp: %" PRId64 " does not divide the %" PRId64
                         " layers; use a divisor, or set options.uneven_pipeline",
                         strategy->pp, layers);
    if (run->stack->options.megatron.cp_all_to_all &&
        run->shape->heads / strategy->tp % strategy->cp != 0)
        return zf_refuse(error,
                         "cp: %" PRId64 " does not divide the %" PRId64
                         " heads that a rank has to exchange; use a divisor, or cp_comm p2p",
                         strategy->cp, run->shape->heads / strategy->tp);
    return true;
}

static bool is_measured(const zf_run *run) {
    const zf_strategy *strategy = run->strategy;
    return strategy->offload == ZF_OFFLOAD_NONE && !strategy->offload_activations && !run->frozen &&
           !run->stack->recipe.fp8_linear;
}

const zf_engine_model zf_megatron_engine = {
    .code = ZF_MEGATRON_CODE,
    .features = ZF_HAS_MODEL_PARALLELISM | ZF_HAS_FUSED_PARALLEL_LOSS | ZF_HAS_OPTIMIZER_OFFLOAD,
    .zero_stages = "0 and 1",
    .accepts = accepts,
    .device_memory = device_memory,
    .host_memory = host_memory,
    .is_measured = is_measured,
};
