/* Streams are queues, which run in the calling thread as ZF_STANDIN_ORDER says. A stream that meets
 * a wait runs the other stream up to that mark and no further, so a missing wait shows. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "runtime.h"

enum { MOST_STREAMS = 256 };

typedef struct work {
    struct work *next;
    double issued_seconds;
    const standin_mark *awaited; /* one of these three is set */
    standin_mark *placed;
    void (*run)(void *);
    alignas(16) char arguments[];
} work;

struct CUstream_st {
    bool alive;
    work *first, *last;
    double seconds;
};

static struct CUstream_st streams[MOST_STREAMS];
static unsigned stream_count;
static int64_t pending;
static standin_mark *marks;

static struct {
    int64_t eager, seed;
    zf_random random;
} order = {.eager = -1, .seed = -1};

static void read_order(void) {
    static const standin_setting settings[] = {
        {"lazy", NULL}, {"eager", &order.eager}, {"random", &order.seed}, {0}};
    standin_read_settings("ZF_STANDIN_ORDER", settings);
    order.random = zf_random_start((uint64_t)order.seed, (uint64_t)order.eager);
}

unsigned standin_draw(unsigned limit) {
    return (unsigned)zf_random_below(&order.random, limit);
}

static void not_before(cudaStream_t stream, double seconds) {
    if (stream->seconds < seconds)
        stream->seconds = seconds;
}

/* Closing device memory can take longer than a kernel, so it stays open until the host goes on. */
static bool memory_is_open;

static void return_to_host(void) {
    if (memory_is_open)
        standin_open_memory(memory_is_open = false);
}

static void run_first(cudaStream_t stream);

static void run_until(const standin_mark *mark) {
    while (!mark->reached)
        run_first(mark->stream);
}

static void run_first(cudaStream_t stream) {
    work *w = stream->first;
    stream->first = w->next;
    not_before(stream, w->issued_seconds);
    if (w->awaited) {
        run_until(w->awaited);
        not_before(stream, w->awaited->seconds);
    } else if (w->placed) {
        w->placed->reached = true;
        w->placed->seconds = stream->seconds;
    } else if (standin_state() == cudaSuccess) {
        double start = zf_clock_seconds();
        if (!memory_is_open)
            standin_open_memory(memory_is_open = true);
        w->run(w->arguments);
        stream->seconds += zf_clock_seconds() - start;
    }
    pending -= w->run != NULL;
    free(w);
}

static void run_all(cudaStream_t stream) {
    while (stream->first)
        run_first(stream);
    return_to_host();
}

void standin_reach(const standin_mark *mark) {
    run_until(mark);
    return_to_host();
}

static void run_as_ordered(void) {
    if (order.eager >= 0 && order.eager < stream_count)
        run_all(&streams[order.eager]);
    if (order.seed >= 0 && standin_draw(8) == 0) {
        cudaStream_t stream = &streams[standin_draw(stream_count)];
        for (unsigned left = 1U << standin_draw(8); left > 0 && stream->first; left--)
            run_first(stream);
        return_to_host();
    }
}

static void check_stream(cudaStream_t stream) {
    if (!stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
        standin_stop("work goes to a default stream, which no event orders");
    if (!standin_overlap(stream, 1, streams, sizeof streams) || !stream->alive)
        standin_stop("a stream is used that was destroyed, or never created");
}

static void issue(cudaStream_t stream, const work *head, const void *arguments, size_t bytes) {
    check_stream(stream);
    work *w = malloc(sizeof *w + bytes);
    *w = *head;
    w->issued_seconds = zf_clock_seconds();
    if (bytes > 0)
        memcpy(w->arguments, arguments, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = w;
    stream->last = w;
    run_as_ordered();
}

void standin_enqueue(cudaStream_t stream, void (*run)(void *), const void *arguments,
                     size_t bytes) {
    pending++;
    issue(stream, &(work){.run = run}, arguments, bytes);
}

standin_mark *standin_place_mark(cudaStream_t stream) {
    standin_mark *mark = malloc(sizeof *mark);
    *mark = (standin_mark){.stream = stream, .older = marks};
    marks = mark;
    issue(stream, &(work){.placed = mark}, NULL, 0);
    return mark;
}

void standin_wait_for_mark(cudaStream_t stream, const standin_mark *mark) {
    issue(stream, &(work){.awaited = mark}, NULL, 0);
}

bool standin_work_is_pending(void) {
    return pending > 0 && standin_state() == cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    STANDIN_ENTER();
    if (flags & ~(unsigned)cudaStreamNonBlocking)
        return STANDIN_REFUSE(cudaErrorInvalidValue, "%#x are not a stream's flags", flags);
    if (stream_count == MOST_STREAMS)
        standin_stop("more than %d streams are created", MOST_STREAMS);
    if (stream_count == 0)
        read_order();
    *pStream = &streams[stream_count++];
    (*pStream)->alive = true;
    standin_count.live++;
    return cudaSuccess;
}

/* It returns at once, and what was queued still runs. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    check_stream(stream);
    stream->alive = false;
    standin_count.live--;
    return standin_state();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    check_stream(stream);
    run_all(stream);
    STANDIN_ENTER();
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    standin_interrupt();
    for (unsigned i = 0; i < stream_count; i++)
        run_all(&streams[i]);
    STANDIN_ENTER();
    return cudaSuccess;
}
