#include "train/supply.h"

#include "base/memory.h"
#include "train/block.h"

struct zf_supply {
    zf_engine *engine;
    int64_t tokens;
    bool has_backward;

    zf_event *reached; /* by the compute stream */
    zf_event *copied;  /* follows the one input that may be on its way */
};

zf_supply *zf_supply_new(zf_engine *engine) {
    zf_device *device = engine->device;
    zf_supply *supply = ZF_NEW(zf_supply, 1);
    *supply = (zf_supply){.engine = engine,
                          .reached = device->new_event(device),
                          .copied = device->new_event(device)};
    return supply;
}

/* The device has two rooms for residuals. The last block's input is never turned out of its. */
static bool is_parked(const zf_supply *supply, int64_t layer) {
    const zf_engine *engine = supply->engine;
    return engine->job->strategy.offload_activations && supply->has_backward && layer >= 0 &&
           layer < engine->shape->layers - 1;
}

/* Parks a block's input, or brings it back, once the compute stream has got this far. */
static void copy_input(zf_supply *supply, int64_t layer, zf_stream stream) {
    zf_engine *engine = supply->engine;
    zf_device *device = engine->device;
    int64_t width = engine->shape->hidden;
    int64_t bytes = supply->tokens * width * zf_dtype_bytes(engine->type);
    void *room = zf_residual(engine, layer, &(zf_batch){0});
    void *parked = zf_row_at(engine, ZF_PARKED_INPUTS, layer * engine->layout.pass_tokens, width);
    device->record(device, ZF_COMPUTE_STREAM, supply->reached);
    device->wait(device, stream, supply->reached);
    if (stream == ZF_DOWNLOAD_STREAM) {
        device->download(device, stream, parked, room, bytes);
        engine->link.traffic.d2h_bytes += bytes;
    } else {
        device->upload(device, stream, room, parked, bytes);
        engine->link.traffic.h2d_bytes += bytes;
    }
    device->record(device, stream, supply->copied);
}

static void stall_until(zf_engine *engine, const zf_event *event, zf_stall_cause cause) {
    zf_stalls_start(&engine->link.stalls);
    engine->device->wait(engine->device, ZF_COMPUTE_STREAM, event);
    zf_stalls_blame(&engine->link.stalls, cause);
}

void zf_supply_begin(zf_supply *supply, const zf_batch *pass, bool has_backward) {
    supply->tokens = pass->tokens;
    supply->has_backward = has_backward;
}

/* A block writes its output over the input of the one before. */
void zf_supply_forward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer - 1))
        stall_until(supply->engine, supply->copied, ZF_STALL_DOWNLOAD);
    if (is_parked(supply, layer))
        copy_input(supply, layer, ZF_DOWNLOAD_STREAM);
}

void zf_supply_backward(zf_supply *supply, int64_t layer) {
    if (is_parked(supply, layer))
        stall_until(supply->engine, supply->copied, ZF_STALL_UPLOAD);
    if (is_parked(supply, layer - 1))
        copy_input(supply, layer - 1, ZF_UPLOAD_STREAM);
}
