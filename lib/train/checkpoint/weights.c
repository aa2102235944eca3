#include "train/checkpoint/weights.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "optim/column_state.h"
#include "train/checkpoint/array_file.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_file.h"

/* What a column's weights follow from, where the checkpoint has it. */
static const zf_array_id cold_arrays[] = {ZF_MASTER_ARRAY, ZF_REMAINDERS_ARRAY,
                                          ZF_FIRST_MOMENTS_ARRAY, ZF_SECOND_MOMENTS_ARRAY,
                                          ZF_HEADERS_ARRAY};

struct zf_checkpoint_weights {
    json_t *manifest;
    zf_job job; /* only what decides the arrays, and Adam's epsilon */
    zf_array_file *files[ZF_ARRAY_COUNT];
};

static bool read_settings(const json_t *settings, zf_job *job, zf_error *error) {
    const json_t *precision = json_object_get(settings, "precision");
    const json_t *epsilon = json_object_get(settings, "eps");
    bool is_compact = zf_value_is(json_object_get(settings, "optimizer_state"), "compact");
    if (!json_is_number(epsilon) || !precision ||
        !zf_value_is(precision, is_compact ? "bf16|fp16" : "bf16|fp16|fp32"))
        return zf_refuse(error, "its manifest.json lacks the run's precision or eps");
    while (!zf_value_is(precision, zf_dtype_name(job->precision)))
        job->precision++;
    job->adamw.epsilon = json_number_value(epsilon);
    job->strategy.optimizer_state = is_compact ? ZF_COMPACT_STATE : ZF_FP32_STATE;
    zf_offload_read(json_object_get(settings, "offload"), &job->strategy);
    return true;
}

static bool open_file(zf_checkpoint_weights *self, const char *folder, zf_array_id id,
                      zf_error *error) {
    zf_array array = zf_snapshot_array(&self->job, id);
    return !zf_arrays_include(self->manifest, array) ||
           (self->files[id] = zf_array_file_open(folder, self->manifest, array, error));
}

zf_checkpoint_weights *zf_checkpoint_weights_open(const char *folder, zf_console *console,
                                                  zf_error *error) {
    zf_checkpoint_weights *self = ZF_NEW(zf_checkpoint_weights, 1);
    self->manifest = zf_manifest_read(folder, &(bool){false}, error);
    const json_t *run = zf_run_complete(json_object_get(self->manifest, "run"));
    bool is_open =
        self->manifest &&
        (read_settings(json_object_get(run, "settings"), &self->job, error) ||
         zf_fail_in(error, "%s", folder)) &&
        zf_arrays_verify(folder, json_object_get(self->manifest, "files"), console, error) &&
        open_file(self, folder, ZF_SIDES_ARRAY, error) &&
        open_file(self, folder, ZF_HOT_MASTER_ARRAY, error);
    for (int64_t i = 0; is_open && i < ZF_COUNT(cold_arrays); i++)
        is_open = open_file(self, folder, cold_arrays[i], error);
    if (is_open)
        return self;
    zf_checkpoint_weights_close(self);
    return NULL;
}

void zf_checkpoint_weights_close(zf_checkpoint_weights *self) {
    if (!self)
        return;
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++)
        zf_array_file_close(self->files[id]);
    json_decref(self->manifest);
    free(self);
}

const json_t *zf_checkpoint_weights_run(const zf_checkpoint_weights *self) {
    return json_object_get(self->manifest, "run");
}

bool zf_checkpoint_weights_has(const zf_checkpoint_weights *self, const zf_param *tensor) {
    return zf_array_file_has(self->files[ZF_MASTER_ARRAY], tensor);
}

static bool read_cold(zf_checkpoint_weights *self, const zf_param *tensor, zf_range columns,
                      float *values, zf_error *error) {
    void *rows[ZF_ARRAY_COUNT] = {0};
    int64_t bytes[ZF_ARRAY_COUNT];
    bool read = true;
    for (int64_t i = 0; read && i < ZF_COUNT(cold_arrays); i++) {
        zf_array_id id = cold_arrays[i];
        bytes[id] = zf_array_row_bytes(zf_snapshot_array(&self->job, id), tensor);
        rows[id] = self->files[id] ? ZF_NEW(char, bytes[id]) : NULL;
        read = !rows[id] ||
               zf_array_file_seek(self->files[id], tensor, tensor->columns, columns.first, error);
    }
    zf_column_header none = {0};
    zf_column_state column = {self->job.precision,
                              tensor->length,
                              {rows[ZF_MASTER_ARRAY], rows[ZF_REMAINDERS_ARRAY],
                               rows[ZF_FIRST_MOMENTS_ARRAY], rows[ZF_SECOND_MOMENTS_ARRAY]},
                              rows[ZF_HEADERS_ARRAY] ? rows[ZF_HEADERS_ARRAY] : &none};
    for (int64_t i = 0; read && i < columns.count; i++) {
        for (zf_array_id id = 0; read && id < ZF_ARRAY_COUNT; id++)
            read = !rows[id] || zf_array_file_read(self->files[id], rows[id], bytes[id], error);
        if (read)
            zf_decode_plane(column, ZF_MASTER_PLANE, (float)self->job.adamw.epsilon,
                            values + i * tensor->length);
    }
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++)
        free(rows[id]);
    return read;
}

static int64_t count_hot(const float *sides, int64_t columns) {
    int64_t hot = 0;
    for (int64_t column = 0; column < columns; column++)
        hot += zf_side_is_hot(sides[column]);
    return hot;
}

/* Beside compact state, the hot columns have a file of their own. */
static bool read_hot(zf_checkpoint_weights *self, const zf_param *tensor, zf_range columns,
                     float *values, zf_error *error) {
    zf_array_file *hot = self->files[ZF_HOT_MASTER_ARRAY], *listing = self->files[ZF_SIDES_ARRAY];
    float *sides = ZF_NEW(float, tensor->columns);
    bool read =
        zf_array_file_seek(listing, tensor, tensor->columns, 0, error) &&
        zf_array_file_read(listing, sides, tensor->columns * (int64_t)sizeof *sides, error) &&
        zf_array_file_seek(hot, tensor, count_hot(sides, tensor->columns),
                           count_hot(sides, columns.first), error);
    for (int64_t i = 0; read && i < columns.count; i++)
        read = !zf_side_is_hot(sides[columns.first + i]) ||
               zf_array_file_read(hot, values + i * tensor->length,
                                  tensor->length * (int64_t)sizeof *values, error);
    free(sides);
    return read;
}

bool zf_checkpoint_weights_read(zf_checkpoint_weights *self, const zf_param *tensor,
                                int64_t first_column, int64_t columns, float *values,
                                zf_error *error) {
    zf_range wanted = {first_column, columns};
    return read_cold(self, tensor, wanted, values, error) &&
           (!self->files[ZF_HOT_MASTER_ARRAY] || read_hot(self, tensor, wanted, values, error));
}
