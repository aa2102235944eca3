#include "plan/cluster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"

json_t *zf_set_describe(zf_set set) {
    json_t *members = json_array();
    for (; set; set &= set - 1)
        json_array_append_new(members, json_integer(zf_set_first(set)));
    return members;
}

zf_cluster_node *zf_cluster_add_node(zf_cluster *cluster, const char *name, int64_t host_bytes,
                                     int64_t cores) {
    cluster->nodes = zf_grow(cluster->nodes, &cluster->node_capacity, cluster->node_count + 1,
                             sizeof *cluster->nodes);
    zf_cluster_node *node = &cluster->nodes[cluster->node_count++];
    *node = (zf_cluster_node){.name = zf_copy_text(name),
                              .host_bytes = host_bytes,
                              .free_host_bytes = host_bytes,
                              .cores = cores,
                              .free_cores = cores,
                              .price_per_hour = NAN};
    return node;
}

/* Two spellings of a card stay two types, since Slurm knows each GPU by one of them alone. */
static bool are_alike(const zf_gpu_type *a, const zf_gpu_type *b) {
    return strcmp(a->name, b->name) == 0 && strcmp(zf_type_name(a), zf_type_name(b)) == 0 &&
           a->card.memory_mib == b->card.memory_mib && a->card.nvlink_gpus == b->card.nvlink_gpus &&
           a->pcie_bytes_per_second == b->pcie_bytes_per_second &&
           a->network_bytes_per_second == b->network_bytes_per_second;
}

static zf_gpu_pool *pool_of_newest_node(zf_cluster *cluster, int64_t type) {
    int64_t node = cluster->node_count - 1;
    for (int64_t i = cluster->pool_count - 1; i >= 0 && cluster->pools[i].node == node; i--)
        if (cluster->pools[i].type == type)
            return &cluster->pools[i];
    cluster->pools = zf_grow(cluster->pools, &cluster->pool_capacity, cluster->pool_count + 1,
                             sizeof *cluster->pools);
    cluster->pools[cluster->pool_count] = (zf_gpu_pool){node, .type = type};
    return &cluster->pools[cluster->pool_count++];
}

bool zf_cluster_add_gpus(zf_cluster *cluster, const zf_gpu_type *type, zf_set gpus,
                         zf_error *error) {
    zf_cluster_node *node = &cluster->nodes[cluster->node_count - 1];
    ZF_REQUIRE(gpus && !(gpus & node->gpus));
    int64_t index = 0;
    while (index < cluster->type_count && !are_alike(&cluster->types[index], type))
        index++;
    if (index == ZF_SET_SIZE)
        return zf_fail(error, ZF_BAD_INPUT,
                       "the cluster has more than %d types of GPU; plan for a part of it",
                       ZF_SET_SIZE);
    if (index == cluster->type_count) {
        cluster->types[cluster->type_count++] = *type;
        cluster->types[index].name = zf_copy_text(type->name);
    }
    pool_of_newest_node(cluster, index)->gpus |= gpus;
    node->gpus |= gpus;
    node->free_gpus |= gpus;
    return true;
}

void zf_cluster_link_pools(zf_cluster *cluster) {
    int64_t next[ZF_SET_SIZE];
    for (int64_t type = 0; type < cluster->type_count; type++)
        next[type] = cluster->pool_count;
    for (int64_t i = cluster->pool_count - 1; i >= 0; i--) {
        zf_gpu_pool *pool = &cluster->pools[i];
        pool->others_after = next[pool->type] - i - 1;
        next[pool->type] = i;
    }
}

void zf_node_mark_busy(zf_cluster_node *node, zf_set gpus, double until_seconds) {
    node->free_gpus &= ~gpus;
    for (; gpus; gpus &= gpus - 1)
        node->busy_until_seconds[zf_set_first(gpus)] = until_seconds;
}

void zf_cluster_free(zf_cluster *cluster) {
    for (int64_t i = 0; i < cluster->type_count; i++)
        free(cluster->types[i].name);
    for (int64_t i = 0; i < cluster->node_count; i++)
        free(cluster->nodes[i].name);
    free(cluster->nodes);
    free(cluster->pools);
    *cluster = (zf_cluster){0};
}

const char *zf_type_name(const zf_gpu_type *type) {
    return type->card.name ? type->card.name : type->name;
}

int64_t zf_cluster_gpus(const zf_cluster *cluster, zf_set types) {
    int64_t gpus = 0;
    for (int64_t i = 0; i < cluster->pool_count; i++)
        if (types & zf_set_of(cluster->pools[i].type))
            gpus += zf_set_count(cluster->pools[i].gpus);
    return gpus;
}

zf_node zf_gpu_pool_node(const zf_cluster *cluster, const zf_gpu_pool *pool) {
    const zf_gpu_type *type = &cluster->types[pool->type];
    zf_node node = zf_usual_node(&type->card);
    node.gpus = zf_set_count(pool->gpus);
    if (type->pcie_bytes_per_second > 0)
        node.pcie_bytes_per_second = type->pcie_bytes_per_second;
    if (type->network_bytes_per_second > 0)
        node.network_bytes_per_second =
            type->network_bytes_per_second / (double)zf_set_count(cluster->nodes[pool->node].gpus);
    return node;
}

