#include "train/supply.h"

#include <stdlib.h>

#include "base/memory.h"
#include "optim/residence.h"
#include "train/block.h"

struct zf_supply {
    zf_engine *engine;
    int64_t tokens;
    bool has_backward;
    zf_event *copied; /* follows the one input that may be on its way */

    int64_t *route; /* the units whose weights a pass reads, in order */
    int64_t forward_length, length;
    int64_t embedding_units, head_units; /* the second with the final norm */
};

static int64_t add_units(zf_supply *supply, zf_role role) {
    const zf_partition *partition = &supply->engine->layout.partition;
    int64_t before = supply->length;
    for (int64_t i = 0; i < partition->unit_count; i++)
        if (zf_unit_role(&partition->units[i]) == role)
            supply->route[supply->length++] = i;
    return supply->length - before;
}

/* An embedding's backward reads no weights. */
static void plan_route(zf_supply *supply) {
    const zf_shape *shape = supply->engine->shape;
    supply->route = ZF_NEW(int64_t, 2 * supply->engine->layout.partition.unit_count);
    supply->embedding_units = add_units(supply, ZF_TOKEN_EMBEDDING);
    supply->embedding_units += add_units(supply, ZF_POSITION_EMBEDDING);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        supply->route[supply->length++] = supply->embedding_units + layer;
    supply->head_units =
        add_units(supply, zf_shape_shares_head(shape) ? ZF_TOKEN_EMBEDDING : ZF_HEAD);
    supply->head_units += add_units(supply, ZF_FINAL_NORM);
    supply->forward_length = supply->length;
    for (int64_t layer = shape->layers - 1; layer >= 0; layer--)
        supply->route[supply->length++] = supply->embedding_units + layer;
}

zf_supply *zf_supply_new(zf_engine *engine) {
    zf_supply *supply = ZF_NEW(zf_supply, 1);
    *supply = (zf_supply){.engine = engine, .copied = engine->device->new_event(engine->device)};
    plan_route(supply);
    return supply;
}

void zf_supply_free(zf_supply *supply) {
    if (supply)
        free(supply->route);
    free(supply);
}

static void fetch_weights(zf_supply *supply, int64_t units) {
    for (int64_t i = 0; i < units; i++)
        zf_fetch_next(supply->engine->offload);
}

/* The device has two rooms for residuals. The last block's input is never turned out of its. */
static bool is_parked(const zf_supply *supply, int64_t layer) {
    const zf_engine *engine = supply->engine;
    return engine->job->strategy.offload_activations && supply->has_backward && layer >= 0 &&
           layer < engine->shape->layers - 1;
}

typedef enum { PARK, FETCH } direction;

static void copy_input(zf_supply *supply, int64_t layer, direction way) {
    zf_engine *engine = supply->engine;
    int64_t width = engine->shape->hidden;
    int64_t bytes = supply->tokens * width * zf_dtype_bytes(engine->type);
    void *room = zf_residual(engine, layer, &(zf_batch){0});
    void *parked =
        zf_row_at(engine, ZF_OFFLOADED_INPUTS, layer * engine->layout.pass_tokens, width);
    if (way == PARK)
        zf_start_download(&engine->transfers, parked, room, bytes, supply->copied);
    else
        zf_start_upload(&engine->transfers, room, parked, bytes, supply->copied);
}

void zf_supply_begin(zf_supply *supply, const zf_batch *pass, bool has_backward) {
    supply->tokens = pass->tokens;
    supply->has_backward = has_backward;
    zf_fetch_along(supply->engine->offload, supply->route,
                   has_backward ? supply->length : supply->forward_length);
    fetch_weights(supply, supply->embedding_units);
}

/* A block writes its output over the input of the one before. */
void zf_supply_forward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer - 1))
        zf_stall_until(&supply->engine->transfers, supply->copied, ZF_STALL_DOWNLOAD);
    if (is_parked(supply, layer))
        copy_input(supply, layer, PARK);
    fetch_weights(supply, layer < supply->engine->shape->layers ? 1 : supply->head_units);
}

void zf_supply_backward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer))
        zf_stall_until(&supply->engine->transfers, supply->copied, ZF_STALL_UPLOAD);
    if (is_parked(supply, layer - 1))
        copy_input(supply, layer - 1, FETCH);
    fetch_weights(supply, 1);
}
