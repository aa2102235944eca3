#include "sched/slurm/site.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "sched/program.h"
#include "sched/slurm/backlog.h"
#include "sched/slurm/cards.h"
#include "sched/slurm/syntax.h"

typedef struct {
    zf_site *site;
    const zf_catalog *catalog;
    const char *wanted; /* or NULL */
    json_t *map;
    json_t *noted; /* the types that a note has named */
    zf_console *console;
    int64_t partition_capacity, node_capacity;
} reader;

static bool field_is(const char *line, const char *key, const char *words) {
    char *value = zf_slurm_field(line, key);
    bool is = zf_is_one_of(value, words);
    free(value);
    return is;
}

static bool add_partition(reader *self, const char *line, zf_error *error) {
    zf_site *site = self->site;
    site->partitions = zf_grow(site->partitions, &self->partition_capacity,
                               site->partition_count + 1, sizeof *site->partitions);
    char *name = zf_slurm_field(line, "PartitionName"), *limit = zf_slurm_field(line, "MaxTime");
    bool is_up = field_is(line, "State", "UP");
    bool is_wanted = self->wanted ? zf_is_listed(name, self->wanted, ',') : is_up;
    site->partitions[site->partition_count++] = (zf_slurm_partition){
        name, is_wanted, field_is(line, "Default", "YES"), .most_seconds = zf_slurm_seconds(limit)};
    free(limit);
    return is_up || !is_wanted ||
           zf_fail(error, ZF_NO_FIT, "no plan: partition %s is not up; choose another", name);
}

static const zf_slurm_partition *find_partition(const zf_site *site, const char *name) {
    for (int64_t i = 0; i < site->partition_count; i++)
        if (strcmp(site->partitions[i].name, name) == 0)
            return &site->partitions[i];
    return NULL;
}

static bool check_wanted(const reader *self, zf_error *error) {
    char *names = zf_copy_text(self->wanted);
    bool known = true;
    for (char *rest = names; rest && known;) {
        const char *name = strsep(&rest, ",");
        known = find_partition(self->site, name) ||
                zf_fail(error, ZF_BAD_INPUT, "no partition is named \"%s\"; Slurm has", name);
    }
    for (int64_t i = 0; !known && i < self->site->partition_count; i++)
        zf_error_set(error, ZF_BAD_INPUT, "%s%s %s", error->message, i ? "," : "",
                     self->site->partitions[i].name);
    free(names);
    return known;
}

static bool is_wanted(const zf_site *site, const zf_slurm_node *node) {
    for (int64_t i = 0; i < site->partition_count; i++)
        if (site->partitions[i].is_wanted &&
            zf_is_listed(site->partitions[i].name, node->partitions, ','))
            return true;
    return false;
}

static void note_unknown(const reader *self, const zf_slurm_node *node, const char *type,
                         const zf_error *reason) {
    if (json_object_get(self->noted, type))
        return;
    json_object_set_new_nocheck(self->noted, type, json_true());
    zf_console_note(self->console, "gpu%s%s, as on %s, is left out until --gpu-map names it: %s",
                    *type ? ":" : "", type, node->name, reason->message);
}

static void enter_pool(zf_site *site, const zf_slurm_node *node, const zf_gpu_pool *pool) {
    int64_t *cpus = &site->cpus_a_core[pool->type];
    *cpus = *cpus ? zf_min(*cpus, node->cpus_a_core) : node->cpus_a_core;
    for (int64_t i = 0; i < site->partition_count; i++) {
        zf_slurm_partition *partition = &site->partitions[i];
        if (!zf_is_listed(partition->name, node->partitions, ','))
            continue;
        partition->pools = zf_grow(partition->pools, &partition->pool_capacity,
                                   partition->pool_count + 1, sizeof *pool);
        partition->pools[partition->pool_count++] = *pool;
    }
}

static bool enter_node(zf_site *site, const zf_slurm_node *node, zf_error *error) {
    zf_cluster *cluster = &site->cluster;
    zf_cluster_node *entered = zf_cluster_add_node(cluster, node->name, node->host_bytes,
                                                   zf_max(1, node->cpus / node->cpus_a_core));
    entered->free_host_bytes -= node->busy_host_bytes;
    entered->free_cores -= zf_divide_up(node->busy_cpus, node->cpus_a_core);
    for (const zf_slurm_gpus *kind = node->kinds; kind < node->kinds + node->kind_count; kind++) {
        if (!kind->card)
            continue;
        const zf_gpu_type type = {.name = kind->type, .card = *kind->card};
        if (!zf_cluster_add_gpus(cluster, &type, kind->gpus, error))
            return false;
        enter_pool(site, node, &cluster->pools[cluster->pool_count - 1]);
    }
    zf_node_mark_busy(entered, node->busy_gpus & entered->gpus, 0);
    return true;
}

