#include "sched/slurm/site.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "sched/slurm/command.h"
#include "sched/slurm/policy.h"
#include "sched/slurm/syntax.h"

zf_cluster zf_site_view(const zf_site *site, const zf_slurm_partition *partition) {
    zf_cluster view = site->cluster;
    view.pools = partition->pools;
    view.pool_count = partition->pool_count;
    return view;
}

static bool has_wanted(const zf_site *site, const char *partitions) {
    for (int64_t i = 0; i < site->partition_count; i++)
        if (site->partitions[i].is_wanted &&
            zf_is_listed(site->partitions[i].name, partitions, ','))
            return true;
    return false;
}

/* When the GPUs come free. `sbatch --test-only` alone cannot say: it charges every queued job of a
 * partition to all of its GPUs, even to idle ones. */

static void mark_unready(zf_site *site, zf_cluster *cluster) {
    for (int64_t i = 0; i < cluster->node_count; i++) {
        zf_cluster_node *node = &cluster->nodes[i];
        double ready = site->ready_seconds[i];
        for (zf_set gpus = ready > 0 ? node->gpus : 0; gpus; gpus &= gpus - 1) {
            int64_t gpu = zf_set_first(gpus);
            zf_node_mark_busy(node, zf_set_of(gpu), fmax(node->busy_until_seconds[gpu], ready));
        }
    }
}

static zf_cluster_node *nodes_as_running(zf_site *site, zf_job_end end) {
    zf_cluster cluster = site->cluster;
    cluster.nodes = zf_copy_nodes(&site->cluster);
    zf_slurm_jobs_mark_running(&site->jobs, end, &cluster);
    mark_unready(site, &cluster);
    return cluster.nodes;
}

static bool is_ahead(const zf_site *site, const zf_slurm_job *job, double yield_seconds) {
    return job->awaits_gpus &&
           strcmp(job->reservation, site->reservation ? site->reservation : "") == 0 &&
           (job->nice <= 0 || site->nice_a_second == 0 ||
            (double)job->nice / site->nice_a_second - job->age_seconds <= yield_seconds);
}

/* A job that names several partitions is counted in the first that can run it. */
void zf_site_forecast(zf_site *site, double yield_seconds) {
    memcpy(site->cluster.nodes, site->as_expected,
           (size_t)site->cluster.node_count * sizeof(zf_cluster_node));
    bool *is_counted = ZF_NEW(bool, site->jobs.count + 1);
    for (int64_t i = 0; i < site->partition_count; i++) {
        zf_cluster view = zf_site_view(site, &site->partitions[i]);
        if (view.pool_count == 0)
            continue;
        zf_slurm_forecast forecast = zf_slurm_forecast_start(&view, 0);
        for (int64_t j = 0; j < site->jobs.count; j++) {
            const zf_slurm_job *job = &site->jobs.items[j];
            if (!is_counted[j] && is_ahead(site, job, yield_seconds) &&
                zf_is_listed(site->partitions[i].name, job->partitions, ','))
                is_counted[j] = zf_slurm_forecast_add(&forecast, &job->demand);
        }
        zf_slurm_forecast_finish(&forecast);
    }
    free(is_counted);
}

void zf_site_count_waiting(const zf_site *site, double *waiting) {
    for (const zf_slurm_job *job = site->jobs.items; job < site->jobs.items + site->jobs.count;
         job++) {
        if (!is_ahead(site, job, INFINITY) || !has_wanted(site, job->partitions))
            continue;
        for (zf_set types = job->demand.types; types; types &= types - 1)
            waiting[zf_set_first(types)] += 1 / (double)zf_set_count(job->demand.types);
    }
}

static void add_up_queue(const zf_slurm_jobs *jobs, zf_slurm_partition *partition) {
    for (const zf_slurm_job *job = jobs->items; job < jobs->items + jobs->count; job++)
        if (job->is_pending && zf_is_listed(partition->name, job->partitions, ','))
            partition->queued_seconds +=
                job->limit_seconds * fmax((double)job->cpus / (double)partition->cpus,
                                          (double)job->demand.nodes / (double)partition->nodes);
}

static bool read_queue(zf_site *site, zf_error *error) {
    if (!zf_slurm_jobs_read(&site->cluster, &site->jobs, error))
        return false;
    site->as_expected = nodes_as_running(site, ZF_AS_EXPECTED);
    site->at_the_limits = nodes_as_running(site, ZF_AT_THE_LIMIT);
    for (int64_t i = 0; i < site->partition_count; i++)
        if (site->partitions[i].is_wanted)
            add_up_queue(&site->jobs, &site->partitions[i]);
    zf_site_forecast(site, 0);
    return true;
}

/* The configuration, the reservation, the partitions and the nodes, from scontrol */

typedef struct {
    zf_site *site;
    zf_site_options options; /* with the defaults of the environment */
    json_t *map;
    json_t *noted; /* the types that a note has named */
    zf_console *console;
    char *config; /* as one line of KEY=VALUE */
    zf_accounting accounting;
    json_t *reserved; /* an object with the names of the reservation's nodes; or NULL */
    double reserved_from_seconds;
    int64_t partition_capacity, node_capacity, ready_capacity;
} reader;

