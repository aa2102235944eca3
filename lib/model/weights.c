#include "model/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "model/adapter.h"
#include "model/reorder.h"

enum { MEAN_CHUNK_COLUMNS = 64 };

struct zf_weights {
    const zf_model *model;
    uint64_t seed;
    zf_dtype precision;
    zf_inventory inventory; /* empty unless the model is pretrained */
};

zf_weights *zf_weights_open(const zf_model *model, uint64_t seed, zf_console *console,
                            zf_error *error) {
    zf_weights *weights = ZF_NEW(zf_weights, 1);
    *weights = (zf_weights){.model = model, .seed = seed, .precision = ZF_FP32};
    if (!model->pretrained || zf_inventory_open(&weights->inventory, model, console, error))
        return weights;
    zf_weights_close(weights);
    return NULL;
}

void zf_weights_close(zf_weights *weights) {
    if (weights)
        zf_inventory_close(&weights->inventory);
    free(weights);
}

zf_digest zf_weights_fingerprint(const zf_weights *weights) {
    return weights->inventory.fingerprint;
}

const zf_inventory *zf_weights_inventory(const zf_weights *weights) {
    return weights && weights->model->pretrained ? &weights->inventory : NULL;
}

static int64_t carried_bytes(const zf_weights *weights, zf_dtype type) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < weights->inventory.count; i++)
        if (weights->inventory.items[i].use == ZF_CARRIED)
            bytes += zf_carried_bytes(&weights->inventory.items[i], type);
    return bytes;
}

void zf_weights_complete(const zf_weights *weights, zf_model *model, zf_dtype type) {
    memcpy(model->shape.layer_scales, weights->inventory.layer_scales,
           sizeof model->shape.layer_scales);
    model->carried_bytes = model->tuning.lora.rank > 0 ? 0 : carried_bytes(weights, type);
}

void zf_weights_set_precision(zf_weights *weights, zf_dtype type) {
    weights->precision = type;
}

/* From 0 to below 1. */
static float draw_fraction(zf_random *random) {
    return (float)(zf_random_next(random) >> 40) * 0x1p-24F;
}

/* Each column has a random sequence of its own, so it is the same however it is asked for. */
static void draw_column(const zf_weights *weights, const zf_param *tensor, int64_t column,
                        float *values) {
    zf_random random =
        zf_random_start(weights->seed, (uint64_t)(tensor->offset + column * tensor->length));
    float mean = (float)tensor->mean;
    float deviation = column == tensor->padding_column ? 0 : (float)tensor->deviation;
    float bound = 1 / sqrtf((float)tensor->length); /* of A, which is uniform, as in PEFT */
    for (int64_t i = 0; i < tensor->length; i++)
        values[i] = tensor->role == ZF_LORA_A     ? bound * (2 * draw_fraction(&random) - 1)
                    : tensor->kind == ZF_LOG_RATE ? logf(0.01F + 15.99F * draw_fraction(&random))
                                                  : mean + deviation * zf_random_normal(&random);
}

