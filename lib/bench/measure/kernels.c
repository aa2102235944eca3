/* A model's operations, beside the most that the device can compute and move. */
#include "bench/measure/kernels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "bench/measure/operands.h"
#include "bench/measure/operations.h"
#include "bench/measure/report.h"
#include "graph/costs.h"
#include "train/engine.h"

enum {
    FIRST_WIDTH = 64,
    USUAL_BYTES = 256 << 20, /* 8192 x 8192 floats */
    COLUMN_BYTES = 4096,
    CARD_TOKENS = 8192, /* in a micro-batch that the job leaves open */
    CPU_TOKENS = 512,
};

/* A ceiling is measured at the largest size, or at the first that takes this long. */
static const double long_enough_seconds = 0.02;

/* Square matrices, with the second transposed as the libraries like best. */
static zf_op square_gemm(zf_operands *operands, zf_dtype type, int64_t width) {
    return (zf_op){ZF_OP_gemm, .as.gemm = {.type = type,
                                           .c_type = type,
                                           .m = width,
                                           .n = width,
                                           .k = width,
                                           .a = zf_operand_random(operands, type, width * width),
                                           .b = zf_operand_random(operands, type, width * width),
                                           .transpose_b = true,
                                           .c = zf_operand_room(operands, type, width * width)}};
}

static zf_op square_copy(zf_operands *operands, zf_dtype type, int64_t width) {
    return (zf_op){
        ZF_OP_move_columns,
        .as.move_columns = {.columns = width * width * zf_dtype_bytes(type) / COLUMN_BYTES,
                            .column_bytes = COLUMN_BYTES,
                            .from = zf_operand_random(operands, type, width * width),
                            .to = zf_operand_room(operands, type, width * width)}};
}

/* Gives FLOP/s for a GEMM, and else bytes a second. */
static bool measure_ceiling(zf_fixture *fixture, zf_op make(zf_operands *, zf_dtype, int64_t),
                            zf_dtype type, double seconds, double *rate, zf_error *error) {
    zf_operands operands = {.buffers.fixture = fixture};
    int64_t width = FIRST_WIDTH;
    double once;
    int64_t most_bytes =
        fixture->request.size_bytes > 0 ? fixture->request.size_bytes : USUAL_BYTES;
    for (; 4 * width * width * zf_dtype_bytes(ZF_FP32) <= most_bytes; width *= 2) {
        zf_op op = make(&operands, type, width);
        if (!zf_time_op(&operands, &op, 0, &once, error))
            return false;
        if (once >= long_enough_seconds)
            break;
    }
    zf_op op = make(&operands, type, width);
    zf_cost cost = zf_cost_of(&op, NULL);
    if (!zf_time_op(&operands, &op, seconds, &once, error))
        return false;
    *rate = (op.kind == ZF_OP_gemm ? cost.flops : cost.bytes) / once;
    return true;
}

/* The choice goes by the memory's bandwidth, which tells a card from a CPU, and both from an
 * emulated card. */
json_t *zf_suitable_job(zf_fixture *fixture, zf_error *error) {
    double rate;
    if (!measure_ceiling(fixture, square_copy, ZF_FP32, 0, &rate, error))
        return NULL;
    zf_device *device = fixture->device;
    bool is_large = device->card && device->measure_memory(device).free_bytes > (int64_t)6 << 30;
    const char *model = "zf-demo";
    int64_t length = 128;
    if (rate >= 150e9 && is_large)
        model = "llama-3.1-8b", length = CARD_TOKENS;
    else if (rate >= (device->card ? 20e9 : 1e9))
        model = "smollm2-135m", length = device->card ? CARD_TOKENS : CPU_TOKENS;
    return json_pack("{ss sb sI si}", "model", model, "from_scratch", true, "seq_len", length,
                     "global_batch", 1);
}

bool zf_read_operation_names(const char *text, zf_kernels_request *request, zf_error *error) {
    char *copy = zf_copy_text(text), *rest = copy;
    const char *all = &ZF_OP_NAMES[1];
    bool known = true;
    while (known && rest) {
        const char *name = strsep(&rest, ",");
        known = zf_is_one_of(name, all) ||
                zf_refuse(error, "found \"%s\", which is none of %s", name, all);
    }
    free(copy);
    request->only = text;
    return known;
}

bool zf_read_lengths(const char *text, zf_kernels_request *request, zf_error *error) {
    for (const char *at = text;; at++) {
        char *end;
        long length = strtol(at, &end, 10);
        if (length < 1 || length > INT32_MAX || (*end && *end != ',') ||
            request->sequences == ZF_MOST_SEQUENCES)
            return zf_refuse(error, "give up to %d positive numbers of tokens, as in 2048,977,31",
                             ZF_MOST_SEQUENCES);
        request->lengths[request->sequences++] = (int32_t)length;
        if (!*(at = end))
            return true;
    }
}

