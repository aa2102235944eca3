/* The subcommands of zf-bench that measure this machine. */
#include "bench/measure/measure.h"

#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/page.h"
#include "bench/measure/kernels.h"
#include "job.h"
#include "subcommands.h"

static const double usual_seconds = 0.25;

// clang-format off
#define DEVICE {"device", ZF_OPTION_CHOICE, "cpu|cuda", "(default: a GPU if there is one)", 0, 0}
#define WIDTH {"width", ZF_OPTION_INTEGER, "N", "of the layer (8192; 2048 on the CPU)", 16, 65536}
#define SIZE(help) {"size", ZF_OPTION_BYTES, "SIZE", help, 0, 0}
#define THREADS(help) {"threads", ZF_OPTION_INTEGER, "N", help, 1, 4096}
#define ALL_THREADS THREADS("busy threads (default: one a core)")
#define PRECISION(help) {"precision", ZF_OPTION_CHOICE, "bf16|fp16|fp32", help, 0, 0}
#define GPUS(help) {"gpus", ZF_OPTION_INTEGER, "N", help, 2, 64}
#define COMMON {"time", ZF_OPTION_REAL, "SECONDS", "for each figure (0.25)", 0, 60}, ZF_OUTPUT_OPTIONS

static const zf_option link_options[] = {DEVICE, SIZE("of the largest copy (256MiB)"), ALL_THREADS, COMMON};
static const zf_option host_options[] = {
    PRECISION("of gradients and new weights (bf16)"),
    SIZE("of the optimizer's state (1GiB, or more for large caches)"),
    THREADS("only this many (default: 1, 2, 4, ... and all cores)"),
    COMMON,
};
static const zf_option device_options[] = {
    DEVICE, WIDTH, SIZE("of the copy that measures its memory (256MiB)"), ALL_THREADS, COMMON};
static const zf_option collectives_options[] = {
    DEVICE, GPUS("ranks to start (default: one a GPU; 2 on the CPU)"),
    PRECISION("of the numbers (bf16)"), SIZE("of the largest buffer (256MiB; 64MiB on the CPU)"),
    ALL_THREADS, COMMON};
static const zf_option machine_options[] = {
    DEVICE, GPUS("ranks for the collectives (default: one a GPU)"), WIDTH,
    SIZE("for every measurement, in place of its own"), ALL_THREADS, COMMON};
static const zf_option kernels_options[] = {
    DEVICE,
    ZF_JOB_OPTIONS,
    {"only", ZF_OPTION_TEXT, "NAME,...", "time these operations (default: all)", 0, 0},
    {"lengths", ZF_OPTION_TEXT, "N,...", "a micro-batch of sequences this long (default: the job's)", 0, 0},
    SIZE("of the largest matrix for the ceilings (256MiB)"), ALL_THREADS, COMMON};
// clang-format on

static bool is_given_as(const zf_arguments *arguments, const char *name, const char *word) {
    return zf_option_given(arguments, name) && strcmp(zf_option_text(arguments, name), word) == 0;
}

static bool read_request(const zf_arguments *arguments, zf_fixture_request *request,
                         zf_error *error) {
    *request = (zf_fixture_request){.device = zf_device_named(zf_option_text(arguments, "device")),
                                    .precision = ZF_BF16,
                                    .threads = zf_option_integer(arguments, "threads", 0),
                                    .size_bytes = zf_option_integer(arguments, "size", 0),
                                    .width = zf_option_integer(arguments, "width", 0),
                                    .ranks = zf_option_integer(arguments, "gpus", 0),
                                    .seconds = zf_option_real(arguments, "time", usual_seconds)};
    for (zf_dtype type = ZF_FP32; type <= ZF_FP16; type++)
        if (is_given_as(arguments, "precision", zf_dtype_name(type)))
            request->precision = type;
    return !zf_option_given(arguments, "size") || request->size_bytes >= ZF_LEAST_SIZE_BYTES ||
           zf_refuse(error, "--size: must be at least 32KiB; give it a unit, as in 64MiB");
}

/* What was measured is shown even if a part of it failed. */
static bool present(const zf_arguments *arguments, json_t *document, zf_measurement_printer *print,
                    zf_error *error) {
    if (!document)
        return false;
    bool done = true;
    if (zf_wants_table(arguments)) {
        zf_page page;
        print(zf_page_open(&page, stdout), document);
        zf_page_close(&page);
    } else {
        done = zf_print_result(json_incref(document), error);
    }
    done = done && zf_check_rows(document, error);
    json_decref(document);
    return done;
}

static json_t *measure_on(zf_fixture_request request, zf_measurement *measure, zf_console *console,
                          zf_error *error) {
    zf_fixture fixture;
    json_t *document =
        zf_fixture_open(&fixture, request, console, error) ? measure(&fixture, error) : NULL;
    zf_fixture_close(&fixture);
    return document;
}

