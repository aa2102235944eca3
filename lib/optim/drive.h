/* Master weights and moments that live on a drive, and pass through a few buffers.
 *
 * The pool's two drive lanes read stripes ahead of the host lane and write them behind it. A fault
 * does not stop the lanes: it is kept for zf_drive_check, and nothing computed since the last
 * check is to be used before the next. */
#ifndef ZF_OPTIM_DRIVE_H
#define ZF_OPTIM_DRIVE_H

#include "device/pool.h"
#include "device/stalls.h"
#include "layout/stripes.h"

typedef struct zf_drive zf_drive;

/* Reserves the layout's `drive_bytes` in `folder`, as zeros. `buffers` is its ZF_STRIPES. */
zf_drive *zf_drive_open(const char *folder, const zf_layout *layout, void *buffers, zf_pool *pool,
                        zf_error *error);

/* The host lane must be idle. These two take NULL. */
void zf_drive_close(zf_drive *drive);
bool zf_drive_check(zf_drive *drive, zf_error *error);

/* Some rows of a piece's state. Each plane starts at the first of them. */
typedef struct {
    bool reads_first_plane; /* and nothing else: the others are not there, and none is stored */
    zf_range rows;
    float *planes[ZF_STRIPE_PLANES];
} zf_stripe_view;

/* Goes through a piece, from a `view` of no rows, and says whether there are more. What the host
 * lane is given before the next call finds the rows there, and what it leaves in them is stored. */
bool zf_drive_next(zf_drive *drive, const zf_piece *piece, zf_stripe_view *view);

/* Holds the host lane until all of those are stored. A piece is used again only after that point
 * has been reached, or by later work of that lane. */
void zf_drive_settle(zf_drive *drive);

/* Counts the job that the host lane was last given as a wait for the drive. */
void zf_drive_charge(zf_drive *drive);

/* Sees the host lane through those waits up to a ticket, and blames their time on swapping. */
void zf_drive_await(zf_drive *drive, zf_ticket ticket, zf_stalls *stalls);

/* These two copy rows of one plane at once. Any thread may call them. */
void zf_drive_read(zf_drive *drive, const zf_piece *piece, int plane, zf_range rows, float *to);
void zf_drive_write(zf_drive *drive, const zf_piece *piece, int plane, zf_range rows,
                    const float *from);

#endif
