#include "base/path.h"
#include "resolving.h"

static void a_model_alone_gets_the_defaults(void **state) {
    (void)state;
    outcome result = GIVES(
        "{seq_len: 1024, global_batch: 8, micro_batch: 8, grad_accum: 1, passes: 1, epochs: 1.0, "
        "lr: 5e-5, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0, gradient_clipping: 1.0, "
        "scheduler: null, precision: bf16, offload: none, recompute: none, seed: 42, shuffle: "
        "true, "
        "topk_ratio: 0.05, update_interval: 4, zenflow: {select_strategy: auto, select_interval: "
        "auto, full_warm_up_rounds: 20, overlap_step: true, offload: false}}",
        .job = "");
    assert_open(result, "ompr");
    assert_silent(result);
}

static void values_may_be_spelt_in_the_usual_ways(void **state) {
    (void)state;
    GIVES("{name: '7', lr: 2e-5, tokens: 1000000000, shuffle: false, offload: zenflow, recompute: "
          "full, precision: fp32, update_interval: auto, seed: 9223372036854775807}",
          .job = "name: 7\nlr: '2e-5'\ntokens: 1e9\nshuffle: no\noffload: [zenflow]\ndata:\n"
                 "recompute: true\nprecision: float32\nupdate_interval: auto\n"
                 "seed: 9223372036854775807");
}

static void paths_are_relative_to_where_they_were_written(void **state) {
    (void)state;
    scratch_text("configs/zf.json", "zf: {eval_data: 'held.txt'}");
    outcome result = resolve(
        (written){.job = "data: train.txt\nconfig: configs/zf.json", .flags = "output: out"});
    char *output = zf_path_absolute(NULL, "out");
    assert_string_equal(json_string_value(json_array_get(result.job.data_sources, 0)),
                        scratch_path("train.txt"));
    assert_string_equal(json_string_value(json_array_get(result.job.eval_sources, 0)),
                        scratch_path("configs/held.txt"));
    assert_string_equal(result.job.output, output);
    free(output);
    zf_job_free(&result.job);
}

static void two_batch_sizes_give_the_third(void **state) {
    (void)state;
    assert_open(GIVES("global_batch: 6", .job = "micro_batch: 2\ngrad_accum: 3"), "opr");
    assert_open(GIVES("grad_accum: 3", .job = "micro_batch: 2\nglobal_batch: 6"), "opr");
    assert_open(GIVES("micro_batch: 2", .job = "grad_accum: 3\nglobal_batch: 6"), "opr");
    assert_open(GIVES("{micro_batch: 6, grad_accum: 1}", .job = "global_batch: 6"), "ompr");
}

static void one_factor_gets_the_batch_nearest_to_eight(void **state) {
    (void)state;
    GIVES("{global_batch: 8, grad_accum: 4}", .job = "micro_batch: 2");
    GIVES("global_batch: 9", .job = "micro_batch: 3");
    GIVES("global_batch: 6", .job = "micro_batch: 6");
    GIVES("global_batch: 32", .job = "micro_batch: 32");
    GIVES("{global_batch: 10, micro_batch: 2}", .job = "grad_accum: 5");
}

static void a_job_may_not_contradict_itself(void **state) {
    (void)state;
    REFUSES("job.yaml: grad_accum: 3 contradicts global_batch 8 and micro_batch 2",
            .job = "global_batch: 8\nmicro_batch: 2\ngrad_accum: 3");
    REFUSES("micro_batch: 3 contradicts global_batch 8", .job = "global_batch: 8\nmicro_batch: 3");
    REFUSES("give only one of steps, epochs and tokens", .job = "steps: 5\nepochs: 1");
    REFUSES("eval_fraction: 0.1 contradicts eval_data", .job = "eval_data: a\neval_fraction: 0.1");
    REFUSES("offload needs stage 1, 2 or 3", .job = "offload: zenflow\nzero_stage: 0");
    REFUSES("passes: found 5, but a step has only 4", .job = "micro_batch: 2\npasses: 5");
    REFUSES("16777216 is the most", .job = "micro_batch: 65536\ngrad_accum: 65536");
}

