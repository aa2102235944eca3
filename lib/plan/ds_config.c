#include "plan/ds_config.h"

#include <string.h>

#include "base/hjson.h"
#include "base/memory.h"
#include "base/path.h"
#include "job/ds_keys.h"

static void put(json_t *object, const char *key, json_t *value) {
    json_object_set_new(object, key, value);
}

/* The object under `key`, which is made if there is none. */
static json_t *block_at(json_t *object, const char *key) {
    if (!json_is_object(json_object_get(object, key)))
        put(object, key, json_object());
    return json_object_get(object, key);
}

static json_t *params_of(const json_t *config, const char *block) {
    return json_object_get(json_object_get(config, block), "params");
}

/* DeepSpeed's batch sizes cannot express rank_batches, so micro_batch then goes in the "zf" block.
 */
static void write_batch(const zf_job *job, const zf_strategy *strategy, json_t *block,
                        json_t *config) {
    put(config, "train_batch_size", json_integer(job->global_batch));
    if (json_object_get(block, "rank_batches")) {
        json_object_del(config, "train_micro_batch_size_per_gpu");
        json_object_del(config, "gradient_accumulation_steps");
        put(block, "micro_batch", json_integer(strategy->micro_batch));
    } else {
        put(config, "train_micro_batch_size_per_gpu", json_integer(strategy->micro_batch));
        put(config, "gradient_accumulation_steps", json_integer(strategy->grad_accum));
    }
    if (strategy->recompute == ZF_RECOMPUTE_NONE)
        json_object_del(config, "activation_checkpointing");
    else if (job->engine == ZF_ENGINE_ZF && !strategy->offload_activations)
        json_object_del(json_object_get(config, "activation_checkpointing"), "cpu_checkpointing");
}

static void write_precision(const zf_job *job, json_t *config) {
    json_object_del(config, "bfloat16");
    put(block_at(config, "bf16"), "enabled", json_boolean(job->precision == ZF_BF16));
    if (job->precision == ZF_FP16 || json_object_get(config, "fp16"))
        put(block_at(config, "fp16"), "enabled", json_boolean(job->precision == ZF_FP16));
}

/* A rate that the job states goes wherever the config has one, since those would outrank it. */
static void write_rate(const zf_job *job, json_t *config) {
    static const char *const PLACES[][2] = {{"optimizer", "lr"},
                                            {"scheduler", "warmup_max_lr"},
                                            {"scheduler", "cycle_max_lr"},
                                            {"scheduler", "lr_range_test_min_lr"}};
    for (int64_t i = 0; json_object_get(job->stated, "lr") && i < ZF_COUNT(PLACES); i++) {
        json_t *params = params_of(config, PLACES[i][0]);
        if (json_object_get(params, PLACES[i][1]))
            put(params, PLACES[i][1], json_real(job->schedule.rate));
    }
}

/* DeepSpeed does not read the "zf" block, and gets its nearest scheduler. What depends on a length
 * that is not known yet is left to transformers. */
static json_t *nearest_scheduler(const zf_job *job) {
    static const zf_schedule_kind NEAREST[] = {[ZF_CONSTANT_RATE] = ZF_WARMUP,
                                               [ZF_LINEAR_DECAY] = ZF_WARMUP_DECAY,
                                               [ZF_COSINE_DECAY] = ZF_WARMUP_COSINE};
    zf_schedule nearest = job->schedule;
    nearest.kind = NEAREST[nearest.kind];
    nearest.warmup.linear = true;
    nearest.warmup.total_steps = job->steps;
    if (job->steps || nearest.warmup.fraction == 0) {
        /* DeepSpeed refuses a warm-up of 0. */
        nearest.warmup.steps = zf_max(1, zf_schedule_warmup_steps(&nearest, job->steps));
        nearest.warmup.fraction = 0;
    }
    return zf_scheduler_describe(&nearest);
}

/* The config's own values would outrank the block's, so those that the job replaced must go. */
static void write_schedule(const zf_job *job, json_t *block, json_t *config) {
    const zf_schedule *schedule = &job->schedule;
    bool is_zf = job->engine == ZF_ENGINE_ZF;
    bool is_stated = json_object_get(block, "schedule") != NULL;
    bool has_warmup = schedule->warmup.steps > 0 || schedule->warmup.fraction > 0;
    bool is_flat = schedule->kind == ZF_CONSTANT_RATE && !has_warmup;
    json_t *params = params_of(config, "scheduler");
    if (zf_schedule_is_deepspeeds(schedule->kind) ||
        (!is_zf && !is_stated && json_object_get(config, "scheduler"))) {
        if (params && json_object_get(block, "warmup"))
            put(params, "warmup_num_steps",
                schedule->warmup.fraction > 0 ? json_string("auto") : zf_warmup_describe(schedule));
        return;
    }
    if (json_object_del(config, "scheduler") == 0 && is_zf) { /* it may have held the rate */
        put(block, "lr", json_real(schedule->rate));
        put(params_of(config, "optimizer"), "lr", json_real(schedule->rate));
    }
    if (!is_flat && !is_zf)
        put(config, "scheduler", nearest_scheduler(job));
    if (!is_flat && is_zf) {
        put(block, "schedule", json_string(zf_schedule_name(schedule->kind)));
        put(block, "warmup", zf_warmup_describe(schedule));
    }
}

