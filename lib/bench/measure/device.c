/* The three GEMMs of a linear layer, and the rate of a kernel that only moves memory. */
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "base/memory.h"
#include "bench/measure/measure.h"
#include "bench/measure/timing.h"

enum { CARD_WIDTH = 8192, CPU_WIDTH = 2048, FEWER_TOKENS = 4, TOKEN_COUNTS = 3 };
enum { WORKSPACE_BYTES = 32 << 20, CHECKED_ELEMENTS = 64, PERIOD = 251 };
enum { LEAST_BYTES = 256 << 20, CACHES = 2, COLUMN_BYTES = 4096 };

static const struct {
    const char *key, *words;
    bool transpose_a, transpose_b;
} GEMMS[] = {
    {"forward_flops_per_second", "the forward product", false, false},
    {"input_gradient_flops_per_second", "the input's gradient", false, true},
    {"weight_gradient_flops_per_second", "the weight's gradient", true, false},
};

enum { GEMM_COUNT = sizeof GEMMS / sizeof GEMMS[0] };

typedef struct {
    zf_fixture *fixture;
    int64_t width;
    void *a, *b, *c, *staged; /* each has room for width x width floats */
} matrices;

typedef struct {
    zf_device *device;
    zf_op op;
} subject;

static void launch(const void *context, int64_t times) {
    const subject *it = context;
    zf_launch_now(it->device, &it->op, times);
}

/* Every type holds these exactly. They vary in many bits, since a card multiplies plainer numbers
 * with less power, and so faster. */
static float element_at(int64_t index, int64_t seed) {
    int64_t place = index % PERIOD;
    return (float)((place * place * seed + place * 17) % PERIOD - 125) / 256;
}

enum { A_SEED = 37, B_SEED = 101 };

static void fill(const matrices *all, void *matrix, zf_dtype type, int64_t seed) {
    float period[PERIOD];
    int64_t count = all->width * all->width;
    for (int64_t i = 0; i < PERIOD; i++)
        period[i] = element_at(i, seed);
    for (int64_t i = 0; i < count; i += PERIOD)
        zf_from_floats(zf_element(all->staged, type, i), type, period, zf_min(PERIOD, count - i));
    zf_upload_now(all->fixture->device, matrix, all->staged, count * zf_dtype_bytes(type));
}

static double expected_element(const zf_gemm_op *op, int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t i = 0; i < op->k; i++)
        sum += (double)element_at(op->transpose_a ? i * op->m + row : row * op->k + i, A_SEED) *
               element_at(op->transpose_b ? column * op->k + i : i * op->n + column, B_SEED);
    return sum;
}

/* Runs it once more, into zeros, and checks elements from the first to the last. */
static bool is_right(const matrices *all, const subject *it) {
    const zf_gemm_op *op = &it->op.as.gemm;
    int64_t count = op->m * op->n, bytes = count * zf_dtype_bytes(op->c_type);
    ZF_LAUNCH(it->device, zero, .to = op->c, .bytes = bytes);
    launch(it, 1);
    zf_download_now(it->device, all->staged, op->c, bytes);
    for (int64_t i = 0; i <= CHECKED_ELEMENTS; i++) {
        int64_t at = (count - 1) * i / CHECKED_ELEMENTS;
        double expected = expected_element(op, at / op->n, at % op->n);
        float found;
        zf_to_floats(&found, zf_element(all->staged, op->c_type, at), op->c_type, 1);
        if (!(fabs(found - expected) <= 0x1p-8 * fabs(expected) + 1e-3))
            return false;
    }
    return true;
}

/* As in training, a weight's gradient is kept in fp32. */
static zf_op gemm_op(const matrices *all, zf_dtype type, int64_t tokens, int64_t which) {
    bool is_weights = GEMMS[which].transpose_a;
    return (zf_op){.kind = ZF_OP_gemm,
                   .as.gemm = {.type = type,
                               .c_type = is_weights ? ZF_FP32 : type,
                               .m = is_weights ? all->width : tokens,
                               .n = all->width,
                               .k = is_weights ? tokens : all->width,
                               .a = all->a,
                               .b = all->b,
                               .transpose_a = is_weights,
                               .transpose_b = GEMMS[which].transpose_b,
                               .c = all->c}};
}

static void fail_if(bool is_wrong, zf_device *device, const char *words, json_t *row) {
    zf_error error;
    if (!device->check(device, &error))
        zf_row_fails(row, "%s", error.message);
    else if (is_wrong)
        zf_row_fails(row, "%s has wrong numbers", words);
}

static void time_layer(const matrices *all, zf_dtype type, int64_t tokens, json_t *row) {
    subject subjects[GEMM_COUNT];
    zf_timed_trial trials[GEMM_COUNT];
    for (int64_t i = 0; i < GEMM_COUNT; i++) {
        subjects[i] = (subject){all->fixture->device, gemm_op(all, type, tokens, i)};
        trials[i] = (zf_timed_trial){.run = launch, .context = &subjects[i]};
    }
    zf_time_trials(trials, GEMM_COUNT, all->fixture->request.seconds);
    for (int64_t i = 0; i < GEMM_COUNT && zf_row_is_ok(row); i++)
        fail_if(!is_right(all, &subjects[i]), all->fixture->device, GEMMS[i].words, row);
    double flops = 2 * (double)(tokens * all->width * all->width), seconds = 0;
    for (int64_t i = 0; i < GEMM_COUNT && zf_row_is_ok(row); i++) {
        zf_set_number(row, GEMMS[i].key, flops / trials[i].seconds);
        seconds += trials[i].seconds;
    }
    if (zf_row_is_ok(row))
        zf_set_number(row, "flops_per_second", GEMM_COUNT * flops / seconds);
}