static void a_bad_value_is_shown_with_what_was_expected(void **state) {
    (void)state;
    REFUSES("job.yaml: lr: found \"2,5e-5\", expected a number of at least 0", .job = "lr: 2,5e-5");
    REFUSES("steps: found 1.5, expected a whole number", .job = "steps: 1.5");
    REFUSES("epochs: found 0, expected a number above 0", .job = "epochs: 0");
    REFUSES("eval_fraction: found 1, expected a number of at least 0 and below 1",
            .job = "eval_fraction: 1");
    REFUSES("output: found [\"a\", \"b\"], expected text", .job = "output: [a, b]");
    REFUSES("command line: topk_ratio: found 5", .flags = "topk_ratio: 5");
    REFUSES("job.yaml: found nothing, expected keys with values", .job = "# empty");
}

static void an_unknown_key_suggests_the_nearest(void **state) {
    (void)state;
    REFUSES("job.yaml: seq_length: unknown key; did you mean seq_len?", .job = "seq_length: 8");
    REFUSES("did you mean lr?", .job = "learning_rate: 1e-4");
    REFUSES("a DeepSpeed config goes after --config", .job = "zero_optimization: {stage: 2}");
    assert_noted(GIVES("{}", .job = "options: {liger: true}"), "options.liger has no effect");
}

static void what_the_engine_cannot_do_is_refused_by_name(void **state) {
    (void)state;
    static const char *const lines[] = {"precision: \"tf32\"",
                                        "tp: 2",
                                        "pp: 4",
                                        "attention: \"eager\"",
                                        "optimizer: \"adafactor\"",
                                        "recompute: \"selective_op\"",
                                        "compile: true",
                                        "precision: {\"weights\": \"bf16\", \"master\": null}"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        char words[128];
        snprintf(words, sizeof words, "job.yaml: %s is not supported; ", lines[i]);
        REFUSES(words, .job = lines[i]);
    }
    GIVES("engine: zf", .job = "engine: fsdp", .flags = "engine: zf");
}

static void values_that_describe_the_engine_are_accepted(void **state) {
    (void)state;
    assert_silent(GIVES("precision: bf16",
                        .job =
                            "engine: zf\ntask: lm\ndp: 1\ntp: 1\nattention: flash\nloss: chunked\n"
                            "optimizer: adamw\ncompile: false\nlora: null\nprecision: {weights: "
                            "bf16, compute: bf16, master: fp32, optimizer_states: fp32}"));
}

static void seq_len_is_held_to_the_models_positions(void **state) {
    (void)state;
    GIVES("seq_len: 256", .job = "model: zf-demo");
    REFUSES("seq_len: found 1025, but the model has only 1024 positions", .job = "seq_len: 1025");
    assert_noted(GIVES("seq_len: 512", .job = "model: zf-demo\nseq_len: 512"),
                 "beyond the 256 positions");
}

static void zenflow_settings_without_zenflow_get_a_note(void **state) {
    (void)state;
    assert_noted(GIVES("topk_ratio: 0.2", .job = "offload: optimizer\ntopk_ratio: 0.2"),
                 "topk_ratio has no effect, as offload is optimizer");
}

static outcome resolve_path(const char *path) {
    return resolve_sources(&(zf_job_sources){.job_path = path});
}