static bool run_link(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_fixture_request request;
    return read_request(arguments, &request, error) &&
           present(arguments, measure_on(request, zf_measure_link, console, error), zf_print_link,
                   error);
}

static bool run_host(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_fixture_request request;
    if (!read_request(arguments, &request, error))
        return false;
    request.device = ZF_CPU_DEVICE;
    return present(arguments, measure_on(request, zf_measure_host, console, error), zf_print_host,
                   error);
}

static bool run_device(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_fixture_request request;
    return read_request(arguments, &request, error) &&
           present(arguments, measure_on(request, zf_measure_device, console, error),
                   zf_print_device, error);
}

static bool run_collectives(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_fixture_request request;
    return read_request(arguments, &request, error) &&
           present(arguments, zf_measure_collectives(request, console, error), zf_print_collectives,
                   error);
}

static bool run_machine(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_fixture_request request;
    return read_request(arguments, &request, error) &&
           present(arguments, zf_measure_machine(request, console, error), zf_print_machine, error);
}

static bool read_kernels_request(const zf_arguments *arguments, zf_kernels_request *request,
                                 zf_error *error) {
    const char *only = zf_option_text(arguments, "only");
    const char *lengths = zf_option_text(arguments, "lengths");
    return (!only || zf_read_operation_names(only, request, error) ||
            zf_fail_in(error, "--only")) &&
           (!lengths || zf_read_lengths(lengths, request, error) || zf_fail_in(error, "--lengths"));
}

/* With no job named, --set changes the one that suits the device. */
static bool choose_job(const zf_arguments *arguments, zf_fixture *fixture, zf_job *job,
                       zf_error *error) {
    json_t *keys = zf_suitable_job(fixture, error);
    bool read = keys && zf_read_job(arguments, keys, fixture->console, job, error);
    json_decref(keys);
    return read;
}

static bool run_kernels(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_job job = {0};
    zf_fixture_request request;
    zf_kernels_request kernels = {.job = &job};
    bool is_named = zf_names_job(arguments);
    if (!read_request(arguments, &request, error) ||
        !read_kernels_request(arguments, &kernels, error) ||
        (is_named && !zf_read_job(arguments, NULL, console, &job, error)))
        return false;
    zf_fixture fixture;
    bool is_ready = zf_fixture_open(&fixture, request, console, error) &&
                    (is_named || choose_job(arguments, &fixture, &job, error)) &&
                    zf_shape_check_trainable(&job.model.shape, error);
    json_t *document = is_ready ? zf_measure_kernels(&fixture, &kernels, error) : NULL;
    zf_fixture_close(&fixture);
    zf_job_free(&job);
    return present(arguments, document, zf_print_kernels, error);
}

const zf_subcommand zf_kernels_subcommand = {
    .name = "kernels",
    .help = "each operation of the device, at a model's shapes",
    .command.program = "zf-bench kernels",
    .command.synopsis = "[OPTION]... [JOB]",
    .command.summary =
        "Times each operation of one micro-batch, beside the most that the device can\n"
        "compute and move. It needs no data and no weights. JOB is as for zf-predict;\n"
        "without one it takes a model that suits the device.",
    .command.options = kernels_options,
    .command.option_count = ZF_COUNT(kernels_options),
    .command.most_operands = 1,
    .run = run_kernels,
};

#define SUBCOMMAND(word, line, sentences)                                                          \
    const zf_subcommand zf_##word##_subcommand = {                                                 \
        .name = #word,                                                                             \
        .help = (line),                                                                            \
        .command = {.program = "zf-bench " #word,                                                  \
                    .synopsis = "[OPTION]...",                                                     \
                    .summary = (sentences),                                                        \
                    .options = word##_options,                                                     \
                    .option_count = ZF_COUNT(word##_options)},                                     \
        .run = run_##word}

SUBCOMMAND(link, "copies between the host and the GPU, and its PCIe link",
           "Times copies in each direction and in both, by size, kind of memory and NUMA node,\n"
           "and beside a busy host optimizer. It warns of a degraded link or a remote node.");
SUBCOMMAND(host, "the host optimizer, beside the memory's bandwidth",
           "Times the host optimizer's passes by thread count, each beside the fastest plain\n"
           "loop that reads and writes as much.");
SUBCOMMAND(device, "matrix products and memory on the device",
           "Times the three products of a linear layer in each precision, and a kernel that\n"
           "only moves memory.");
SUBCOMMAND(collectives, "exchanges among GPUs over NCCL, or among CPU ranks",
           "Times all-reduce, reduce-scatter, all-gather and broadcast by size. It starts its\n"
           "ranks itself, or joins those of mpirun or srun.");
SUBCOMMAND(machine, "link, host, device and collectives, for zf-plan --machine",
           "Measures the host and every GPU, and prints the document that zf-plan --machine\n"
           "uses in place of the catalog's figures.");
