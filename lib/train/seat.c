#include "train/seat.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "device/ranks.h"

#define VISIBLE "CUDA_VISIBLE_DEVICES"

bool zf_seat_choose_card(const zf_team *team, zf_error *error) {
    const char *visible = getenv(VISIBLE), *own = visible;
    int index = zf_team_local_rank(team);
    if (!team || (visible && !strchr(visible, ',') && (!*visible || zf_launched_ranks() > 1)))
        return true;
    for (int i = 0; visible && i < index; i++) {
        own = strchr(own, ',');
        if (!own)
            return zf_fail(error, ZF_BAD_INPUT,
                           "%d ranks need a card each, and " VISIBLE "=\"%s\" names %d",
                           zf_team_local_ranks(team), visible, i + 1);
        own++;
    }
    char *card = own ? zf_format("%.*s", (int)strcspn(own, ","), own) : zf_format("%d", index);
    setenv(VISIBLE, card, true);
    free(card);
    return true;
}

typedef struct {
    int64_t affinity, node;
} claim;

typedef struct {
    int64_t index, count;
} share;

/* This rank's place among those that want the same cores. */
static share share_of(zf_team *team, claim own) {
    claim *claims = ZF_NEW(claim, zf_team_ranks(team));
    zf_team_gather(team, claims, &own, sizeof own);
    share found = {0, 1};
    for (int rank = 0; rank < zf_team_ranks(team); rank++) {
        bool is_rival = rank != zf_team_rank(team) && zf_team_is_local(team, rank) &&
                        claims[rank].affinity == own.affinity && claims[rank].node == own.node;
        found.count += is_rival;
        found.index += is_rival && rank < zf_team_rank(team);
    }
    free(claims);
    return found;
}

int64_t zf_seat_take_cores(zf_team *team, zf_host *host, int node) {
    share own = share_of(team, (claim){zf_host_affinity(host), node});
    if (!zf_team_min(team, node != ZF_ANY_NODE && zf_host_cores_on(host, node) >= own.count)) {
        node = ZF_ANY_NODE;
        own = share_of(team, (claim){zf_host_affinity(host), node});
    }
    return zf_host_take_share(host, node, own.index, own.count);
}
