#include "train/load_save.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

static void load_rope_table(zf_engine *engine) {
    int64_t half = engine->shape->head_size / 2;
    float *frequencies = ZF_NEW(float, half), *table = engine->memory.at[ZF_STAGING];
    zf_shape_rope_frequencies(engine->shape, frequencies);
    for (int64_t position = 0; position < engine->job->seq_len; position++) {
        for (int64_t i = 0; i < half; i++) {
            float angle = (float)position * frequencies[i];
            table[2 * position * half + i] = cosf(angle);
            table[(2 * position + 1) * half + i] = sinf(angle);
        }
    }
    free(frequencies);
    zf_upload(&engine->transfers, engine->memory.at[ZF_ROPE_TABLE], table,
              engine->layout.buffers[ZF_ROPE_TABLE].bytes);
    engine->device->drain(engine->device, ZF_COMPUTE_STREAM);
}

static void show_progress(const zf_engine *engine, const zf_piece *piece, zf_console *console,
                          const char *doing) {
    double total = (double)engine->layout.partition.total.parameters;
    zf_console_progress(console, (double)piece->start.parameters / total, "%s the model", doing);
}

typedef struct {
    zf_weights *weights;
    const zf_piece *piece;
    float *values;
} drawing;

static void draw_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const drawing *job = arguments;
    zf_error impossible;
    zf_weights_read(job->weights, job->piece->tensor, job->piece->first_column + begin, end - begin,
                    job->values + begin * job->piece->length, &impossible);
}

/* Drawing billions of random weights would take one thread minutes. */
static bool read_piece(zf_engine *engine, zf_weights *weights, const zf_piece *piece, float *values,
                       zf_error *error) {
    if (engine->job->model.pretrained)
        return zf_weights_read(weights, piece->tensor, piece->first_column, piece->size.columns,
                               values, error);
    zf_pool_submit(engine->pool, ZF_HOST_LANE,
                   (zf_work){draw_columns, piece->size.columns, zf_grain(piece->length)},
                   &(drawing){weights, piece, values}, sizeof(drawing));
    zf_pool_await(engine->pool, zf_pool_ticket(engine->pool, ZF_HOST_LANE));
    return true;
}

static bool load_pieces(zf_engine *engine, zf_weights *weights, zf_digester *digester,
                        zf_console *console, zf_error *error) {
    const zf_partition *partition = &engine->layout.partition;
    float *values = engine->memory.at[ZF_STAGING];
    if (engine->shape->positions == ZF_ROTARY_POSITIONS)
        load_rope_table(engine);
    for (int64_t i = 0; i < partition->piece_count; i++) {
        const zf_piece *piece = &partition->pieces[i];
        show_progress(engine, piece, console, "loading");
        if (!zf_engine_check(engine, error) || !read_piece(engine, weights, piece, values, error))
            return false;
        if (engine->job->model.pretrained && !piece->tensor->is_new)
            zf_digest_add(digester, values, piece->size.parameters * (int64_t)sizeof *values);
        zf_zenflow_load(engine->optimizer, piece, values);
    }
    return true;
}

bool zf_load_model(zf_engine *engine, zf_weights *weights, zf_digest *digest, zf_console *console,
                   zf_error *error) {
    zf_weights_set_precision(weights, engine->type);
    zf_digester *digester = zf_digest_start();
    bool loaded = load_pieces(engine, weights, digester, console, error);
    *digest = zf_digest_finish(digester);
    zf_console_clear(console);
    return loaded && zf_engine_check(engine, error);
}

bool zf_save_model(zf_engine *engine, const char *folder, zf_console *console, zf_error *error) {
    const zf_partition *partition = &engine->layout.partition;
    void *values = engine->memory.at[ZF_STAGING];
    if (!folder) { /* this rank only takes part in the all-gathers, if there are any */
        bool gathers = engine->layout.weight_placement != ZF_RESIDENT_WEIGHTS;
        for (int64_t i = 0; gathers && i < partition->piece_count; i++)
            zf_zenflow_save(engine->optimizer, &partition->pieces[i], values);
        return zf_engine_check(engine, error);
    }
    zf_weights_writer *writer = zf_weights_writer_open(folder, engine->shape, engine->type, error);
    if (!writer)
        return false;
    for (int64_t i = 0; i < partition->piece_count; i++) {
        const zf_piece *piece = &partition->pieces[i];
        show_progress(engine, piece, console, "saving");
        zf_zenflow_save(engine->optimizer, piece, values);
        if (!zf_engine_check(engine, error) ||
            !zf_weights_write(writer, piece->tensor, piece->size.columns, values, error)) {
            zf_weights_writer_discard(writer);
            return false;
        }
    }
    zf_console_clear(console);
    return zf_weights_writer_commit(writer, error);
}