/* The types that a GPU's name means */

zf_set zf_types_of_card(const zf_cluster *cluster, const zf_gpu *card) {
    zf_set types = 0;
    for (int64_t i = 0; card && i < cluster->type_count; i++)
        if (strcmp(zf_type_name(&cluster->types[i]), card->name) == 0)
            types |= zf_set_of(i);
    return types;
}

zf_set zf_types_spelt(const zf_cluster *cluster, const char *name) {
    zf_set types = 0;
    for (int64_t i = 0; i < cluster->type_count; i++)
        if (strcasecmp(cluster->types[i].name, name) == 0)
            types |= zf_set_of(i);
    return types;
}

/* Where there is only one kind of A100 or H100, its short name is enough. */
static zf_set types_of_own_card(const zf_cluster *cluster, const char *name) {
    zf_gpu cards[ZF_SET_SIZE];
    zf_catalog own = {.gpus = cards};
    for (int64_t i = 0; i < cluster->type_count; i++)
        if (zf_set_first(zf_types_of_card(cluster, &cluster->types[i].card)) == i)
            cards[own.count++] = cluster->types[i].card;
    zf_error ignored;
    return zf_types_of_card(cluster, zf_catalog_find(&own, name, &ignored));
}

/* A card that the cluster lacks is no error by itself: its nodes may only be down. */
static bool add_named(const zf_cluster *cluster, const zf_catalog *catalog, const char *name,
                      zf_set *types, zf_error *error) {
    const zf_gpu *card = zf_catalog_find(catalog, name, error);
    zf_set named = zf_types_of_card(cluster, card) | zf_types_spelt(cluster, name);
    if (!named)
        named = types_of_own_card(cluster, name);
    *types |= named;
    return named || card || zf_fail_in(error, "--gpu");
}

bool zf_allowed_types(const json_t *names, const zf_cluster *cluster, const zf_catalog *catalog,
                      zf_set *types, zf_error *error) {
    *types = names ? 0 : ~(zf_set)0;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!add_named(cluster, catalog, json_string_value(json_array_get(names, i)), types, error))
            return false;
    if (*types)
        return true;
    zf_error_set(error, ZF_NO_FIT, "no plan: --gpu names none of the GPUs here%s",
                 cluster->type_count > 0 ? "; choose from" : ", and there are no others");
    for (int64_t i = 0; i < cluster->type_count; i++)
        zf_error_set(error, ZF_NO_FIT, "%s%s %s", error->message, i ? "," : ":",
                     zf_type_name(&cluster->types[i]));
    return false;
}

/* A machine as a cluster of one node */

/* The driver and a desktop hold less than a fifth of a card. */
bool zf_gpu_is_in_use(const zf_machine_gpu *gpu) {
    return gpu->total_bytes - gpu->free_bytes > gpu->total_bytes / 5;
}

/* Idle cards of one model share the least that any has free, so that they stay one type. */
static int64_t usable_bytes(const zf_machine *machine, const zf_machine_gpu *gpu) {
    int64_t bytes = gpu->free_bytes;
    for (int64_t i = 0; i < machine->gpu_count; i++) {
        const zf_machine_gpu *other = &machine->gpus[i];
        if (!zf_gpu_is_in_use(other) && other->total_bytes == gpu->total_bytes &&
            strcmp(other->name, gpu->name) == 0)
            bytes = zf_min(bytes, other->free_bytes);
    }
    return bytes;
}

bool zf_machine_cluster(const zf_machine *machine, const zf_catalog *catalog, zf_card_view view,
                        zf_cluster *cluster, zf_error *error) {
    *cluster = (zf_cluster){0};
    zf_cluster_node *node = zf_cluster_add_node(
        cluster, machine->name, machine->host_bytes ? machine->host_bytes : ZF_UNSTATED,
        machine->cores ? zf_max(machine->cores, machine->gpu_count) : ZF_UNSTATED);
    for (const zf_machine_gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count;
         gpu++) {
        zf_gpu_type type = {.name = (char *)gpu->name, .card = zf_machine_card(gpu, catalog)};
        if (type.card.memory_mib == 0 || type.card.capability == 0)
            return zf_catalog_find(catalog, gpu->name, error) ||
                   zf_fail_in(error, "a device that lacks memory_bytes or compute_capability");
        if (view == ZF_FREE_MEMORY && gpu->total_bytes > 0)
            type.card.memory_mib = usable_bytes(machine, gpu) >> 20;
        if (!zf_cluster_add_gpus(cluster, &type, zf_set_of(gpu->index), error))
            return false;
        if (view == ZF_FREE_MEMORY && zf_gpu_is_in_use(gpu))
            zf_node_mark_busy(node, zf_set_of(gpu->index), INFINITY);
    }
    return true;
}