static void write_decay(const zf_job *job, json_t *config) {
    if (json_object_get(job->stated, "weight_decay") && json_object_get(config, "optimizer"))
        put(block_at(json_object_get(config, "optimizer"), "params"), "weight_decay",
            json_real(job->adamw.weight_decay));
}

static void write_optimizer(const zf_job *job, json_t *config) {
    const zf_adamw *adamw = &job->adamw;
    if (!json_object_get(job->stated, "optimizer"))
        put(config, "optimizer",
            json_pack("{s:s, s:{s:f, s:[f, f], s:f, s:f}}", "type", "AdamW", "params", "lr",
                      job->schedule.rate, "betas", adamw->beta1, adamw->beta2, "eps",
                      adamw->epsilon, "weight_decay", adamw->weight_decay));
    put(config, "gradient_clipping", json_real(job->clip_norm));
}

/* Every key is written, since a block's defaults are not those of ZenFlow turned on without one. */
static void write_zenflow(const zf_job *job, const zf_strategy *strategy, json_t *block) {
    json_t *resolved = zf_job_describe(job);
    put(block, "topk_ratio", json_real(zf_topk_ratio(job, strategy)));
    json_object_set(block, "update_interval", json_object_get(resolved, "update_interval"));
    json_object_update(block, json_object_get(resolved, "zenflow"));
    json_decref(resolved);
}

static void write_destination(const zf_job *job, json_t *zero, const char *key, bool offloads,
                              bool to_nvme) {
    if (!offloads) {
        json_object_del(zero, key);
        return;
    }
    json_t *block = block_at(zero, key);
    const char *own = zf_string_at(block, "device");
    to_nvme &= job->engine == ZF_ENGINE_ZF || !(own && strcmp(own, "cpu") == 0);
    put(block, "device", json_string(to_nvme ? "nvme" : "cpu"));
    if (to_nvme && job->nvme_path)
        put(block, "nvme_path", json_string(job->nvme_path));
    json_object_set(block, "pin_memory",
                    json_object_get(json_object_get(job->stated, "options"), "pin_memory"));
}

static void write_zero(const zf_job *job, const zf_strategy *strategy, json_t *zero) {
    bool offloads = strategy->offload != ZF_OFFLOAD_NONE;
    put(zero, "stage", json_integer(zf_workable_stage(strategy)));
    json_object_del(zero, "cpu_offload");
    json_object_del(zero, "cpu_offload_param");
    write_destination(job, zero, "offload_optimizer", offloads, strategy->offload_to_nvme);
    write_destination(job, zero, "offload_param", strategy->offload_parameters,
                      strategy->offload_to_nvme && job->engine != ZF_ENGINE_ZF);
    if (strategy->offload == ZF_OFFLOAD_ZENFLOW)
        write_zenflow(job, strategy, block_at(zero, "zenflow"));
    else
        json_object_del(zero, "zenflow");
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(job->stated, "options"), key, value) {
        if (zf_is_one_of(key, ZF_DS_SIZES "|" ZF_DS_SWITCHES))
            json_object_set(zero, key, value);
    }
}

/* What the config now says is left out, so that it can be edited in one place. */
static json_t *remaining_job(const zf_plan *plan) {
    const zf_job *job = plan->job;
    const zf_strategy *strategy = &plan->candidate.strategy;
    static const char *const SAID[] = {"config",      "overrides",      "global_batch",
                                       "micro_batch", "grad_accum",     "zero_stage",
                                       "topk_ratio",  "update_interval"};
    json_t *block = json_copy(job->stated);
    json_object_update_new(block, zf_plan_strategy(plan));
    for (int64_t i = 0; i < ZF_COUNT(SAID); i++)
        json_object_del(block, SAID[i]);
    if (job->mean_seq_len == 0) /* it was read from the data, as zf-train will read it */
        json_object_del(block, "mean_seq_len");
    if (strategy->offload_to_nvme)
        json_object_del(block, "nvme_path");
    if (!strategy->offload_activations &&
        (!strategy->offload_parameters || strategy->zero_stage == 3))
        json_object_del(block, "offload");
    if (json_is_string(json_object_get(block, "precision")))
        json_object_del(block, "precision");
    if (json_object_get(block, "lr"))
        put(block, "lr", json_real(job->schedule.rate));
    return block;
}

json_t *zf_ds_config_of(const zf_plan *plan, zf_error *error) {
    const zf_job *job = plan->job;
    const zf_strategy *strategy = &plan->candidate.strategy;
    const json_t *own = json_object_get(job->stated, "config");
    json_t *config = json_is_string(own) ? zf_hjson_read(json_string_value(own), error)
                     : own               ? json_deep_copy(own)
                                         : json_object();
    if (!config)
        return NULL;
    json_t *block = remaining_job(plan);
    write_batch(job, strategy, block, config);
    write_precision(job, config);
    write_rate(job, config);
    write_schedule(job, block, config);
    write_decay(job, config);
    if (!own)
        write_optimizer(job, config);
    write_zero(job, strategy, block_at(config, "zero_optimization"));
    put(config, "zf", block);
    return config;
}

bool zf_ds_config_save(const char *path, const json_t *config, zf_error *error) {
    if (!zf_path_exists(path))
        return zf_json_save(path, config, error);
    json_t *old = zf_path_is_file(path) ? zf_json_read(path, error) : NULL;
    bool is_same = json_equal(old, config);
    json_decref(old);
    return is_same ||
           zf_refuse(error, "%s exists and holds something else; remove it, or name a new file",
                     path);
}
