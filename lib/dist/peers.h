/* The way between a rank's device and the other ranks'. Every byte that they share is counted here.
 *
 * Collectives run on a stream of their own. Each starts after all that the compute stream has been
 * given so far, which goes on meanwhile, until it is told to wait.
 *
 * A rank finishes its collectives before it waits for another's host, which may be held up in one.
 */
#ifndef ZF_DIST_PEERS_H
#define ZF_DIST_PEERS_H

#include "device/transfers.h"
#include "dist/collectives.h"
#include "dist/group.h"

typedef struct {
    zf_group *group;
    zf_collectives *collectives;
    zf_transfers *transfers;
    zf_event *reached; /* by the compute stream */
} zf_peers;

typedef struct {
    enum { ZF_ALL_REDUCE, ZF_REDUCE_SCATTER, ZF_ALL_GATHER } kind;
    void *to;
    const void *from;
    int64_t count; /* as zf_collectives takes it */
    zf_dtype type;
} zf_collective;

zf_peers zf_peers_of(zf_group *group, zf_collectives *collectives, zf_transfers *transfers);

/* Records `done` after it. */
void zf_peers_start(zf_peers *peers, zf_collective collective, zf_event *done);
void zf_peers_wait(zf_peers *peers, const zf_event *done);

#endif
