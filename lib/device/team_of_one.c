/* A team of one, which has nobody to tell. */
#include <string.h>

#include "device/team.h"

int zf_team_rank(const zf_team *team) {
    ZF_REQUIRE(!team);
    return 0;
}

int zf_team_ranks(const zf_team *team) {
    return zf_team_rank(team) + 1;
}

void zf_team_broadcast(zf_team *team, void *data, int64_t bytes, int root) {
    (void)team, (void)data, (void)bytes, (void)root;
}

void zf_team_gather(zf_team *team, void *all, const void *own, int64_t bytes) {
    (void)team;
    memmove(all, own, (size_t)bytes);
}

void zf_team_send(zf_team *team, int to, const void *data, int64_t bytes) {
    (void)to, (void)data, (void)bytes;
    ZF_REQUIRE(team);
}

void zf_team_receive(zf_team *team, int from, void *data, int64_t bytes) {
    (void)from, (void)data, (void)bytes;
    ZF_REQUIRE(team);
}

void zf_team_sum(zf_team *team, double *values, int64_t count) {
    (void)team, (void)values, (void)count;
}

int64_t zf_team_max(zf_team *team, int64_t value) {
    (void)team;
    return value;
}

void zf_team_barrier(zf_team *team) {
    (void)team;
}

bool zf_team_check(zf_team *team, zf_error *error) {
    (void)team, (void)error;
    return true;
}
