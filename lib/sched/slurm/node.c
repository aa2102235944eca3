#include "sched/slurm/node.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/yaml.h"
#include "sched/slurm/syntax.h"

/* States combine, as in IDLE+DRAIN. Older versions mark a silent node with * and upkeep with $. */
static const char *const CLOSED[] = {"DOWN*",          "DRAIN*",  "FAIL*",
                                     "NOT_RESPONDING", "FUTURE*", "INVAL*",
                                     "UNKNOWN*",       "ERROR*",  "*[*]"};
static const char *const RESERVED[] = {"RESERVED", "MAINT*", "*$"};

static void read_states(const char *line, zf_slurm_node *node) {
    char *states = zf_slurm_field(line, "State");
    node->takes_jobs = true;
    for (char *rest = states; rest;) {
        const char *state = strsep(&rest, "+");
        if (zf_starts_with(state, "POWER"))
            node->is_off = true;
        else if (zf_slurm_matches(state, CLOSED, ZF_COUNT(CLOSED)))
            node->takes_jobs = false;
        node->is_reserved |= zf_slurm_matches(state, RESERVED, ZF_COUNT(RESERVED));
        node->is_blocked |= strcmp(state, "BLOCKED") == 0;
    }
    free(states);
}

zf_set zf_slurm_node_gpus(const zf_slurm_node *node, const char *type) {
    zf_set gpus = 0;
    for (int64_t i = 0; i < node->kind_count; i++)
        if (!*type || strcmp(node->kinds[i].type, type) == 0)
            gpus |= node->kinds[i].gpus;
    return gpus;
}

static bool add_gpus(zf_slurm_node *node, const zf_gres *item, zf_error *error) {
    zf_set unused = ~zf_slurm_node_gpus(node, "");
    int64_t at = 0;
    while (at < node->kind_count && strcmp(node->kinds[at].type, item->type) != 0)
        at++;
    if (at == ZF_MOST_NODE_TYPES || item->count > zf_set_count(unused))
        return zf_fail(error, ZF_FAILED, "it has more than %d GPUs, or %d types of them",
                       ZF_SET_SIZE, ZF_MOST_NODE_TYPES);
    if (at == node->kind_count)
        node->kinds[node->kind_count++].type = zf_copy_text(item->type);
    node->kinds[at].gpus |= zf_set_lowest(unused, item->count);
    return true;
}

/* Slurm numbers devices by their files, which need not be in the order of the types. Then, and
 * where it gives no numbers, only the count is kept. */
static void mark_in_use(zf_slurm_node *node, const zf_gres *item) {
    bool is_whole = strcmp(item->name, "gpu") == 0;
    if (item->count == 0 || !zf_is_one_of(item->name, "gpu|shard|mps"))
        return;
    zf_set idle = zf_slurm_node_gpus(node, item->type) & ~node->busy_gpus;
    int64_t count = is_whole ? item->count : zf_max(1, zf_set_count(item->devices));
    zf_set named = zf_set_lowest(item->devices & idle, count);
    node->busy_gpus |= named | zf_set_lowest(idle & ~named, count - zf_set_count(named));
}

static bool read_gres(const char *line, const char *key, zf_gres_list *list, zf_error *error) {
    char *text = zf_slurm_field(line, key);
    bool read = zf_gres_parse(text, list, error);
    free(text);
    return read;
}

static bool read_gpus(const char *line, zf_slurm_node *node, zf_error *error) {
    zf_gres_list list;
    if (!read_gres(line, "Gres", &list, error))
        return false;
    for (const zf_gres *item = list.items; item < list.items + list.count; item++)
        if (strcmp(item->name, "gpu") == 0 && item->count > 0 && !add_gpus(node, item, error))
            return false;
    if (!read_gres(line, "GresUsed", &list, error))
        return false;
    for (int64_t i = 0; i < list.count; i++)
        mark_in_use(node, &list.items[i]);
    return true;
}

