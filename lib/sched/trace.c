#include "sched/trace.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/random.h"
#include "base/syntax.h"
#include "plan/cluster_plans.h"

/* A job that gives a model and no run times gets the options that a real plan would choose from.
 * They are worked out once for jobs that differ only in name. */

typedef struct {
    zf_run_option *options; /* by rising number of GPUs */
    int64_t *modes;
    int64_t option_count;
    json_t *details; /* for each option, an object with its strategy and memory */
} planned_job;

typedef struct {
    const zf_cluster *cluster;
    zf_console *console; /* NULL once it has had its one note */
    char *folder;        /* the trace's, against which a job's relative paths are taken */
    json_t *indices;     /* into `jobs`, under each job's text */
    planned_job *jobs;
    int64_t count, capacity;
} plan_cache;

static json_t *describe_plan(const zf_plan *plan) {
    const zf_candidate *candidate = &plan->candidate;
    return json_pack("{so s{sI} s{sI}}", "strategy",
                     zf_strategy_describe(plan->job->engine, &candidate->strategy), "device",
                     "total_bytes", (json_int_t)candidate->device_bytes, "host", "total_bytes",
                     (json_int_t)candidate->host_bytes);
}

static void keep_plans(plan_cache *self, const zf_cluster_plans *fitting) {
    zf_run_option *sorted = ZF_NEW(zf_run_option, fitting->count);
    int64_t *modes = ZF_NEW(int64_t, fitting->count);
    json_t *details = json_array();
    for (int64_t i = 0; i < fitting->count; i++) {
        int64_t at = i;
        for (; at > 0 && fitting->options[i].gpus < sorted[at - 1].gpus; at--) {
            sorted[at] = sorted[at - 1];
            modes[at] = modes[at - 1];
        }
        modes[at] = zf_plan_mode(&fitting->plans[i]);
        sorted[at] = fitting->options[i];
        json_array_insert_new(details, (size_t)at, describe_plan(&fitting->plans[i]));
    }
    ZF_APPEND(self->jobs, self->count, self->capacity,
              (planned_job){sorted, modes, fitting->count, details});
    if (isnan(fitting->plans[0].speed.total_seconds)) {
        zf_console_note(self->console, "a job with neither steps nor tokens counts as 1000 steps");
        self->console = NULL;
    }
}

static bool add_resolved(plan_cache *self, const zf_job *job, zf_error *error) {
    zf_planner planner;
    if (!zf_planner_start(&planner, job, error))
        return false;
    zf_cluster_plans fitting;
    bool done = zf_cluster_plans_of(&planner, self->cluster, &fitting, error);
    if (done) {
        zf_cluster_plans_drop_last_resorts(&fitting);
        keep_plans(self, &fitting);
    }
    zf_cluster_plans_free(&fitting);
    zf_planner_close(&planner);
    return done;
}

static bool add_job(plan_cache *self, const json_t *keys, zf_error *error) {
    const zf_job_sources sources = {.job = keys, .job_name = "job", .job_folder = self->folder};
    zf_job job;
    if (!json_is_object(keys))
        return zf_refuse(error, "job: found %s; write the keys of a job file",
                         zf_json_show(keys).text);
    if (!zf_job_resolve(&sources, NULL, &job, error))
        return false;
    bool done = add_resolved(self, &job, error);
    zf_job_free(&job);
    return done;
}

