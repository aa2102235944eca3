/* The processes of one job, and what their hosts tell each other. NULL is a team of one. */
#ifndef ZF_DEVICE_TEAM_H
#define ZF_DEVICE_TEAM_H

#include <stdint.h>

#include "base/error.h"

typedef struct zf_team zf_team;

int zf_team_rank(const zf_team *team);
int zf_team_ranks(const zf_team *team);

/* Every rank's bytes become those of rank `root`. */
void zf_team_broadcast(zf_team *team, void *data, int64_t bytes, int root);

/* `all` gets each rank's bytes, in order. `own` may be its own share of `all`. */
void zf_team_gather(zf_team *team, void *all, const void *own, int64_t bytes);

/* Between two ranks. */
void zf_team_send(zf_team *team, int to, const void *data, int64_t bytes);
void zf_team_receive(zf_team *team, int from, void *data, int64_t bytes);

/* Adds in the order of the ranks, so that all get the same bits. */
void zf_team_sum(zf_team *team, double *values, int64_t count);

int64_t zf_team_max(zf_team *team, int64_t value);
void zf_team_barrier(zf_team *team);

/* False if any rank has failed. */
bool zf_team_check(zf_team *team, zf_error *error);

#endif
