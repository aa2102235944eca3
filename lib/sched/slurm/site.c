#include "sched/slurm/site.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "plan/placement.h"
#include "sched/program.h"
#include "sched/slurm/syntax.h"

/* When a site's GPUs come free, going by the jobs that squeue lists. `sbatch --test-only` cannot
 * say: it charges every queued job of a partition to all of its GPUs, even to idle ones. */

/* Free text comes last. */
enum {
    ID,
    USER,
    STATE,
    LEFT,
    NODES,
    PER_NODE,
    PER_JOB,
    PARTITIONS,
    HOSTS,
    REASON,
    COMMENT,
    FIELDS
};
static const char FORMAT[] = "--Format=JobID:|,UserID:|,State:|,TimeLeft:|,NumNodes:|,"
                             "tres-per-node:|,tres-per-job:|,Partition:|,NodeList:|,Reason:|,"
                             "Comment:";

/* Environment variables that would filter squeue's output. */
static const char *const FILTERS[] = {"SQUEUE_ACCOUNT", "SQUEUE_NAMES", "SQUEUE_PARTITION",
                                      "SQUEUE_QOS", "SQUEUE_USERS"};

/* Slurm itself seldom looks further down its queue. */
enum { MOST_PENDING = 1000 };

typedef struct {
    const char *fields[FIELDS];
    zf_run_option demand; /* of no GPUs if it names none */
} queued_job;

typedef struct {
    zf_set timed;          /* the busy GPUs that a job accounts for */
    double latest_seconds; /* when the last of the node's jobs ends; 0 with none */
} node_account;

zf_cluster zf_site_view(const zf_site *site, const zf_slurm_partition *partition) {
    zf_cluster view = site->cluster;
    view.pools = partition->pools;
    view.pool_count = partition->pool_count;
    return view;
}

static zf_set types_named(const zf_cluster *cluster, const char *name) {
    zf_set types = 0;
    for (int64_t i = 0; i < cluster->type_count; i++)
        if (!*name || strcmp(cluster->types[i].name, name) == 0)
            types |= zf_set_of(i);
    return types;
}

static zf_gres gpus_asked(const char *text) {
    zf_gres_list list;
    zf_error ignored;
    bool read = zf_gres_parse(text, &list, &ignored);
    for (int64_t i = 0; read && i < list.count; i++)
        if (strcmp(list.items[i].name, "gpu") == 0)
            return list.items[i];
    return (zf_gres){0};
}

static bool read_job(const zf_cluster *cluster, char *line, queued_job *job) {
    for (int i = 0; i < COMMENT; i++)
        job->fields[i] = strsep(&line, "|");
    if (!(job->fields[COMMENT] = line))
        return false;
    int64_t nodes = zf_max(1, zf_min(strtoll(job->fields[NODES], NULL, 10), INT32_MAX));
    zf_gres asked = gpus_asked(job->fields[PER_NODE]);
    if (asked.count == 0) {
        asked = gpus_asked(job->fields[PER_JOB]);
        asked.count = zf_divide_up(asked.count, nodes);
    }
    job->demand = (zf_run_option){.types = types_named(cluster, asked.type),
                                  .mixes = true,
                                  .gpus = zf_min(asked.count, ZF_SET_SIZE + 1) * nodes,
                                  .nodes = nodes,
                                  .seconds = zf_slurm_seconds(job->fields[LEFT])};
    return true;
}

static void mark_node(zf_cluster *cluster, const zf_gpu_pool *pool, const zf_run_option *demand,
                      node_account *account) {
    zf_cluster_node *node = &cluster->nodes[pool->node];
    zf_set usable = 0;
    for (int64_t at = pool->node; pool < cluster->pools + cluster->pool_count && pool->node == at;
         pool++)
        usable |= demand->types & zf_set_of(pool->type) ? pool->gpus : 0;
    zf_set held =
        zf_set_lowest(usable & ~node->free_gpus & ~account->timed, demand->gpus / demand->nodes);
    zf_node_mark_busy(node, held, demand->seconds);
    account->timed |= held;
    account->latest_seconds = fmax(account->latest_seconds, demand->seconds);
}

static json_t *first_pools_by_node(const zf_cluster *cluster) {
    json_t *index = json_object();
    for (int64_t i = cluster->pool_count - 1; i >= 0; i--)
        zf_set_integer(index, cluster->nodes[cluster->pools[i].node].name, i);
    return index;
}

/* A busy GPU that no job accounts for is sure to be free only when the node's last job ends. */
static void mark_running(zf_cluster *cluster, const queued_job *jobs, int64_t count) {
    json_t *first_pools = first_pools_by_node(cluster);
    node_account *accounts = ZF_NEW(node_account, cluster->node_count);
    for (const queued_job *job = jobs; job < jobs + count; job++) {
        json_t *hosts = zf_slurm_hosts(job->fields[HOSTS]);
        ZF_FOR_EACH_TEXT (host, hosts) {
            const json_t *first = json_object_get(first_pools, host);
            const zf_gpu_pool *pool = &cluster->pools[json_integer_value(first)];
            if (first)
                mark_node(cluster, pool, &job->demand, &accounts[pool->node]);
        }
        json_decref(hosts);
    }
    for (int64_t i = 0; i < cluster->node_count; i++) {
        zf_cluster_node *node = &cluster->nodes[i];
        zf_node_mark_busy(node, node->gpus & ~node->free_gpus & ~accounts[i].timed,
                          accounts[i].latest_seconds > 0 ? accounts[i].latest_seconds : INFINITY);
    }
    free(accounts);
    json_decref(first_pools);
}