/* `keys` are a job file's. The answer holds until the next call. */
static const planned_job *plan_job(plan_cache *cache, const json_t *keys, zf_error *error) {
    json_t *unnamed = json_deep_copy(keys);
    json_object_del(unnamed, "name");
    char *text = json_dumps(unnamed, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    if (!json_object_get(cache->indices, text) && add_job(cache, keys, error))
        zf_set_integer(cache->indices, text, cache->count - 1);
    const json_t *index = json_object_get(cache->indices, text);
    json_decref(unnamed);
    free(text);
    return index ? &cache->jobs[json_integer_value(index)] : NULL;
}

/* Reading the file */

/* Far beyond any real time, and small enough that no sum of such times overflows. */
#define MOST_SECONDS 1e15

typedef struct {
    const zf_cluster *cluster;
    const zf_catalog *catalog;
    zf_console *console;
    plan_cache *plans;
    json_t *types; /* the set that each name of a GPU has been found to mean */
    json_t *lines; /* the line of each id */
} reader;

typedef struct {
    json_t *id, *options, *job, *elastic;
    double arrival_seconds;
} job_record;

static const zf_member JOB_KEYS[] = {
    {"id", ZF_MEMBER_VALUE, offsetof(job_record, id), .is_required = true},
    {"arrival_seconds", ZF_MEMBER_REAL, offsetof(job_record, arrival_seconds), 0, MOST_SECONDS,
     true},
    {"options", ZF_MEMBER_VALUE, .offset = offsetof(job_record, options)},
    {"job", ZF_MEMBER_VALUE, .offset = offsetof(job_record, job)},
    {"elastic", ZF_MEMBER_VALUE, .offset = offsetof(job_record, elastic)},
};

typedef struct {
    const char *gpu;
    int64_t gpus, nodes;
    double seconds, estimated_seconds;
} option_record;

static const zf_member OPTION_KEYS[] = {
    {"gpu", ZF_MEMBER_TEXT, offsetof(option_record, gpu), .is_required = true},
    {"gpus", ZF_MEMBER_INTEGER, offsetof(option_record, gpus), 1, 1e9, true},
    {"nodes", ZF_MEMBER_INTEGER, offsetof(option_record, nodes), 1, ZF_MOST_NODES, false},
    {"seconds", ZF_MEMBER_REAL, offsetof(option_record, seconds), 0, MOST_SECONDS, true},
    {"estimated_seconds", ZF_MEMBER_REAL, offsetof(option_record, estimated_seconds), 0,
     MOST_SECONDS, false},
};

/* The cluster's own spelling wins, so that a file can tell two kinds of one card apart. */
static zf_set find_types(const reader *self, const char *name) {
    zf_error ignored;
    zf_set spelt = zf_types_spelt(self->cluster, name);
    return spelt ? spelt
                 : zf_types_of_card(self->cluster, zf_catalog_find(self->catalog, name, &ignored));
}

static zf_set types_named(const reader *self, const char *name) {
    const json_t *known = json_object_get(self->types, name);
    if (known)
        return (zf_set)json_integer_value(known);
    zf_set types = find_types(self, name);
    zf_set_integer(self->types, name, (json_int_t)types);
    if (!types)
        zf_console_note(self->console, "the cluster has no %s, so options on it are left out",
                        name);
    return types;
}

static bool read_option(const reader *self, const json_t *item, zf_run_option *option,
                        double *true_seconds, zf_error *error) {
    option_record read = {.nodes = 1, .estimated_seconds = NAN};
    if (!zf_members_read(item, OPTION_KEYS, ZF_COUNT(OPTION_KEYS), &read, error))
        return false;
    *true_seconds = read.seconds;
    *option = (zf_run_option){.types = types_named(self, read.gpu),
                              .gpus = read.gpus,
                              .nodes = read.nodes,
                              .seconds = isnan(read.estimated_seconds) ? read.seconds
                                                                       : read.estimated_seconds};
    return read.gpus % read.nodes == 0 ||
           zf_refuse(error, "nodes: %" PRId64 " nodes cannot share %" PRId64 " GPUs evenly",
                     read.nodes, read.gpus);
}

static void make_room(zf_trace_job *job, int64_t options) {
    job->queued.options = job->options = ZF_NEW(zf_run_option, options);
    job->true_seconds = ZF_NEW(double, options);
    job->modes = ZF_NEW(int64_t, options);
}

static bool read_options(const reader *self, const json_t *items, zf_trace_job *job,
                         zf_error *error) {
    if (json_array_size(items) == 0)
        return zf_refuse(error,
                         "options: found %s; write a list of {\"gpu\", \"gpus\", \"seconds\"}",
                         zf_json_show(items).text);
    make_room(job, zf_json_length(items));
    int64_t *kept = &job->queued.option_count;
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!read_option(self, json_array_get(items, i), &job->options[*kept],
                         &job->true_seconds[*kept], error))
            return zf_fail_in(error, "options[%zu]", i);
        *kept += zf_can_ever_place(self->cluster, &job->options[*kept]);
    }
    return *kept > 0 || zf_fail(error, ZF_NO_FIT,
                                "job %s can never run: no node has the GPUs of any of its options",
                                zf_json_show(job->id).text);
}

static bool plan_options(const reader *self, const json_t *keys, zf_trace_job *job,
                         zf_error *error) {
    const planned_job *planned = plan_job(self->plans, keys, error);
    if (!planned)
        return false;
    make_room(job, planned->option_count);
    job->details = json_incref(planned->details);
    job->queued.option_count = planned->option_count;
    for (int64_t i = 0; i < planned->option_count; i++) {
        job->options[i] = planned->options[i];
        job->true_seconds[i] = planned->options[i].seconds;
        job->modes[i] = planned->modes[i];
    }
    return true;
}

