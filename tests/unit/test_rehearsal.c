/* The modelled device runs on a clock of the test's own here, so nothing sleeps or is timed. */
#include <math.h>

#include "bench/comparison.h"
#include "bench/rehearsal.h"
#include "predict/speed.h"
#include "resolving.h"

static zf_host *host;
static double clock_seconds;

static void assert_near(double found, double expected, double share) {
    if (!(fabs(found - expected) <= share * expected))
        fail_msg("found %g, expected %g", found, expected);
}

/* It does one operation, or moves one byte, in a second. */
static zf_device *slow_device(void) {
    clock_seconds = 0;
    return zf_modelled_device_open(host, (zf_modelled_gpu){.card = "slow",
                                                           .memory_bytes = 100,
                                                           .kernels = {1, 1, 1, 0},
                                                           .link_bytes_per_second = 1,
                                                           .clock_seconds = &clock_seconds});
}

static void compute(zf_device *device, int64_t seconds) {
    ZF_LAUNCH(device, zero, .bytes = seconds);
}

static zf_event *mark(zf_device *device, zf_stream stream) {
    zf_event *event = device->new_event(device);
    device->record(device, stream, event);
    return event;
}

static void assert_drains_at(zf_device *device, zf_stream stream, double seconds) {
    device->drain(device, stream);
    assert_near(clock_seconds, seconds, 0);
}

static void streams_overlap_unless_an_event_orders_them(void **state) {
    (void)state;
    zf_device *device = slow_device();
    compute(device, 5);
    device->wait(device, ZF_DOWNLOAD_STREAM, mark(device, ZF_COMPUTE_STREAM));
    device->download(device, ZF_DOWNLOAD_STREAM, NULL, NULL, 4);
    device->upload(device, ZF_UPLOAD_STREAM, NULL, NULL, 6);
    compute(device, 2);
    zf_event *downloaded = mark(device, ZF_DOWNLOAD_STREAM);
    assert_drains_at(device, ZF_UPLOAD_STREAM, 6);
    assert_drains_at(device, ZF_COMPUTE_STREAM, 7);
    assert_false(device->has_happened(device, downloaded));
    device->await(device, downloaded);
    assert_near(clock_seconds, 9, 0);
    assert_true(device->has_happened(device, downloaded));
    device->close(device);
}

static void copies_in_one_direction_take_turns_as_they_become_ready(void **state) {
    (void)state;
    zf_device *device = slow_device();
    compute(device, 10);
    device->upload(device, ZF_COMPUTE_STREAM, NULL, NULL, 3);
    device->upload(device, ZF_UPLOAD_STREAM, NULL, NULL, 6);
    assert_drains_at(device, ZF_UPLOAD_STREAM, 6);
    device->upload(device, ZF_UPLOAD_STREAM, NULL, NULL, 5);
    assert_drains_at(device, ZF_COMPUTE_STREAM, 13);
    assert_drains_at(device, ZF_UPLOAD_STREAM, 18);
    device->close(device);
}

static void a_late_caller_delays_only_a_stream_that_has_run_dry(void **state) {
    (void)state;
    zf_device *device = slow_device();
    zf_event *start = mark(device, ZF_COMPUTE_STREAM);
    compute(device, 5);
    clock_seconds = 4;
    compute(device, 5);
    zf_event *end = mark(device, ZF_COMPUTE_STREAM);
    clock_seconds = 20;
    assert_near(device->seconds_between(device, start, end), 10, 0);
    compute(device, 1);
    assert_drains_at(device, ZF_COMPUTE_STREAM, 21);
    device->close(device);
}

static void the_card_holds_no_more_than_its_size(void **state) {
    (void)state;
    zf_device *device = slow_device();
    void *first = device->allocate(device, 60, false);
    assert_non_null(first);
    assert_null(device->allocate(device, 41, false));
    assert_int_equal(device->measure_memory(device).free_bytes, 40);
    device->release(device, first, 60, false);
    assert_int_equal(device->measure_memory(device).free_bytes, 100);
    device->close(device);
}

typedef struct {
    zf_job job;
    const zf_gpu *gpu;
    zf_device *device;
    zf_engine *engine;
    zf_trial trial;
} rehearsal;

static void rehearse(rehearsal *self, written text, const char *card, int64_t steps) {
    zf_error error;
    outcome result = resolve(text);
    if (!result.resolved)
        fail_msg("%s", result.error.message);
    self->job = result.job;
    self->job.zenflow.warm_up_rounds = 0;
    self->gpu = zf_catalog_find(&zf_built_in_catalog, card, &error);
    zf_modelled_gpu gpu = zf_rehearsal_gpu(&self->job, self->gpu);
    gpu.clock_seconds = &clock_seconds;
    self->device = zf_modelled_device_open(host, gpu);
    zf_engine_settings settings = {.gpu = self->device, .threads = 1, .steps_per_epoch = 1};
    self->engine = zf_engine_open(&self->job, host, settings, &error);
    if (!self->engine)
        fail_msg("%s", error.message);
    zf_rehearsal_stage(self->engine);
    assert_true(zf_trial_run(self->engine, steps, NULL, &self->trial, &error));
}

static void finish(rehearsal *self) {
    zf_engine_close(self->engine);
    self->device->close(self->device);
    zf_job_free(&self->job);
}

