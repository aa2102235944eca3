#include <glob.h>

#include "resolving.h"

#define ADAM(keys) "optimizer: {type: 'adam', params: {" keys "}}\n"
#define SCHEDULER(type, keys) "scheduler: {type: '" type "', params: {" keys "}}\n"

static void a_fragment_without_braces_turns_zenflow_on(void **state) {
    (void)state;
    outcome result = GIVES(
        "{offload: zenflow, zero_stage: 2, topk_ratio: 0.05, update_interval: 4, zenflow: "
        "{select_strategy: auto, select_interval: auto, full_warm_up_rounds: 0, overlap_step: "
        "true, "
        "offload: false}}",
        .config = "\"zero_optimization\": {\n  \"stage\": 2,\n"
                  "  \"offload_optimizer\": {\"device\": \"cpu\", \"pin_memory\": true},\n"
                  "  \"zenflow\": {\n    \"topk_ratio\": 0.05, // hot share\n"
                  "    \"select_strategy\": \"auto\", \"select_interval\": \"auto\",\n"
                  "    \"update_interval\": 4, # steps\n    \"overlap_step\": true\n  }\n}\n");
    assert_open(result, "mpr");
    assert_silent(result);
}

static void a_zenflow_block_has_deepspeeds_defaults(void **state) {
    (void)state;
    GIVES("{topk_ratio: 0.1, update_interval: auto, zenflow: {select_strategy: auto, "
          "select_interval: auto, full_warm_up_rounds: 0, overlap_step: false, offload: false}}",
          .config = ZENFLOW(""));
    GIVES("{topk_ratio: 1.0, zenflow: {select_strategy: epoch, select_interval: 1, "
          "full_warm_up_rounds: 3, overlap_step: false, offload: true}}",
          .config = ZENFLOW("topk_ratio: 1, select_strategy: 'epoch', select_interval: 1, "
                            "update_interval: 4, full_warm_up_rounds: 3, offload: true"));
    GIVES("topk_ratio: 0.0", .config = ZENFLOW("topk_ratio: 0, select_strategy: 'step', "
                                               "select_interval: 0, update_interval: 4"));
    assert_noted(GIVES("{}", .config = ZENFLOW("select_interval: 1, update_interval: 4")),
                 "no effect here: zero_optimization.zenflow.select_interval");
}

static void zenflows_contradictions_are_refused(void **state) {
    (void)state;
    REFUSES("ds.json: zero_optimization.zenflow: ZenFlow needs optimizer offload",
            .config = "zero_optimization: {stage: 2, zenflow: {}}");
    REFUSES("stage: \"auto\" would be stage 0",
            .config = "zero_optimization: {stage: 'auto', cpu_offload: true}");
    REFUSES("ZenFlow needs stage 1, 2 or 3",
            .config = "zero_optimization: {cpu_offload: true, zenflow: {}}");
    REFUSES("zenflow.update_interval: found 4, but the config's select_interval is 2",
            .config = ZENFLOW("select_strategy: 'step', select_interval: 2, update_interval: 4"));
    REFUSES("select_interval: must be a number", .config = ZENFLOW("select_strategy: 'step'"));
    REFUSES("zenflow.topk_ratio: found 1.5", .config = ZENFLOW("topk_ratio: 1.5"));
    REFUSES("zenflow.update_interval: found 0", .config = ZENFLOW("update_interval: 0"));
    REFUSES("move it into zero_optimization", .config = "zenflow: {}");
}