static void time_type(const matrices *all, zf_dtype type, json_t *rows) {
    const char *name = zf_dtype_name(type);
    if (type == ZF_BF16 && !all->fixture->device->has_bf16) {
        zf_row_lacks(zf_add_row(rows, json_pack("{ss}", "precision", name)),
                     "the card has no bf16");
        return;
    }
    fill(all, all->a, type, A_SEED);
    fill(all, all->b, type, B_SEED);
    int64_t tokens = all->width;
    for (int i = 0; i < TOKEN_COUNTS; i++, tokens /= FEWER_TOKENS) {
        zf_console_progress(all->fixture->console,
                            (double)json_array_size(rows) / (3 * TOKEN_COUNTS),
                            "device: %s, %" PRId64 " tokens", name, tokens);
        time_layer(all, type, tokens,
                   zf_add_row(rows, json_pack("{ss sI}", "precision", name, "tokens", tokens)));
    }
}

static bool time_gemms(zf_fixture *fixture, int64_t width, json_t *rows, zf_error *error) {
    zf_buffers buffers = {.fixture = fixture};
    int64_t bytes = width * width * zf_dtype_bytes(ZF_FP32);
    matrices all = {.fixture = fixture, .width = width};
    all.a = zf_buffers_take(&buffers, bytes, false);
    all.b = zf_buffers_take(&buffers, bytes, false);
    all.c = zf_buffers_take(&buffers, bytes, false);
    all.staged = zf_buffers_take(&buffers, bytes, true);
    void *workspace = zf_buffers_take(&buffers, WORKSPACE_BYTES, false);
    bool has_room = zf_buffers_check(&buffers, error);
    if (has_room)
        fixture->device->lend_workspace(fixture->device, workspace, WORKSPACE_BYTES);
    for (zf_dtype type = ZF_FP32; has_room && type <= ZF_FP16; type++)
        time_type(&all, type, rows);
    zf_buffers_release(&buffers);
    return has_room;
}

static bool time_memory(zf_fixture *fixture, json_t *rows, zf_error *error) {
    zf_device *device = fixture->device;
    zf_buffers buffers = {.fixture = fixture};
    int64_t columns =
        zf_max(zf_fixture_size(fixture, LEAST_BYTES, device->card ? 0 : CACHES) / COLUMN_BYTES, 1);
    int64_t bytes = columns * COLUMN_BYTES;
    void *from = zf_buffers_take(&buffers, bytes, false),
         *to = zf_buffers_take(&buffers, bytes, false);
    void *staged = zf_buffers_take(&buffers, bytes, true);
    bool has_room = zf_buffers_check(&buffers, error);
    if (has_room) {
        subject it = {
            device,
            {.kind = ZF_OP_move_columns,
             .as.move_columns = {
                 .columns = columns, .column_bytes = COLUMN_BYTES, .from = from, .to = to}}};
        json_t *row = zf_add_row(rows, json_pack("{sI}", "size_bytes", bytes));
        zf_write_pattern(staged, bytes, 0);
        zf_upload_now(device, from, staged, bytes);
        double seconds = zf_time_trial((zf_timed_trial){.run = launch, .context = &it},
                                       fixture->request.seconds);
        zf_write_pattern(staged, bytes, 1);
        zf_download_now(device, staged, to, bytes);
        fail_if(!zf_holds_pattern(staged, bytes, 0), device, "a copy within the device", row);
        if (zf_row_is_ok(row))
            zf_set_number(row, "bytes_per_second", 2 * (double)bytes / seconds);
    }
    zf_buffers_release(&buffers);
    return has_room;
}

json_t *zf_measure_device(zf_fixture *fixture, zf_error *error) {
    int64_t width = fixture->request.width  ? fixture->request.width
                    : fixture->device->card ? CARD_WIDTH
                                            : CPU_WIDTH;
    json_t *document = zf_fixture_document(fixture, "device"), *products = json_array(),
           *memory = json_array();
    zf_set_members(document, "{sI so so}", "width", width, "products", products, "memory", memory);
    if (time_memory(fixture, memory, error) && time_gemms(fixture, width, products, error))
        return document;
    json_decref(document);
    return NULL;
}

void zf_print_device(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column products[] = {
        {"precision", "precision", ZF_SHOW_TEXT, NULL},
        {"tokens", "tokens", ZF_SHOW_INTEGER, NULL},
        {"forward_flops_per_second", "forward", ZF_SHOW_GIGA, "GFLOP/s of the layer's output"},
        {"input_gradient_flops_per_second", "input", ZF_SHOW_GIGA, "of its input's gradient"},
        {"weight_gradient_flops_per_second", "weight", ZF_SHOW_GIGA, "of its weight's, in fp32"},
        {"flops_per_second", "all", ZF_SHOW_GIGA, "of the three, one after another"},
    };
    static const zf_column memory[] = {
        {"size_bytes", "size", ZF_SHOW_BYTES, NULL},
        {"bytes_per_second", "memory", ZF_SHOW_GIGA, "GB/s read and written by a kernel that copies"},
    };
    // clang-format on
    double width = zf_number_at(document, "width");
    fprintf(stream, "The products of a %.0f x %.0f layer on %s\n", width, width,
            zf_device_words(document).text);
    zf_print_rows(stream, json_object_get(document, "products"), products, ZF_COUNT(products));
    zf_print_rows(stream, json_object_get(document, "memory"), memory, ZF_COUNT(memory));
}
