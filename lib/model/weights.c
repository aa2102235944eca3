#include "model/weights.h"

#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "model/transpose.h"
#include "model/weight_files.h"

enum { MEAN_CHUNK_COLUMNS = 64 };

struct zf_weights {
    const zf_model *model;
    uint64_t seed;
    zf_dtype precision;
    zf_shape stored_shape; /* the model's, without its new tokens */
    zf_weight_files files; /* empty unless the model is pretrained */
};

zf_weights *zf_weights_open(const zf_model *model, uint64_t seed, zf_console *console,
                            zf_error *error) {
    zf_weights *weights = ZF_NEW(zf_weights, 1);
    *weights = (zf_weights){
        .model = model, .seed = seed, .precision = ZF_FP32, .stored_shape = model->shape};
    weights->stored_shape.vocab -= model->new_tokens;
    if (!model->pretrained || zf_weight_files_open(&weights->files, model->folder,
                                                   &weights->stored_shape, console, error))
        return weights;
    zf_weights_close(weights);
    return NULL;
}

void zf_weights_close(zf_weights *weights) {
    if (weights)
        zf_weight_files_close(&weights->files);
    free(weights);
}

void zf_weights_set_precision(zf_weights *weights, zf_dtype type) {
    weights->precision = type;
}

/* Each column has a random sequence of its own, so it is the same however it is asked for. */
static void draw_column(const zf_weights *weights, const zf_param *tensor, int64_t column,
                        float *values) {
    zf_random random =
        zf_random_start(weights->seed, (uint64_t)(tensor->offset + column * tensor->length));
    float mean = tensor->kind == ZF_GAIN ? 1 : 0;
    float deviation = column == tensor->padding_column ? 0 : (float)tensor->deviation;
    for (int64_t i = 0; i < tensor->length; i++)
        values[i] = mean + deviation * zf_random_normal(&random);
}

/* A band of the file's rows is a short stretch of every column. */
static bool read_transposed(zf_weight_place place, const zf_param *tensor, int64_t first_column,
                            int64_t columns, float *values, zf_error *error) {
    int64_t width = tensor->columns;
    float *band = ZF_NEW(float, zf_min(ZF_TRANSPOSE_TILE, tensor->length) * width);
    bool read = true;
    for (int64_t row = 0; read && row < tensor->length; row += ZF_TRANSPOSE_TILE) {
        int64_t rows = zf_min(ZF_TRANSPOSE_TILE, tensor->length - row);
        read = zf_weight_place_read(place, row * width, rows * width, band, error);
        zf_transpose(values + row, tensor->length, band + first_column, width, rows, columns,
                     ZF_FP32);
    }
    free(band);
    return read;
}

/* The least magnitude that rounds to infinity. */
static const float overflow_at[] = {
    [ZF_FP32] = INFINITY, [ZF_BF16] = 0x1.ffp127F, [ZF_FP16] = 65520};

/* The inner loop has a fixed length and no branch, so that the compiler vectorizes it. */
static bool are_below(const float *values, int64_t count, float limit) {
    enum { BLOCK = 64 };
    int outside = 0;
    int64_t i = 0;
    for (; !outside && i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            outside += !(fabsf(values[i + j]) < limit);
    for (; !outside && i < count; i++)
        outside += !(fabsf(values[i]) < limit);
    return !outside;
}

static bool check_range(const zf_weights *weights, zf_weight_place place, const float *values,
                        int64_t count, zf_error *error) {
    float limit = overflow_at[weights->precision];
    if (are_below(values, count, limit))
        return true;
    while (fabsf(*values) < limit)
        values++;
    if (isfinite(*values))
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: %s holds %g, which is too large for %s; train with --precision %s",
                       place.file->path, place.stored->name, (double)*values,
                       zf_dtype_name(weights->precision),
                       weights->precision == ZF_FP16 ? "bf16 or fp32" : "fp32");
    return zf_fail(
        error, ZF_BAD_INPUT,
        "%s: %s holds %s, so the weights are not finite; the file is damaged, or the run "
        "that saved it had diverged",
        place.file->path, place.stored->name, isnan(*values) ? "NaN" : "infinity");
}

/* With the mean of the stored rows, a new token's logit is the mean of the others', so the model
 * predicts almost as it did. */
static bool fill_with_mean(zf_weight_place place, int64_t stored, int64_t length, int64_t columns,
                           float *values, zf_error *error) {
    double *sums = ZF_NEW(double, length);
    float *chunk = ZF_NEW(float, zf_min(MEAN_CHUNK_COLUMNS, stored) * length);
    bool read = true;
    for (int64_t first = 0; read && first < stored; first += MEAN_CHUNK_COLUMNS) {
        int64_t count = zf_min(MEAN_CHUNK_COLUMNS, stored - first);
        read = zf_weight_place_read(place, first * length, count * length, chunk, error);
        for (int64_t column = 0; column < count; column++)
            for (int64_t i = 0; i < length; i++)
                sums[i] += chunk[column * length + i];
    }
    for (int64_t i = 0; i < columns * length; i++)
        values[i] = (float)(sums[i % length] / (double)stored);
    free(chunk);
    free(sums);
    return read;
}

static bool read_columns(const zf_weights *weights, zf_weight_place place, const zf_param *tensor,
                         int64_t first_column, int64_t columns, float *values, zf_error *error) {
    int64_t stored = tensor->is_by_token ? weights->stored_shape.vocab : tensor->columns;
    int64_t old = zf_max(0, zf_min(columns, stored - first_column)), length = tensor->length;
    return zf_weight_place_read(place, first_column * length, old * length, values, error) &&
           (old == columns ||
            fill_with_mean(place, stored, length, columns - old, values + old * length, error));
}

bool zf_weights_read(zf_weights *weights, const zf_param *tensor, int64_t first_column,
                     int64_t columns, float *values, zf_error *error) {
    ZF_REQUIRE(first_column >= 0 && columns >= 0 && first_column + columns <= tensor->columns);
    if (!weights->model->pretrained || tensor->is_new) {
        for (int64_t i = 0; i < columns; i++)
            draw_column(weights, tensor, first_column + i, values + i * tensor->length);
        return true;
    }
    zf_weight_place place = zf_weight_files_find(&weights->files, tensor);
    ZF_REQUIRE(place.stored);
    bool read = tensor->transposed
                    ? read_transposed(place, tensor, first_column, columns, values, error)
                    : read_columns(weights, place, tensor, first_column, columns, values, error);
    return read && check_range(weights, place, values, columns * tensor->length, error);
}
