#include "train/supply.h"

#include "base/memory.h"
#include "train/block.h"

struct zf_supply {
    zf_engine *engine;
    int64_t tokens;
    bool has_backward;
    zf_event *copied; /* follows the one input that may be on its way */
};

zf_supply *zf_supply_new(zf_engine *engine) {
    zf_device *device = engine->device;
    zf_supply *supply = ZF_NEW(zf_supply, 1);
    *supply = (zf_supply){.engine = engine, .copied = device->new_event(device)};
    return supply;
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
    void *parked = zf_row_at(engine, ZF_PARKED_INPUTS, layer * engine->layout.pass_tokens, width);
    if (way == PARK)
        zf_link_download(&engine->link, parked, room, bytes, supply->copied);
    else
        zf_link_upload(&engine->link, room, parked, bytes, supply->copied);
}

void zf_supply_begin(zf_supply *supply, const zf_batch *pass, bool has_backward) {
    supply->tokens = pass->tokens;
    supply->has_backward = has_backward;
}

/* A block writes its output over the input of the one before. */
void zf_supply_forward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer - 1))
        zf_link_stall_until(&supply->engine->link, supply->copied, ZF_STALL_DOWNLOAD);
    if (is_parked(supply, layer))
        copy_input(supply, layer, PARK);
}

void zf_supply_backward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer))
        zf_link_stall_until(&supply->engine->link, supply->copied, ZF_STALL_UPLOAD);
    if (is_parked(supply, layer - 1))
        copy_input(supply, layer - 1, FETCH);
}
