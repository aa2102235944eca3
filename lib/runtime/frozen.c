/* An image that is not resident (see layout/frozen.h) reaches its place on the device like this:
 *
 *     sharded                 all-gather
 *     streamed, one rank      upload
 *     streamed, several       upload this rank's run, and all-gather in place
 *
 * All of it runs beside the compute stream, which is at work on the layer in the other place. */
#include "runtime/frozen.h"

#include <stdlib.h>

#include "base/memory.h"
#include "layout/frozen.h"
#include "runtime/quantize.h"

enum { NO_LAYER = -2 };

typedef struct {
    int64_t layer;
    bool is_on_its_way;
    zf_event *arrived;
} place;

struct zf_frozen_store {
    const zf_sharding *sharding;
    const zf_graph *graph;
    bool is_streamed;
    zf_frozen_map map;
    zf_pool *pool;
    place places[2];
    int64_t expanded_layer;
};

zf_frozen_store *zf_frozen_store_new(const zf_sharding *sharding, zf_pool *pool) {
    const zf_layout *layout = sharding->layout;
    zf_frozen_store *store = ZF_NEW(zf_frozen_store, 1);
    *store = (zf_frozen_store){sharding,
                               &layout->graph,
                               layout->weight_placement == ZF_STREAMED_WEIGHTS,
                               .map = zf_map_frozen(layout),
                               .pool = pool,
                               .expanded_layer = NO_LAYER};
    for (int i = 0; i < 2; i++)
        store->places[i] = (place){NO_LAYER, false, sharding->device->new_event(sharding->device)};
    return store;
}

void zf_frozen_store_free(zf_frozen_store *store) {
    if (store)
        zf_frozen_map_free(&store->map);
    free(store);
}

/* Where things are */

static char *bytes_at(const zf_frozen_store *store, zf_buffer_id id, int64_t offset) {
    return (char *)store->sharding->memory->at[id] + offset;
}

void *zf_frozen_locate(const zf_frozen_store *store, const zf_param *param) {
    return bytes_at(store, ZF_FROZEN_WEIGHTS,
                    store->map.offsets_bytes[param - store->graph->params.items]);
}

static zf_nf4_matrix nf4_of(const zf_frozen_store *store, const zf_param *param) {
    int64_t offset = store->map.nf4_offsets_bytes[param - store->graph->params.items];
    zf_interleaving order = param->transposed ? param->in_files : (zf_interleaving){0};
    return (zf_nf4_matrix){param->columns, param->length,
                           bytes_at(store, ZF_FROZEN_WEIGHTS, offset), order.parts, order.run};
}

static place *place_of(zf_frozen_store *store, int64_t layer) {
    return &store->places[(layer + 1) % 2];
}

/* This rank's run of an image: in its place on the device, and where it is kept. */
static char *placed_shard(const zf_frozen_store *store, zf_frozen_image image) {
    return bytes_at(store, ZF_FROZEN_WEIGHTS,
                    image.offset_bytes + store->sharding->index * image.shard_bytes);
}

static char *kept_shard(const zf_frozen_store *store, zf_frozen_image image) {
    return bytes_at(store, ZF_FROZEN_SHARD, image.shard_offset_bytes);
}

/* Acquire */

static void start_fetch(zf_frozen_store *store, int64_t layer) {
    const zf_sharding *sharding = store->sharding;
    zf_frozen_image image = store->map.images[layer + 1];
    place *to = place_of(store, layer);
    if (image.shard_bytes == 0 || to->layer == layer)
        return;
    ZF_REQUIRE(!to->is_on_its_way);
    *to = (place){layer, true, to->arrived};
    const char *own = kept_shard(store, image);
    if (store->is_streamed) {
        zf_start_upload(sharding->transfers, placed_shard(store, image), own, image.shard_bytes,
                        to->arrived);
        own = placed_shard(store, image);
    }
    if (sharding->count == 1)
        return;
    if (store->is_streamed)
        sharding->device->wait(sharding->device, ZF_COLLECTIVE_STREAM, to->arrived);
    zf_start_collective(
        sharding,
        (zf_collective){ZF_ALL_GATHER, bytes_at(store, ZF_FROZEN_WEIGHTS, image.offset_bytes), own,
                        image.shard_bytes / zf_dtype_bytes(sharding->type), .type = sharding->type},
        to->arrived);
}

void zf_frozen_expand(const zf_frozen_store *store, const zf_param *param, zf_range columns) {
    if (param->is_nf4)
        ZF_LAUNCH(store->sharding->device, dequantize, store->sharding->type, nf4_of(store, param),
                  zf_frozen_locate(store, param), param->stride, columns.first, columns.count);
}

static void expand(zf_frozen_store *store, int64_t layer) {
    for (int64_t i = 0; i < zf_graph_layer(store->graph, layer)->param_count; i++) {
        const zf_param *param = zf_layer_param(store->graph, layer, i);
        if (param->experts.count == 0)
            zf_frozen_expand(store, param, (zf_range){0, param->columns});
        if (param->is_nf4)
            store->expanded_layer = layer;
    }
}