static double seconds_in(const char *line, const char *key, double (*read)(const char *)) {
    char *value = zf_slurm_field(line, key);
    double seconds = read(value);
    free(value);
    return seconds;
}

enum { LONGEST_CONFIG = 4096 };

/* Of "Key      = value", for the keys that matter here. */
static bool add_setting(reader *self, const char *line, zf_error *error) {
    (void)error;
    static const char *const KEYS[] = {"AccountingStorageEnforce *", "ClusterName *", "MaxMemPer*",
                                       "Priority[MW]*", "ResumeTimeout *"};
    const char *value = strstr(line, "= ");
    if (value && zf_slurm_matches(line, KEYS, ZF_COUNT(KEYS)) &&
        strlen(self->config) < LONGEST_CONFIG)
        zf_append(&self->config, " ", "%.*s=%s", (int)strcspn(line, " "), line, value + 2);
    return true;
}

/* Without the database, only Slurm's verdict on the queued job tells of its limits. */
static void take_config(reader *self) {
    zf_site *site = self->site;
    double max_age_seconds = seconds_in(self->config, "PriorityMaxAge", zf_slurm_seconds);
    double weight = (double)zf_slurm_number(self->config, "PriorityWeightAge");
    if (weight > 0 && max_age_seconds > 0 && isfinite(max_age_seconds)) {
        site->max_age_seconds = max_age_seconds;
        site->nice_a_second = weight / max_age_seconds;
    }
    if (!zf_slurm_lists(self->config, "AccountingStorageEnforce", "associations"))
        return;
    char *cluster = zf_slurm_field(self->config, "ClusterName");
    zf_error reason;
    if (!zf_accounting_read(cluster, self->options.account, self->options.qos, &self->accounting,
                            &reason)) {
        zf_console_note(self->console, "the account's limits are unknown: %s", reason.message);
        zf_accounting_free(&self->accounting);
    }
    free(cluster);
}

static bool add_reservation(reader *self, const char *line, zf_error *error) {
    (void)error;
    char *name = zf_slurm_field(line, "ReservationName"), *list = zf_slurm_field(line, "Nodes");
    if (!self->reserved && strcmp(name, self->options.reservation) == 0) {
        self->reserved = zf_slurm_host_set(list);
        self->reserved_from_seconds = seconds_in(line, "StartTime", zf_slurm_seconds_until);
        self->site->reserved_until_seconds = seconds_in(line, "EndTime", zf_slurm_seconds_until);
        static const char *const PERIODS[] = {"HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY"};
        for (int64_t i = 0; i < ZF_COUNT(PERIODS); i++)
            self->site->reservation_recurs |= zf_slurm_lists(line, "Flags", PERIODS[i]);
    }
    free(name);
    free(list);
    return true;
}

