/* Where each value of a job came from. */
#include <string.h>

#include "base/memory.h"
#include "job/fill.h"

/* The described values that no job key sets, and the keys of a ds.json that do. */
static const char *const CONFIG_KEYS[][2] = {
    {"optimizer", "optimizer.type"},
    {"betas", "optimizer.params.betas"},
    {"eps", "optimizer.params.eps"},
    {"gradient_clipping", "gradient_clipping"},
    {"scheduler", "scheduler"},
    {"fp16", "fp16"},
    {"zenflow", "zero_optimization.zenflow"},
    {"steps_per_print", "steps_per_print"},
    {"wall_clock_breakdown", "wall_clock_breakdown"},
    {"csv_monitor", "csv_monitor"},
    {"tensorboard", "tensorboard"},
};

static const char *place_of(const zf_claim *claim) {
    if (claim->rank == ZF_FROM_DEEPSPEED)
        return strcmp(claim->key->name, "schedule") == 0
                   ? "transformers' default, for a config with \"auto\""
                   : "DeepSpeed's default";
    return claim->place ? claim->place : "command line";
}

/* A plan only repeats the global batch of another source. */
static bool is_echo(const zf_claim *claim) {
    return claim->rank == ZF_FROM_PLAN && strcmp(claim->key->name, "global_batch") == 0;
}

void zf_fill_origins(const zf_claims *claims, zf_job *job) {
    job->origins = json_object();
    for (int64_t i = 0; i < ZF_COUNT(CONFIG_KEYS); i++)
        if (json_object_get(claims->config_values, CONFIG_KEYS[i][1]))
            json_object_set_new(job->origins, CONFIG_KEYS[i][0],
                                json_sprintf("%s: %s", claims->config_name, CONFIG_KEYS[i][1]));
    for (int64_t i = claims->count - 1; i >= 0; i--) { /* the strongest last */
        const zf_claim *claim = &claims->items[i];
        if (claim->stands && !is_echo(claim))
            json_object_set_new(job->origins, claim->key->name, json_string(place_of(claim)));
    }
}

static bool was_fitted(const zf_job *job, const char *key) {
    const struct {
        const char *key;
        bool is_open;
    } choices[] = {{"micro_batch", job->open.micro_batch},
                   {"grad_accum", job->open.micro_batch},
                   {"passes", job->open.passes},
                   {"partial_gradient", job->open.partial_gradient},
                   {"recompute", job->open.recompute},
                   {"offload", job->open.offload && job->strategy.offload != ZF_OFFLOAD_NONE}};
    for (int64_t i = 0; i < ZF_COUNT(choices); i++)
        if (strcmp(choices[i].key, key) == 0)
            return choices[i].is_open;
    return false;
}

static const char *origin_of(const zf_job *job, const char *key) {
    const json_t *stated = json_object_get(job->origins, key);
    if (was_fitted(job, key))
        return "fitted to the machine";
    if (!stated && strcmp(key, "dp") == 0)
        stated = json_object_get(job->origins, "gpus");
    if (stated)
        return json_string_value(stated);
    const zf_job_key *row = zf_job_key_named(key);
    bool has_factors =
        json_object_get(job->origins, "micro_batch") && json_object_get(job->origins, "grad_accum");
    if (row && row->group == ZF_BATCH_GROUP && (has_factors || strcmp(key, "global_batch") != 0))
        return "the other batch sizes";
    return "default";
}

json_t *zf_job_origins(const zf_job *job) {
    json_t *origins = zf_job_describe(job);
    for (void *at = json_object_iter(origins); at; at = json_object_iter_next(origins, at))
        json_object_iter_set_new(origins, at,
                                 json_string(origin_of(job, json_object_iter_key(at))));
    return origins;
}