bool zf_slurm_node_read(const char *line, zf_slurm_node *node, zf_error *error) {
    int64_t for_jobs = zf_slurm_number(line, "CPUEfctv");
    int64_t mib = zf_slurm_number(line, "RealMemory") - zf_slurm_number(line, "MemSpecLimit");
    *node = (zf_slurm_node){
        .name = zf_slurm_field(line, "NodeName"),
        .partitions = zf_slurm_field(line, "Partitions"),
        .features = zf_slurm_field(line, "AvailableFeatures"),
        .cpus = for_jobs ? for_jobs : zf_slurm_number(line, "CPUTot"),
        .busy_cpus = zf_slurm_number(line, "CPUAlloc"),
        .cpus_a_core = zf_max(1, zf_slurm_number(line, "ThreadsPerCore")),
        /* 1 is Slurm's default, on a site that does not count memory. */
        .host_bytes = mib > 1 ? mib << 20 : ZF_UNSTATED,
        .busy_host_bytes = zf_slurm_number(line, "AllocMem") << 20,
    };
    read_states(line, node);
    return read_gpus(line, node, error);
}

void zf_slurm_node_free(zf_slurm_node *node) {
    for (int64_t i = 0; i < node->kind_count; i++)
        free(node->kinds[i].type);
    free(node->name);
    free(node->partitions);
    free(node->features);
}

/* Which card of the catalog a GRES type is. Slurm knows only the name that the site gave it. */

/* YAML takes 4090 for a number. */
static const zf_gpu *card_named(const zf_catalog *catalog, const json_t *name, zf_error *error) {
    if (json_is_string(name))
        return zf_catalog_find(catalog, json_string_value(name), error);
    if (json_is_integer(name))
        return zf_catalog_find(catalog, zf_json_show(name).text, error);
    zf_refuse(error, "expected a GPU's name, found %s", zf_json_show(name).text);
    return NULL;
}

static bool check_map(json_t *map, const zf_catalog *catalog, zf_error *error) {
    if (!json_is_object(map))
        return zf_refuse(error, "expected lines such as `a100: A100 80GB`, found %s",
                         zf_json_show(map).text);
    ZF_FOR_EACH_MEMBER (key, name, map)
        if (!card_named(catalog, name, error))
            return zf_fail_in(error, "%s", key);
    return true;
}

json_t *zf_gpu_map_read(const char *path, const zf_catalog *catalog, zf_error *error) {
    json_t *map = zf_yaml_read(path, error);
    if (!map || check_map(map, catalog, error))
        return map;
    zf_error_prefix(error, "%s", path);
    json_decref(map);
    return NULL;
}

static const json_t *look_up(json_t *map, const char *node, const char *type) {
    char *place = zf_format("%s/%s", node, *type ? type : "gpu");
    const json_t *found = NULL;
    ZF_FOR_EACH_MEMBER (key, name, map)
        if (!found && fnmatch(key, place, FNM_PATHNAME) == 0)
            found = name;
    free(place);
    return found ? found : json_object_get(map, *type ? type : "gpu");
}

/* The one card that the type names together with a feature, such as "vram80g" or "a100_80gb".
 * A type with no number, such as "ampere", leaves it all to the feature. */
static const zf_gpu *card_by_features(const zf_catalog *catalog, const zf_slurm_node *node,
                                      const char *type) {
    char *features = zf_copy_text(node->features);
    const zf_gpu *found = NULL;
    bool agree = true, has_number = strpbrk(type, "0123456789") != NULL;
    for (char *rest = features; rest;) {
        const char *feature = strsep(&rest, ",");
        bool is_size = zf_starts_with(feature, "vram");
        char *name =
            zf_format("%s %s", has_number ? type : "", feature + (is_size ? strlen("vram") : 0));
        zf_error ignored;
        const zf_gpu *card = zf_catalog_find(catalog, name, &ignored);
        agree &= !card || !found || card == found;
        found = card ? card : found;
        free(name);
    }
    free(features);
    return agree ? found : NULL;
}

/* A slice's type has a profile in it, as "1g.10gb" and "a100_3g.20gb" do. */
static bool is_slice(const char *type) {
    return fnmatch("*[0-9]g.[0-9]*gb*", type, 0) == 0;
}

const zf_gpu *zf_slurm_card(const zf_catalog *catalog, json_t *map, const zf_slurm_node *node,
                            const char *type, zf_error *error) {
    const json_t *mapped = look_up(map, node->name, type);
    if (mapped)
        return card_named(catalog, mapped, error);
    zf_refuse(error, *type ? "it is a MIG slice" : "it has no type");
    if (is_slice(type))
        return NULL;
    const zf_gpu *card = *type ? zf_catalog_find(catalog, type, error) : NULL;
    return card || node->kind_count > 1 ? card : card_by_features(catalog, node, type);
}
