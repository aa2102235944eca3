#include "sched/slurm/request.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "sched/slurm/policy.h"

/* Slurm kills a job that goes over its memory or its time, and the times are only modelled. */
static const double EXACT_MEMORY_FACTOR = 1.05, MEMORY_FACTOR = 1.25, LEAST_TIME_FACTOR = 1.5;
static const int64_t SPARE_BYTES = (int64_t)4 << 30; /* for each GPU: its program and its data */
enum { LEAST_START_SECONDS = 5 * 60, SHORTEST_PART_SECONDS = 30 * 60 };
enum { SAVED_BYTES_A_PARAMETER = 20, SAVED_BYTES_A_SECOND = 200000000 }; /* a busy file server */

/* Without offload, the host only feeds the GPU. */
enum { FEEDING_CORES = 4 };

typedef struct {
    zf_slurm_requests *requests;
    double overlong_seconds; /* the shortest run that a partition had no time for */
    zf_error barrier;        /* the first limit that ruled a request out, if it has a status */
} lister;

/* Sizing a request */

static double saving_seconds(const zf_plan *plan) {
    double parameters = plan->job ? (double)zf_shape_parameters(&plan->job->model.shape) : 0;
    return parameters * SAVED_BYTES_A_PARAMETER / SAVED_BYTES_A_SECOND;
}

double zf_stopping_seconds(const zf_plan *plan) {
    return 2 * (fmax(plan->speed.step_seconds, 0) + saving_seconds(plan));
}

/* What the nodes that meet an option's bare needs have for each of its GPUs. */
typedef struct {
    int64_t fair_cores;            /* one GPU's part of a node's, on the leanest */
    double most_cores, most_bytes; /* if the job has the node to itself */
} node_room;

static node_room room_for(const zf_cluster *view, const zf_run_option *option) {
    int64_t gpus = option->gpus / option->nodes;
    node_room room = {.fair_cores = INT64_MAX};
    for (const zf_gpu_pool *pool = view->pools; pool < view->pools + view->pool_count; pool++) {
        const zf_cluster_node *node = &view->nodes[pool->node];
        if (option->types != zf_set_of(pool->type) || zf_set_count(pool->gpus) < gpus ||
            node->host_bytes / gpus < option->host_bytes)
            continue;
        room.fair_cores = zf_min(room.fair_cores, node->cores / zf_set_count(node->gpus));
        room.most_cores = fmax(room.most_cores, floor((double)node->cores / (double)gpus));
        room.most_bytes = fmax(room.most_bytes, floor((double)node->host_bytes / (double)gpus));
    }
    return room;
}

/* Raises an option's needs to one GPU's part of a node's cores, and adds a margin of memory, as far
 * as the nodes and the limits allow. The bare needs stay, even if they are over a limit. */
static void add_margins(zf_slurm_request *request, node_room room, int64_t cpus_a_core) {
    const zf_slurm_limits *limits = &request->partition->limits;
    zf_run_option *option = &request->option;
    double gpus = (double)request->gpus, bytes_a_core = limits->bytes_a_cpu * (double)cpus_a_core;
    double allowed_cpus = zf_slurm_most(limits, "cpu", option->nodes) / gpus;
    double most_cores = fmax(1, fmin(room.most_cores, floor(allowed_cpus / (double)cpus_a_core)));
    double most_bytes = fmin(fmin(room.most_bytes, most_cores * bytes_a_core),
                             zf_slurm_most(limits, "mem", option->nodes) / gpus);
    bool is_exact = request->plan->job->engine == ZF_ENGINE_ZF;
    double ample = (double)option->host_bytes * (is_exact ? EXACT_MEMORY_FACTOR : MEMORY_FACTOR);
    option->host_bytes =
        zf_max(option->host_bytes, (int64_t)fmin(ample + (double)SPARE_BYTES, most_bytes));
    bool offloads = request->plan->candidate.strategy.offload != ZF_OFFLOAD_NONE;
    double cores =
        fmin((double)room.fair_cores, offloads ? most_cores : fmin(most_cores, FEEDING_CORES));
    option->cores = (int64_t)fmax(fmax(1, cores), ceil((double)option->host_bytes / bytes_a_core));
    request->cores = request->gpus * option->cores;
    request->cpus = request->cores * cpus_a_core;
}

