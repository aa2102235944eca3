#include "plan/placement.h"

#include <math.h>
#include <string.h>

/* How well a pool suits what an option asks of one node. Lower is better, field by field. */
typedef struct {
    double start_seconds;
    int64_t gpus_left;
    int64_t memory_mib;
    int64_t free_host_bytes;
    int64_t pool;
} fit;

typedef struct {
    const zf_cluster *cluster;
    const zf_run_option *option;
    int64_t gpus; /* from each node */
    double now_seconds;
    bool may_wait;
    double latest_seconds; /* a start after this is of no use */
} search;

/* The best pools so far, best first, each in a node of its own. */
typedef struct {
    int64_t count;
    fit fits[ZF_MOST_NODES + 1];
} best_pools;

static bool is_better(const fit *a, const fit *b) {
    if (a->start_seconds != b->start_seconds)
        return a->start_seconds < b->start_seconds;
    if (a->gpus_left != b->gpus_left)
        return a->gpus_left < b->gpus_left;
    if (a->memory_mib != b->memory_mib)
        return a->memory_mib < b->memory_mib;
    return a->free_host_bytes < b->free_host_bytes;
}

/* Bridges and PCIe switches join aligned runs of GPUs, so a run is taken whole where one is free,
 * and by preference one whose twin is already broken. */
zf_set zf_pick_gpus(zf_set free_gpus, int64_t count) {
    zf_set whole = 0;
    if (count < ZF_SET_SIZE && zf_set_count((zf_set)count) == 1) {
        zf_set run = zf_set_of(count) - 1;
        for (int64_t first = 0; first < ZF_SET_SIZE && free_gpus >> first; first += count) {
            if ((free_gpus >> first & run) != run)
                continue;
            if ((free_gpus >> (first ^ count) & run) != run)
                return run << first;
            whole = whole ? whole : run << first;
        }
    }
    return whole ? whole : zf_set_lowest(free_gpus, count);
}

static zf_set usable_now(const search *self, const zf_cluster_node *node) {
    bool ends_in_time = self->now_seconds + self->option->seconds <= node->reserved_from_seconds;
    return ends_in_time ? node->free_gpus : node->free_gpus & ~node->reserved_gpus;
}

/* A job that is late is expected to take as long again. */
static double due_seconds(const search *self, const zf_cluster_node *node, int64_t gpu) {
    if (node->reserved_gpus & zf_set_of(gpu))
        return node->reserved_until_seconds[gpu];
    return self->now_seconds + fabs(node->busy_until_seconds[gpu] - self->now_seconds);
}

static double later_of(double a, double b) {
    return a > b ? a : b;
}

/* The GPUs of a pool that can be used now, or else those that are due back first. */
static zf_set pick_earliest(const search *self, const zf_gpu_pool *pool, double *start_seconds) {
    const zf_cluster_node *node = &self->cluster->nodes[pool->node];
    zf_set usable = pool->gpus & usable_now(self, node);
    if (zf_set_count(usable) >= self->gpus) {
        zf_set reserved = usable & node->reserved_gpus;
        return zf_pick_gpus(zf_set_count(reserved) >= self->gpus ? reserved : usable, self->gpus);
    }
    zf_set picked = usable & ~node->reserved_gpus;
    double due[ZF_SET_SIZE];
    for (zf_set rest = pool->gpus & ~picked; rest; rest &= rest - 1)
        due[zf_set_first(rest)] = due_seconds(self, node, zf_set_first(rest));
    if (zf_set_count(pool->gpus) == self->gpus) {
        for (zf_set rest = pool->gpus & ~picked; rest; rest &= rest - 1)
            *start_seconds = later_of(*start_seconds, due[zf_set_first(rest)]);
        return pool->gpus;
    }
    for (int64_t lacking = self->gpus - zf_set_count(picked); lacking > 0; lacking--) {
        int64_t next = zf_set_first(pool->gpus & ~picked);
        for (zf_set rest = pool->gpus & ~picked; rest; rest &= rest - 1)
            next = due[zf_set_first(rest)] < due[next] ? zf_set_first(rest) : next;
        picked |= zf_set_of(next);
        *start_seconds = later_of(*start_seconds, due[next]);
    }
    return picked;
}

/* Whether enough of a pool's GPUs may be had by then: a cheap test that rules out most nodes. */
static bool may_start_by(const search *self, const zf_gpu_pool *pool, double seconds) {
    const zf_cluster_node *node = &self->cluster->nodes[pool->node];
    zf_set rest = pool->gpus & ~usable_now(self, node);
    int64_t spare = zf_set_count(pool->gpus) - self->gpus;
    for (; rest && spare >= 0; rest &= rest - 1)
        spare -= due_seconds(self, node, zf_set_first(rest)) > seconds;
    return spare >= 0;
}

/* Nothing says which job holds a node's memory and cores, so they are sure only once all end. */
static double drained_seconds(const search *self, const zf_cluster_node *node) {
    double seconds = node->free_gpus == node->gpus ? INFINITY : -INFINITY;
    for (zf_set busy = node->gpus & ~node->free_gpus; busy; busy &= busy - 1)
        seconds = later_of(seconds, due_seconds(self, node, zf_set_first(busy)));
    return seconds;
}

