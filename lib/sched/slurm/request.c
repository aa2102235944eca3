#include "sched/slurm/request.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/units.h"

/* Slurm kills a job that goes over its memory or its time, and the times are only modelled. */
static const double EXACT_MEMORY_FACTOR = 1.05, MEMORY_FACTOR = 1.25;
static const double AMPLE_FACTOR = 2, LEAST_FACTOR = 1.5;
static const int64_t SPARE_BYTES = (int64_t)4 << 30; /* for each GPU: its program and its data */
enum { AMPLE_START_SECONDS = 15 * 60, LEAST_START_SECONDS = 5 * 60 };
enum { SAVED_BYTES_A_PARAMETER = 20, SAVED_BYTES_A_SECOND = 200000000 }; /* a busy file server */

/* Without offload, the host only feeds the GPU. */
enum { FEEDING_CORES = 4 };

typedef struct {
    const zf_site *site;
    const zf_slurm_terms *terms;
    zf_slurm_requests *requests;
    double overlong_seconds; /* the shortest run that a partition had no time for */
} lister;

/* Raises an option's needs to one GPU's part of a node's cores, and adds a margin of memory, as far
 * as the partition's nodes have them. Says whether any node meets the bare needs. */
static bool add_margins(const zf_cluster *view, const zf_plan *plan, zf_run_option *option) {
    int64_t gpus = option->gpus / option->nodes, cores = INT64_MAX, most_bytes = 0;
    for (const zf_gpu_pool *pool = view->pools; pool < view->pools + view->pool_count; pool++) {
        const zf_cluster_node *node = &view->nodes[pool->node];
        if (option->types != zf_set_of(pool->type) || zf_set_count(pool->gpus) < gpus ||
            node->host_bytes / gpus < option->host_bytes)
            continue;
        cores = zf_min(cores, node->cores / zf_set_count(node->gpus));
        most_bytes = zf_max(most_bytes, node->host_bytes / gpus);
    }
    bool offloads = plan->candidate.strategy.offload != ZF_OFFLOAD_NONE;
    option->cores = zf_max(1, offloads ? cores : zf_min(cores, FEEDING_CORES));
    double factor = plan->job->engine == ZF_ENGINE_ZF ? EXACT_MEMORY_FACTOR : MEMORY_FACTOR;
    int64_t bytes = (int64_t)((double)option->host_bytes * factor) + SPARE_BYTES;
    option->host_bytes = zf_min(bytes, most_bytes);
    return most_bytes > 0;
}

double zf_saving_seconds(const zf_plan *plan) {
    double parameters = plan->job ? (double)zf_shape_parameters(&plan->job->model.shape) : 0;
    return parameters * SAVED_BYTES_A_PARAMETER / SAVED_BYTES_A_SECOND;
}

static bool set_limit(const zf_slurm_terms *terms, zf_slurm_request *request) {
    double most = request->partition->most_seconds, run = request->run_seconds;
    if (terms->limit_seconds > 0) {
        request->limit_seconds = terms->limit_seconds;
        return terms->limit_seconds <= most;
    }
    double saving = terms->saves ? zf_saving_seconds(request->plan) : 0;
    double ample = AMPLE_FACTOR * (run + saving) + AMPLE_START_SECONDS;
    request->limit_seconds = request->has_length ? fmin(most, ample) : most;
    return !request->has_length || LEAST_FACTOR * run + LEAST_START_SECONDS <= most;
}

