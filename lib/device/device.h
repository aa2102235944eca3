/* An asynchronous device with memory of its own. One thread issues all work.
 *
 * Work on a stream runs in order, and streams are ordered only by events. As in CUDA, a wait covers
 * the event's latest record at the time of the call, and an event must have one.
 *
 * The first failure is kept for `check`. From then on new work is dropped and every event counts as
 * having happened, so nothing hangs, but nothing that came from the device is to be trusted. */
#ifndef ZF_DEVICE_DEVICE_H
#define ZF_DEVICE_DEVICE_H

#include "base/error.h"
#include "graph/ops.h"

typedef enum {
    ZF_COMPUTE_STREAM,
    ZF_DOWNLOAD_STREAM,
    ZF_UPLOAD_STREAM,
    ZF_COLLECTIVE_STREAM
} zf_stream;
enum { ZF_STREAM_COUNT = ZF_COLLECTIVE_STREAM + 1 };

/* A card's memory as its driver counts it, which includes other processes'. */
typedef struct {
    int64_t free_bytes, total_bytes;
} zf_card_memory;

typedef struct zf_event zf_event;
/* What a model asks of attention, beyond its sizes. */
typedef struct {
    zf_dtype type;
    int64_t head_size;
    bool is_bidirectional, has_cap, has_sinks, has_dropout;
} zf_attention_needs;

typedef struct zf_device zf_device;

struct zf_device {
    const char *name; /* "cpu" or "cuda" */
    const char *card; /* "NVIDIA H100 PCIe"; NULL for a device that is no card */
    bool has_bf16;

    /* Device memory, or pinned host memory, which copies need. NULL if it cannot be had. */
    void *(*allocate)(zf_device *, int64_t bytes, bool pinned);
    void (*release)(zf_device *, void *memory, int64_t bytes, bool pinned);
    zf_card_memory (*measure_memory)(zf_device *); /* zeros if it is no card */

    /* Gives the matrix library device memory to use for as long as GEMMs are launched. */
    void (*lend_workspace)(zf_device *, void *memory, int64_t bytes);

    /* Whether such attention may be `fused`. A card first tries its fused
     * kernels against the batched path, in memory of its own, so ask before lending a workspace.
     * NULL for a device that has one way only. */
    bool (*fuses_attention)(zf_device *, zf_attention_needs needs);

    /* Operations run on the compute stream; a copy may run on any. */
    void (*launch)(zf_device *, const zf_op *);
    void (*upload)(zf_device *, zf_stream, void *to, const void *from, int64_t bytes);
    void (*download)(zf_device *, zf_stream, void *to, const void *from, int64_t bytes);

    /* An event lasts until the device is closed. Only timed ones, which cost a card more to record
     * and to wait for, may be given to `seconds_between`. */
    zf_event *(*new_event)(zf_device *);
    zf_event *(*new_timed_event)(zf_device *);
    void (*record)(zf_device *, zf_stream, zf_event *);
    void (*wait)(zf_device *, zf_stream, const zf_event *);
    bool (*has_happened)(zf_device *, const zf_event *);
    double (*seconds_between)(zf_device *, const zf_event *, const zf_event *); /* both happened */

    /* These two block the caller. */
    void (*await)(zf_device *, const zf_event *);
    void (*drain)(zf_device *, zf_stream);

    /* Names the work that is issued from now on, for a profiler. NULL ends the last phase. */
    void (*enter_phase)(zf_device *, const char *name);

    /* False if anything has failed. It vouches only for work that the caller has waited for. */
    bool (*check)(zf_device *, zf_error *);

    void (*close)(zf_device *);
};

/* ZF_LAUNCH(device, zero, .to = buffer, .bytes = size) */
#define ZF_LAUNCH(device, op, ...)                                                                 \
    (device)->launch(device, &(zf_op){.kind = ZF_OP_##op, .as.op = {__VA_ARGS__}})

#endif
