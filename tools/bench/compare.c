/* zf-bench compare: no offload, plain offload and ZenFlow side by side. */
#include <inttypes.h>

#include "base/memory.h"
#include "bench/comparison.h"
#include "job.h"
#include "predict/fit.h"
#include "subcommands.h"

enum { USUAL_STEPS = 8 };

// clang-format off
static const zf_option options[] = {
    {"gpu", ZF_OPTION_TEXT, "NAME", "rehearse: model this GPU, beside this host's real work", 0, 0},
    ZF_JOB_OPTIONS,
    {"steps", ZF_OPTION_INTEGER, "N", "time N steps of each mode (default 8)", 1, 1e6},
    {"layers", ZF_OPTION_INTEGER, "N", "keep only the model's first N layers", 1, 1e6},
    {"device", ZF_OPTION_CHOICE, "cpu|cuda", "by default a GPU, if there is one", 0, 0},
    {"threads", ZF_OPTION_INTEGER, "N", "all busy threads (default: one a core)", 1, 4096},
    ZF_OUTPUT_OPTIONS,
};
// clang-format on

static bool read_request(const zf_arguments *arguments, const zf_catalog *catalog,
                         zf_comparison_request *request, zf_error *error) {
    const char *gpu = zf_option_text(arguments, "gpu");
    const char *device = zf_option_text(arguments, "device");
    *request = (zf_comparison_request){.threads = zf_option_integer(arguments, "threads", 0),
                                       .steps = zf_option_integer(arguments, "steps", USUAL_STEPS)};
    if (device && gpu)
        return zf_refuse(error,
                         "--gpu models a card and --device times a real one; give one of them");
    request->device = zf_device_named(device);
    if (gpu)
        request->gpu = zf_catalog_find(catalog, gpu, error);
    return !gpu || request->gpu || zf_fail_in(error, "--gpu");
}

static bool read_job(const zf_arguments *arguments, zf_console *console, zf_job *job,
                     zf_error *error) {
    if (!zf_names_job(arguments) && !zf_option_given(arguments, "set"))
        return zf_refuse(
            error, "name a job file or a model, as in `zf-bench compare --gpu 4090 gpt2-124m`");
    return zf_read_job(arguments, NULL, console, job, error);
}

static bool cut_layers(const zf_arguments *arguments, zf_shape *shape, zf_console *console,
                       zf_error *error) {
    int64_t layers = zf_option_integer(arguments, "layers", shape->layers);
    if (layers > shape->layers)
        return zf_refuse(error,
                         "--layers: found %" PRId64 ", but the model has only %" PRId64
                         "; use at most that",
                         layers, shape->layers);
    if (layers < shape->layers)
        zf_console_note(console,
                        "these figures are for %" PRId64 " of the model's %" PRId64 " layers",
                        layers, shape->layers);
    shape->layers = layers;
    return true;
}

static bool compare_job(const zf_arguments *arguments, zf_comparison_request request, zf_job *job,
                        zf_console *console, zf_error *error) {
    if (request.gpu)
        zf_adapt_precision(job, request.gpu, console);
    zf_comparison comparison;
    if (!cut_layers(arguments, &job->model.shape, console, error) ||
        !zf_compare(job, request, console, &comparison, error))
        return false;
    if (!zf_wants_table(arguments))
        return zf_print_result(zf_comparison_describe(&comparison), error);
    zf_comparison_print(stdout, &comparison);
    return true;
}

static bool compare(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_catalog catalog;
    zf_comparison_request request;
    zf_job job = {0};
    bool done = zf_catalog_open(NULL, &catalog, error) &&
                read_request(arguments, &catalog, &request, error) &&
                read_job(arguments, console, &job, error) &&
                compare_job(arguments, request, &job, console, error);
    zf_job_free(&job);
    zf_catalog_close(&catalog);
    return done;
}

const zf_subcommand zf_compare_subcommand = {
    .name = "compare",
    .help = "time no offload, plain offload and ZenFlow, or rehearse them for a GPU",
    .command.program = "zf-bench compare",
    .command.synopsis = "[OPTION]... JOB",
    .command.summary =
        "Times a job's steps with no offload, plain offload and ZenFlow. It needs no data\n"
        "and no weights. With --gpu it needs no GPU either, and says whether this host\n"
        "could keep that one busy. JOB is as for zf-predict.",
    .command.options = options,
    .command.option_count = ZF_COUNT(options),
    .command.most_operands = 1,
    .run = compare,
};