/* Sets the longest time that the request may ask for. */
static bool check_limits(const zf_site *site, zf_slurm_request *request, zf_error *error) {
    const zf_slurm_limits *limits = &request->partition->limits;
    char *typed = zf_format("gres/gpu:%s", request->type->name);
    const struct {
        const char *resource;
        int64_t amount;
    } asked[] = {{"node", 1},
                 {"gres/gpu", request->gpus},
                 {typed, request->gpus},
                 {"mem", request->host_bytes},
                 {"cpu", request->cpus}};
    request->most_seconds = fmin(
        limits->seconds, 60 * floor((site->reserved_until_seconds - request->start_seconds) / 60));
    bool allowed = true;
    for (int64_t i = 0; allowed && i < ZF_COUNT(asked); i++)
        allowed = asked[i].amount == 0 ||
                  zf_slurm_allows(limits, asked[i].resource, asked[i].amount, request->option.nodes,
                                  &request->most_seconds, error);
    free(typed);
    return allowed;
}

/* A run that queued again at the end of its reservation would never start. */
static bool set_limit(const zf_slurm_requests *list, zf_slurm_request *request) {
    const zf_slurm_terms *terms = &list->terms;
    double most = request->most_seconds, run = request->option.seconds;
    if (terms->limit_seconds > 0) {
        request->limit_seconds = terms->limit_seconds;
        return terms->limit_seconds <= most;
    }
    double ample = zf_slurm_limit_seconds(run + (terms->saves ? saving_seconds(request->plan) : 0));
    request->limit_seconds = request->has_length ? fmin(most, ample) : most;
    request->is_split = request->has_length && LEAST_TIME_FACTOR * run + LEAST_START_SECONDS > most;
    if (!request->is_split)
        return most > 0;
    return terms->saves && !list->site->reservation &&
           most >= fmax(SHORTEST_PART_SECONDS, 4 * zf_stopping_seconds(request->plan));
}

/* Listing them */

static bool is_at_risk(const zf_site *site, const zf_slurm_partition *partition) {
    for (int64_t i = 0; i < site->partition_count; i++)
        if (site->partitions[i].is_default && site->partitions[i].cancels)
            return false;
    return partition->cancels && !partition->is_named;
}

/* When the last of the nodes is booted and open. */
static double ready_seconds(const zf_site *site, const zf_cluster *view,
                            const zf_placement *placement) {
    double seconds = 0;
    for (int64_t i = 0; i < placement->count; i++)
        seconds =
            fmax(seconds, site->ready_seconds[view->pools[placement->allocations[i].pool].node]);
    return isfinite(seconds) ? seconds : 0;
}

static void add_request(lister *self, const zf_plan *plan, const zf_run_option *option,
                        const zf_slurm_partition *partition) {
    zf_slurm_requests *list = self->requests;
    const zf_site *site = list->site;
    const zf_cluster view = zf_site_view(site, partition);
    node_room room = room_for(&view, option);
    if (room.most_bytes == 0)
        return;
    int64_t type = zf_set_first(option->types);
    zf_slurm_request request = {plan,
                                &site->cluster.types[type],
                                partition,
                                *option,
                                .gpus = option->gpus / option->nodes,
                                .has_length = isfinite(plan->speed.total_seconds),
                                .is_at_risk = is_at_risk(site, partition)};
    add_margins(&request, room, site->cpus_a_core[type]);
    zf_placement placement;
    if (isnan(zf_place_earliest(&view, &request.option, 0, &placement)))
        return;
    request.start_seconds = ready_seconds(site, &view, &placement);
    if (view.nodes[view.pools[placement.allocations[0].pool].node].host_bytes < ZF_UNSTATED)
        request.host_bytes = request.gpus * request.option.host_bytes;
    zf_error barrier;
    if (!check_limits(site, &request, &barrier)) {
        if (self->barrier.status == ZF_OK)
            zf_error_set(&self->barrier, ZF_NO_FIT, "in partition %s, %s", partition->name,
                         barrier.message);
    } else if (set_limit(list, &request)) {
        ZF_APPEND(list->items, list->count, list->capacity, request);
    } else {
        self->overlong_seconds = fmin(self->overlong_seconds, option->seconds);
    }
}

static void keep_nodes(zf_slurm_requests *requests, int64_t most) {
    int64_t kept = 0;
    for (int64_t i = 0; i < requests->count; i++)
        if (requests->items[i].plan->nodes <= most)
            requests->items[kept++] = requests->items[i];
    requests->count = kept;
}

