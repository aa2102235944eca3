#include "device/cpu/device.h"

#include <stdlib.h>

#include "base/memory.h"
#include "device/cpu/kernels.h"

struct zf_event {
    zf_event *next;
    zf_ticket ticket; /* of no jobs, until it is recorded */
    double seconds;
};

typedef struct {
    zf_device device;
    const zf_host *host;
    zf_pool *pool;
    zf_cpu_dispatch *work_of, *norm_sums;
    zf_cpu_copier *copy_work;
    zf_event *events;
} cpu_device;

static cpu_device *cpu(zf_device *device) {
    return (cpu_device *)device;
}

zf_lane zf_cpu_lane(zf_stream stream) {
    static const zf_lane lanes[] = {[ZF_COMPUTE_STREAM] = ZF_COMPUTE_LANE,
                                    [ZF_DOWNLOAD_STREAM] = ZF_DOWNLOAD_LANE,
                                    [ZF_UPLOAD_STREAM] = ZF_UPLOAD_LANE,
                                    [ZF_COLLECTIVE_STREAM] = ZF_COLLECTIVE_LANE};
    return lanes[stream];
}

static void *allocate(zf_device *device, int64_t bytes, bool pinned) {
    (void)pinned;
    return zf_host_allocate(cpu(device)->host, bytes);
}

static void release(zf_device *device, void *memory, int64_t bytes, bool pinned) {
    (void)pinned;
    zf_host_release(cpu(device)->host, memory, bytes);
}

static zf_card_memory measure_memory(zf_device *device) {
    (void)device;
    return (zf_card_memory){0};
}

/* Each thread has its own. */
static void lend_workspace(zf_device *device, void *memory, int64_t bytes) {
    (void)device, (void)memory, (void)bytes;
}

static void submit(zf_device *device, zf_cpu_dispatch *work_of, zf_op op) {
    if (op.kind == ZF_OP_gemm)
        op.as.gemm.threads = zf_pool_threads(cpu(device)->pool);
    zf_pool_submit(cpu(device)->pool, ZF_COMPUTE_LANE, work_of(&op), &op.as, sizeof op.as);
}

static void submit_attention(zf_device *device, const zf_op *op) {
    const int32_t *lengths = op->as.attention.lengths;
    zf_cpu_attention_job job = {.op = op->as.attention_backward};
    for (int i = 0; i < op->as.attention.sequences; i++) {
        job.starts[i + 1] = job.starts[i] + lengths[i];
        int place = i;
        for (; place > 0 && lengths[job.order[place - 1]] < lengths[i]; place--)
            job.order[place] = job.order[place - 1];
        job.order[place] = (uint8_t)i;
    }
    zf_pool_submit(cpu(device)->pool, ZF_COMPUTE_LANE, cpu(device)->work_of(op), &job, sizeof job);
    for (int of_q = 0; op->kind == ZF_OP_attention_backward && job.op.rope_table && of_q <= 1;
         of_q++)
        submit(device, cpu(device)->work_of,
               (zf_op){ZF_OP_rope, .as.rope = zf_rope_backward(&job.op, of_q)});
}

static void launch(zf_device *device, const zf_op *op) {
    if (op->kind == ZF_OP_attention || op->kind == ZF_OP_attention_backward)
        submit_attention(device, op);
    else
        submit(device, cpu(device)->work_of, *op);
    if (op->kind == ZF_OP_norm_backward)
        submit(device, cpu(device)->norm_sums, *op);
}

static void copy(zf_device *device, zf_stream stream, void *to, const void *from, int64_t bytes) {
    zf_cpu_copy ends = {to, from, bytes};
    zf_pool_submit(cpu(device)->pool, zf_cpu_lane(stream), cpu(device)->copy_work(&ends), &ends,
                   sizeof ends);
}

static zf_event *new_event(zf_device *device) {
    zf_event *event = ZF_NEW(zf_event, 1);
    event->next = cpu(device)->events;
    return cpu(device)->events = event;
}

static void record(zf_device *device, zf_stream stream, zf_event *event) {
    zf_pool_stamp(cpu(device)->pool, zf_cpu_lane(stream), &event->seconds);
    event->ticket = zf_pool_ticket(cpu(device)->pool, zf_cpu_lane(stream));
}

/* CUDA lets a wait on an event with no record pass at once. Here it is caught. */
static zf_ticket latest_record(const zf_event *event) {
    ZF_REQUIRE(event->ticket.jobs > 0);
    return event->ticket;
}

static void wait_for(zf_device *device, zf_stream stream, const zf_event *event) {
    zf_pool_hold(cpu(device)->pool, zf_cpu_lane(stream), latest_record(event));
}

static bool has_happened(zf_device *device, const zf_event *event) {
    return zf_pool_has_reached(cpu(device)->pool, latest_record(event));
}

static double seconds_between(zf_device *device, const zf_event *from, const zf_event *to) {
    ZF_REQUIRE(has_happened(device, from) && has_happened(device, to));
    return to->seconds - from->seconds;
}

static void await(zf_device *device, const zf_event *event) {
    zf_pool_await(cpu(device)->pool, latest_record(event));
}

static void drain(zf_device *device, zf_stream stream) {
    zf_pool_await(cpu(device)->pool, zf_pool_ticket(cpu(device)->pool, zf_cpu_lane(stream)));
}

static void enter_phase(zf_device *device, const char *name) {
    (void)device, (void)name;
}

/* Once its memory is allocated, nothing on this device can fail. */
static bool check(zf_device *device, zf_error *error) {
    (void)device, (void)error;
    return true;
}

static void close_device(zf_device *device) {
    for (zf_stream stream = ZF_COMPUTE_STREAM; stream <= ZF_COLLECTIVE_STREAM; stream++)
        drain(device, stream);
    for (zf_event *event = cpu(device)->events, *next; event; event = next) {
        next = event->next;
        free(event);
    }
    free(device);
}

zf_device *zf_cpu_device_open(const zf_host *host, zf_pool *pool, zf_isa isa) {
    cpu_device *opened = ZF_NEW(cpu_device, 1);
    *opened = (cpu_device){
        .device = {.name = "cpu",
                   .has_bf16 = true,
                   .allocate = allocate,
                   .release = release,
                   .measure_memory = measure_memory,
                   .lend_workspace = lend_workspace,
                   .launch = launch,
                   .upload = copy,
                   .download = copy,
                   .new_event = new_event,
                   .new_timed_event = new_event,
                   .record = record,
                   .wait = wait_for,
                   .has_happened = has_happened,
                   .seconds_between = seconds_between,
                   .await = await,
                   .drain = drain,
                   .enter_phase = enter_phase,
                   .check = check,
                   .close = close_device},
        .host = host,
        .pool = pool,
        .work_of = ZF_SIMD_FOR(isa, zf_cpu_work),
        .norm_sums = ZF_SIMD_FOR(isa, zf_cpu_norm_sums),
        .copy_work = ZF_SIMD_FOR(isa, zf_cpu_copy_work),
    };
    return &opened->device;
}
