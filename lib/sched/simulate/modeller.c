#include "sched/simulate/modeller.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "plan/cluster_plans.h"
#include "predict/candidates.h"

struct zf_modeller {
    const zf_cluster *cluster;
    zf_console *console; /* NULL once it has had its one note */
    char *folder;
    json_t *indices; /* into `jobs`, under each job's text */
    zf_modelled_job *jobs;
    int64_t count, capacity;
};

zf_modeller *zf_modeller_open(const zf_cluster *cluster, const char *trace_path,
                              zf_console *console) {
    zf_modeller *modeller = ZF_NEW(zf_modeller, 1);
    *modeller =
        (zf_modeller){cluster, console, zf_path_folder(trace_path), .indices = json_object()};
    return modeller;
}

void zf_modeller_close(zf_modeller *modeller) {
    for (int64_t i = 0; i < modeller->count; i++) {
        free(modeller->jobs[i].options);
        json_decref(modeller->jobs[i].details);
    }
    free(modeller->jobs);
    free(modeller->folder);
    json_decref(modeller->indices);
    free(modeller);
}

static json_t *describe_plan(const zf_plan *plan) {
    const zf_candidate *candidate = &plan->candidate;
    return json_pack("{so s{sI} s{sI}}", "strategy",
                     zf_strategy_describe(plan->job->engine, &candidate->strategy), "device",
                     "total_bytes", (json_int_t)candidate->device_bytes, "host", "total_bytes",
                     (json_int_t)candidate->host_bytes);
}

static bool is_last_resort(const zf_plan *plan) {
    return zf_is_last_resort(plan->job, &plan->candidate.strategy);
}

/* The baselines take any option that is free, however slow, so one that no owner would ask for
 * would only flatter the zf policy. */
static void drop_last_resorts(zf_cluster_plans *offers) {
    int64_t kept = 0;
    for (int64_t i = 0; i < offers->count; i++) {
        if (is_last_resort(&offers->plans[i]))
            continue;
        offers->options[kept] = offers->options[i];
        offers->plans[kept++] = offers->plans[i];
    }
    if (kept > 0)
        offers->count = kept;
}

static void keep_offers(zf_modeller *self, const zf_cluster_plans *offers) {
    zf_run_option *sorted = ZF_NEW(zf_run_option, offers->count);
    json_t *details = json_array();
    for (int64_t i = 0; i < offers->count; i++) {
        int64_t at = i;
        for (; at > 0 && offers->options[i].gpus < sorted[at - 1].gpus; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = offers->options[i];
        json_array_insert_new(details, (size_t)at, describe_plan(&offers->plans[i]));
    }
    self->jobs = zf_grow(self->jobs, &self->capacity, self->count + 1, sizeof *self->jobs);
    self->jobs[self->count++] = (zf_modelled_job){sorted, offers->count, details};
    if (isnan(offers->plans[0].speed.total_seconds)) {
        zf_console_note(self->console, "a job with neither steps nor tokens counts as 1000 steps");
        self->console = NULL;
    }
}

static bool add_resolved(zf_modeller *self, const zf_job *job, zf_error *error) {
    zf_planner planner;
    if (!zf_planner_start(&planner, job, error))
        return false;
    zf_cluster_plans offers;
    bool done = zf_cluster_plans_of(&planner, self->cluster, &offers, error);
    if (done) {
        drop_last_resorts(&offers);
        keep_offers(self, &offers);
    }
    zf_cluster_plans_free(&offers);
    zf_planner_close(&planner);
    return done;
}

static bool add_job(zf_modeller *self, const json_t *keys, zf_error *error) {
    const zf_job_sources sources = {.job = keys, .job_name = "job", .job_folder = self->folder};
    zf_job job;
    if (!json_is_object(keys))
        return zf_fail(error, ZF_BAD_INPUT, "job: found %s; write the keys of a job file",
                       zf_json_show(keys).text);
    if (!zf_job_resolve(&sources, NULL, &job, error))
        return false;
    bool done = add_resolved(self, &job, error);
    zf_job_free(&job);
    return done;
}

const zf_modelled_job *zf_model_job(zf_modeller *modeller, const json_t *keys, zf_error *error) {
    json_t *unnamed = json_deep_copy(keys);
    json_object_del(unnamed, "name");
    char *text = json_dumps(unnamed, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    if (!json_object_get(modeller->indices, text) && add_job(modeller, keys, error))
        json_object_set_new(modeller->indices, text, json_integer(modeller->count - 1));
    const json_t *index = json_object_get(modeller->indices, text);
    json_decref(unnamed);
    free(text);
    return index ? &modeller->jobs[json_integer_value(index)] : NULL;
}
