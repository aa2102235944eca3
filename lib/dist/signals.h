/* The signals that ask a run to finish its step, save and stop: SIGTERM, SIGINT, SIGUSR1 and
 * SIGHUP. */
#ifndef ZF_DIST_SIGNALS_H
#define ZF_DIST_SIGNALS_H

#include <signal.h>

#include "dist/group.h"

void zf_stop_signals(sigset_t *set);

/* Catches them from now on, but for a SIGHUP that is ignored, as under nohup. Another SIGINT, over
 * a second after the first, kills at once. */
void zf_stop_listen(void);

/* The name of the first that came to any rank, or NULL. All ranks ask together. */
const char *zf_stop_signal(zf_group *group);

#endif