static bool check_id(const reader *self, const json_t *id, int64_t line, zf_error *error) {
    if (!json_is_string(id) && !json_is_number(id))
        return zf_refuse(error, "id: found %s; write a name or a number", zf_json_show(id).text);
    char *key = json_dumps(id, JSON_ENCODE_ANY);
    int64_t first = zf_integer_at(self->lines, key);
    zf_set_integer(self->lines, key, line);
    free(key);
    return first == 0 || zf_refuse(error, "id: line %" PRId64 " has %s too; give each job its own",
                                   first, zf_json_show(id).text);
}

static bool read_record(const reader *self, const json_t *record, int64_t line, zf_trace_job *job,
                        zf_error *error) {
    job_record read = {0};
    if ((json_object_get(record, "schema") && !zf_document_check(record, "trace", error)) ||
        !zf_members_read(record, JOB_KEYS, ZF_COUNT(JOB_KEYS), &read, error) ||
        !check_id(self, read.id, line, error))
        return false;
    job->id = json_incref(read.id);
    job->queued.arrival_seconds = read.arrival_seconds;
    job->is_elastic = json_is_true(read.elastic);
    if (read.elastic && !json_is_boolean(read.elastic))
        return zf_refuse(error, "elastic: found %s; write true or false",
                         zf_json_show(read.elastic).text);
    if (!read.job == !read.options)
        return zf_refuse(error, "found %s; give one of them",
                         read.job ? "both job and options" : "neither job nor options");
    return read.job ? plan_options(self, read.job, job, error)
                    : read_options(self, read.options, job, error);
}

static bool read_line(const reader *self, const char *text, int64_t line, zf_trace *trace,
                      zf_error *error) {
    json_error_t syntax;
    json_t *record = zf_json_parse(text, (int64_t)strlen(text),
                                   JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &syntax);
    if (!record) {
        zf_refuse(error, "not valid JSON: %s; write one job to a line", syntax.text);
        zf_hint_at_cause(text, 1, error);
        return false;
    }
    ZF_GROW(trace->jobs, trace->capacity, trace->count + 1);
    zf_trace_job *job = &trace->jobs[trace->count++];
    *job = (zf_trace_job){0};
    bool done = read_record(self, record, line, job, error);
    json_decref(record);
    return done;
}

static bool read_lines(const reader *self, char *rest, zf_trace *trace, zf_error *error) {
    for (int64_t line = 1; rest; line++) {
        const char *text = strsep(&rest, "\n");
        if (text[strspn(text, " \t")] != '\0' && !read_line(self, text, line, trace, error))
            return zf_fail_in(error, "line %" PRId64, line);
    }
    return trace->count > 0 || zf_refuse(error, "the trace has no jobs");
}

bool zf_trace_read(const char *path, const zf_cluster *cluster, const zf_catalog *catalog,
                   zf_console *console, zf_trace *trace, zf_error *error) {
    zf_bytes text;
    if (!zf_file_read_text(path, ZF_LARGEST_FILE, &text, error))
        return false;
    plan_cache plans = {cluster, console, zf_path_folder(path), .indices = json_object()};
    const reader self = {cluster, catalog, console, &plans, json_object(), json_object()};
    zf_trace read = {0};
    bool done =
        read_lines(&self, text.data, &read, error) || zf_fail_in(error, "%s", zf_path_shown(path));
    for (int64_t i = 0; i < plans.count; i++) {
        free(plans.jobs[i].options);
        free(plans.jobs[i].modes);
        json_decref(plans.jobs[i].details);
    }
    free(plans.jobs);
    free(plans.folder);
    json_decref(plans.indices);
    json_decref(self.types);
    json_decref(self.lines);
    free(text.data);
    if (done)
        *trace = read;
    else
        zf_trace_free(&read);
    return done;
}

void zf_trace_add_noise(zf_trace *trace, double most, uint64_t seed) {
    zf_random random = zf_random_start(seed, 0);
    for (zf_trace_job *job = trace->jobs; job < trace->jobs + trace->count; job++)
        for (int64_t i = 0; i < job->queued.option_count; i++)
            job->options[i].seconds *= pow(most, (double)zf_random_next(&random) * 0x1p-63 - 1);
}

void zf_trace_free(zf_trace *trace) {
    for (int64_t i = 0; i < trace->count; i++) {
        json_decref(trace->jobs[i].id);
        json_decref(trace->jobs[i].details);
        free(trace->jobs[i].options);
        free(trace->jobs[i].true_seconds);
        free(trace->jobs[i].modes);
        for (int64_t k = 0; k < trace->jobs[i].segment_count; k++)
            free(trace->jobs[i].segments[k].allocations);
        free(trace->jobs[i].segments);
    }
    free(trace->jobs);
    *trace = (zf_trace){0};
}
