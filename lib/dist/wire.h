/* All that zf asks of MPI. It is loaded when it is opened, so that one rank does not pay for it.
 * One thread at a time may call, and only opening and closing block. */
#ifndef ZF_DIST_WIRE_H
#define ZF_DIST_WIRE_H

#include <stdint.h>

#include "base/error.h"

/* Each carries one trade at a time, beside the other's. */
typedef enum { ZF_HOST_CHANNEL, ZF_DEVICE_CHANNEL, ZF_CHANNEL_COUNT } zf_channel;

typedef enum {
    ZF_ROOT_TO_ALL,  /* the root's piece, which is in the inbox too */
    ZF_ALL_TO_ALL,   /* each rank's one piece goes to all */
    ZF_EACH_TO_EACH, /* each rank has a piece for each */
    ZF_TO_ROOT,      /* these two are between this rank and one other, the root */
    ZF_FROM_ROOT,
} zf_trade_pattern;

/* Pieces lie side by side, in the order of the ranks. */
typedef struct {
    zf_trade_pattern pattern;
    int root;
    int64_t piece_bytes;
    void *outbox, *inbox;
} zf_trade;

/* The mpirun that goes with the library, and the major version of both. */
bool zf_wire_launcher(const char **path, int *version, zf_error *error);

/* Once in a process. `nodes`, which the caller frees, has for each rank the first on its node. */
bool zf_wire_open(int *rank, int *ranks, int **nodes, zf_error *error);

/* Only if all ranks do, with no trade under way. */
void zf_wire_close(void);

bool zf_wire_start(zf_channel channel, const zf_trade *trade, zf_error *error);
bool zf_wire_poll(zf_channel channel, bool *is_done, zf_error *error);

/* Letters between two ranks keep their order. They are copied, and one that cannot go is lost. */
void zf_wire_send(int to, const void *letter, int64_t bytes);
bool zf_wire_receive(void *letter, int64_t most_bytes);
bool zf_wire_has_sent_all(void);

#endif