/* Makes `job` one whose step is the micro-batch that is to be timed. */
static zf_micro_batch cut_job(zf_job *job, const zf_kernels_request *request, bool is_card) {
    zf_micro_batch batch = {.job = job, .only = request->only};
    int64_t sequences = request->sequences;
    if (sequences > 0)
        job->seq_len = 1;
    else if (job->open.micro_batch)
        sequences = zf_min(job->strategy.micro_batch,
                           zf_max((is_card ? CARD_TOKENS : CPU_TOKENS) / job->seq_len, 1));
    else
        sequences = job->strategy.micro_batch;
    batch.sequences = zf_min(sequences, ZF_MOST_SEQUENCES);
    for (int64_t i = 0; i < batch.sequences; i++) {
        batch.lengths[i] = request->sequences ? request->lengths[i] : (int32_t)job->seq_len;
        job->seq_len = zf_max(job->seq_len, batch.lengths[i]);
        batch.tokens += batch.lengths[i];
    }
    batch.tokens += (sequences - batch.sequences) * job->seq_len;
    job->strategy.micro_batch = sequences;
    job->strategy.grad_accum = job->strategy.passes = 1;
    return batch;
}

static bool settle_precision(zf_job *job, const zf_device *device, zf_error *error) {
    if (job->precision != ZF_BF16 || device->has_bf16)
        return true;
    job->precision = ZF_FP16;
    return job->may_use_fp16 ||
           zf_fail(error, ZF_NO_FIT, "the %s has no bf16; set precision to fp16 or fp32",
                   device->card);
}

/* An operation's floor is the longer of its arithmetic and its traffic, each at its ceiling. */
static void add_rates(json_t *row, double most_flops, double most_bytes) {
    double seconds = zf_number_at(row, "seconds");
    double flops = zf_number_at(row, "flops") / seconds,
           bytes = zf_number_at(row, "bytes") / seconds;
    if (flops > 0)
        zf_set_number(row, "flops_per_second", flops);
    zf_set_number(row, "bytes_per_second", bytes);
    zf_set_number(row, "ceiling_fraction", fmax(flops / most_flops, bytes / most_bytes));
}

static bool measure_all(zf_fixture *fixture, const zf_micro_batch *batch, json_t *document,
                        zf_error *error) {
    json_t *rows = json_array(), *ceilings = json_object();
    zf_set_members(document, "{so so}", "ceilings", ceilings, "kernels", rows);
    double seconds = fixture->request.seconds, flops, bytes;
    zf_console_progress(fixture->console, 0, "measuring the ceilings");
    if (!measure_ceiling(fixture, square_gemm, batch->job->precision, seconds, &flops, error) ||
        !measure_ceiling(fixture, square_copy, ZF_FP32, seconds, &bytes, error) ||
        !zf_time_operations(fixture, batch, rows, error))
        return false;
    zf_set_number(ceilings, "flops_per_second", flops);
    zf_set_number(ceilings, "bytes_per_second", bytes);
    ZF_FOR_EACH_ITEM (row, rows)
        add_rates(row, flops, bytes);
    return true;
}

json_t *zf_measure_kernels(zf_fixture *fixture, const zf_kernels_request *request,
                           zf_error *error) {
    zf_device *device = fixture->device;
    zf_job job = *request->job;
    zf_layout layout;
    zf_micro_batch batch = cut_job(&job, request, device->card != NULL);
    if (!settle_precision(&job, device, error) ||
        !zf_layout_make(&job, &job.strategy, &layout, error))
        return NULL;
    batch.layout = &layout;
    batch.fuses_attention = zf_fuses_attention(device, &job);

    json_t *document = zf_fixture_document(fixture, "kernels");
    zf_set_members(document, "{sO ss sI}", "job", job.stated, "precision",
                   zf_dtype_name(job.precision), "tokens", batch.tokens);
    zf_buffers lent = {.fixture = fixture};
    int64_t workspace_bytes = layout.buffers[ZF_LIBRARY_WORKSPACE].bytes;
    void *workspace = zf_buffers_take(&lent, workspace_bytes, false);
    if (workspace)
        device->lend_workspace(device, workspace, workspace_bytes);
    bool measured = zf_buffers_check(&lent, error) && measure_all(fixture, &batch, document, error);
    zf_buffers_release(&lent);
    zf_layout_free(&layout);
    return zf_json_keep_if(measured, document);
}

void zf_print_kernels(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column columns[] = {
        {"name", "operation", ZF_SHOW_TEXT, NULL},
        {"use", "use", ZF_SHOW_TEXT, NULL},
        {"shape", "shape", ZF_SHOW_TEXT, NULL},
        {"seconds", "us", ZF_SHOW_MICRO, "microseconds for one launch"},
        {"flops_per_second", "TFLOP/s", ZF_SHOW_TERA, "of the GEMMs that it needs"},
        {"bytes_per_second", "GB/s", ZF_SHOW_GIGA, "of the bytes that it must read and write"},
        {"ceiling_fraction", "ceiling", ZF_SHOW_PERCENT, "the share that it reaches of the nearer one"},
    };
    // clang-format on
    const json_t *ceilings = json_object_get(document, "ceilings");
    const char *model = zf_text_at(json_object_get(document, "job"), "model");
    fprintf(stream, "%.0f tokens of %s in %s on %s\nIts ceilings are %.3f TFLOP/s and %.2f GB/s\n",
            zf_number_at(document, "tokens"), *model ? model : "the model",
            zf_text_at(document, "precision"), zf_device_words(document).text,
            zf_number_at(ceilings, "flops_per_second") / 1e12,
            zf_number_at(ceilings, "bytes_per_second") / 1e9);
    zf_print_rows(stream, json_object_get(document, "kernels"), columns, ZF_COUNT(columns));
}