static inline bool measure_fit(const search *self, int64_t index, int64_t most_left, fit *result) {
    const zf_gpu_pool *pool = &self->cluster->pools[index];
    const zf_cluster_node *node = &self->cluster->nodes[pool->node];
    zf_set usable = self->may_wait ? pool->gpus : pool->gpus & usable_now(self, node);
    int64_t gpus_left = usable ? zf_set_count(usable) - self->gpus : -1;
    if (gpus_left < 0 || gpus_left > most_left)
        return false;
    bool has_room = zf_node_has_room(self->option, node->free_host_bytes, node->free_cores);
    if (!has_room &&
        !(self->may_wait && zf_node_has_room(self->option, node->host_bytes, node->cores)))
        return false;
    *result = (fit){self->now_seconds, gpus_left, self->cluster->types[pool->type].card.memory_mib,
                    self->option->host_bytes > 0 ? node->free_host_bytes : 0, index};
    if (self->may_wait)
        pick_earliest(self, pool, &result->start_seconds);
    if (!has_room)
        result->start_seconds = later_of(result->start_seconds, drained_seconds(self, node));
    return true;
}

/* Whether no pool of the same type could be better. */
static bool is_perfect(const search *self, const fit *found) {
    return found->start_seconds == self->now_seconds && found->gpus_left == 0 &&
           found->free_host_bytes == 0;
}

static void consider(best_pools *list, const fit *next, int64_t limit) {
    int64_t at = list->count;
    for (; at > 0 && is_better(next, &list->fits[at - 1]); at--)
        list->fits[at] = list->fits[at - 1];
    list->fits[at] = *next;
    list->count = zf_min(list->count + 1, limit);
}

static void find_nodes_of_type(const search *self, int64_t type, best_pools *list) {
    const zf_cluster *cluster = self->cluster;
    int64_t wanted = self->option->nodes;
    const fit *last = &list->fits[wanted - 1];
    fit next;
    for (int64_t i = 0; i < cluster->pool_count; i += 1 + cluster->pools[i].others_after) {
        while (cluster->pools[i].type != type)
            if (++i == cluster->pool_count)
                return;
        bool is_full = list->count == wanted;
        if (self->may_wait && !may_start_by(self, &cluster->pools[i],
                                            is_full ? last->start_seconds : self->latest_seconds))
            continue;
        /* An equal fit can win only by its host memory. */
        int64_t most_left = is_full && !self->may_wait
                                ? last->gpus_left - (last->free_host_bytes == 0)
                                : ZF_SET_SIZE;
        if (!measure_fit(self, i, most_left, &next))
            continue;
        consider(list, &next, wanted);
        if (list->count == wanted && is_perfect(self, last))
            return;
    }
}

/* A node's pools are neighbours in the cluster's list, and only its best is considered. */
static void find_mixed_nodes(const search *self, best_pools *list) {
    const zf_gpu_pool *pools = self->cluster->pools;
    fit best = {.pool = -1}, next;
    for (int64_t i = 0; i < self->cluster->pool_count; i++) {
        if (!(self->option->types & zf_set_of(pools[i].type)) ||
            !measure_fit(self, i, ZF_SET_SIZE, &next))
            continue;
        bool is_new_node = best.pool < 0 || pools[best.pool].node != pools[i].node;
        if (is_new_node && best.pool >= 0)
            consider(list, &best, self->option->nodes);
        if (is_new_node || is_better(&next, &best))
            best = next;
    }
    if (best.pool >= 0)
        consider(list, &best, self->option->nodes);
}

static void copy_list(best_pools *to, const best_pools *from) {
    to->count = from->count;
    memcpy(to->fits, from->fits, (size_t)from->count * sizeof(fit));
}

/* A list is as good as its last node. Types are mixed only to start sooner. */
static bool find_nodes(const search *self, best_pools *best) {
    const zf_run_option *option = self->option;
    int64_t last = option->nodes - 1;
    best_pools next;
    best->count = 0;
    for (zf_set types = option->types; types; types &= types - 1) {
        next.count = 0;
        find_nodes_of_type(self, zf_set_first(types), &next);
        if (next.count > last &&
            (best->count == 0 || is_better(&next.fits[last], &best->fits[last])))
            copy_list(best, &next);
    }
    if (option->mixes && (best->count == 0 || self->may_wait)) {
        next.count = 0;
        find_mixed_nodes(self, &next);
        if (next.count > last &&
            (best->count == 0 || next.fits[last].start_seconds < best->fits[last].start_seconds))
            copy_list(best, &next);
    }
    return best->count > 0;
}

