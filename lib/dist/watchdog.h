/* A thread on each rank that spreads a failure to all ranks, notices one that is lost, and ends
 * them all with one message and one exit status. Any thread may call between start and finish. */
#ifndef ZF_DIST_WATCHDOG_H
#define ZF_DIST_WATCHDOG_H

#include "base/console.h"
#include "dist/transport.h"

typedef struct zf_watchdog zf_watchdog;

/* A rank that is silent for `timeout_seconds` is given up, unless that is 0. Every rank needs a
 * console, since any may be the last alive. The one that prints the job's last message also writes
 * the job's exit status to the transport's `announced`. */
zf_watchdog *zf_watchdog_start(zf_transport *transport, double timeout_seconds, zf_console *console,
                               zf_error *error);

/* See the zf_group functions of these names. */
void zf_watchdog_fail(zf_watchdog *self, const zf_error *error);
bool zf_watchdog_check(zf_watchdog *self, zf_error *error);
int64_t zf_watchdog_share_progress(zf_watchdog *self, int64_t count);

/* Waits for all ranks to get here, frees the watchdog, and returns the job's exit status: that of
 * the first failure, or else of rank 0's `outcome`. Its message has then been printed, once. */
zf_status zf_watchdog_finish(zf_watchdog *self, const zf_error *outcome);

#endif
