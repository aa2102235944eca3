#include "resolving.h"

#define DEEPSPEED "engine: deepspeed\n"

/* Without what it owns, so that no test has to free it. */
static zf_job settings_of(outcome result) {
    if (!result.resolved)
        fail_msg("%s", result.error.message);
    zf_job job = result.job;
    zf_job_free(&result.job);
    return job;
}

#define JOB(...) settings_of(resolve((written){__VA_ARGS__}))

static double state_bytes(zf_job job) {
    const zf_recipe *recipe = &job.stack.recipe;
    return zf_storage_bytes(recipe->weights) + zf_storage_bytes(recipe->grads) +
           zf_storage_bytes(recipe->master) + 2 * zf_storage_bytes(recipe->optimizer_states);
}

static void bf16_means_what_each_engine_makes_of_it(void **state) {
    (void)state;
    assert_true(state_bytes(JOB(.job = "engine: pytorch")) == 8);
    assert_true(state_bytes(JOB(.job = "engine: deepspeed")) == 16);
    assert_true(state_bytes(JOB(.job = "engine: fsdp")) == 16);
    assert_true(state_bytes(JOB(.job = "engine: megatron")) == 18);
    assert_true(state_bytes(JOB(.job = "engine: megatron\nprecision: fp32")) == 16);
    assert_true(JOB(.job = "engine: pytorch\nprecision: fp16").stack.recipe.autocast);
}

static void a_precision_mapping_is_taken_part_by_part(void **state) {
    (void)state;
    zf_job job = JOB(.job = "engine: megatron\nprecision: {weights: bf16, compute: bf16, grads: "
                            "bf16, master: fp32, optimizer_states: fp32}");
    assert_int_equal(job.stack.recipe.grads, ZF_AS_BF16);
    job = JOB(.job = "engine: pytorch\nprecision: {weights: fp32, compute: bf16_autocast}");
    assert_true(job.stack.recipe.autocast && job.precision == ZF_BF16 && state_bytes(job) == 16);
    REFUSES("precision.weigths: unknown key; did you mean weights?",
            .job = "engine: fsdp\nprecision: {weigths: bf16}");
    REFUSES("precision: found \"bf17\"", .job = "engine: fsdp\nprecision: bf17");
}

static void an_optimizer_is_known_by_the_words_of_its_name(void **state) {
    (void)state;
    zf_stack stack = JOB(.job = "engine: pytorch\noptimizer: paged_adamw_8bit").stack;
    assert_true(stack.optimizer.kind == ZF_ADAM && stack.recipe.optimizer_states == ZF_AS_INT8);
    stack = JOB(.job = "engine: pytorch\noptimizer: sgd_momentum").stack;
    assert_true(stack.optimizer.kind == ZF_MOMENTUM && stack.optimizer.update == ZF_UPDATE_FOREACH);
    assert_int_equal(JOB(.job = DEEPSPEED "optimizer: cpu_adam").strategy.offload,
                     ZF_OFFLOAD_OPTIMIZER);
    REFUSES("optimizer: found \"fused\"", .job = "engine: pytorch\noptimizer: fused");
}

static void losses_and_adapters_carry_their_numbers(void **state) {
    (void)state;
    zf_stack stack =
        JOB(.job = "engine: fsdp\nloss: chunked_16\nlora: {r: 4, targets: [c_attn, down_proj]}")
            .stack;
    assert_true(stack.loss == ZF_LOSS_CHUNKED && stack.loss_chunks == 16 && stack.lora.rank == 4);
    assert_int_equal(stack.lora.targets, ZF_LORA_Q | ZF_LORA_K | ZF_LORA_V | ZF_LORA_DOWN);
    assert_int_equal(
        JOB(.job = "engine: fsdp\nlora: {targets: [attention, mlp]}").stack.lora.targets,
        JOB(.job = "engine: fsdp\nlora: {targets: all-linear}").stack.lora.targets);
    REFUSES("loss: found \"chunked_0\"", .job = "engine: fsdp\nloss: chunked_0");
    REFUSES("lora: rank: found -1", .job = "engine: fsdp\nlora: {rank: -1}");
}

static void three_batch_sizes_give_the_fourth(void **state) {
    (void)state;
    zf_job job = JOB(.job = DEEPSPEED "global_batch: 32\nmicro_batch: 2\ngrad_accum: 4");
    assert_true(job.strategy.dp == 4 && !job.open.dp);
    assert_int_equal(JOB(.job = DEEPSPEED "dp: 4\nmicro_batch: 2\ngrad_accum: 3").global_batch, 24);
    assert_int_equal(JOB(.job = DEEPSPEED "gpus: 4\nmicro_batch: 2\ngrad_accum: 3").global_batch,
                     24);
    assert_int_equal(JOB(.job = DEEPSPEED "dp: 16").global_batch, 16);
    job = JOB(.job = DEEPSPEED "dp: 8\nglobal_batch: 64\nmicro_batch: 4\ngrad_accum: 2",
              .flags = "dp: 4");
    assert_true(job.global_batch == 64 && job.strategy.grad_accum == 4);
    assert_noted(GIVES("dp: 1", .job = DEEPSPEED "micro_batch: 2\ngrad_accum: 3"),
                 "set dp for more");
}

