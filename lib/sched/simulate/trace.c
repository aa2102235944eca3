#include "sched/simulate/trace.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/hints.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/random.h"
#include "plan/cluster.h"
#include "sched/simulate/modeller.h"

/* Far beyond any real time, and small enough that no sum of such times overflows. */
#define MOST_SECONDS 1e15

typedef struct {
    const zf_cluster *cluster;
    const zf_catalog *catalog;
    zf_console *console;
    zf_modeller *modeller;
    json_t *types; /* the set that each name of a GPU has been found to mean */
    json_t *lines; /* the line of each id */
} reader;

typedef struct {
    json_t *id, *options, *job;
    double arrival_seconds;
} job_record;

static const zf_member JOB_KEYS[] = {
    {"id", ZF_MEMBER_VALUE, offsetof(job_record, id), .is_required = true},
    {"arrival_seconds", ZF_MEMBER_REAL, offsetof(job_record, arrival_seconds), 0, MOST_SECONDS,
     true},
    {"options", ZF_MEMBER_VALUE, .offset = offsetof(job_record, options)},
    {"job", ZF_MEMBER_VALUE, .offset = offsetof(job_record, job)},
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
    json_object_set_new(self->types, name, json_integer((json_int_t)types));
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
           zf_fail(error, ZF_BAD_INPUT,
                   "nodes: %" PRId64 " nodes cannot share %" PRId64 " GPUs evenly", read.nodes,
                   read.gpus);
}

static void make_room(zf_trace_job *job, int64_t options) {
    job->queued.options = job->options = ZF_NEW(zf_run_option, options);
    job->true_seconds = ZF_NEW(double, options);
}

static bool read_options(const reader *self, const json_t *items, zf_trace_job *job,
                         zf_error *error) {
    if (json_array_size(items) == 0)
        return zf_fail(error, ZF_BAD_INPUT,
                       "options: found %s; write a list of {\"gpu\", \"gpus\", \"seconds\"}",
                       zf_json_show(items).text);
    make_room(job, (int64_t)json_array_size(items));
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

static bool model_options(const reader *self, const json_t *keys, zf_trace_job *job,
                          zf_error *error) {
    const zf_modelled_job *modelled = zf_model_job(self->modeller, keys, error);
    if (!modelled)
        return false;
    make_room(job, modelled->option_count);
    job->details = json_incref(modelled->details);
    job->queued.option_count = modelled->option_count;
    for (int64_t i = 0; i < modelled->option_count; i++) {
        job->options[i] = modelled->options[i];
        job->true_seconds[i] = modelled->options[i].seconds;
    }
    return true;
}

static bool check_id(const reader *self, const json_t *id, int64_t line, zf_error *error) {
    if (!json_is_string(id) && !json_is_number(id))
        return zf_fail(error, ZF_BAD_INPUT, "id: found %s; write a name or a number",
                       zf_json_show(id).text);
    char *key = json_dumps(id, JSON_ENCODE_ANY);
    int64_t first = json_integer_value(json_object_get(self->lines, key));
    json_object_set_new(self->lines, key, json_integer(line));
    free(key);
    return first == 0 ||
           zf_fail(error, ZF_BAD_INPUT, "id: line %" PRId64 " has %s too; give each job its own",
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
    if (!read.job == !read.options)
        return zf_fail(error, ZF_BAD_INPUT, "found %s; give one of them",
                       read.job ? "both job and options" : "neither job nor options");
    return read.job ? model_options(self, read.job, job, error)
                    : read_options(self, read.options, job, error);
}

static bool read_line(const reader *self, const char *text, int64_t line, zf_trace *trace,
                      zf_error *error) {
    json_error_t syntax;
    json_t *record = zf_json_parse(text, (int64_t)strlen(text),
                                   JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &syntax);
    if (!record) {
        zf_error_set(error, ZF_BAD_INPUT, "not valid JSON: %s; write one job to a line",
                     syntax.text);
        zf_hint_at_cause(text, 1, error);
        return false;
    }
    trace->jobs = zf_grow(trace->jobs, &trace->capacity, trace->count + 1, sizeof *trace->jobs);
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
    return trace->count > 0 || zf_fail(error, ZF_BAD_INPUT, "the trace has no jobs");
}

bool zf_trace_read(const char *path, const zf_cluster *cluster, const zf_catalog *catalog,
                   zf_console *console, zf_trace *trace, zf_error *error) {
    zf_bytes text;
    if (!zf_file_read_text(path, ZF_LARGEST_FILE, &text, error))
        return false;
    const reader self = {cluster,       catalog,
                         console,       zf_modeller_open(cluster, path, console),
                         json_object(), json_object()};
    zf_trace read = {0};
    bool done =
        read_lines(&self, text.data, &read, error) || zf_fail_in(error, "%s", zf_path_shown(path));
    zf_modeller_close(self.modeller);
    json_decref(self.types);
    json_decref(self.lines);
    free(text.data);
    if (done)
        *trace = read;
    else
        zf_trace_free(&read);
    return done;
}

void zf_trace_blur(zf_trace *trace, double most, uint64_t seed) {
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
        free(trace->jobs[i].queued.allocations);
    }
    free(trace->jobs);
    *trace = (zf_trace){0};
}