/* A band of the file's rows is a short stretch of every column. `stride` is that of `values`. */
static bool read_transposed(const zf_stored *place, const zf_slab *slab, int64_t first_column,
                            int64_t columns, float *values, int64_t stride, zf_error *error) {
    int64_t width = slab->own.columns, length = slab->own.length;
    float *band = ZF_NEW(float, zf_min(ZF_TRANSPOSE_TILE, length) * width);
    bool read = true;
    for (int64_t row = 0; read && row < length; row += ZF_TRANSPOSE_TILE) {
        int64_t rows = zf_min(ZF_TRANSPOSE_TILE, length - row);
        read = zf_stored_read(place, slab->first + row * width, rows * width, band, error);
        zf_transpose(values + row, stride, band + first_column, width, rows, columns, ZF_FP32);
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

static bool check_range(const zf_weights *weights, const zf_stored *place, const float *values,
                        int64_t count, zf_error *error) {
    float limit = overflow_at[weights->precision];
    if (are_below(values, count, limit))
        return true;
    while (fabsf(*values) < limit)
        values++;
    if (isfinite(*values))
        return zf_refuse(error,
                         "%s: %s holds %g, which is too large for %s; train with --precision %s",
                         place->file->path, place->tensor->name, (double)*values,
                         zf_dtype_name(weights->precision),
                         weights->precision == ZF_FP16 ? "bf16 or fp32" : "fp32");
    return zf_refuse(
        error,
        "%s: %s holds %s, so the weights are not finite; the file is damaged, or the run "
        "that saved it had diverged",
        place->file->path, place->tensor->name, isnan(*values) ? "NaN" : "infinity");
}

/* With the mean of the stored rows, a new token's logit is the mean of the others', so the model
 * predicts almost as it did. */
static bool fill_with_mean(const zf_stored *place, int64_t stored, int64_t length, int64_t columns,
                           float *values, zf_error *error) {
    double *sums = ZF_NEW(double, length);
    float *chunk = ZF_NEW(float, zf_min(MEAN_CHUNK_COLUMNS, stored) * length);
    bool read = true;
    for (int64_t first = 0; read && first < stored; first += MEAN_CHUNK_COLUMNS) {
        int64_t count = zf_min(MEAN_CHUNK_COLUMNS, stored - first);
        read = zf_stored_read(place, first * length, count * length, chunk, error);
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

static bool read_columns(const zf_weights *weights, const zf_stored *place, const zf_slab *slab,
                         int64_t first_column, int64_t columns, float *values, zf_error *error) {
    const zf_param *tensor = &slab->own;
    int64_t stored = tensor->columns - (tensor->is_by_token ? weights->model->new_tokens : 0);
    int64_t old = zf_max(0, zf_min(columns, stored - first_column)), length = tensor->length;
    return zf_stored_read(place, slab->first + first_column * length, old * length, values,
                          error) &&
           (old == columns ||
            fill_with_mean(place, stored, length, columns - old, values + old * length, error));
}

/* What the slab has of the tensor's columns from `first_column` on. */
static bool read_slab(const zf_weights *weights, const zf_param *tensor, const zf_slab *slab,
                      int64_t first_column, int64_t columns, float *values, zf_error *error) {
    int64_t first = zf_max(first_column, slab->column), stride = tensor->length;
    int64_t count = zf_min(first_column + columns, slab->column + slab->own.columns) - first;
    if (count <= 0)
        return true;
    zf_stored place = zf_inventory_find(&weights->inventory, &slab->own);
    ZF_REQUIRE(place.tensor && (tensor->transposed || slab->own.length == stride));
    values += (first - first_column) * stride + slab->output;
    first -= slab->column;
    bool read = tensor->transposed != place.is_mxfp4
                    ? read_transposed(&place, slab, first, count, values, stride, error)
                    : read_columns(weights, &place, slab, first, count, values, error);
    for (int64_t i = 0; read && i < count; i++)
        read = check_range(weights, &place, values + i * stride, slab->own.length, error);
    return read;
}

/* A token that the adapter has no row for starts from the base's. */
static bool read_token_rows(zf_weights *weights, const zf_param *rows, int64_t first_column,
                            int64_t columns, float *values, zf_error *error) {
    const zf_model *model = weights->model;
    const zf_param *table = rows - rows->distance;
    bool read = true;
    for (int64_t i = 0; read && i < columns; i++, values += rows->length) {
        int64_t id = json_integer_value(
            json_array_get(model->tuning.lora.tokens, (size_t)(first_column + i)));
        int64_t row = model->adapter ? zf_adapter_token_row(model->adapter, table, id) : -1;
        zf_stored place = row < 0 ? (zf_stored){0} : zf_inventory_find(&weights->inventory, rows);
        read = row < 0 ? zf_weights_read(weights, table, id, 1, values, error)
                       : zf_stored_read(&place, row * rows->length, rows->length, values, error) &&
                             check_range(weights, &place, values, rows->length, error);
    }
    return read;
}

bool zf_weights_are_stored(const zf_weights *weights, const zf_param *tensor) {
    if (tensor->role != ZF_BASE)
        return weights->model->adapter != NULL;
    return weights->model->pretrained && !tensor->is_new &&
           (!tensor->may_be_new || zf_inventory_find(&weights->inventory, tensor).tensor);
}

zf_dtype zf_weights_stored_type(const zf_weights *weights) {
    const zf_param *matrix = weights->inventory.params.items;
    while (matrix->kind != ZF_MATRIX)
        matrix++;
    zf_stored place = zf_inventory_find(&weights->inventory, matrix);
    ZF_REQUIRE(place.tensor);
    return place.scales ? ZF_BF16 : place.tensor->type;
}

static void deinterleave(const zf_param *tensor, int64_t columns, float *values) {
    float *copy = ZF_NEW(float, tensor->length);
    for (int64_t i = 0; i < columns; i++, values += tensor->length) {
        memcpy(copy, values, (size_t)tensor->length * sizeof *copy);
        zf_interleave(tensor, values, copy, ZF_FP32, false);
    }
    free(copy);
}

bool zf_weights_read(zf_weights *weights, const zf_param *tensor, int64_t first_column,
                     int64_t columns, float *values, zf_error *error) {
    ZF_REQUIRE(first_column >= 0 && columns >= 0 && first_column + columns <= tensor->columns);
    if (tensor->role == ZF_TOKEN_ROWS)
        return read_token_rows(weights, tensor, first_column, columns, values, error);
    if (!zf_weights_are_stored(weights, tensor)) {
        for (int64_t i = 0; i < columns; i++)
            draw_column(weights, tensor, first_column + i, values + i * tensor->length);
        return true;
    }
    bool is_stacked = zf_inventory_stacks(&weights->inventory, tensor), read = true;
    for (int64_t i = 0; read && i < zf_slab_count(tensor, is_stacked); i++) {
        zf_slab slab = zf_slab_of(&weights->model->shape, tensor, is_stacked, i);
        read = read_slab(weights, tensor, &slab, first_column, columns, values, error);
    }
    if (tensor->in_files.parts > 0)
        deinterleave(tensor, columns, values);
    return read;
}
