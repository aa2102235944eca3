/* The way between the device and the host. Every byte that crosses is counted here.
 *
 * Bulk data passes through a small ring of slots on the device and is copied on a stream of its
 * own, beside the compute stream. Only one slot is open at a time: each call that returns one is
 * followed by zf_bounce_send or zf_bounce_release. */
#ifndef ZF_DEVICE_TRANSFERS_H
#define ZF_DEVICE_TRANSFERS_H

#include "device/stalls.h"
#include "layout/layout.h"

typedef struct {
    int64_t d2h_bytes, h2d_bytes;
    int64_t reselection_bytes; /* the part of both that moved columns between sides */
    int64_t collective_bytes;  /* between ranks, and no part of those */
    int64_t selection_bytes;   /* the part of that which was the columns' norms */
} zf_traffic;

typedef struct {
    zf_device *device;
    zf_stalls stalls;
    zf_traffic traffic;

    char *slots;
    int64_t slot_count, slot_bytes, open_slot;
    zf_event *emptied[ZF_LINK_SLOT_COUNT];
    zf_event *filled;
} zf_transfers;

zf_transfers zf_transfers_open(zf_device *device, const zf_layout *layout, const zf_memory *memory);
void zf_transfers_close(zf_transfers *transfers);

/* Opens a slot for the compute stream to fill. */
void *zf_bounce_reserve(zf_transfers *transfers);

/* Opens a slot that holds, for the compute stream, what `host` holds once `written` has happened.
 */
void *zf_bounce_receive(zf_transfers *transfers, const void *host, int64_t bytes,
                        const zf_event *written);

/* Closes the slot by copying it to `host`, and records `landed` after that. */
void zf_bounce_send(zf_transfers *transfers, void *host, int64_t bytes, zf_event *landed);

/* Closes the slot, which the compute stream has read. */
void zf_bounce_release(zf_transfers *transfers);

/* Copies without a slot, beside the compute stream: each follows all that it has been given. */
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
