/* The part of the state store that lies in a file, as layout/stripes.h says.
 *
 * A fault stops nothing: it is kept for zf_state_drive_check. */
#ifndef ZF_OPTIM_STATE_DRIVE_H
#define ZF_OPTIM_STATE_DRIVE_H

#include "dist/sharding.h"
#include "optim/direct_file.h"
#include "optim/host_adam.h"

typedef struct zf_state_drive zf_state_drive;

/* Reserves the layout's `drive_bytes` of zeros in `folder`, which must outlive the result. */
zf_state_drive *zf_state_drive_open(const zf_sharding *sharding, zf_pool *pool, const char *folder,
                                    zf_error *error);
/* The pool's host lane must be idle. It takes NULL. */
void zf_state_drive_close(zf_state_drive *drive);
bool zf_state_drive_check(zf_state_drive *drive, zf_error *error);

/* Gives the host lane an update of a piece, a stripe at a time. `op` needs only the planes that are
 * not on the drive, and `work` is its kernel's. The second call makes the lane wait until all such
 * stripes are stored. */
void zf_state_drive_submit(zf_state_drive *drive, const zf_piece_shard *own, zf_host_adam_op op,
                           zf_work work);
void zf_state_drive_flush(zf_state_drive *drive);

/* As zf_copy_stored_rows. */
void zf_state_drive_copy(zf_state_drive *drive, zf_access way, const zf_piece_shard *own,
                         zf_plane plane, zf_range rows, void *values);

/* Counts the job that the host lane was last given as a wait for the drive. */
void zf_state_drive_note_wait(zf_state_drive *drive);

/* Waits for those of the host lane's waits that come before a ticket, and blames the stall. */
void zf_state_drive_await(zf_state_drive *drive, zf_ticket ticket);

#endif
