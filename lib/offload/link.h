/* The way between the device and the host. Every byte that crosses is counted here.
 *
 * Bulk data passes through a small ring of slots on the device and is copied on a stream of its
 * own, beside the compute stream. Only one slot is open at a time: each call that returns one is
 * followed by zf_link_send or zf_link_release. */
#ifndef ZF_OFFLOAD_LINK_H
#define ZF_OFFLOAD_LINK_H

#include "layout/layout.h"
#include "offload/stalls.h"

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
} zf_link;

zf_link zf_link_open(zf_device *device, const zf_layout *layout, const zf_memory *memory);
void zf_link_close(zf_link *link);

/* Opens a slot for the compute stream to fill. */
void *zf_link_reserve(zf_link *link);

/* Opens a slot that holds, for the compute stream, what `host` holds once `written` has happened.
 */
void *zf_link_receive(zf_link *link, const void *host, int64_t bytes, const zf_event *written);

/* Closes the slot by copying it to `host`, and records `landed` after that. */
void zf_link_send(zf_link *link, void *host, int64_t bytes, zf_event *landed);

/* Closes the slot, which the compute stream has read. */
void zf_link_release(zf_link *link);

/* Copies without a slot, beside the compute stream: each follows all that it has been given. */
void zf_link_upload(zf_link *link, void *to, const void *host, int64_t bytes, zf_event *done);
void zf_link_download(zf_link *link, void *host, const void *from, int64_t bytes, zf_event *done);

/* Makes the compute stream wait. */
void zf_link_stall_until(zf_link *link, const zf_event *event, zf_stall_cause cause);

/* Copies on the compute stream itself, in order with its operations. */
void zf_link_put(zf_link *link, void *to, const void *host, int64_t bytes);
void zf_link_get(zf_link *link, void *host, const void *from, int64_t bytes);

#endif
