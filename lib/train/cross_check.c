#include "train/cross_check.h"

#include <string.h>

#include "base/memory.h"

static json_t *describe_request(const zf_job *job, const zf_run_settings *settings) {
    static const char *const PATHS[] = {"name",   "model",     "config",      "data",
                                        "output", "nvme_path", "csv_monitor", "tensorboard"};
    static const char *const DEVICES[] = {
        [ZF_ANY_DEVICE] = NULL, [ZF_CPU_DEVICE] = "cpu", [ZF_CUDA_DEVICE] = "cuda"};
    const zf_checkpoint_policy *saving = &settings->checkpoints;
    json_t *keys = zf_job_describe(job);
    for (int64_t i = 0; i < ZF_COUNT(PATHS); i++)
        json_object_del(keys, PATHS[i]);
    zf_set_members(keys, "{s:b, s:s*, s:b, s:b, s:b, s:I, s:I, s:f, s:I}", "eval_data",
                   job->eval_sources != NULL, "--device", DEVICES[settings->resources.device],
                   "--check", settings->check_only, "--no-save", settings->discards_model,
                   "--resume", saving->resumes, "--eval-every", (json_int_t)job->eval_every,
                   "--save-every", (json_int_t)saving->every_steps, "--save-interval",
                   saving->every_seconds, "--keep-checkpoints", (json_int_t)saving->keep);
    return keys;
}

bool zf_check_same_keys(zf_group *group, json_t *own, zf_error *error) {
    json_t *first =
        zf_group_broadcast_json(group, zf_group_rank(group) == 0 ? json_incref(own) : NULL);
    const char *key = zf_json_differing_key(own, first);
    if (key)
        zf_refuse(error,
                  "%s: found %s, but rank 0 has %s; give all ranks the same options, or "
                  "--gpus 1 for runs of their own",
                  key, zf_json_show(json_object_get(own, key)).text,
                  zf_json_show(json_object_get(first, key)).text);
    bool is_same = zf_group_agree(group, !key, error);
    json_decref(first);
    return is_same;
}

bool zf_check_same_request(const zf_job *job, const zf_run_settings *settings, zf_error *error) {
    if (!settings->resources.group)
        return true;
    json_t *own = describe_request(job, settings);
    bool is_same = zf_check_same_keys(settings->resources.group, own, error);
    json_decref(own);
    return is_same;
}

bool zf_check_same_contents(zf_group *group, const char *what, zf_digest own, zf_error *error) {
    zf_digest first = own;
    zf_group_broadcast(group, &first, sizeof first, 0);
    return zf_group_agree(
        group,
        memcmp(&own, &first, sizeof own) == 0 ||
            zf_refuse(error, "%s is not the same as on rank 0; all nodes need the same files",
                      what),
        error);
}
