#include "bench/measure/operands.h"

#include "base/memory.h"
#include "base/random.h"
#include "bench/measure/timing.h"

enum {
    PERIOD = 4099, /* a prime, so that neighbouring rows differ */
    STAGED_ELEMENTS = 64 * PERIOD,
};

/* A prime beyond any limit, so that its multiples meet every index before they repeat. */
static const int64_t scatter = 2654435761;

void *zf_operand_room(zf_operands *operands, zf_dtype type, int64_t count) {
    return zf_buffers_take(&operands->buffers, zf_multiply(count, zf_dtype_bytes(type)), false);
}

static void *take_input(zf_operands *operands, zf_dtype type, int64_t count) {
    if (!operands->staging)
        operands->staging =
            zf_buffers_take(&operands->buffers, STAGED_ELEMENTS * zf_dtype_bytes(ZF_FP32), true);
    return zf_operand_room(operands, type, count);
}

static void fill(const zf_operands *operands, void *to, zf_dtype type, int64_t count) {
    zf_device *device = operands->buffers.fixture->device;
    zf_random random = zf_random_start((uint64_t)operands->buffers.count, 0);
    float period[PERIOD];
    for (int64_t i = 0; i < PERIOD; i++)
        period[i] = zf_random_normal(&random);
    for (int64_t at = 0; at < zf_min(count, STAGED_ELEMENTS); at += PERIOD)
        zf_from_floats(zf_element(operands->staging, type, at), type, period, PERIOD);
    for (int64_t at = 0; at < count; at += STAGED_ELEMENTS)
        device->upload(device, ZF_COMPUTE_STREAM, zf_element(to, type, at), operands->staging,
                       zf_min(STAGED_ELEMENTS, count - at) * zf_dtype_bytes(type));
    device->drain(device, ZF_COMPUTE_STREAM);
}

void *zf_operand_random(zf_operands *operands, zf_dtype type, int64_t count) {
    void *elements = take_input(operands, type, count);
    if (elements)
        fill(operands, elements, type, count);
    return elements;
}

void *zf_operand_used_up(zf_operands *operands, zf_dtype type, int64_t count) {
    ZF_REQUIRE(!operands->to_restore[1]);
    operands->restored_type = type;
    operands->restored_count = count;
    return operands->to_restore[operands->to_restore[0] ? 1 : 0] =
               take_input(operands, type, count);
}

int32_t *zf_operand_indices_from(zf_operands *operands, int64_t count, int64_t least,
                                 int64_t limit) {
    int64_t range = limit - least;
    int32_t *indices = take_input(operands, ZF_FP32, count), *staged = operands->staging;
    for (int64_t at = 0; indices && at < count; at += STAGED_ELEMENTS) {
        int64_t part = zf_min(STAGED_ELEMENTS, count - at);
        for (int64_t i = 0; i < part; i++)
            staged[i] = (int32_t)(least + (at + i) % range * scatter % range);
        zf_upload_now(operands->buffers.fixture->device, indices + at, staged,
                      part * (int64_t)sizeof *staged);
    }
    return indices;
}

int32_t *zf_operand_positions(zf_operands *operands, const int32_t *lengths, int64_t records,
                              int64_t *tokens) {
    *tokens = 0;
    for (int64_t i = 0; i < records; i++)
        *tokens += lengths[i];
    int64_t bytes = *tokens * (int64_t)sizeof(int32_t);
    int32_t *staged = zf_buffers_take(&operands->buffers, bytes, true);
    int32_t *positions = zf_buffers_take(&operands->buffers, bytes, false);
    if (!staged || !positions)
        return NULL;
    for (int64_t i = 0, token = 0; i < records; i++)
        for (int32_t position = 0; position < lengths[i]; position++)
            staged[token++] = position;
    zf_upload_now(operands->buffers.fixture->device, positions, staged, bytes);
    return positions;
}

typedef struct {
    const zf_operands *operands;
    const zf_op *op;
} subject;

static void launch(const void *context, int64_t times) {
    const subject *it = context;
    zf_launch_now(it->operands->buffers.fixture->device, it->op, times);
}

static void restore(const void *context) {
    const zf_operands *operands = ((const subject *)context)->operands;
    for (int64_t i = 0; i < ZF_COUNT(operands->to_restore) && operands->to_restore[i]; i++)
        fill(operands, operands->to_restore[i], operands->restored_type, operands->restored_count);
}

bool zf_time_op(zf_operands *operands, const zf_op *op, double seconds, double *seconds_each,
                zf_error *error) {
    zf_fixture *fixture = operands->buffers.fixture;
    bool has_room = zf_buffers_check(&operands->buffers, error);
    if (has_room)
        *seconds_each =
            zf_time_trial((zf_timed_trial){.run = launch,
                                           .restore = operands->to_restore[0] ? restore : NULL,
                                           .context = &(subject){operands, op}},
                          seconds);
    zf_buffers_release(&operands->buffers);
    *operands = (zf_operands){.buffers.fixture = fixture};
    return has_room && fixture->device->check(fixture->device, error);
}
