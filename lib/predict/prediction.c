#include "predict/prediction.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "predict/marp.h"
#include "predict/table.h"

enum { LONGEST_TABLE = 24 };

json_t *zf_prediction_describe(const zf_job *job, const zf_candidates *candidates) {
    json_t *list = json_array();
    for (int64_t i = 0; i < candidates->count; i++)
        json_array_append_new(list, zf_candidate_describe(job, &candidates->items[i]));
    json_t *document = zf_document_new("prediction");
    json_object_set(document, "job", job->stated);
    json_object_set_new(document, "engine", json_string(zf_engine_name(job->engine)));
    if (job->estimator == ZF_MARP_ESTIMATOR)
        json_object_set_new(document, "estimator", json_string("marp"));
    json_object_set_new(document, "parameters",
                        json_integer(zf_shape_parameters(&job->model.shape)));
    json_object_set_new(document, "candidates", list);
    return document;
}

/* Of a long list, a table keeps the fastest and the leanest for each number of GPUs and each kind
 * of offload. */
static bool is_shown(const zf_candidates *candidates, int64_t index) {
    const zf_candidate *own = &candidates->items[index];
    bool is_first = true, is_leanest = true;
    for (int64_t i = 0; i < candidates->count; i++) {
        const zf_candidate *other = &candidates->items[i];
        if (zf_strategy_gpus(&other->strategy) != zf_strategy_gpus(&own->strategy))
            continue;
        is_first &= i >= index;
        if (other->strategy.offload == own->strategy.offload &&
            other->strategy.offload_parameters == own->strategy.offload_parameters &&
            other->strategy.offload_to_nvme == own->strategy.offload_to_nvme)
            is_leanest &= other->device_bytes > own->device_bytes ||
                          (other->device_bytes == own->device_bytes && i >= index);
    }
    return candidates->count <= LONGEST_TABLE || is_first || is_leanest;
}

void zf_prediction_print(FILE *destination, const zf_job *job, const zf_candidates *candidates) {
    zf_page page;
    FILE *stream = zf_page_open(&page, destination);
    zf_job_print_title(stream, job);
    zf_candidate_print_heading(stream, job);
    fputc('\n', stream);
    int64_t hidden = candidates->count;
    for (int64_t i = 0; i < candidates->count; i++) {
        if (!is_shown(candidates, i))
            continue;
        zf_candidate_print_row(stream, job, &candidates->items[i]);
        fputc('\n', stream);
        hidden--;
    }
    if (hidden > 0)
        fprintf(stream, "and %" PRId64 " more between these, which --json lists\n", hidden);
    bool has_legend = false;
    for (int64_t i = 0; i < candidates->count; i++)
        zf_print_offload_legend(stream, &candidates->items[i].strategy, &has_legend);
    fprintf(stream, "\n%s holds:\n", candidates->count > 1 ? "The first" : "It");
    zf_candidate_print_bars(&page.terminal, job, &candidates->items[0]);
    zf_page_close(&page);
}

bool zf_prediction_read_job(const char *path, zf_job *job, zf_error *error) {
    return zf_prediction_read_configured(path, NULL, NULL, job, error);
}

bool zf_prediction_read_configured(const char *path, const char *config_path, zf_console *console,
                                   zf_job *job, zf_error *error) {
    json_t *document = zf_document_read(path, "prediction", error);
    if (!document && (zf_ends_with(path, ".yaml") || zf_ends_with(path, ".yml")))
        return zf_fail(error, ZF_BAD_INPUT, "%s; for a job file, pipe `zf-predict %s` into this",
                       error->message, path);
    if (!document)
        return false;
    const zf_job_sources sources = {
        .job = json_object_get(document, "job"), .config_path = config_path, .infers_ranks = true};
    bool resolved = json_is_object(sources.job)
                        ? zf_job_resolve(&sources, config_path ? console : NULL, job, error)
                        : zf_fail(error, ZF_BAD_INPUT,
                                  "job: expected an object, found %s; run zf-predict again",
                                  zf_json_show(sources.job).text);
    const char *estimator = json_string_value(json_object_get(document, "estimator"));
    if (resolved && estimator && zf_is_one_of(estimator, "marp"))
        zf_use_marp(job);
    json_decref(document);
    return resolved || zf_fail_in(error, "%s", zf_path_shown(path));
}