static void the_job_may_be_anything_that_names_a_model(void **state) {
    (void)state;
    const char *keys = "{\"model_type\": \"gpt2\", \"n_positions\": 48}";
    assert_job(resolve_path(scratch_text("m/config.json", keys)), "seq_len: 48");
    assert_job(resolve_path(scratch_path("m")), "seq_len: 48");
    assert_job(resolve_path(scratch_text("other.json", keys)), "seq_len: 48");
    assert_job(resolve_path(scratch_text("shape.yaml", keys)), "seq_len: 48");
    assert_job(resolve_path("llama-2-7b"), "model: llama-2-7b");
    assert_job(resolve_path(scratch_text("job.json", "{\"model\": \"m\"}")), "seq_len: 48");
    assert_refused(resolve_path("someone/missing.yaml"), "someone/missing.yaml: cannot open");
    REFUSES("job.yaml: model: ", .job = "model: ./nowhere");
}

static void with_no_model_the_error_shows_what_to_paste(void **state) {
    (void)state;
    outcome result = resolve_sources(&(zf_job_sources){0});
    assert_refused(result, "\"zf\": {\"model\": ");
    assert_refused(result, "zf-train --model ");
}

static bool set_flag(json_t *flags, const char *assignment, zf_error *error) {
    json_t *assignments = json_pack("[s]", assignment);
    bool is_set = zf_job_set_flags(flags, assignments, error);
    json_decref(assignments);
    return is_set;
}

static void a_flag_is_read_as_yaml(void **state) {
    (void)state;
    zf_error error;
    json_t *flags = json_object(), *expected = yaml("{lr: 2e-5, offload: [zenflow], name: a=b}");
    assert_true(set_flag(flags, "lr=2e-5", &error));
    assert_true(set_flag(flags, "offload=[zenflow]", &error));
    assert_true(set_flag(flags, "name=a=b", &error));
    assert_false(set_flag(flags, "steps", &error));
    assert_error(&error, ZF_BAD_INPUT, "expected KEY=VALUE");
    assert_false(set_flag(flags, "model={", &error));
    assert_error(&error, ZF_BAD_INPUT, "model={: line");
    assert_true(json_equal(flags, expected));
    json_decref(flags);
    json_decref(expected);
}

static void data_may_be_a_list_and_a_template_a_file(void **state) {
    (void)state;
    char expected[1024];
    const char *folder = scratch_path("");
    snprintf(expected, sizeof expected,
             "{data: ['%s/a', '%s/b/*.gz', 'hf://datasets/o/n/p'], eval_data: '%s/c', "
             "template: '%s/Mine.jinja', encoding: latin1}",
             folder, folder, folder, folder);
    GIVES(expected, .job = "data: [a, 'b/*.gz', 'hf://datasets/o/n/p']\neval_data: [c]\n"
                           "template: Mine.jinja\nencoding: latin1");
    GIVES("add_tokens: ['<a>', '<b>']", .job = "add_tokens: <a>, <b>");
    GIVES("add_tokens: ['<a,b>']", .job = "add_tokens: ['<a,b>']");
    REFUSES("data: found [], expected a list", .job = "data: []");
    REFUSES("data: found {}, expected text", .job = "data: [a, {}]");
    REFUSES("mistral|plain, or a FILE.jinja", .job = "template: vicuna");
}

static void recompute_takes_a_number_of_layers(void **state) {
    (void)state;
    assert_open(GIVES("recompute: 5", .job = "recompute: 5"), "omp");
    GIVES("recompute: 5", .plan = "recompute: 5");
    GIVES("recompute: none", .flags = "recompute: 0");
    outcome all = resolve((written){.job = "recompute: 12"});
    assert_string_equal(json_string_value(json_object_get(all.job.stated, "recompute")), "full");
    assert_int_equal(zf_recomputed_layers(&all.job.strategy, 12), 12);
    assert_job(all, "recompute: full");
    REFUSES("recompute: found 13, but the model has only 12 layers", .job = "recompute: 13");
    REFUSES("only the zf engine recomputes a number", .job = "recompute: 5\nengine: fsdp");
}

