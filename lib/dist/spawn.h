/* Starts the ranks of one machine as children of this process. */
#ifndef ZF_DIST_SPAWN_H
#define ZF_DIST_SPAWN_H

#include "base/error.h"

/* Returns in each child, ready to open the wire, with `told` pointing to where it must put the
 * group's status before it exits with it.
 *
 * Returns in the parent, with `told` NULL, when all have ended. Meanwhile it passes on the signals
 * that stop a run, and if a rank dies it kills the rest. Only that leaves a message. */
bool zf_spawn_ranks(int ranks, _Atomic int **told, zf_error *error);

#endif