void zf_frozen_acquire(zf_frozen_store *store, int64_t layer, int64_t next) {
    place *own = place_of(store, layer);
    start_fetch(store, layer);
    if (own->is_on_its_way)
        zf_stall_until(store->sharding->transfers, own->arrived,
                       store->sharding->count > 1 ? ZF_STALL_COLLECTIVES : ZF_STALL_UPLOAD);
    own->is_on_its_way = false;
    start_fetch(store, next);
    if (store->expanded_layer != layer)
        expand(store, layer);
}

/* Load and save */

/* Between ZF_FROZEN_STAGING and the parameter's place. A copy has no stride, so interleaved columns
 * go through ZF_SCRATCH_MEMORY, which is idle between steps and has room for a layer's widest row.
 */
static void copy_columns(const zf_frozen_store *store, const zf_param *param, zf_range columns,
                         bool is_upload) {
    const zf_sharding *sharding = store->sharding;
    int64_t size = zf_dtype_bytes(sharding->type);
    int64_t bytes = param->length * size, stride = param->stride * size;
    bool is_dense = stride == bytes;
    int64_t most =
        is_dense ? columns.count : sharding->layout->buffers[ZF_SCRATCH_MEMORY].bytes / bytes;
    for (int64_t done = 0; done < columns.count; done += most) {
        int64_t count = zf_min(most, columns.count - done);
        char *host = bytes_at(store, ZF_FROZEN_STAGING, done * bytes);
        char *placed = (char *)zf_frozen_locate(store, param) + (columns.first + done) * stride;
        char *dense = is_dense ? placed : bytes_at(store, ZF_SCRATCH_MEMORY, 0);
        if (is_upload)
            zf_upload(sharding->transfers, dense, host, count * bytes);
        if (!is_dense)
            ZF_LAUNCH(sharding->device, move_columns, .columns = count, .column_bytes = bytes,
                      .from = is_upload ? dense : placed, .to = is_upload ? placed : dense,
                      .from_stride_bytes = is_upload ? bytes : stride,
                      .to_stride_bytes = is_upload ? stride : bytes);
        if (!is_upload)
            zf_download(sharding->transfers, host, dense, count * bytes);
    }
}

static bool ends_image(const zf_frozen_store *store, const zf_param *param, zf_range columns) {
    const zf_layer *layer = zf_graph_layer(store->graph, param->layer);
    const zf_param *end = store->graph->params.items + layer->first_param + layer->param_count;
    for (const zf_param *later = param + 1; later < end; later++)
        if (later->is_frozen)
            return false;
    return columns.first + columns.count == param->columns;
}

/* An image is put together in its place, and this rank's run is taken from there. */
static void keep_shard(zf_frozen_store *store, int64_t layer) {
    zf_frozen_image image = store->map.images[layer + 1];
    if (image.shard_bytes == 0)
        return;
    if (store->is_streamed)
        zf_download(store->sharding->transfers, kept_shard(store, image),
                    placed_shard(store, image), image.shard_bytes);
    else
        ZF_LAUNCH(store->sharding->device, move_columns,
                  .columns = image.shard_bytes / ZF_FROZEN_ALIGNMENT_BYTES,
                  .column_bytes = ZF_FROZEN_ALIGNMENT_BYTES, .from = placed_shard(store, image),
                  .to = kept_shard(store, image));
    place_of(store, layer)->layer = layer;
}

/* The whole matrix is in ZF_FROZEN_STAGING, and its NF4 form is made behind it. */
static void upload_nf4(const zf_frozen_store *store, const zf_param *param, float *values) {
    zf_quantize_op op = {values, nf4_of(store, param)};
    op.to.bytes = values + param->columns * param->length;
    zf_pool_submit(store->pool, ZF_HOST_LANE, ZF_SIMD_FOR(zf_best_isa(), zf_quantize)(&op), &op,
                   sizeof op);
    zf_pool_await(store->pool, zf_pool_ticket(store->pool, ZF_HOST_LANE));
    zf_upload(store->sharding->transfers, nf4_of(store, param).bytes, op.to.bytes,
              zf_nf4_bytes(param->columns, param->length));
}

void zf_frozen_load(zf_frozen_store *store, const zf_param *param, zf_range columns) {
    zf_device *device = store->sharding->device;
    float *values = store->sharding->memory->at[ZF_FROZEN_STAGING];
    if (param->is_nf4) {
        upload_nf4(store, param, values);
    } else {
        zf_from_floats(values, store->sharding->type, values, columns.count * param->length);
        copy_columns(store, param, columns, true);
    }
    if (ends_image(store, param, columns))
        keep_shard(store, param->layer);
    device->drain(device, ZF_COMPUTE_STREAM);
}

void zf_frozen_save(zf_frozen_store *store, const zf_param *param, zf_range columns) {
    zf_device *device = store->sharding->device;
    zf_frozen_acquire(store, param->layer, param->layer);
    if (param->experts.count > 0)
        zf_frozen_expand(store, param, columns);
    copy_columns(store, param, columns, false);
    device->drain(device, ZF_COMPUTE_STREAM);
}