static void the_mean_length_is_at_most_seq_len(void **state) {
    (void)state;
    GIVES("mean_seq_len: 187.5", .job = "mean_seq_len: 187.5");
    GIVES("mean_seq_len: null", .job = "mean_seq_len: 0");
    GIVES("{mean_seq_len: null, seq_len: 64}", .job = "mean_seq_len: 200", .flags = "seq_len: 64");
    REFUSES("found 200, but seq_len is only 64", .job = "mean_seq_len: 200\nseq_len: 64");
}

static void partial_gradients_are_open_unless_a_source_or_a_plan_settles_them(void **state) {
    (void)state;
    assert_true(GIVES("passes: 1", .job = "").job.open.partial_gradient);
    assert_false(GIVES("partial_gradient: device", .job = "partial_gradient: device")
                     .job.open.partial_gradient);
    assert_false(GIVES("partial_gradient: host", .plan = "{micro_batch: 2, passes: 2}")
                     .job.open.partial_gradient);
    REFUSES("only the zf engine has passes", .job = "partial_gradient: host\nengine: fsdp");
}

static void compact_state_needs_offload_16_bits_and_the_zf_engine(void **state) {
    (void)state;
    GIVES("optimizer_state: compact", .job = "offload: optimizer\noptimizer_state: compact");
    GIVES("optimizer_state: compact", .job = "offload: zenflow");
    GIVES("optimizer_state: fp32", .job = "offload: optimizer");
    GIVES("optimizer_state: fp32", .job = "offload: zenflow\nprecision: fp32");
    GIVES("optimizer_state: fp32", .job = "offload: none\noptimizer_state: compact");
    REFUSES("is for training in 16 bits", .job = "optimizer_state: compact\nprecision: fp32");
    REFUSES("only the zf engine has compact", .job = "optimizer_state: compact\nengine: fsdp");
}

static void a_plan_settles_the_format_of_the_state_and_an_old_one_means_fp32(void **state) {
    (void)state;
    const char *compact = "{offload: zenflow, optimizer_state: compact}";
    assert_true(GIVES("passes: 1", .job = "offload: zenflow").job.open.optimizer_state);
    assert_false(GIVES("optimizer_state: compact", .plan = compact).job.open.optimizer_state);
    GIVES("optimizer_state: fp32", .plan = "{offload: zenflow}");
    GIVES("optimizer_state: fp32", .plan = compact, .flags = "precision: fp32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compact_state_needs_offload_16_bits_and_the_zf_engine),
        cmocka_unit_test(a_plan_settles_the_format_of_the_state_and_an_old_one_means_fp32),
        cmocka_unit_test(recompute_takes_a_number_of_layers),
        cmocka_unit_test(the_mean_length_is_at_most_seq_len),
        cmocka_unit_test(partial_gradients_are_open_unless_a_source_or_a_plan_settles_them),
        cmocka_unit_test(a_model_alone_gets_the_defaults),
        cmocka_unit_test(values_may_be_spelt_in_the_usual_ways),
        cmocka_unit_test(paths_are_relative_to_where_they_were_written),
        cmocka_unit_test(data_may_be_a_list_and_a_template_a_file),
        cmocka_unit_test(two_batch_sizes_give_the_third),
        cmocka_unit_test(one_factor_gets_the_batch_nearest_to_eight),
        cmocka_unit_test(a_job_may_not_contradict_itself),
        cmocka_unit_test(a_bad_value_is_shown_with_what_was_expected),
        cmocka_unit_test(an_unknown_key_suggests_the_nearest),
        cmocka_unit_test(what_the_engine_cannot_do_is_refused_by_name),
        cmocka_unit_test(values_that_describe_the_engine_are_accepted),
        cmocka_unit_test(seq_len_is_held_to_the_models_positions),
        cmocka_unit_test(zenflow_settings_without_zenflow_get_a_note),
        cmocka_unit_test(the_job_may_be_anything_that_names_a_model),
        cmocka_unit_test(with_no_model_the_error_shows_what_to_paste),
        cmocka_unit_test(a_flag_is_read_as_yaml),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