/* A job that is held, or waits for another or for a limit, takes no GPU that comes free. */
static bool awaits_gpus(const queued_job *job) {
    return strcmp(job->fields[STATE], "PENDING") == 0 && job->demand.gpus > 0 &&
           job->demand.nodes <= ZF_MOST_NODES &&
           zf_is_one_of(job->fields[REASON], "None|Resources|Priority");
}

static void mark_pending(zf_site *site, const queued_job *job) {
    for (int64_t i = 0; i < site->partition_count; i++) {
        if (!zf_is_listed(site->partitions[i].name, job->fields[PARTITIONS], ','))
            continue;
        const zf_cluster view = zf_site_view(site, &site->partitions[i]);
        zf_placement placement;
        double start_seconds = zf_place_earliest(&view, &job->demand, 0, &placement);
        if (isnan(start_seconds))
            continue;
        for (int64_t j = 0; j < placement.count; j++)
            zf_node_mark_busy(&view.nodes[view.pools[placement.allocations[j].pool].node],
                              placement.allocations[j].gpus, start_seconds + job->demand.seconds);
        return;
    }
}

static void mark_jobs(zf_site *site, const queued_job *jobs, int64_t count) {
    mark_running(&site->cluster, jobs, count);
    int64_t pending = 0;
    for (const queued_job *job = jobs; job < jobs + count; job++) {
        if (awaits_gpus(job) && pending++ < MOST_PENDING)
            mark_pending(site, job);
        if (strtoll(job->fields[USER], NULL, 10) == getuid())
            zf_set_text(site->comments, job->fields[COMMENT], job->fields[ID]);
    }
}

/* Sets the time until which each GPU is busy, which starts as 0, and the site's `comments`. */
static bool read_squeue(zf_site *site, zf_error *error) {
    const char *words[] = {
        "squeue",      "--noheader", "--all", "--array", "--states=PENDING,RUNNING,CONFIGURING",
        "--sort=-p,i", FORMAT,       NULL};
    for (int64_t i = 0; i < ZF_COUNT(FILTERS); i++)
        unsetenv(FILTERS[i]);
    zf_program_output result;
    bool read = zf_program_run(words, "", &result, error);
    queued_job *jobs = NULL;
    int64_t count = 0, capacity = 0;
    for (char *rest = result.output; read && rest;) {
        ZF_GROW(jobs, capacity, count + 1);
        count += read_job(&site->cluster, strsep(&rest, "\n"), &jobs[count]);
    }
    if (read)
        mark_jobs(site, jobs, count);
    free(jobs);
    zf_program_output_free(&result);
    return read;
}

/* The partitions and the nodes, from scontrol */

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
    ZF_GROW(site->partitions, self->partition_capacity, site->partition_count + 1);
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
                zf_refuse(error, "no partition is named \"%s\"; Slurm has", name);
    }
    for (int64_t i = 0; !known && i < self->site->partition_count; i++)
        zf_refuse(error, "%s%s %s", error->message, i ? "," : "", self->site->partitions[i].name);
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
        ZF_APPEND(partition->pools, partition->pool_count, partition->pool_capacity, *pool);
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
    ZF_APPEND(site->nodes, site->node_count, self->node_capacity, node);
    return !is_usable || !has_card || enter_node(site, &node, error);
}

/* Hidden partitions and their nodes are shown only to one who asks for a partition by name. */
static bool show(reader *self, const char *what, const char *start,
                 bool (*add)(reader *, const char *, zf_error *), zf_error *error) {
    const char *plain[] = {"scontrol", "-d", "-o", "show", what, NULL};
    const char *all[] = {"scontrol", "-a", "-d", "-o", "show", what, NULL};
    zf_program_output result;
    bool read = zf_program_run(self->wanted ? all : plain, "", &result, error);
    for (char *rest = result.output; read && rest;) {
        const char *line = strsep(&rest, "\n");
        read = !zf_starts_with(line, start) || add(self, line, error);
    }
    zf_program_output_free(&result);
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

bool zf_site_read(const zf_site_options *options, zf_console *console, zf_site *site,
                  zf_error *error) {
    *site = (zf_site){.comments = json_object()};
    reader self = {site, options->catalog, options->partitions, .console = console};
    if (!self.wanted)
        self.wanted = zf_getenv("SBATCH_PARTITION", NULL);
    if (options->gpu_map && !(self.map = zf_gpu_map_read(options->gpu_map, self.catalog, error)))
        return false;
    self.noted = json_object();
    bool read = (zf_program_check("scontrol", error) ||
                 zf_fail_in(error, "--slurm needs Slurm's commands, as on a login node")) &&
                show(&self, "partitions", "PartitionName=", add_partition, error) &&
                check_wanted(&self, error) && show(&self, "nodes", "NodeName=", add_node, error) &&
                check_gpus(&self, error) && read_squeue(site, error);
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
    for (const zf_slurm_node *node = site->nodes; node < site->nodes + site->node_count; node++)
        if (zf_is_listed(partition->name, node->partitions, ',') && is_lookalike(node, type))
            zf_append(&names, ",", "%s", node->name);
    return names;
}
