#include "sched/slurm/backlog.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "plan/placement.h"
#include "sched/program.h"
#include "sched/slurm/syntax.h"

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

/* What people set to see less of the queue. */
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

static void charge_node(zf_cluster *cluster, const zf_gpu_pool *pool, const zf_run_option *demand,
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
        json_object_set_new(index, cluster->nodes[cluster->pools[i].node].name, json_integer(i));
    return index;
}

/* A busy GPU that no job accounts for is sure to be free only when the node's last job ends. */
static void charge_running(zf_cluster *cluster, const queued_job *jobs, int64_t count) {
    json_t *first_pools = first_pools_by_node(cluster);
    node_account *accounts = ZF_NEW(node_account, cluster->node_count);
    for (const queued_job *job = jobs; job < jobs + count; job++) {
        json_t *hosts = zf_slurm_hosts(job->fields[HOSTS]);
        for (size_t i = 0; i < json_array_size(hosts); i++) {
            const json_t *first =
                json_object_get(first_pools, json_string_value(json_array_get(hosts, i)));
            const zf_gpu_pool *pool = &cluster->pools[json_integer_value(first)];
            if (first)
                charge_node(cluster, pool, &job->demand, &accounts[pool->node]);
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

static void charge_pending(zf_site *site, const queued_job *job) {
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

static void charge(zf_site *site, const queued_job *jobs, int64_t count) {
    charge_running(&site->cluster, jobs, count);
    int64_t pending = 0;
    for (const queued_job *job = jobs; job < jobs + count; job++) {
        if (awaits_gpus(job) && pending++ < MOST_PENDING)
            charge_pending(site, job);
        if (strtoll(job->fields[USER], NULL, 10) == getuid())
            json_object_set_new(site->comments, job->fields[COMMENT], json_string(job->fields[ID]));
    }
}

bool zf_backlog_read(zf_site *site, zf_error *error) {
    const char *words[] = {
        "squeue",      "--noheader", "--all", "--array", "--states=PENDING,RUNNING,CONFIGURING",
        "--sort=-p,i", FORMAT,       NULL};
    for (int64_t i = 0; i < ZF_COUNT(FILTERS); i++)
        unsetenv(FILTERS[i]);
    zf_answer answer;
    bool read = zf_program_ask(words, "", &answer, error);
    queued_job *jobs = NULL;
    int64_t count = 0, capacity = 0;
    for (char *rest = answer.output; read && rest;) {
        jobs = zf_grow(jobs, &capacity, count + 1, sizeof *jobs);
        count += read_job(&site->cluster, strsep(&rest, "\n"), &jobs[count]);
    }
    if (read)
        charge(site, jobs, count);
    free(jobs);
    zf_answer_free(&answer);
    return read;
}
