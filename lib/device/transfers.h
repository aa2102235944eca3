/* Copies between the device and the host. Every byte that crosses is counted here.
 *
 * Bulk data goes through a small ring of bounce buffers on the device, and is copied on a stream of
 * its own, beside the compute stream. The compute stream holds one buffer at a time: it takes one
 * with acquire or upload, and gives it up with download or release. An upload that is too large for
 * one takes neighbours too, so one-byte gradients do not need buffers of their weights' size. */
#ifndef ZF_DEVICE_TRANSFERS_H
#define ZF_DEVICE_TRANSFERS_H

#include "device/stalls.h"

enum { ZF_MOST_BOUNCE_BUFFERS = 3 };

typedef struct {
    int64_t d2h_bytes, h2d_bytes;
    int64_t reselection_bytes; /* the part of both that migrated columns between hot and cold */
    int64_t collective_bytes;  /* between ranks, and no part of those */
    int64_t selection_bytes;   /* the part of that which was the columns' norms */
} zf_traffic;

typedef struct {
    zf_device *device;
    zf_stalls stalls;
    zf_traffic traffic;

    char *buffers; /* [buffer_count][buffer_bytes] */
    int64_t buffer_count, buffer_bytes;
    int64_t held, held_end; /* the buffers that were taken last */
    zf_event *emptied[ZF_MOST_BOUNCE_BUFFERS];
    zf_event *filled;
} zf_transfers;

/* Only its stalls need to be freed. */
zf_transfers zf_transfers_open(zf_device *device, void *buffers, int64_t count, int64_t bytes_each);

/* Returns the next bounce buffer: empty, or with a copy of `host`. That copy waits for `written`,
 * unless it is NULL. */
void *zf_bounce_acquire(zf_transfers *transfers);
void *zf_bounce_upload(zf_transfers *transfers, const void *host, int64_t bytes,
                       const zf_event *written);

/* Gives the buffer up: by copying it to `host` and then recording `done`, or as it is. */
void zf_bounce_download(zf_transfers *transfers, void *host, int64_t bytes, zf_event *done);
void zf_bounce_release(zf_transfers *transfers);

/* Direct copies beside the compute stream. Each starts after all that it has been given so far. */
void zf_start_upload(zf_transfers *transfers, void *to, const void *host, int64_t bytes,
                     zf_event *done);
void zf_start_download(zf_transfers *transfers, void *host, const void *from, int64_t bytes,
                       zf_event *done);

/* Makes the compute stream wait. */
void zf_stall_until(zf_transfers *transfers, const zf_event *event, zf_stall_cause cause);

/* Copies on the compute stream itself, in order with its operations. */
void zf_upload(zf_transfers *transfers, void *to, const void *host, int64_t bytes);
void zf_download(zf_transfers *transfers, void *host, const void *from, int64_t bytes);

#endif