static void zero_optimization_fixes_the_stage_and_the_offload_mode(void **state) {
    (void)state;
    assert_open(GIVES("offload: none", .config = "{}"), "ompr");
    assert_open(GIVES("{offload: none, zero_stage: 3}", .config = "zero_optimization: {stage: 3}"),
                "mpr");
    GIVES("{offload: optimizer, zero_stage: 2}", .config = OFFLOADING "}");
    assert_noted(
        GIVES("offload: optimizer", .config = OFFLOADING ", offload_param: {device: 'cpu'}}"),
        "no effect here: zero_optimization.offload_param.device");
    const char *weights = "zero_optimization: {stage: 3, offload_param: {device: 'cpu'}}";
    GIVES("offload: parameters_only", .config = weights);
    GIVES("offload: zenflow", .config = weights, .flags = "offload: zenflow");
    const char *drive = "zero_optimization: {stage: 2, offload_optimizer: {device: 'nvme', "
                        "nvme_path: '/fast'}}";
    assert_silent(GIVES("{offload: [optimizer, nvme], nvme_path: /fast}", .config = drive));
    GIVES("nvme_path: /other", .job = "nvme_path: /other", .config = drive);
    assert_noted(GIVES("offload: parameters_only",
                       .config = "zero_optimization: {stage: 3, offload_param: {device: 'nvme'}}"),
                 "the weights wait in host memory");
}

static void old_spellings_are_understood(void **state) {
    (void)state;
    GIVES("{zero_stage: 1, precision: fp32}",
          .config = "zero_optimization: true, bfloat16: {enabled: false}");
    GIVES("offload: optimizer", .config = "zero_optimization: {stage: 2, cpu_offload: true}");
    GIVES("offload: parameters_only",
          .config = "zero_optimization: {stage: 3, cpu_offload_param: true}");
    REFUSES("cpu_offload: an old spelling", .config = OFFLOADING ", cpu_offload: false}");
}

static void precision_follows_the_two_blocks(void **state) {
    (void)state;
    GIVES("precision: bf16", .config = "fp16: {enabled: 'auto'}, bf16: {enabled: 'auto'}");
    GIVES("precision: bf16", .config = "fp16: {enabled: false}");
    GIVES("precision: fp32", .config = "fp16: {enabled: 'auto'}, bf16: {enabled: false}");
    GIVES("precision: fp32", .job = "precision: fp32", .config = "bf16: {enabled: 'auto'}");
    REFUSES("bf16.enabled: contradicts fp16.enabled", .flags = "precision: bf16",
            .config = "fp16: {enabled: true}, bf16: {enabled: true}");
    GIVES("precision: fp16", .job = "precision: bf16", .config = "fp16: {enabled: true}");
    assert_noted(
        GIVES("precision: bf16", .flags = "precision: bf16", .config = "fp16: {enabled: true}"),
        "fp16.enabled (precision \"fp16\") yields to command line");
}

static void the_batch_triple_must_multiply_out(void **state) {
    (void)state;
    GIVES("{global_batch: 6, micro_batch: 2}", .job = "micro_batch: 2",
          .config = "train_batch_size: 'auto', gradient_accumulation_steps: 3e0");
    REFUSES("ds.json: gradient_accumulation_steps: 1 contradicts train_batch_size 8 and "
            "train_micro_batch_size_per_gpu 2",
            .config = "train_batch_size: 8, train_micro_batch_size_per_gpu: 2, "
                      "gradient_accumulation_steps: 1");
}

static void adam_is_adamw_unless_it_asks_for_l2_decay(void **state) {
    (void)state;
    GIVES("{lr: 0.01, betas: [0.8, 0.95], eps: 1e-6, weight_decay: 0.1, gradient_clipping: 0.0}",
          .config = ADAM(
              "lr: 0.01, betas: [0.8, 0.95], eps: 1e-6, weight_decay: 0.1") "gradient_clipping: 0");
    GIVES("{lr: 5e-5, weight_decay: 0.0}",
          .config = ADAM("lr: 'auto', betas: 'auto', weight_decay: 'auto', torch_adam: true"));
    assert_noted(GIVES("{lr: 0.001, weight_decay: 0.01}", .config = ADAM("torch_adam: true")),
                 "lr is missing, so it is DeepSpeed's default of 0.001");
    GIVES("weight_decay: 0.0", .config = ADAM("adam_w_mode: false"));
    REFUSES("adam_w_mode: false adds", .config = ADAM("adam_w_mode: false, weight_decay: 0.1"));
    REFUSES("betas: found 1, expected", .config = ADAM("betas: [0.9, 1]"));
    REFUSES("betas: found 0.9, expected two numbers", .config = ADAM("betas: 0.9"));
    REFUSES("optimizer.type: \"SGD\" is not supported",
            .config = "optimizer: {params: {momentum: 0.9}, type: 'SGD'}");
}