/* The one runs the engine, and the other adds up one layer of each kind and mean pieces. */
static void a_step_without_offload_takes_as_long_as_zf_plan_says(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"model: qwen2.5-0.5b\nglobal_batch: 16\nrecompute: full", "4090"},
        {"model: gpt2-124m\nmicro_batch: 4\ngrad_accum: 2", "a100-80gb"},
        {"model: gpt2-124m\nglobal_batch: 4\nseq_len: 512\nprecision: fp32", "t4"},
        {"model: smollm2-135m\nglobal_batch: 2\nseq_len: 8192", "3090"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rehearsal self;
        rehearse(&self, (written){.job = cases[i][0]}, cases[i][1], 1);
        zf_workload work = zf_workload_of(&self.job);
        zf_node node = zf_usual_node(self.gpu);
        assert_near(self.trial.step_seconds,
                    zf_speed_on(&work, &self.job.strategy, &node).step_seconds, 0.01);
        zf_workload_free(&work);
        finish(&self);
    }
}

static int64_t count_normal(const zf_engine *engine, zf_buffer_id id) {
    const float *numbers = engine->memory.at[id];
    int64_t count = 0;
    for (int64_t i = 0; i < engine->layout.buffers[id].bytes / (int64_t)sizeof *numbers; i++)
        count += isnormal(numbers[i]) != 0;
    return count;
}

static void the_host_works_on_normal_numbers_over_whole_windows(void **state) {
    (void)state;
    static const struct {
        const char *job, *zenflow;
        int64_t steps;
    } cases[] = {
        {"precision: bf16", "update_interval: 4, select_strategy: 'step', select_interval: 4", 8},
        {"precision: fp16", "update_interval: 'auto'", 9},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char job[128], config[256];
        snprintf(job, sizeof job, "model: zf-demo\noptimizer_state: fp32\n%s", cases[i].job);
        snprintf(config, sizeof config,
                 "zero_optimization: {stage: 2, offload_optimizer: {device: 'cpu'}, zenflow: {%s}}",
                 cases[i].zenflow);
        rehearsal self;
        rehearse(&self, (written){.job = job, .config = config}, "4090", 7);
        assert_int_equal(self.trial.steps, cases[i].steps);
        zf_zenflow_close_windows(self.engine->optimizer);
        zf_extent total = self.engine->layout.partition.total;
        assert_int_equal(count_normal(self.engine, ZF_MASTER), total.parameters);
        assert_int_equal(count_normal(self.engine, ZF_ACCUMULATOR), total.cold_parameters);
        assert_int_equal(count_normal(self.engine, ZF_MOMENTS), 2 * total.cold_parameters);
        finish(&self);
    }
}

/* The made-up records reach few of the embedding's columns. */
static void the_host_updates_every_cold_column_of_compact_state(void **state) {
    (void)state;
    rehearsal self;
    rehearse(&self,
             (written){.job = "model: {family: llama, layers: 1, hidden: 64, heads: 2, ffn: 64, "
                              "vocab: 2000, tied: false}\nseq_len: 8\noffload: zenflow"},
             "4090", 8);
    const zf_column_header *headers = self.engine->memory.at[ZF_COLUMN_HEADERS];
    zf_extent total = self.engine->layout.partition.total;
    int64_t updated = 0;
    zf_zenflow_close_windows(self.engine->optimizer);
    for (const zf_column_header *at = headers; at < headers + total.columns; at++)
        updated += at->correction2 > 0 && isnormal(at->first_scale) && isnormal(at->second_scale);
    assert_int_equal(updated, zf_cold_columns(total));
    finish(&self);
}

static void assert_verdict(const zf_comparison *comparison, const char *words) {
    char *verdict = zf_comparison_verdict(comparison);
    if (!strstr(verdict, words))
        fail_msg("found \"%s\", expected \"%s\"", verdict, words);
    free(verdict);
}

static void the_verdict_says_what_it_would_take(void **state) {
    (void)state;
    zf_comparison comparison = {
        .job = {.global_batch = 8, .zenflow.overlap = true}, .is_modelled = true, .device = "card"};
    zf_compared_mode *zenflow = &comparison.modes[ZF_OFFLOAD_ZENFLOW];
    assert_verdict(&comparison, "only without offload");
    *zenflow = (zf_compared_mode){.fits = true, .trial = {.step_seconds = 4, .stall_seconds = 0.1}};
    assert_verdict(&comparison,
                   "can keep the card busy: with ZenFlow it is modelled to wait for 2.5%");
    zenflow->trial.stall_seconds = zenflow->trial.cause_seconds[ZF_STALL_HOST_UPDATE] = 3;
    assert_verdict(&comparison, "cannot keep the card busy");
    assert_verdict(&comparison, "least 4.0 times as fast, or a global batch of at least 32.");
    comparison.job.zenflow.overlap = false;
    assert_verdict(&comparison, "Set overlap_step");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_overlap_unless_an_event_orders_them),
        cmocka_unit_test(copies_in_one_direction_take_turns_as_they_become_ready),
        cmocka_unit_test(a_late_caller_delays_only_a_stream_that_has_run_dry),
        cmocka_unit_test(the_card_holds_no_more_than_its_size),
        cmocka_unit_test(a_step_without_offload_takes_as_long_as_zf_plan_says),
        cmocka_unit_test(the_host_works_on_normal_numbers_over_whole_windows),
        cmocka_unit_test(the_host_updates_every_cold_column_of_compact_state),
        cmocka_unit_test(the_verdict_says_what_it_would_take),
    };
    zf_error error;
    host = zf_host_open(&error);
    int failures = host ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    zf_host_close(host);
    return failures;
}