/* One that is named is tried even if it seems barred: Slurm has the last word. */
static bool add_partition(reader *self, const char *line, zf_error *error) {
    zf_site *site = self->site;
    const char *named = self->options.partitions;
    char *name = zf_slurm_field(line, "PartitionName");
    bool is_up = zf_slurm_lists(line, "State", "UP");
    bool is_wanted = named ? zf_is_listed(name, named, ',')
                           : is_up && zf_accounting_admits(&self->accounting, line);
    const zf_slurm_partition partition = {
        name,
        is_wanted,
        .is_named = named && is_wanted,
        .is_default = zf_slurm_lists(line, "Default", "YES"),
        .cancels = zf_slurm_lists(line, "PreemptMode", "CANCEL"),
        .limits = zf_slurm_limits_of(line, self->config, &self->accounting),
        .nodes = zf_max(1, zf_slurm_number(line, "TotalNodes")),
        .cpus = zf_max(1, zf_slurm_number(line, "TotalCPUs"))};
    ZF_APPEND(site->partitions, site->partition_count, self->partition_capacity, partition);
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
    char *names = zf_copy_text(self->options.partitions);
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

static bool is_open(const reader *self, const zf_slurm_node *node) {
    const char *constraint = self->options.constraint;
    return node->takes_jobs &&
           (self->reserved ? json_object_get(self->reserved, node->name) != NULL
                           : !node->is_reserved) &&
           (!constraint || zf_slurm_meets(node->features, constraint));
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

static double ready_seconds(const reader *self, const zf_slurm_node *node) {
    double boot_seconds = (double)zf_slurm_number(self->config, "ResumeTimeout");
    return node->is_blocked ? INFINITY
                            : fmax(self->reserved_from_seconds, node->is_off ? boot_seconds : 0);
}

static bool enter_node(reader *self, const zf_slurm_node *node, zf_error *error) {
    zf_site *site = self->site;
    zf_cluster *cluster = &site->cluster;
    ZF_GROW(site->ready_seconds, self->ready_capacity, cluster->node_count + 1);
    site->ready_seconds[cluster->node_count] = ready_seconds(self, node);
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
    bool is_usable = read && is_open(self, &node) && has_wanted(site, node.partitions),
         has_card = false;
    for (zf_slurm_gpus *kind = node.kinds; kind < node.kinds + node.kind_count; kind++) {
        kind->card = zf_slurm_card(self->options.catalog, self->map, &node, kind->type, &reason);
        has_card |= kind->card != NULL;
        if (is_usable && !kind->card)
            note_unknown(self, &node, kind->type, &reason);
    }
    ZF_APPEND(site->nodes, site->node_count, self->node_capacity, node);
    return !is_usable || !has_card || enter_node(self, &node, error);
}

/* Hidden partitions and their nodes are shown only to one who asks for a partition by name. */
static bool show(reader *self, const char *what, const char *start,
                 bool (*add)(reader *, const char *, zf_error *), zf_error *error) {
    const char *plain[] = {"scontrol", "-d", "-o", "show", what, NULL};
    const char *all[] = {"scontrol", "-a", "-d", "-o", "show", what, NULL};
    zf_program_output result;
    bool read = zf_slurm_ask(self->options.partitions ? all : plain, "", &result, error);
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
    const zf_site_options *options = &self->options;
    return zf_fail(error, ZF_NO_FIT, "no plan: no node of %s has GPUs%s and takes your jobs%s",
                   options->partitions ? options->partitions : "Slurm's",
                   options->constraint ? ", meets the constraint" : "",
                   options->reservation ? " in that reservation" : "; see sinfo");
}

static bool read_config(reader *self, zf_error *error) {
    if (!show(self, "config", "", add_setting, error))
        return false;
    take_config(self);
    return true;
}

static bool read_reservation(reader *self, zf_error *error) {
    const char *name = self->options.reservation;
    return !name ||
           (show(self, "reservations", "ReservationName=", add_reservation, error) &&
            (self->reserved ||
             zf_refuse(error, "no reservation is named \"%s\"; see sinfo --reservation", name)));
}

static zf_site_options with_defaults(zf_site_options options) {
    const struct {
        const char **value, *variable;
    } rows[] = {{&options.partitions, "SBATCH_PARTITION"},
                {&options.account, "SBATCH_ACCOUNT"},
                {&options.qos, "SBATCH_QOS"},
                {&options.reservation, "SBATCH_RESERVATION"},
                {&options.constraint, "SBATCH_CONSTRAINT"}};
    for (int64_t i = 0; i < ZF_COUNT(rows); i++)
        if (!*rows[i].value)
            *rows[i].value = zf_getenv(rows[i].variable, NULL);
    return options;
}

bool zf_site_read(const zf_site_options *options, zf_console *console, zf_site *site,
                  zf_error *error) {
    reader self = {site, with_defaults(*options), .console = console};
    *site = (zf_site){.reservation = self.options.reservation, .reserved_until_seconds = INFINITY};
    if (options->gpu_map &&
        !(self.map = zf_gpu_map_read(options->gpu_map, options->catalog, error)))
        return false;
    self.noted = json_object();
    self.config = zf_copy_text("");
    bool read = (zf_program_check("scontrol", error) ||
                 zf_fail_in(error, "--slurm needs Slurm's commands, as on a login node")) &&
                read_config(&self, error) && read_reservation(&self, error) &&
                show(&self, "partitions", "PartitionName=", add_partition, error) &&
                check_wanted(&self, error) && show(&self, "nodes", "NodeName=", add_node, error) &&
                check_gpus(&self, error) && read_queue(site, error);
    json_decref(self.map);
    json_decref(self.noted);
    json_decref(self.reserved);
    free(self.config);
    zf_accounting_free(&self.accounting);
    return read;
}

void zf_site_free(zf_site *site) {
    for (int64_t i = 0; i < site->partition_count; i++) {
        free(site->partitions[i].name);
        free(site->partitions[i].pools);
        zf_slurm_limits_free(&site->partitions[i].limits);
    }
    for (int64_t i = 0; i < site->node_count; i++)
        zf_slurm_node_free(&site->nodes[i]);
    free(site->partitions);
    free(site->nodes);
    free(site->as_expected);
    free(site->at_the_limits);
    free(site->ready_seconds);
    zf_slurm_jobs_free(&site->jobs);
    zf_cluster_free(&site->cluster);
    *site = (zf_site){0};
}

const char *zf_site_own_job(const zf_site *site, const char *comment_item) {
    for (const zf_slurm_job *job = site->jobs.items; job < site->jobs.items + site->jobs.count;
         job++)
        if (job->is_own && zf_is_listed(comment_item, job->comment, ','))
            return job->id;
    return NULL;
}

bool zf_site_cards(const zf_site *site, zf_cluster *cards, zf_error *error) {
    for (const zf_slurm_node *node = site->nodes; node < site->nodes + site->node_count; node++) {
        if (!node->takes_jobs)
            continue;
        zf_cluster_add_node(cards, node->name, ZF_UNSTATED, ZF_UNSTATED);
        for (const zf_slurm_gpus *kind = node->kinds; kind < node->kinds + node->kind_count; kind++)
            if (kind->card &&
                !zf_cluster_add_gpus(cards,
                                     &(zf_gpu_type){(char *)kind->card->name, .card = *kind->card},
                                     kind->gpus, error))
                return false;
    }
    return true;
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
