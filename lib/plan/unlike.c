#include "plan/unlike.h"

#include <stdlib.h>

#include "plan/balance.h"
#include "predict/fit.h"

static const zf_gpu *card_of(const zf_cluster *cluster, zf_share share) {
    return &cluster->types[cluster->pools[share.pool].type].card;
}

static double seconds_alone(const zf_chooser *chooser, const zf_gpu *card) {
    const zf_node node = zf_usual_node(card);
    return zf_speed_if_known(&chooser->own.work, &chooser->job->strategy, &node)
        .parts[ZF_TIME_PRODUCTS];
}

/* One share for each free GPU of a known speed, the fastest first. */
static void list_free_cards(const zf_chooser *chooser, const zf_cluster *cluster, int64_t first,
                            zf_set types, zf_placement *cards) {
    int64_t node = cluster->pools[first].node;
    double seconds[ZF_SET_SIZE];
    cards->share_count = 0;
    for (int64_t i = first; i < cluster->pool_count && cluster->pools[i].node == node; i++) {
        const zf_gpu_pool *pool = &cluster->pools[i];
        const zf_gpu *card = &cluster->types[pool->type].card;
        double own =
            card->name && (types & zf_set_of(pool->type)) ? seconds_alone(chooser, card) : 0;
        zf_set free_gpus = own > 0 ? pool->gpus & cluster->nodes[node].free_gpus : 0;
        for (; free_gpus; free_gpus &= free_gpus - 1) {
            int64_t at = cards->share_count++;
            for (; at > 0 && own < seconds[at - 1]; at--) {
                seconds[at] = seconds[at - 1];
                cards->shares[at] = cards->shares[at - 1];
            }
            seconds[at] = own;
            cards->shares[at] = (zf_share){i, zf_set_of(zf_set_first(free_gpus))};
        }
    }
}

static bool suits_all(const zf_choice *choice, const zf_cluster *cluster,
                      const zf_placement *team) {
    for (int64_t i = 0; i < team->share_count; i++)
        if (!zf_choice_fits(choice, card_of(cluster, team->shares[i])))
            return false;
    return true;
}

/* As if all were like the slowest, which is the last, and then with the shares that suit them. */
static bool choose_for(zf_chooser *chooser, const zf_cluster *cluster, const zf_placement *team,
                       zf_choice *choice) {
    const zf_gpu_pool *slowest = &cluster->pools[team->shares[team->share_count - 1].pool];
    zf_hardware hardware = {zf_gpu_pool_node(cluster, slowest),
                            cluster->nodes[slowest->node].free_host_bytes, 1};
    hardware.node.gpus = team->share_count;
    zf_gpu unlinked = *hardware.node.gpu; /* NVLink joins only cards of one kind */
    unlinked.nvlink_gpus = 0;
    hardware.node.gpu = &unlinked;
    zf_choices choices = {0};
    zf_error ignored;
    bool found = zf_choices_on(chooser, &hardware, &choices, &ignored);
    if (found)
        *choice = choices.items[choices.count - 1];
    free(choices.items);
    if (!found || choice->gpus != team->share_count || !suits_all(choice, cluster, team))
        return false;
    choice->gpu = &cluster->types[slowest->type].card;
    zf_balance_choice(choice, cluster, team);
    return true;
}

bool zf_choose_unlike_cards(zf_chooser *chooser, const zf_cluster *cluster, int64_t first,
                            zf_set types, zf_choice *choice, zf_placement *placement) {
    zf_placement team;
    list_free_cards(chooser, cluster, first, types, &team);
    bool seeks_remedy = chooser->seeks_remedy, found = false;
    chooser->seeks_remedy = false;
    for (; team.share_count > 1; team.share_count--) {
        zf_choice next;
        if (team.shares[0].pool == team.shares[team.share_count - 1].pool ||
            !choose_for(chooser, cluster, &team, &next) ||
            (found && next.speed.step_seconds > choice->speed.step_seconds))
            continue;
        *choice = next;
        *placement = team;
        found = true;
    }
    chooser->seeks_remedy = seeks_remedy;
    return found;
}