/* One node that cannot be read does not close the cluster. */
static bool add_node(reader *self, const char *line, zf_error *error) {
    zf_site *site = self->site;
    zf_slurm_node node;
    zf_error reason;
    bool read = zf_slurm_node_read(line, &node, &reason);
    if (!read)
        zf_console_note(self->console, "node %s is left out: %s", node.name, reason.message);
    if (node.kind_count == 0) {
        zf_slurm_node_free(&node);
        return true;
    }
    bool is_usable = read && node.takes_jobs && is_wanted(site, &node), has_card = false;
    for (zf_slurm_gpus *kind = node.kinds; kind < node.kinds + node.kind_count; kind++) {
        kind->card = zf_slurm_card(self->catalog, self->map, &node, kind->type, &reason);
        has_card |= kind->card != NULL;
        if (is_usable && !kind->card)
            note_unknown(self, &node, kind->type, &reason);
    }
    site->nodes = zf_grow(site->nodes, &self->node_capacity, site->node_count + 1, sizeof node);
    site->nodes[site->node_count++] = node;
    return !is_usable || !has_card || enter_node(site, &node, error);
}

/* Hidden partitions and their nodes are shown only to one who asks for a partition by name. */
static bool show(reader *self, const char *what, const char *start,
                 bool (*add)(reader *, const char *, zf_error *), zf_error *error) {
    const char *plain[] = {"scontrol", "-d", "-o", "show", what, NULL};
    const char *all[] = {"scontrol", "-a", "-d", "-o", "show", what, NULL};
    zf_answer answer;
    bool read = zf_program_ask(self->wanted ? all : plain, "", &answer, error);
    for (char *rest = answer.output; read && rest;) {
        const char *line = strsep(&rest, "\n");
        read = !zf_starts_with(line, start) || add(self, line, error);
    }
    zf_answer_free(&answer);
    return read;
}

static bool check_gpus(const reader *self, zf_error *error) {
    if (self->site->cluster.pool_count > 0)
        return true;
    if (json_object_size(self->noted) > 0)
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: none of Slurm's GPUs is known; name them with --gpu-map");
    return zf_fail(error, ZF_NO_FIT, "no plan: no node of %s has GPUs and takes jobs; see sinfo",
                   self->wanted ? self->wanted : "Slurm's");
}

bool zf_site_read(const zf_site_request *request, zf_console *console, zf_site *site,
                  zf_error *error) {
    *site = (zf_site){.comments = json_object()};
    reader self = {site, request->catalog, request->partitions, .console = console};
    if (!self.wanted)
        self.wanted = zf_getenv("SBATCH_PARTITION", NULL);
    if (request->gpu_map && !(self.map = zf_gpu_map_read(request->gpu_map, self.catalog, error)))
        return false;
    self.noted = json_object();
    bool read = (zf_program_check("scontrol", error) ||
                 zf_fail_in(error, "--slurm needs Slurm's commands, as on a login node")) &&
                show(&self, "partitions", "PartitionName=", add_partition, error) &&
                check_wanted(&self, error) && show(&self, "nodes", "NodeName=", add_node, error) &&
                check_gpus(&self, error) && zf_backlog_read(site, error);
    json_decref(self.map);
    json_decref(self.noted);
    return read;
}

void zf_site_free(zf_site *site) {
    for (int64_t i = 0; i < site->partition_count; i++) {
        free(site->partitions[i].name);
        free(site->partitions[i].pools);
    }
    for (int64_t i = 0; i < site->node_count; i++)
        zf_slurm_node_free(&site->nodes[i]);
    free(site->partitions);
    free(site->nodes);
    json_decref(site->comments);
    zf_cluster_free(&site->cluster);
    *site = (zf_site){0};
}

zf_cluster zf_site_view(const zf_site *site, const zf_slurm_partition *partition) {
    zf_cluster view = site->cluster;
    view.pools = partition->pools;
    view.pool_count = partition->pool_count;
    return view;
}

static bool is_lookalike(const zf_slurm_node *node, const zf_gpu_type *type) {
    zf_set asked = zf_slurm_node_gpus(node, type->name);
    for (const zf_slurm_gpus *kind = node->kinds; kind < node->kinds + node->kind_count; kind++)
        if (kind->gpus & asked && (!kind->card || strcmp(kind->card->name, type->card.name) != 0))
            return true;
    return false;
}

char *zf_site_lookalikes(const zf_site *site, const zf_slurm_partition *partition,
                         const zf_gpu_type *type) {
    char *names = NULL;
    size_t size;
    FILE *stream = open_memstream(&names, &size);
    ZF_REQUIRE(stream);
    for (const zf_slurm_node *node = site->nodes; node < site->nodes + site->node_count; node++)
        if (zf_is_listed(partition->name, node->partitions, ',') && is_lookalike(node, type))
            fprintf(stream, "%s%s", ftell(stream) > 0 ? "," : "", node->name);
    fclose(stream);
    return names;
}