static void sizes_that_cannot_be_are_refused_by_their_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"tp: 5", "job.yaml: tp: found 5, but 12 attention heads are not divisible by 5"},
        {"pp: 13", "pp: found 13, but the model has only 12 layers"},
        {"pp: 2\nvpp: 4", "vpp: found 4, but 12 layers are not divisible by 8"},
        {"cp: 3", "cp: found 3, but 1024 tokens of seq_len"},
        {"ep: 2", "ep: found 2, but the model has no experts"},
        {"dp: -2", "dp: found -2"},
        {"tp: 1e30", "tp: found 1e30"},
        {"dp: 3\nglobal_batch: 8", "global_batch: found 8, which is no multiple of dp 3"},
        {"dp: 2\nglobal_batch: 8\nmicro_batch: 2\ngrad_accum: 4", "grad_accum: 4 contradicts"},
        {"dp: 1048576\nmicro_batch: 16777216\ngrad_accum: 16777216", "micro_batch: it makes"},
        {"gpus: 6\ndp: 2\ntp: 2", "gpus: found 6, but dp x tp x pp x cp is 2 x 2 x 1 x 1"},
        {"offload: paramters", "offload: found \"paramters\""},
        {"passes: 2", "passes: only the zf engine"},
        {"zero_stag: 1", "did you mean zero_stage?"},
        {"options: {moe_capacity_factor: -1}", "options.moe_capacity_factor: found -1"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char job[256];
        snprintf(job, sizeof job, "engine: megatron\n%s", cases[i][0]);
        REFUSES(cases[i][1], .job = job);
    }
    REFUSES("gradient_accumulation_steps: 2 contradicts", .job = DEEPSPEED "dp: 8",
            .config = "train_batch_size: 32, train_micro_batch_size_per_gpu: 4, "
                      "gradient_accumulation_steps: 2");
    REFUSES("the fsdp engine reads no ds.json", .job = "engine: fsdp", .config = "{}");
}

static void an_unknown_option_is_only_a_note(void **state) {
    (void)state;
    assert_noted(GIVES("{}", .job = "engine: megatron\noptions: {fp4: true}"),
                 "options.fp4 is not modelled for the megatron engine");
    assert_noted(GIVES("{}", .job = "engine: megatron\noptions: {cp_comm_typ: a2a}"),
                 "perhaps you meant cp_comm_type");
    assert_noted(GIVES("{}", .job = "engine: megatron\noptions: {cp_comm: mixed}"),
                 "options.cp_comm has no effect");
    assert_int_equal(
        JOB(.job = "engine: megatron\noptions: {attention_backend: unfused}").stack.attention,
        ZF_ATTENTION_EAGER);
}

static void deepspeed_takes_what_zf_refuses_in_a_config(void **state) {
    (void)state;
    const char *config =
        "fp16: {enabled: true}, optimizer: {type: 'SGD', params: {momentum: 0.9}}, "
        "scheduler: {type: 'StepLR'}, eigenvalue: {enabled: true}, "
        "zero_optimization: {stage: 3, offload_param: {device: 'nvme'}, "
        "offload_optimizer: {device: 'cpu', pin_memory: false}}";
    zf_job job = JOB(.job = DEEPSPEED, .config = config);
    assert_true(job.precision == ZF_FP16 && job.stack.optimizer.kind == ZF_MOMENTUM);
    assert_false(job.stack.options.deepspeed.pin_memory);
    assert_noted(
        GIVES("{offload: [parameters, nvme], zero_stage: 3}", .job = DEEPSPEED, .config = config),
        "the estimate leaves out: eigenvalue");
    GIVES("{engine: deepspeed, zero_stage: 0}", .config = "zf: {engine: 'deepspeed'}");
    assert_true(state_bytes(JOB(.job = DEEPSPEED,
                                .config = "bf16: {enabled: true, bf16_optimizer_states: true, "
                                          "bf16_master_weights_and_grads: true}")) == 10);
}

static void bucket_sizes_come_from_the_options_the_config_or_the_model(void **state) {
    (void)state;
    zf_deepspeed_options found =
        JOB(.job = DEEPSPEED "options: {sub_group_size: 7}",
            .config =
                "zero_optimization: {stage: 3, reduce_bucket_size: 'auto', sub_group_size: 9, "
                "stage3_param_persistence_threshold: 'auto', allgather_bucket_size: 2e8}")
            .stack.options.deepspeed;
    assert_int_equal(found.reduce_bucket_size, 768 * 768);
    assert_int_equal(found.param_persistence_threshold, 7680);
    assert_int_equal(found.allgather_bucket_size, 200000000);
    assert_int_equal(found.sub_group_size, 7);
    assert_int_equal(found.prefetch_bucket_size, 50000000);
    REFUSES("ds.json: zero_optimization.reduce_bucket_size: found -1", .job = DEEPSPEED,
            .config = "zero_optimization: {reduce_bucket_size: -1}");
}

static void the_zf_engine_names_one_that_would_do(void **state) {
    (void)state;
    REFUSES("--set engine=megatron", .job = "tp: 2");
    REFUSES("--set engine=pytorch", .job = "model: deepseek-v3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_means_what_each_engine_makes_of_it),
        cmocka_unit_test(a_precision_mapping_is_taken_part_by_part),
        cmocka_unit_test(an_optimizer_is_known_by_the_words_of_its_name),
        cmocka_unit_test(losses_and_adapters_carry_their_numbers),
        cmocka_unit_test(three_batch_sizes_give_the_fourth),
        cmocka_unit_test(sizes_that_cannot_be_are_refused_by_their_key),
        cmocka_unit_test(an_unknown_option_is_only_a_note),
        cmocka_unit_test(deepspeed_takes_what_zf_refuses_in_a_config),
        cmocka_unit_test(bucket_sizes_come_from_the_options_the_config_or_the_model),
        cmocka_unit_test(the_zf_engine_names_one_that_would_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
