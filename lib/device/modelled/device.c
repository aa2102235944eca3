/* A wait covers only an event that has been recorded, so when work is issued it is already known
 * when it will end. The device is therefore a timetable, and has no threads. Only the caller ever
 * sleeps, until a time in that table, so oversleeping delays nothing that has been queued. */
#include "device/modelled/device.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/memory.h"
#include "machine/catalog.h"

struct zf_event {
    zf_event *next;
    double seconds; /* NAN until it is recorded */
};

typedef struct {
    double start, end;
} span;

/* One direction of the link. It carries one copy at a time, whichever streams they are on. */
typedef struct {
    span *copies; /* in order, and only those that are not over */
    int64_t count, capacity;
} copy_engine;

typedef struct {
    zf_device device;
    const zf_host *host;
    zf_modelled_gpu gpu;
    int64_t allocated_bytes;
    double ends[ZF_STREAM_COUNT]; /* when each will have done all that it was given */
    copy_engine uploads, downloads;
    zf_event *events;
} modelled_device;

static modelled_device *modelled(zf_device *device) {
    return (modelled_device *)device;
}

static double now(zf_device *device) {
    const double *clock = modelled(device)->gpu.clock_seconds;
    return clock ? *clock : zf_clock_seconds();
}

static void sleep_until(zf_device *device, double seconds) {
    double *clock = modelled(device)->gpu.clock_seconds;
    if (clock) {
        *clock = fmax(*clock, seconds);
        return;
    }
    double padded = seconds + 1e-8; /* so that rounding never wakes it early */
    struct timespec until = {(time_t)padded, (long)(fmod(padded, 1) * 1e9)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

static void *allocate(zf_device *device, int64_t bytes, bool pinned) {
    modelled_device *self = modelled(device);
    if (pinned)
        return zf_host_allocate(self->host, bytes);
    if (bytes > self->gpu.memory_bytes - self->allocated_bytes)
        return NULL;
    void *addresses = mmap(NULL, (size_t)bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (addresses == MAP_FAILED)
        return NULL;
    self->allocated_bytes += bytes;
    return addresses;
}

static void release(zf_device *device, void *memory, int64_t bytes, bool pinned) {
    if (pinned) {
        zf_host_release(modelled(device)->host, memory, bytes);
    } else {
        munmap(memory, (size_t)bytes);
        modelled(device)->allocated_bytes -= bytes;
    }
}

static zf_card_memory measure_memory(zf_device *device) {
    int64_t total = modelled(device)->gpu.memory_bytes;
    return (zf_card_memory){total - modelled(device)->allocated_bytes, total};
}

static void lend_workspace(zf_device *device, void *memory, int64_t bytes) {
    (void)device, (void)memory, (void)bytes;
}

/* When the stream could start something that it is given now. */
static double ready_at(zf_device *device, zf_stream stream) {
    return fmax(modelled(device)->ends[stream], now(device));
}

static bool fuses_attention(zf_device *device, zf_attention_needs needs) {
    return zf_attention_can_fuse(modelled(device)->gpu.kernels.capability, needs.type,
                                 needs.head_size);
}

static void launch(zf_device *device, const zf_op *op) {
    modelled_device *self = modelled(device);
    self->ends[ZF_COMPUTE_STREAM] =
        ready_at(device, ZF_COMPUTE_STREAM) + zf_cost_of(op, &self->gpu.kernels).seconds;
}

static void forget_until(copy_engine *engine, double seconds) {
    int64_t over = 0;
    while (over < engine->count && engine->copies[over].end <= seconds)
        over++;
    engine->count -= over;
    if (over > 0)
        memmove(engine->copies, engine->copies + over, (size_t)engine->count * sizeof(span));
}

/* Takes the first gap from `start` on that is long enough, and returns when the copy ends. */
static double reserve(copy_engine *engine, double start, double seconds) {
    int64_t at = 0;
    for (; at < engine->count && engine->copies[at].start < start + seconds; at++)
        start = fmax(start, engine->copies[at].end);
    ZF_GROW(engine->copies, engine->capacity, engine->count + 1);
    memmove(engine->copies + at + 1, engine->copies + at,
            (size_t)(engine->count++ - at) * sizeof(span));
    engine->copies[at] = (span){start, start + seconds};
    return start + seconds;
}

static void copy(zf_device *device, copy_engine *engine, zf_stream stream, int64_t bytes) {
    const zf_modelled_gpu *gpu = &modelled(device)->gpu;
    double seconds = gpu->kernels.launch_seconds + (double)bytes / gpu->link_bytes_per_second;
    forget_until(engine, now(device));
    modelled(device)->ends[stream] = reserve(engine, ready_at(device, stream), seconds);
}

static void upload(zf_device *device, zf_stream stream, void *to, const void *from, int64_t bytes) {
    (void)to, (void)from;
    copy(device, &modelled(device)->uploads, stream, bytes);
}

static void download(zf_device *device, zf_stream stream, void *to, const void *from,
                     int64_t bytes) {
    (void)to, (void)from;
    copy(device, &modelled(device)->downloads, stream, bytes);
}

static zf_event *new_event(zf_device *device) {
    zf_event *event = ZF_NEW(zf_event, 1);
    *event = (zf_event){modelled(device)->events, NAN};
    return modelled(device)->events = event;
}

static void record(zf_device *device, zf_stream stream, zf_event *event) {
    event->seconds = ready_at(device, stream);
}

static double time_of(const zf_event *event) {
    ZF_REQUIRE(!isnan(event->seconds));
    return event->seconds;
}

static void wait_for(zf_device *device, zf_stream stream, const zf_event *event) {
    modelled(device)->ends[stream] = fmax(modelled(device)->ends[stream], time_of(event));
}

static bool has_happened(zf_device *device, const zf_event *event) {
    return time_of(event) <= now(device);
}

static double seconds_between(zf_device *device, const zf_event *from, const zf_event *to) {
    ZF_REQUIRE(has_happened(device, from) && has_happened(device, to));
    return to->seconds - from->seconds;
}

static void await(zf_device *device, const zf_event *event) {
    sleep_until(device, time_of(event));
}

static void drain(zf_device *device, zf_stream stream) {
    sleep_until(device, modelled(device)->ends[stream]);
}

static void enter_phase(zf_device *device, const char *name) {
    (void)device, (void)name;
}

static bool check(zf_device *device, zf_error *error) {
    (void)device, (void)error;
    return true;
}

static void close_device(zf_device *device) {
    modelled_device *self = modelled(device);
    while (self->events) {
        zf_event *event = self->events;
        self->events = event->next;
        free(event);
    }
    free(self->uploads.copies);
    free(self->downloads.copies);
    free(self);
}

zf_device *zf_modelled_device_open(const zf_host *host, zf_modelled_gpu gpu) {
    modelled_device *opened = ZF_NEW(modelled_device, 1);
    opened->host = host;
    opened->gpu = gpu;
    opened->device = (zf_device){.name = "modelled",
                                 .card = gpu.card,
                                 .has_bf16 = true,
                                 .allocate = allocate,
                                 .release = release,
                                 .measure_memory = measure_memory,
                                 .lend_workspace = lend_workspace,
                                 .fuses_attention = fuses_attention,
                                 .launch = launch,
                                 .upload = upload,
                                 .download = download,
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
                                 .close = close_device};
    return &opened->device;
}