void zf_slurm_requests_keep_one_node(zf_slurm_requests *requests) {
    keep_nodes(requests, 1);
}

/* A user's command that was written for one node is not spread over several unasked. More nodes
 * are better, though, than a run in parts. */
static void keep_fewest_nodes(zf_slurm_requests *requests) {
    int64_t fewest[] = {INT64_MAX, INT64_MAX};
    for (const zf_slurm_request *each = requests->items; each < requests->items + requests->count;
         each++)
        fewest[each->is_split] = zf_min(fewest[each->is_split], each->plan->nodes);
    keep_nodes(requests, fewest[false] < INT64_MAX ? fewest[false] : fewest[true]);
}

static bool refuse(const lister *self, zf_error *error) {
    const zf_slurm_terms *terms = &self->requests->terms;
    const char *where = self->requests->site->reservation
                            ? "what is left of the reservation, or the time limit"
                            : "the time limit";
    if (isfinite(self->overlong_seconds) && terms->limit_seconds > 0)
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: --time is over the limit of each partition that holds the job%s",
                       self->requests->site->reservation ? ", or outlasts the reservation" : "");
    if (isfinite(self->overlong_seconds))
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: the job takes about %s, which with a margin is over %s of each "
                       "partition that holds it; shorten it, or give --time",
                       zf_show_seconds(self->overlong_seconds).text, where);
    if (self->barrier.status != ZF_OK)
        return zf_fail(
            error, ZF_NO_FIT,
            "no plan: Slurm would never start the job: %s; see scontrol show partitions, "
            "or try another --qos or --account",
            self->barrier.message);
    return zf_fail(error, ZF_NO_FIT, "no plan: no one partition has the GPUs that the job needs%s",
                   terms->most_nodes ? " in so few nodes; raise --nodes" : "");
}

bool zf_slurm_requests_list(const zf_site *site, const zf_cluster_plans *fitting,
                            const zf_slurm_terms *terms, zf_slurm_requests *requests,
                            zf_error *error) {
    *requests = (zf_slurm_requests){site, .terms = *terms};
    lister self = {requests, .overlong_seconds = INFINITY};
    for (int64_t i = 0; i < fitting->count; i++) {
        const zf_run_option *option = &fitting->options[i];
        /* One --gres names one type. */
        if (option->mixes || !(option->types & terms->types) ||
            (terms->most_nodes && option->nodes > terms->most_nodes))
            continue;
        for (int64_t j = 0; j < site->partition_count; j++)
            if (site->partitions[j].is_wanted)
                add_request(&self, &fitting->plans[i], option, &site->partitions[j]);
    }
    if (requests->count == 0)
        return refuse(&self, error);
    if (!terms->most_nodes)
        keep_fewest_nodes(requests);
    return true;
}

/* Choosing among them */

/* Each question to Slurm uses up a job id, and holds its scheduler for a moment. */
enum { MOST_ACCEPTANCES = 8 };

/* Two estimates that differ by less are the same one, made a moment apart. */
enum { SLACK_SECONDS = 30 };

/* Slurm takes a job with no time limit to end in a year. */
static const double UNKNOWN_SECONDS = 300 * 24 * 3600;

static const double USUAL_LIMIT_HOURS[] = {720, 336, 240, 168, 120, 96, 72, 48, 36,
                                           24,  12,  8,   6,   4,   3,  2,  1,  0.5};

static void set_start(const zf_slurm_requests *list, zf_slurm_request *request, double seconds) {
    const zf_shadow_prices *prices = list->is_priced ? &list->prices : NULL;
    request->start_seconds = seconds;
    request->cost_seconds = zf_slurm_cost_seconds(prices, &request->option, seconds);
    request->cost_without_wait_seconds = zf_slurm_cost_seconds(prices, &request->option, 0);
}

void zf_slurm_requests_rank(zf_slurm_requests *requests, const zf_shadow_prices *prices) {
    requests->is_priced = prices != NULL;
    if (prices)
        requests->prices = *prices;
    for (zf_slurm_request *each = requests->items; each < requests->items + requests->count;
         each++) {
        const zf_cluster view = zf_site_view(requests->site, each->partition);
        zf_placement placement;
        set_start(requests, each, zf_place_earliest(&view, &each->option, 0, &placement));
    }
}

