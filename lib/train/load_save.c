#include "train/load_save.h"

#include "layout/frozen.h"
#include "model/rope_table.h"

static void load_rope_table(zf_engine *engine) {
    float *table = engine->memory.at[ZF_STAGING];
    zf_rope_fill_tables(engine->shape, engine->job->seq_len, table);
    zf_upload(&engine->transfers, engine->memory.at[ZF_ROPE_TABLE], table,
              engine->layout.buffers[ZF_ROPE_TABLE].bytes);
    engine->device->drain(engine->device, ZF_COMPUTE_STREAM);
}

/* Some columns of a tensor, which are loaded or saved together. */
typedef struct {
    const zf_param *tensor;
    zf_range columns;
    const zf_piece *piece; /* NULL if they are frozen */
    void *values;          /* the pinned buffer that they go through */
    const zf_piece *next_piece;
} slice;

/* Moves `at`, which starts as {0}, through all of the model. */
static bool next_slice(const zf_engine *engine, slice *at) {
    const zf_params *params = &engine->layout.graph.params;
    const zf_param *tensor = at->tensor ? at->tensor : params->items;
    const zf_piece *piece = at->tensor ? at->next_piece : engine->layout.partition.pieces;
    int64_t first = at->columns.first + at->columns.count;
    if (first == tensor->columns)
        tensor++, first = 0;
    if (tensor == params->items + params->count)
        return false;
    if (tensor->is_frozen)
        *at = (slice){tensor, zf_shard_range(tensor->columns - first, zf_frozen_slice(tensor), 0),
                      NULL, engine->memory.at[ZF_FROZEN_STAGING], piece};
    else
        *at = (slice){
            tensor, {0, piece->size.columns}, piece, engine->memory.at[ZF_STAGING], piece + 1};
    at->columns.first = first;
    return true;
}

static void show_progress(const zf_engine *engine, const slice *at, zf_console *console,
                          const char *doing) {
    const zf_params *params = &engine->layout.graph.params;
    zf_console_progress(console, (double)(at->tensor - params->items) / (double)params->count,
                        "%s the model", doing);
}

typedef struct {
    zf_weights *weights;
    const slice *at;
} drawing;

static void draw_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const drawing *job = arguments;
    const slice *at = job->at;
    zf_error impossible;
    zf_weights_read(job->weights, at->tensor, at->columns.first + begin, end - begin,
                    (float *)at->values + begin * at->tensor->length, &impossible);
}

/* Drawing billions of random weights would take one thread minutes. */
static bool read_slice(zf_engine *engine, zf_weights *weights, const slice *at, zf_error *error) {
    if (engine->job->model.pretrained)
        return zf_weights_read(weights, at->tensor, at->columns.first, at->columns.count,
                               at->values, error);
    zf_pool_submit(engine->pool, ZF_HOST_LANE,
                   (zf_work){draw_columns, at->columns.count, zf_grain(at->tensor->length)},
                   &(drawing){weights, at}, sizeof(drawing));
    zf_pool_await(engine->pool, zf_pool_ticket(engine->pool, ZF_HOST_LANE));
    return true;
}

static bool load_slices(zf_engine *engine, zf_weights *weights, zf_digester *digester,
                        zf_console *console, zf_error *error) {
    if (zf_rope_tables_width(engine->shape) > 0)
        load_rope_table(engine);
    for (slice at = {0}; next_slice(engine, &at);) {
        show_progress(engine, &at, console, "loading");
        if (!zf_engine_check(engine, error) || !read_slice(engine, weights, &at, error))
            return false;
        if (digester && zf_weights_are_stored(weights, at.tensor))
            zf_digest_add(digester, at.values,
                          at.columns.count * at.tensor->length * (int64_t)sizeof(float));
        if (at.piece)
            zf_zenflow_load(engine->optimizer, at.piece, at.values);
        else
            zf_frozen_load(engine->frozen, at.tensor, at.columns);
    }
    return true;
}

bool zf_load_model(zf_engine *engine, zf_weights *weights, zf_digest *digest, zf_console *console,
                   zf_error *error) {
    zf_weights_set_precision(weights, engine->type);
    zf_digester *digester = digest ? zf_digest_start() : NULL;
    bool loaded = load_slices(engine, weights, digester, console, error);
    if (digest)
        *digest = zf_digest_finish(digester);
    zf_console_clear(console);
    return loaded && zf_engine_check(engine, error);
}

/* A best model is saved in the middle of the run, as the device has just evaluated it. */
static void fetch_slice(zf_engine *engine, slice *at) {
    if (at->piece && engine->job->keep == ZF_BEST_MODEL) {
        at->values = engine->memory.at[ZF_EVALUATED_PIECE];
        zf_weight_store_save(engine->weights, at->piece, at->values);
    } else if (at->piece) {
        zf_zenflow_save(engine->optimizer, at->piece, at->values);
    } else {
        zf_frozen_save(engine->frozen, at->tensor, at->columns);
    }
}

static bool next_saved_slice(const zf_engine *engine, slice *at) {
    while (next_slice(engine, at))
        if (zf_is_saved(&engine->job->model, at->tensor))
            return true;
    return false;
}

bool zf_save_model(zf_engine *engine, const zf_weights *source, const char *folder,
                   zf_console *console, zf_error *error) {
    if (!folder) { /* this rank only takes part in the all-gathers, if there are any */
        bool gathers = engine->layout.weight_placement != ZF_RESIDENT_WEIGHTS;
        for (slice at = {0}; gathers && next_saved_slice(engine, &at);)
            fetch_slice(engine, &at);
        return zf_engine_check(engine, error);
    }
    zf_weights_writer *writer =
        zf_weights_writer_open(folder, &engine->job->model, source, engine->type, error);
    if (!writer)
        return false;
    for (slice at = {0}; next_saved_slice(engine, &at);) {
        show_progress(engine, &at, console, "saving");
        fetch_slice(engine, &at);
        if (!zf_engine_check(engine, error) ||
            !zf_weights_write(writer, at.tensor, at.columns.count, at.values, error)) {
            zf_weights_writer_discard(writer);
            return false;
        }
    }
    zf_console_clear(console);
    return zf_weights_writer_commit(writer, error);
}
