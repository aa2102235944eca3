#include "plan/offers.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "predict/fit.h"

typedef struct {
    zf_chooser *chooser;
    const zf_cluster *cluster;
    zf_offers *offers;
    int64_t option_capacity, choice_capacity;
    zf_node nodes[ZF_SET_SIZE]; /* one of each type */
} lister;

static bool is_listed(const zf_offers *offers, const zf_run_option *option) {
    for (const zf_run_option *old = offers->options; old < offers->options + offers->count; old++)
        if (old->types == option->types && old->gpus == option->gpus &&
            old->nodes == option->nodes && old->host_bytes == option->host_bytes &&
            old->seconds == option->seconds)
            return true;
    return false;
}

static void offer(lister *self, const zf_choice *choice, zf_set types) {
    zf_offers *offers = self->offers;
    const zf_run_option option = {.types = types,
                                  .mixes = zf_set_count(types) > 1,
                                  .gpus = choice->gpus,
                                  .nodes = choice->nodes,
                                  .host_bytes = choice->footprint.host_bytes,
                                  .cores = 1,
                                  .seconds = zf_choice_seconds(choice)};
    if (option.nodes > ZF_MOST_NODES || is_listed(offers, &option) ||
        !zf_can_ever_place(self->cluster, &option))
        return;
    int64_t count = ++offers->count;
    offers->options = zf_grow(offers->options, &self->option_capacity, count, sizeof option);
    offers->choices = zf_grow(offers->choices, &self->choice_capacity, count, sizeof *choice);
    offers->options[count - 1] = option;
    offers->choices[count - 1] = *choice;
}

/* Whether a type's GPUs could join a choice without holding it back. */
static bool keeps_pace(const lister *self, const zf_choice *choice, int64_t type) {
    zf_node node = self->nodes[type];
    if (!node.gpu || !zf_choice_fits(choice, node.gpu))
        return false;
    node.gpus = choice->gpus / choice->nodes;
    return zf_speed_on(choice->work, &choice->footprint.strategy, &node).step_seconds <=
           choice->speed.step_seconds;
}

static void offer_mix(lister *self, const zf_choice *choice, int64_t own_type) {
    zf_set types = zf_set_of(own_type);
    for (int64_t type = 0; choice->nodes > 1 && type < self->cluster->type_count; type++)
        if (type != own_type && keeps_pace(self, choice, type))
            types |= zf_set_of(type);
    offer(self, choice, types);
}

static zf_hardware hardware_of(const zf_cluster *cluster, const zf_gpu_pool *pool, int64_t nodes) {
    return (zf_hardware){zf_gpu_pool_node(cluster, pool), cluster->nodes[pool->node].host_bytes,
                         nodes};
}

/* Lists one pool of the type for each size of pool and of host. */
static int64_t find_unlike_pools(const zf_cluster *cluster, int64_t type,
                                 const zf_gpu_pool **unlike) {
    int64_t count = 0;
    for (const zf_gpu_pool *pool = cluster->pools; pool < cluster->pools + cluster->pool_count;
         pool++) {
        bool is_new = pool->type == type;
        for (int64_t i = 0; is_new && i < count; i++)
            is_new =
                zf_set_count(unlike[i]->gpus) != zf_set_count(pool->gpus) ||
                cluster->nodes[unlike[i]->node].host_bytes != cluster->nodes[pool->node].host_bytes;
        if (is_new)
            unlike[count++] = pool;
    }
    return count;
}

/* Fails only for a fault that is not the hardware's. */
static bool offer_on(lister *self, const zf_gpu_pool *pool, zf_error *error) {
    const zf_hardware hardware = hardware_of(self->cluster, pool, self->cluster->node_count);
    zf_choices choices = {0};
    bool found = zf_choices_on(self->chooser, &hardware, &choices, error);
    for (int64_t i = 0; i < choices.count; i++) {
        offer(self, &choices.items[i], zf_set_of(pool->type));
        offer_mix(self, &choices.items[i], pool->type);
    }
    free(choices.items);
    return found || error->status == ZF_NO_FIT;
}