static void add_request(lister *self, const zf_plan *plan, zf_run_option option,
                        const zf_slurm_partition *partition) {
    const zf_cluster view = zf_site_view(self->site, partition);
    if (!add_margins(&view, plan, &option))
        return;
    zf_placement placement;
    double start = zf_place_earliest(&view, &option, 0, &placement);
    if (isnan(start))
        return;
    const zf_gpu_pool *pool = &view.pools[placement.allocations[0].pool];
    int64_t gpus = option.gpus / option.nodes;
    zf_slurm_request request = {
        .plan = plan,
        .type = &self->site->cluster.types[pool->type],
        .partition = partition,
        .gpus = gpus,
        .cores = gpus * option.cores,
        .cpus = gpus * option.cores * self->site->cpus_a_core[pool->type],
        .host_bytes =
            view.nodes[pool->node].host_bytes < ZF_UNSTATED ? gpus * option.host_bytes : 0,
        .start_seconds = start,
        .run_seconds = option.seconds,
        .has_length = isfinite(plan->speed.total_seconds),
    };
    zf_slurm_requests *list = self->requests;
    if (!set_limit(self->terms, &request)) {
        self->overlong_seconds = fmin(self->overlong_seconds, request.run_seconds);
        return;
    }
    ZF_APPEND(list->items, list->count, list->capacity, request);
}

/* A run of unknown length goes where it is least likely to be cut off. */
static int compare(const void *left, const void *right) {
    const zf_slurm_request *pair[] = {left, right};
    double keys[2][8];
    for (int i = 0; i < 2; i++) {
        const zf_slurm_request *own = pair[i];
        double *key = keys[i];
        *key++ = own->has_length ? -INFINITY : -own->limit_seconds;
        *key++ = own->start_seconds + own->run_seconds;
        *key++ = own->run_seconds;
        *key++ = (double)own->plan->nodes;
        *key++ = (double)own->plan->gpus;
        *key++ = (double)own->type->card.memory_mib;
        *key++ = -own->limit_seconds;
        *key = !own->partition->is_default;
    }
    for (int64_t i = 0; i < ZF_COUNT(keys[0]); i++)
        if (keys[0][i] != keys[1][i])
            return keys[0][i] < keys[1][i] ? -1 : 1;
    return (pair[0]->partition > pair[1]->partition) - (pair[0]->partition < pair[1]->partition);
}

/* A user's command that was written for one node is not spread over several unasked. */
static void keep_fewest_nodes(zf_slurm_requests *requests) {
    int64_t fewest = INT64_MAX, kept = 0;
    for (int64_t i = 0; i < requests->count; i++)
        fewest = zf_min(fewest, requests->items[i].plan->nodes);
    for (int64_t i = 0; i < requests->count; i++)
        if (requests->items[i].plan->nodes == fewest)
            requests->items[kept++] = requests->items[i];
    requests->count = kept;
}

static bool refuse(const lister *self, zf_error *error) {
    if (isinf(self->overlong_seconds))
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: no one partition has the GPUs that the job needs%s",
                       self->terms->most_nodes ? " in so few nodes; raise --nodes" : "");
    if (self->terms->limit_seconds > 0)
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: --time is over the limit of each partition that holds the job");
    return zf_fail(error, ZF_NO_FIT,
                   "no plan: the job takes about %s, which with a margin is over the time limit of "
                   "each partition that holds it; shorten it, or give --time, after which "
                   "zf-train saves and queues again",
                   zf_show_seconds(self->overlong_seconds).text);
}

bool zf_slurm_requests_list(const zf_site *site, const zf_cluster_plans *fitting,
                            const zf_slurm_terms *terms, zf_slurm_requests *requests,
                            zf_error *error) {
    *requests = (zf_slurm_requests){0};
    lister self = {site, terms, requests, INFINITY};
    for (int64_t i = 0; i < fitting->count; i++) {
        const zf_run_option *option = &fitting->options[i];
        /* One --gres names one type. */
        if (option->mixes || !(option->types & terms->types) ||
            (terms->most_nodes && option->nodes > terms->most_nodes))
            continue;
        for (int64_t j = 0; j < site->partition_count; j++)
            if (site->partitions[j].is_wanted)
                add_request(&self, &fitting->plans[i], *option, &site->partitions[j]);
    }
    if (requests->count == 0)
        return refuse(&self, error);
    if (!terms->most_nodes)
        keep_fewest_nodes(requests);
    qsort(requests->items, (size_t)requests->count, sizeof *requests->items, compare);
    return true;
}
