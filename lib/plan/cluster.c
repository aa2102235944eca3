#include "plan/cluster.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/yaml.h"

json_t *zf_set_describe(zf_set set) {
    json_t *members = json_array();
    for (; set; set &= set - 1)
        json_array_append_new(members, json_integer(zf_set_first(set)));
    return members;
}

zf_cluster_node *zf_cluster_add_node(zf_cluster *cluster, const char *name, int64_t host_bytes,
                                     int64_t cores) {
    ZF_GROW(cluster->nodes, cluster->node_capacity, cluster->node_count + 1);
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
    ZF_GROW(cluster->pools, cluster->pool_capacity, cluster->pool_count + 1);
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
        return zf_refuse(error, "the cluster has more than %d types of GPU; plan for a part of it",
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
    ZF_FOR_EACH_TEXT (name, names)
        if (!add_named(cluster, catalog, name, types, error))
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

/* Reading a cluster file */

enum { MOST_NODES = 100000, MOST_CORES = 1 << 20 };

/* An item of `nodes`, which stands for `count` equal nodes. */
typedef struct {
    const char *name, *pcie, *network;
    json_t *gpu, *nvlink, *busy;
    int64_t gpus, count, cores, host_bytes, gpu_bytes;
    double price_per_hour;

    double pcie_bytes_per_second, network_bytes_per_second;
    zf_set busy_gpus;
} entry;

static const zf_member NODE_KEYS[] = {
    {"name", ZF_MEMBER_TEXT, offsetof(entry, name), .is_required = true},
    {"gpu", ZF_MEMBER_VALUE, offsetof(entry, gpu), .is_required = true},
    {"gpus", ZF_MEMBER_INTEGER, offsetof(entry, gpus), 1, .maximum = ZF_SET_SIZE},
    {"count", ZF_MEMBER_INTEGER, offsetof(entry, count), 1, .maximum = MOST_NODES},
    {"cores", ZF_MEMBER_INTEGER, offsetof(entry, cores), 1, .maximum = MOST_CORES},
    {"host_memory", ZF_MEMBER_BYTES, offsetof(entry, host_bytes), .minimum = 1 << 20},
    {"gpu_memory", ZF_MEMBER_BYTES, offsetof(entry, gpu_bytes), .minimum = 1 << 20},
    {"price", ZF_MEMBER_REAL, offsetof(entry, price_per_hour), .maximum = 1e9},
    {"nvlink", ZF_MEMBER_VALUE, .offset = offsetof(entry, nvlink)},
    {"pcie", ZF_MEMBER_TEXT, .offset = offsetof(entry, pcie)},
    {"network", ZF_MEMBER_TEXT, .offset = offsetof(entry, network)},
    {"busy", ZF_MEMBER_VALUE, .offset = offsetof(entry, busy)},
};

typedef struct {
    const zf_catalog *catalog;
    zf_naming naming;
    json_t *names; /* of the nodes so far */
    zf_cluster cluster;
} reader;

static bool refuse(const char *key, const json_t *value, const char *wanted, zf_error *error) {
    return zf_refuse(error, "%s: found %s; write %s", key, zf_json_show(value).text, wanted);
}

static bool read_rate(const char *key, const char *text, double *bytes_per_second,
                      zf_error *error) {
    if (!text)
        return true;
    char *unit;
    double number = strtod(text, &unit);
    unit += strspn(unit, " ");
    *bytes_per_second = number * (strcmp(unit, "GB/s") == 0 ? 1e9 : 1e9 / 8);
    return (number >= 1e-3 && number <= 1e6 && zf_is_one_of(unit, "GB/s|Gb/s|Gbps")) ||
           zf_refuse(error, "%s: found \"%s\"; write a rate such as 25GB/s or 100Gb/s", key, text);
}

static bool read_busy(entry *self, zf_error *error) {
    bool is_valid = !self->busy || json_is_array(self->busy);
    for (size_t i = 0; is_valid && i < json_array_size(self->busy); i++) {
        const json_t *value = json_array_get(self->busy, i);
        int64_t gpu = json_is_integer(value) ? json_integer_value(value) : -1;
        is_valid = gpu >= 0 && gpu < self->gpus;
        self->busy_gpus |= is_valid ? zf_set_of(gpu) : 0;
    }
    return is_valid ||
           refuse("busy", self->busy, "a list of the node's GPUs, which count from 0", error);
}

static bool count_gpus(entry *self, zf_error *error) {
    if (!json_is_array(self->gpu))
        return self->gpus > 0 || refuse("gpus", NULL, "how many GPUs the node has", error);
    int64_t listed = zf_json_length(self->gpu);
    if (listed == 0 || listed > ZF_SET_SIZE)
        return refuse("gpu", self->gpu, "a GPU's name, or a list of up to 64", error);
    if (self->gpus > 0 && self->gpus != listed)
        return zf_refuse(error,
                         "gpus: found %" PRId64 ", but gpu lists %" PRId64 "; leave gpus out",
                         self->gpus, listed);
    self->gpus = listed;
    return true;
}

static bool read_entry(const json_t *item, entry *self, zf_error *error) {
    *self =
        (entry){.count = 1, .cores = ZF_UNSTATED, .host_bytes = ZF_UNSTATED, .price_per_hour = NAN};
    if (!zf_members_read_all(item, NODE_KEYS, ZF_COUNT(NODE_KEYS), self, error))
        return false;
    if (!zf_check_name("name", self->name, error))
        return false;
    if (self->nvlink && !json_is_boolean(self->nvlink))
        return refuse("nvlink", self->nvlink, "true or false", error);
    return count_gpus(self, error) && read_busy(self, error) &&
           read_rate("pcie", self->pcie, &self->pcie_bytes_per_second, error) &&
           read_rate("network", self->network, &self->network_bytes_per_second, error);
}

static const zf_gpu *find_sized(const zf_catalog *catalog, const char *name, double gigabytes) {
    zf_error ignored;
    char *sized = zf_format("%s %.0fGB", name, gigabytes);
    const zf_gpu *card = zf_catalog_find(catalog, sized, &ignored);
    free(sized);
    return card;
}

/* The size that a node states tells an A100 of 40 GB from one of 80. */
static const zf_gpu *find_card(const zf_catalog *catalog, const char *name, int64_t gpu_bytes,
                               zf_error *error) {
    const zf_gpu *card = zf_catalog_find(catalog, name, error);
    const double units[] = {0x1p30, 1e9};
    for (int64_t i = 0; !card && gpu_bytes > 0 && i < ZF_COUNT(units); i++)
        card = find_sized(catalog, name, (double)gpu_bytes / units[i]);
    return card;
}

/* A label such as V100 still says something of its size, which placement goes by. */
static int64_t label_memory_mib(const reader *file, const char *name) {
    const zf_catalog *catalog = file->catalog;
    for (int64_t i = 0; i < file->cluster.type_count; i++)
        if (strcmp(file->cluster.types[i].name, name) == 0)
            return file->cluster.types[i].card.memory_mib;
    int64_t least = 0;
    for (int64_t i = 0; i < catalog->count; i++) {
        const zf_gpu *card = find_sized(catalog, name, (double)catalog->gpus[i].nominal_gb);
        if (card && (least == 0 || card->memory_mib < least))
            least = card->memory_mib;
    }
    return least;
}

/* On success `type->name` is the caller's to free. */
static bool read_type(const reader *file, const entry *self, const json_t *name, zf_gpu_type *type,
                      zf_error *error) {
    if (json_string_length(name) == 0 && !json_is_integer(name))
        return refuse("gpu", name, "a GPU's name", error);
    if (json_is_string(name) && !zf_check_name("gpu", json_string_value(name), error))
        return false;
    *type = (zf_gpu_type){.name = zf_copy_text(json_is_string(name) ? json_string_value(name)
                                                                    : zf_json_show(name).text),
                          .pcie_bytes_per_second = self->pcie_bytes_per_second,
                          .network_bytes_per_second = self->network_bytes_per_second};
    const zf_gpu *card = find_card(file->catalog, type->name, self->gpu_bytes, error);
    if (!card && file->naming == ZF_CARDS_ONLY) {
        free(type->name);
        return zf_fail_in(error, "gpu");
    }
    if (card)
        type->card = *card;
    else
        type->card.memory_mib = label_memory_mib(file, type->name);
    if (self->gpu_bytes > 0)
        zf_gpu_resize(&type->card, self->gpu_bytes);
    if (json_is_false(self->nvlink))
        type->card.nvlink_gpus = 0;
    return true;
}

static bool check_count(int64_t nodes, zf_error *error) {
    return nodes <= MOST_NODES ||
           zf_refuse(error, "the cluster is " ZF_OVER_LIMIT("%d nodes"), MOST_NODES);
}

static bool add_node(reader *file, const entry *self, const char *name, const zf_gpu_type *types,
                     zf_error *error) {
    zf_cluster *cluster = &file->cluster;
    if (json_object_get(file->names, name))
        return zf_refuse(error, "name: two nodes are called %s; rename one", name);
    if (!check_count(cluster->node_count + 1, error))
        return zf_fail_in(error, "count");
    json_object_set_new(file->names, name, json_true());
    zf_cluster_node *node = zf_cluster_add_node(cluster, name, self->host_bytes, self->cores);
    node->price_per_hour = self->price_per_hour;
    for (int64_t i = 0; i < self->gpus; i++)
        if (!zf_cluster_add_gpus(cluster, &types[json_is_array(self->gpu) ? i : 0], zf_set_of(i),
                                 error))
            return false;
    zf_node_mark_busy(node, self->busy_gpus, INFINITY);
    return true;
}

static bool add_entry(reader *file, const json_t *item, zf_error *error) {
    entry self;
    if (!read_entry(item, &self, error))
        return false;
    zf_gpu_type types[ZF_SET_SIZE];
    bool is_list = json_is_array(self.gpu);
    int64_t wanted = is_list ? self.gpus : 1, read = 0;
    while (read < wanted &&
           read_type(file, &self, is_list ? json_array_get(self.gpu, (size_t)read) : self.gpu,
                     &types[read], error))
        read++;
    bool done = read == wanted;
    for (int64_t i = 1; done && i <= self.count; i++) {
        char *name =
            self.count == 1 ? zf_copy_text(self.name) : zf_format("%s-%" PRId64, self.name, i);
        done = add_node(file, &self, name, types, error);
        free(name);
    }
    while (read > 0)
        free(types[--read].name);
    return done;
}

static bool add_entries(reader *file, const json_t *document, zf_error *error) {
    const json_t *nodes = json_object_get(document, "nodes");
    if (json_object_get(document, "schema") && !zf_document_check(document, "cluster", error))
        return false;
    if (json_array_size(nodes) == 0)
        return refuse("nodes", nodes, "a list such as [{name: a1, gpu: L40S, gpus: 4}]", error);
    if (!check_count(zf_json_length(nodes), error))
        return zf_fail_in(error, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (!add_entry(file, json_array_get(nodes, i), error))
            return zf_fail_in(error, "nodes[%zu]", i);
    return true;
}

bool zf_cluster_read(const char *path, const zf_catalog *catalog, zf_naming naming,
                     zf_cluster *cluster, zf_error *error) {
    json_t *document = zf_yaml_read(path, error);
    if (!document)
        return false;
    reader file = {catalog, naming, .names = json_object()};
    bool done = add_entries(&file, document, error) || zf_fail_in(error, "%s", zf_path_shown(path));
    json_decref(file.names);
    json_decref(document);
    if (done)
        *cluster = file.cluster;
    else
        zf_cluster_free(&file.cluster);
    return done;
}