static void a_schedulers_peak_is_the_jobs_lr(void **state) {
    (void)state;
    const char *config = ADAM("lr: 0.1") SCHEDULER("WarmupLR", "warmup_max_lr: 0.2");
    assert_noted(GIVES("lr: 0.2", .config = config), "no effect here: optimizer.params.lr");
    GIVES("{lr: 0.3, scheduler: {type: WarmupLR, params: {warmup_max_lr: 0.3, warmup_min_lr: 0.0, "
          "warmup_num_steps: 1000, warmup_type: log}}}",
          .config = config, .flags = "lr: 0.3");
}

static void auto_has_no_warm_up_and_decays_over_the_run(void **state) {
    (void)state;
    outcome result = resolve((written){
        .job = "lr: 1",
        .config = SCHEDULER("WarmupDecayLR", "warmup_min_lr: 'auto', warmup_max_lr: 'auto', "
                                             "warmup_num_steps: 'auto', total_num_steps: 'auto'")});
    assert_true(zf_schedule_rate(&result.job.schedule, 1, 8) == 1);
    assert_true(zf_schedule_rate(&result.job.schedule, 6, 8) == 0.5);
    assert_true(zf_schedule_rate(&result.job.schedule, 6, 16) == 0.75);
    zf_job_free(&result.job);
}

static void what_a_scheduler_cannot_take_is_refused(void **state) {
    (void)state;
    REFUSES("scheduler.type: found \"StepLR\", expected one of WarmupLR",
            .config = SCHEDULER("StepLR", ""));
    REFUSES("total_num_steps: not supported; WarmupLR takes warmup_max_lr",
            .config = SCHEDULER("WarmupLR", "total_num_steps: 9"));
    REFUSES("cycle_max_mom: found 1",
            .config = SCHEDULER("OneCycle", "cycle_min_lr: 0, cycle_max_mom: 1"));
    REFUSES("cycle_min_lr: this scheduler needs",
            .config = SCHEDULER("OneCycle", "cycle_momentum: false"));
}

static void activation_checkpointing_asks_for_recomputation(void **state) {
    (void)state;
    assert_open(GIVES("recompute: full", .config = "activation_checkpointing: {}"), "omp");
    assert_open(GIVES("{}", .config = "activation_checkpointing: {enabled: false}"), "ompr");
#define ON_HOST "activation_checkpointing: {cpu_checkpointing: true}\n"
    assert_open(GIVES("{recompute: full, offload: activations}", .config = ON_HOST), "omp");
    assert_open(GIVES("offload: [zenflow, activations]", .config = ON_HOST ZENFLOW("")), "mp");
}

static void the_fp16_block_has_an_effect_only_in_fp16(void **state) {
    (void)state;
    const char *config = "fp16: {enabled: 'auto', loss_scale: 0, hysteresis: 3}";
    assert_noted(GIVES("fp16: null", .config = config),
                 "no effect here: fp16.loss_scale, .hysteresis");
    assert_silent(GIVES("fp16: {loss_scale: 0.0, initial_scale_power: 16, loss_scale_window: 1000, "
                        "hysteresis: 3, consecutive_hysteresis: false, min_loss_scale: 1.0}",
                        .config = config, .flags = "precision: fp16"));
    assert_noted(GIVES("fp16: {loss_scale: 128.0}",
                       .config = "fp16: {enabled: true, loss_scale: 128, hysteresis: 3}"),
                 "no effect here: fp16.hysteresis\n");
    REFUSES("fp16.loss_scale_window: found 0", .config = "fp16: {loss_scale_window: 0}");
}

static void the_logging_keys_are_read(void **state) {
    (void)state;
    assert_silent(GIVES("{steps_per_print: 2000, tensorboard: /logs/7, csv_monitor: null}",
                        .config =
                            "steps_per_print: 2e3, csv_monitor: {enabled: false}, "
                            "tensorboard: {enabled: true, output_path: '/logs/', job_name: '7'}"));
    GIVES("steps_per_print: null", .config = "steps_per_print: 'inf'");
    REFUSES("steps_per_print: found -1", .config = "steps_per_print: -1");
}