/* A run of unknown length goes where it is least likely to be cut off. */
static int compare(const void *left, const void *right) {
    const zf_slurm_request *pair[] = {left, right};
    double keys[2][10];
    for (int i = 0; i < 2; i++) {
        const zf_slurm_request *own = pair[i];
        double *key = keys[i];
        *key++ = own->is_at_risk;
        *key++ = own->is_split;
        *key++ = own->has_length ? -INFINITY : -own->limit_seconds;
        *key++ = own->cost_seconds;
        *key++ = own->cost_without_wait_seconds;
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

/* The job may outrank those that the forecast put ahead of it, which only Slurm knows. */
static bool would_win_without_wait(zf_slurm_request request, const zf_slurm_request *best) {
    request.cost_seconds = request.cost_without_wait_seconds;
    return compare(&request, best) < 0;
}

zf_slurm_request *zf_slurm_requests_next(zf_slurm_requests *requests) {
    if (requests->count == 0)
        return NULL;
    qsort(requests->items, (size_t)requests->count, sizeof *requests->items, compare);
    zf_slurm_request *first = requests->items, *end = first + requests->count, *best = first;
    while (best < end && !best->is_accepted)
        best++;
    if (best == end)
        return first;
    for (zf_slurm_request *each = first; each < end && requests->acceptances < MOST_ACCEPTANCES;
         each++)
        if (!each->is_accepted && would_win_without_wait(*each, best))
            return each;
    return best;
}

static bool are_alike(const zf_slurm_request *request, const zf_slurm_request *other) {
    return request->partition == other->partition && request->type == other->type;
}

/* What holds a request back is taken to hold back all for its type of GPU, until Slurm says
 * otherwise. Else the few questions could all go to cards that are closed for maintenance. */
static void delay_alike(zf_slurm_requests *list, const zf_slurm_request *late, double seconds) {
    for (zf_slurm_request *each = list->items; each < list->items + list->count; each++)
        if (each == late || (!each->is_accepted && are_alike(each, late)))
            set_start(list, each, fmax(each->start_seconds, seconds));
}

/* Slurm's estimate is the start that the running jobs' limits and the reservations allow, and on
 * top of that a rough charge for each pending job of a higher priority. So if it is no later than
 * the running jobs explain, nobody is ahead; and if it is later than any charge explains, something
 * that the forecast does not know is in the way. Between the two the forecast is the better guess.
 */
void zf_slurm_requests_accept(zf_slurm_requests *requests, zf_slurm_request *request,
                              double start_seconds) {
    request->is_accepted = true;
    requests->acceptances++;
    if (!(start_seconds < UNKNOWN_SECONDS))
        return;
    zf_cluster view = zf_site_view(requests->site, request->partition);
    view.nodes = requests->site->at_the_limits;
    zf_placement placement;
    double unqueued = zf_place_earliest(&view, &request->option, 0, &placement);
    double uncharged = start_seconds - request->partition->queued_seconds;
    if (start_seconds <= unqueued + SLACK_SECONDS) {
        double least = fmax(start_seconds < SLACK_SECONDS ? 0 : start_seconds,
                            ready_seconds(requests->site, &view, &placement));
        if (least < request->start_seconds - SLACK_SECONDS)
            set_start(requests, request, least);
    } else if (uncharged > unqueued + SLACK_SECONDS) {
        delay_alike(requests, request, uncharged);
    }
}

static double usual_limit_below(double seconds) {
    for (int64_t i = 0; i < ZF_COUNT(USUAL_LIMIT_HOURS); i++)
        if (3600 * USUAL_LIMIT_HOURS[i] < seconds)
            return 3600 * USUAL_LIMIT_HOURS[i];
    return 0;
}

void zf_slurm_requests_refuse(zf_slurm_requests *requests, const zf_slurm_request *request,
                              bool is_for_time) {
    const zf_slurm_request refused = *request;
    int64_t kept = 0;
    for (zf_slurm_request *each = requests->items; each < requests->items + requests->count;
         each++) {
        bool stays =
            is_for_time || !are_alike(each, &refused) || each->plan->gpus < refused.plan->gpus;
        if (is_for_time && each->partition == refused.partition &&
            each->limit_seconds >= refused.limit_seconds) {
            each->most_seconds = usual_limit_below(refused.limit_seconds);
            each->is_accepted = false;
            stays = set_limit(requests, each);
        }
        if (stays)
            requests->items[kept++] = *each;
    }
    requests->count = kept;
}
