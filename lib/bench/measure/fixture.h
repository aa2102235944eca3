/* What a measurement runs on: the host, a device, and helpers for its buffers. */
#ifndef ZF_BENCH_MEASURE_FIXTURE_H
#define ZF_BENCH_MEASURE_FIXTURE_H

#include "base/console.h"
#include "device/cpu/device.h"
#include "machine/topology.h"
#include "train/resources.h"

enum { ZF_LEAST_SIZE_BYTES = 32 << 10 };

/* A number that is 0 gets the measurement's own default. */
typedef struct {
    zf_device_choice device;
    int card; /* which of the visible ones */
    zf_dtype precision;
    int64_t threads, size_bytes, width, ranks;
    double seconds; /* to spend on each figure; each gets three turns at least */
} zf_fixture_request;

typedef struct {
    zf_fixture_request request;
    zf_console *console;
    zf_host *host;
    zf_topology *topology;
    zf_isa isa;
    int64_t threads;
    zf_pool *pool;     /* the CPU device's; NULL beside a GPU */
    zf_device *device; /* a GPU or the CPU device */
} zf_fixture;

/* Where any device will do, it is the CPU only on a machine that shows no card, and a note says so.
 * It is to be closed after a failure too. */
bool zf_fixture_open(zf_fixture *fixture, zf_fixture_request request, zf_console *console,
                     zf_error *error);
void zf_fixture_close(zf_fixture *fixture);

/* A "zf.NAME/1" document that names the device, with an empty list of warnings. */
json_t *zf_fixture_document(const zf_fixture *fixture, const char *name);

/* "the NVIDIA L4" or "the CPU device", for such a document. */
typedef struct {
    char text[128];
} zf_device_phrase;

zf_device_phrase zf_device_words(const json_t *document);

/* The requested size, or else one far beyond the processor's caches that the host has room for. */
int64_t zf_fixture_size(const zf_fixture *fixture, int64_t least_bytes, int64_t caches);

/* Both fail with ZF_NO_FIT: the first if the host has less than `bytes` available. */
bool zf_check_room(const zf_host *host, int64_t bytes, zf_error *error);
bool zf_lacks_room(int64_t bytes, const char *place, zf_error *error);

/* Buffers that are given back together. */
typedef struct {
    zf_fixture *fixture;
    int64_t count, host_bytes;
    struct {
        void *memory;
        int64_t bytes;
        bool is_pinned;
    } taken[12];
    zf_error failure; /* the first; after it, nothing more is taken */
} zf_buffers;

void *zf_buffers_take(zf_buffers *buffers, int64_t bytes, bool pinned);
bool zf_buffers_check(const zf_buffers *buffers, zf_error *error);
void zf_buffers_release(zf_buffers *buffers);

/* Copies on the compute stream, which are over on return. */
void zf_upload_now(zf_device *device, void *to, const void *from, int64_t bytes);
void zf_download_now(zf_device *device, void *to, const void *from, int64_t bytes);

/* Launches an operation so many times, which are over on return. */
void zf_launch_now(zf_device *device, const zf_op *op, int64_t times);

/* Bytes that depend on their place and on the seed. `bytes` is a multiple of 8. */
void zf_write_pattern(void *to, int64_t bytes, uint64_t seed);
bool zf_holds_pattern(const void *memory, int64_t bytes, uint64_t seed);

#endif