static void unknown_keys_are_errors_only_where_deepspeed_says_so(void **state) {
    (void)state;
    REFUSES("zenflow.top_k_ratio: unknown key; did you mean topk_ratio?",
            .config = ZENFLOW("top_k_ratio: 1"));
    REFUSES("bf16.enable: unknown key; did you mean enabled?", .config = "bf16: {enable: true}");
    REFUSES("ds.json: zf: step: unknown key", .config = "zf: {step: 1}");
    REFUSES("ds.json: found [], expected keys with values", .config = "[]");
    assert_noted(
        GIVES("gradient_clipping: 1.0",
              .config = "gradient_cliping: 2, mine: 1, fp16: {loss_scale: 0, hysteresis: 2}"),
        "ds.json: no effect here: gradient_cliping (did you mean gradient_clipping?), mine, "
        "fp16.loss_scale, .hysteresis\n");
}

static void a_feature_that_would_change_the_result_is_refused_unless_it_is_off(void **state) {
    (void)state;
    REFUSES("progressive_layer_drop: {\"enabled\": true} is not supported",
            .config = "progressive_layer_drop: {enabled: true}");
    GIVES("{}", .config = "progressive_layer_drop: {enabled: false, theta: 0.5}");
    GIVES("{}", .config = "tensor_parallel: {autotp_size: 1}");
}

/* The key that a published config is refused for, or NULL. */
static const char *obstacle_in(const char *path) {
    static const struct {
        const char *files[12], *key;
    } obstacles[] = {
        {{"eigenvalue"}, "optimizer.params.bias_correction: "},
        {{"onebitadam"}, "optimizer.type: "},
        {{"ds_config_temp"}, "zero_optimization.stage: "},
        {{"autotp"}, "tensor_parallel.autotp_size: "},
    };
    for (size_t i = 0; i < sizeof obstacles / sizeof *obstacles; i++)
        for (const char *const *file = obstacles[i].files; *file; file++)
            if (strstr(path, *file))
                return obstacles[i].key;
    return NULL;
}

static void published_configs_resolve_or_are_refused_with_their_key(void **state) {
    (void)state;
    glob_t files;
    if (glob("../shared/data/ds_configs/*.json", 0, NULL, &files) != 0) {
        print_message("../shared/data/ds_configs is not here\n");
        skip();
    }
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *path = files.gl_pathv[i], *key = obstacle_in(path);
        outcome result =
            resolve_sources(&(zf_job_sources){.job_path = "zf-demo", .config_path = path});
        if (key)
            assert_refused(result, key);
        else
            assert_job(result, "{}");
    }
    globfree(&files);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fragment_without_braces_turns_zenflow_on),
        cmocka_unit_test(a_zenflow_block_has_deepspeeds_defaults),
        cmocka_unit_test(zenflows_contradictions_are_refused),
        cmocka_unit_test(zero_optimization_fixes_the_stage_and_the_offload_mode),
        cmocka_unit_test(old_spellings_are_understood),
        cmocka_unit_test(precision_follows_the_two_blocks),
        cmocka_unit_test(the_batch_triple_must_multiply_out),
        cmocka_unit_test(adam_is_adamw_unless_it_asks_for_l2_decay),
        cmocka_unit_test(a_schedulers_peak_is_the_jobs_lr),
        cmocka_unit_test(auto_has_no_warm_up_and_decays_over_the_run),
        cmocka_unit_test(what_a_scheduler_cannot_take_is_refused),
        cmocka_unit_test(activation_checkpointing_asks_for_recomputation),
        cmocka_unit_test(the_fp16_block_has_an_effect_only_in_fp16),
        cmocka_unit_test(the_logging_keys_are_read),
        cmocka_unit_test(unknown_keys_are_errors_only_where_deepspeed_says_so),
        cmocka_unit_test(a_feature_that_would_change_the_result_is_refused_unless_it_is_off),
        cmocka_unit_test(published_configs_resolve_or_are_refused_with_their_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