static bool has_offer(const zf_offers *offers, int64_t type) {
    for (int64_t i = 0; i < offers->count; i++)
        if (offers->options[i].types == zf_set_of(type))
            return true;
    return false;
}

/* Asks again for the roomiest pool, and for only as many nodes as are as roomy. */
static char *explain(const lister *self, const zf_gpu_pool *const *unlike, int64_t count) {
    const zf_cluster *cluster = self->cluster;
    zf_hardware best = {0};
    for (int64_t i = 0; i < count; i++) {
        zf_hardware next = hardware_of(cluster, unlike[i], 0);
        if (next.node.gpus > best.node.gpus ||
            (next.node.gpus == best.node.gpus && next.host_bytes > best.host_bytes))
            best = next;
    }
    for (const zf_gpu_pool *pool = cluster->pools; pool < cluster->pools + cluster->pool_count;
         pool++)
        best.nodes += pool->type == unlike[0]->type && zf_set_count(pool->gpus) == best.node.gpus &&
                      cluster->nodes[pool->node].host_bytes >= best.host_bytes;
    zf_choices choices = {0};
    zf_error reason;
    bool fits = zf_choices_on(self->chooser, &best, &choices, &reason);
    free(choices.items);
    return zf_copy_text(fits ? "its nodes have too few cores, or the job needs too many of them"
                             : reason.message);
}

static bool offer_type(lister *self, int64_t type, const zf_gpu_pool **unlike, zf_error *error) {
    char **reason = &self->offers->reasons[type];
    if (!self->nodes[type].gpu) {
        *reason = zf_copy_text("is no GPU of the catalog");
        return true;
    }
    int64_t count = find_unlike_pools(self->cluster, type, unlike);
    bool seeks_remedy = self->chooser->seeks_remedy, done = true;
    self->chooser->seeks_remedy = false;
    for (int64_t i = 0; done && i < count; i++)
        done = offer_on(self, unlike[i], error);
    self->chooser->seeks_remedy = seeks_remedy;
    if (done && !has_offer(self->offers, type))
        *reason = explain(self, unlike, count);
    return done;
}

static bool refuse(const zf_cluster *cluster, const zf_offers *offers, zf_error *error) {
    zf_error_set(error, ZF_NO_FIT, "no plan: the job fits no GPU of the cluster");
    for (int64_t type = 0; type < cluster->type_count; type++)
        zf_error_set(error, ZF_NO_FIT, "%s. %s: %s", error->message,
                     zf_type_name(&cluster->types[type]), offers->reasons[type]);
    return false;
}

bool zf_offers_on(zf_chooser *chooser, const zf_cluster *cluster, zf_offers *offers,
                  zf_error *error) {
    *offers = (zf_offers){0};
    lister self = {chooser, cluster, .offers = offers};
    for (const zf_gpu_pool *pool = cluster->pools; pool < cluster->pools + cluster->pool_count;
         pool++)
        if (!self.nodes[pool->type].gpu && cluster->types[pool->type].card.name)
            self.nodes[pool->type] = zf_gpu_pool_node(cluster, pool);
    const zf_gpu_pool **unlike = ZF_NEW(const zf_gpu_pool *, cluster->pool_count);
    bool done = true;
    chooser->spreads = true;
    for (int64_t type = 0; done && type < cluster->type_count; type++)
        done = offer_type(&self, type, unlike, error);
    free(unlike);
    return done && (offers->count > 0 || refuse(cluster, offers, error));
}

void zf_offers_free(zf_offers *offers) {
    free(offers->options);
    free(offers->choices);
    for (int64_t type = 0; type < ZF_SET_SIZE; type++)
        free(offers->reasons[type]);
    *offers = (zf_offers){0};
}
