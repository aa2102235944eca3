#include "sched/slurm/jobs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "sched/slurm/command.h"
#include "sched/slurm/syntax.h"

/* Free text comes last. */
// clang-format off
enum {
    ID, USER, STATE, LEFT, USED, SUBMITTED, NICE,
    NODES, CPUS, TASKS, SOCKETS,
    PER_NODE, PER_JOB, PER_TASK, PER_SOCKET,
    PARTITIONS, RESERVATION, HOSTS, REASON, COMMENT, FIELDS
};
static const char FORMAT[] =
    "--Format=JobID:|,UserID:|,State:|,TimeLeft:|,TimeUsed:|,SubmitTime:|,Nice:|,"
    "NumNodes:|,NumCPUs:|,NumTasks:|,Sockets:|,"
    "tres-per-node:|,tres-per-job:|,tres-per-task:|,tres-per-socket:|,"
    "Partition:|,Reservation:|,NodeList:|,Reason:|,Comment:";
// clang-format on

/* The reasons of a job that takes GPUs as they come free. The last two are also given where its
 * nodes are merely promised to another job. */
static const char *const WAITS[] = {"None",       "Resources",        "Priority",
                                    "SchedDefer", "ReqNodeNotAvail*", "Nodes required for job*"};

/* Slurm looks for jobs past their limits twice a minute, and gives them half a minute to end. */
enum { OVERDUE_SECONDS = 60 };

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

static int64_t count_in(const char *text) {
    return zf_max(1, zf_min(strtoll(text, NULL, 10), INT32_MAX));
}

static zf_run_option demand_of(const zf_cluster *cluster, char *const *fields) {
    int64_t nodes = count_in(fields[NODES]);
    const struct {
        int field;
        int64_t times, nodes; /* so many times the field's count are spread over so many nodes */
    } ways[] = {{PER_NODE, 1, 1},
                {PER_JOB, 1, nodes},
                {PER_TASK, count_in(fields[TASKS]), nodes},
                {PER_SOCKET, count_in(fields[SOCKETS]), 1}};
    zf_gres asked = {0};
    for (int64_t i = 0; i < ZF_COUNT(ways) && asked.count == 0; i++) {
        asked = gpus_asked(fields[ways[i].field]);
        asked.count = zf_divide_up(zf_min(asked.count, INT32_MAX) * ways[i].times, ways[i].nodes);
    }
    return (zf_run_option){.types = types_named(cluster, asked.type),
                           .mixes = true,
                           .gpus = zf_min(asked.count, ZF_SET_SIZE + 1) * nodes,
                           .nodes = nodes};
}

/* A job that is later than its comment says is expected to take as long again. */
static double expected_seconds(char *const *fields, double limit_seconds) {
    const char *item = strstr(fields[COMMENT], ZF_SECONDS_COMMENT);
    if (!item)
        return limit_seconds;
    double left =
        (double)count_in(item + strlen(ZF_SECONDS_COMMENT)) - zf_slurm_seconds(fields[USED]);
    return fmin(fmax(fabs(left), 1), limit_seconds);
}

static const char *text_or_empty(const char *field) {
    return strcmp(field, "(null)") == 0 ? "" : field;
}

static bool read_job(const zf_cluster *cluster, char *line, zf_slurm_job *job) {
    char *fields[FIELDS];
    for (int i = 0; i < COMMENT; i++)
        fields[i] = strsep(&line, "|");
    if (!(fields[COMMENT] = line))
        return false;
    *job = (zf_slurm_job){
        fields[ID],
        fields[PARTITIONS],
        fields[HOSTS],
        text_or_empty(fields[RESERVATION]),
        text_or_empty(fields[COMMENT]),
        .is_own = strtoll(fields[USER], NULL, 10) == getuid(),
        .is_pending = strcmp(fields[STATE], "PENDING") == 0,
        .demand = demand_of(cluster, fields),
        .limit_seconds =
            strcmp(fields[LEFT], "INVALID") == 0 ? OVERDUE_SECONDS : zf_slurm_seconds(fields[LEFT]),
        .age_seconds = -zf_slurm_seconds_until(fields[SUBMITTED]),
        .cpus = count_in(fields[CPUS]),
        .nice = strtoll(fields[NICE], NULL, 10),
    };
    job->demand.seconds = expected_seconds(fields, job->limit_seconds);
    job->awaits_gpus = job->is_pending && job->demand.gpus > 0 &&
                       job->demand.nodes <= ZF_MOST_NODES &&
                       zf_slurm_matches(fields[REASON], WAITS, ZF_COUNT(WAITS));
    return true;
}