/* `latest_seconds` is NAN for a job that may not wait. */
static double place(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
                    double latest_seconds, zf_placement *placement) {
    ZF_REQUIRE(option->nodes >= 1 && option->nodes <= ZF_MOST_NODES && option->gpus >= 1 &&
               option->gpus % option->nodes == 0);
    const search self = {cluster,
                         option,
                         option->gpus / option->nodes,
                         now_seconds,
                         .may_wait = !isnan(latest_seconds),
                         latest_seconds};
    best_pools list;
    if (!find_nodes(&self, &list))
        return NAN;
    double start_seconds = list.fits[list.count - 1].start_seconds;
    placement->count = list.count;
    for (int64_t i = 0; i < list.count; i++) {
        const zf_gpu_pool *pool = &cluster->pools[list.fits[i].pool];
        placement->allocations[i] =
            (zf_allocation){list.fits[i].pool, pick_earliest(&self, pool, &start_seconds)};
    }
    return start_seconds;
}

bool zf_place(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
              zf_placement *placement) {
    return !isnan(place(cluster, option, now_seconds, NAN, placement));
}

bool zf_can_ever_place(const zf_cluster *cluster, const zf_run_option *option) {
    int64_t each = option->gpus / option->nodes, mixed = 0, last_node = -1;
    int64_t alike[ZF_SET_SIZE] = {0};
    for (const zf_gpu_pool *pool = cluster->pools; pool != cluster->pools + cluster->pool_count;
         pool++) {
        const zf_cluster_node *node = &cluster->nodes[pool->node];
        if (!(option->types & zf_set_of(pool->type)) || zf_set_count(pool->gpus) < each ||
            !zf_node_has_room(option, node->host_bytes, node->cores))
            continue;
        mixed += option->mixes && pool->node != last_node;
        last_node = pool->node;
        if (++alike[pool->type] == option->nodes || mixed == option->nodes)
            return true;
    }
    return false;
}

double zf_place_later(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
                      double latest_seconds, zf_placement *placement) {
    return place(cluster, option, now_seconds, latest_seconds, placement);
}

double zf_place_earliest(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
                         zf_placement *placement) {
    return zf_place(cluster, option, now_seconds, placement)
               ? now_seconds
               : zf_place_later(cluster, option, now_seconds, INFINITY, placement);
}

/* Taking, reserving and releasing */

static zf_cluster_node *count_out(zf_cluster *cluster, const zf_run_option *option,
                                  const zf_allocation *allocation, int64_t sign) {
    zf_cluster_node *node = &cluster->nodes[cluster->pools[allocation->pool].node];
    node->free_host_bytes -= sign * option->host_bytes * zf_set_count(allocation->gpus);
    node->free_cores -= sign * option->cores * zf_set_count(allocation->gpus);
    return node;
}

void zf_cluster_take(zf_cluster *cluster, const zf_run_option *option,
                     const zf_allocation *allocations, double until_seconds) {
    for (int64_t i = 0; i < option->nodes; i++) {
        zf_cluster_node *node = count_out(cluster, option, &allocations[i], 1);
        ZF_REQUIRE((node->free_gpus & allocations[i].gpus) == allocations[i].gpus);
        zf_node_mark_busy(node, allocations[i].gpus, until_seconds);
    }
}

void zf_cluster_release(zf_cluster *cluster, const zf_run_option *option,
                        const zf_allocation *allocations) {
    for (int64_t i = 0; i < option->nodes; i++)
        count_out(cluster, option, &allocations[i], -1)->free_gpus |= allocations[i].gpus;
}

static void reserve(zf_cluster_node *node, zf_set gpus, double from_seconds, double until_seconds) {
    if (!node->reserved_gpus)
        node->reserved_from_seconds = INFINITY;
    if (gpus & node->free_gpus)
        node->reserved_from_seconds = fmin(node->reserved_from_seconds, from_seconds);
    node->reserved_gpus |= gpus;
    for (; gpus; gpus &= gpus - 1)
        node->reserved_until_seconds[zf_set_first(gpus)] = until_seconds;
}

/* A job that lacks memory or cores waits for the node to drain, so it reserves the other GPUs too.
 */
void zf_cluster_reserve(zf_cluster *cluster, const zf_run_option *option,
                        const zf_allocation *allocations, double start_seconds) {
    for (int64_t i = 0; i < option->nodes; i++) {
        zf_cluster_node *node = &cluster->nodes[cluster->pools[allocations[i].pool].node];
        if (!zf_node_has_room(option, node->free_host_bytes, node->free_cores))
            reserve(node, node->gpus & ~node->reserved_gpus, start_seconds, start_seconds);
        reserve(node, allocations[i].gpus, start_seconds, start_seconds + option->seconds);
    }
}

void zf_cluster_drop_reservations(zf_cluster *cluster) {
    for (int64_t i = 0; i < cluster->node_count; i++)
        cluster->nodes[i].reserved_gpus = 0;
}

json_t *zf_allocations_describe(const zf_cluster *cluster, const zf_allocation *allocations,
                                int64_t count) {
    json_t *described = json_array();
    for (int64_t i = 0; i < count; i++) {
        const zf_gpu_pool *pool = &cluster->pools[allocations[i].pool];
        json_t *gpus = zf_set_describe(allocations[i].gpus);
        zf_add_item(described, "{ss ss so}", "node", cluster->nodes[pool->node].name, "gpu",
                    zf_type_name(&cluster->types[pool->type]), "gpus", gpus);
    }
    return described;
}