static zf_set types_outside(const zf_cluster *cluster, const char *excluded) {
    json_t *hosts = zf_slurm_host_set(excluded);
    zf_set types = 0;
    for (const zf_gpu_pool *pool = cluster->pools; pool != cluster->pools + cluster->pool_count;
         pool++)
        if (!(types & zf_set_of(pool->type)) &&
            !json_object_get(hosts, cluster->nodes[pool->node].name))
            types |= zf_set_of(pool->type);
    json_decref(hosts);
    return types;
}

static bool may_take_any(const zf_slurm_job *job) {
    return job->awaits_gpus && zf_set_count(job->demand.types) > 1;
}

/* A request for GPUs of no type keeps to one card by the nodes that it excludes. Before Slurm
 * 24.05, only squeue's other kind of format shows those. */
static bool heed_exclusions(const zf_cluster *cluster, zf_slurm_jobs *jobs, zf_error *error) {
    bool matters = false;
    for (int64_t i = 0; i < jobs->count; i++)
        matters |= may_take_any(&jobs->items[i]);
    if (!matters)
        return true;
    const char *words[] = {"squeue",           "--noheader",     "--all",
                           "--states=PENDING", "--format=%A %x", NULL};
    zf_program_output result;
    bool read = zf_slurm_ask(words, "", &result, error);
    json_t *excluded = json_object();
    for (char *rest = result.output; read && rest;) {
        char *hosts = strsep(&rest, "\n");
        const char *id = strsep(&hosts, " ");
        if (hosts && *hosts)
            zf_set_text(excluded, id, hosts);
    }
    for (zf_slurm_job *job = jobs->items; job < jobs->items + jobs->count; job++)
        if (may_take_any(job) && zf_string_at(excluded, job->id))
            job->demand.types &= types_outside(cluster, zf_string_at(excluded, job->id));
    json_decref(excluded);
    zf_program_output_free(&result);
    return read;
}

bool zf_slurm_jobs_read(const zf_cluster *cluster, zf_slurm_jobs *jobs, zf_error *error) {
    const char *words[] = {
        "squeue",      "--noheader", "--all", "--array", "--states=PENDING,RUNNING,CONFIGURING",
        "--sort=-p,i", FORMAT,       NULL};
    zf_program_output result;
    bool read = zf_slurm_ask(words, "", &result, error);
    *jobs = (zf_slurm_jobs){.text = result.output};
    free(result.errors);
    for (char *rest = jobs->text; read && rest;) {
        ZF_GROW(jobs->items, jobs->capacity, jobs->count + 1);
        jobs->count += read_job(cluster, strsep(&rest, "\n"), &jobs->items[jobs->count]);
    }
    return read && heed_exclusions(cluster, jobs, error);
}

void zf_slurm_jobs_free(zf_slurm_jobs *jobs) {
    free(jobs->items);
    free(jobs->text);
    *jobs = (zf_slurm_jobs){0};
}

/* When the busy GPUs come free */

typedef struct {
    zf_set timed;          /* the busy GPUs that a job accounts for */
    double latest_seconds; /* when the last of the node's jobs ends; 0 with none */
} node_account;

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
void zf_slurm_jobs_mark_running(const zf_slurm_jobs *jobs, zf_job_end end, zf_cluster *cluster) {
    json_t *first_pools = first_pools_by_node(cluster);
    node_account *accounts = ZF_NEW(node_account, cluster->node_count);
    for (const zf_slurm_job *job = jobs->items; job < jobs->items + jobs->count; job++) {
        zf_run_option demand = job->demand;
        if (end == ZF_AT_THE_LIMIT)
            demand.seconds = job->limit_seconds;
        json_t *hosts = zf_slurm_hosts(job->hosts);
        ZF_FOR_EACH_TEXT (host, hosts) {
            const json_t *first = json_object_get(first_pools, host);
            const zf_gpu_pool *pool = &cluster->pools[json_integer_value(first)];
            if (first)
                mark_node(cluster, pool, &demand, &accounts[pool->node]);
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
