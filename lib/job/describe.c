#include "job/job.h"
#include "model/objective.h"

#include "job/scheduler.h"

static void put(json_t *object, const char *key, json_t *value) {
    json_object_set_new(object, key, value);
}

static json_t *describe_sources(json_t *sources) {
    return json_incref(json_array_size(sources) == 1 ? json_array_get(sources, 0) : sources);
}

static json_t *describe_files(const zf_job *job) {
    return json_pack("{s:s*, s:O, s:s*, s:o*, s:O*, s:o*, s:o*, s:o*}", "name", job->name, "model",
                     job->model.reference, "revision", job->model.revision, "from_scratch",
                     job->from_scratch ? json_true() : NULL, "config",
                     json_object_get(job->stated, "config"), "data",
                     describe_sources(job->data_sources), "eval_data",
                     describe_sources(job->eval_sources), "output", json_string(job->output));
}

static json_t *describe_shares(const zf_job *job) {
    json_t *shares = json_array();
    for (int64_t rank = 0; rank < job->strategy.dp; rank++)
        json_array_append_new(shares, json_integer(job->rank_batches[rank]));
    return shares;
}

static void describe_run(const zf_job *job, json_t *keys) {
    if (job->eval_fraction > 0)
        put(keys, "eval_fraction", json_real(job->eval_fraction));
    json_object_update(keys, job->reading_keys);
    put(keys, "task", json_string(zf_objective_of(&job->model.shape)->task));
    put(keys, "engine", json_string(zf_engine_name(job->engine)));
    if (job->steps)
        put(keys, "steps", json_integer(job->steps));
    else if (job->tokens)
        put(keys, "tokens", json_integer(job->tokens));
    else
        put(keys, "epochs", json_real(job->epochs));
    if (job->save_every)
        put(keys, "save_every", json_integer(job->save_every));
    if (job->eval_every)
        put(keys, "eval_every", json_integer(job->eval_every));
    put(keys, "seed", json_integer((json_int_t)job->seed));
    put(keys, "shuffle", json_boolean(job->shuffle));
    put(keys, "seq_len", json_integer(job->seq_len));
    if (job->mean_seq_len > 0)
        put(keys, "mean_seq_len", json_real(job->mean_seq_len));
    put(keys, "global_batch", json_integer(job->global_batch));
    json_object_update_new(keys, zf_strategy_describe(job->engine, &job->strategy));
    put(keys, "zero_stage", json_integer(job->strategy.zero_stage));
    put(keys, "dp", json_integer(job->strategy.dp));
    if (job->rank_batches)
        put(keys, "rank_batches", describe_shares(job));
    if (job->strategy.offload_to_nvme && job->nvme_path)
        put(keys, "nvme_path", json_string(job->nvme_path));
    put(keys, "precision", json_string(zf_dtype_name(job->precision)));
}

json_t *zf_warmup_describe(const zf_schedule *schedule) {
    return schedule->warmup.fraction > 0 ? json_real(schedule->warmup.fraction)
                                         : json_integer(schedule->warmup.steps);
}

static void describe_optimizer(const zf_job *job, json_t *keys) {
    put(keys, "optimizer", json_string("adamw"));
    put(keys, "lr", json_real(job->schedule.rate));
    put(keys, "betas", json_pack("[f, f]", job->adamw.beta1, job->adamw.beta2));
    put(keys, "eps", json_real(job->adamw.epsilon));
    put(keys, "weight_decay", json_real(job->adamw.weight_decay));
    put(keys, "gradient_clipping", json_real(job->clip_norm));
    put(keys, "schedule", json_string(zf_schedule_name(job->schedule.kind)));
    put(keys, "warmup", zf_warmup_describe(&job->schedule));
    put(keys, "scheduler", zf_scheduler_describe(&job->schedule));
}

static json_t *describe_loss_scaling(const zf_loss_scaling *rule) {
    if (rule->fixed > 0)
        return json_pack("{s:f}", "loss_scale", rule->fixed);
    return json_pack("{s:f, s:I, s:I, s:I, s:b, s:f}", "loss_scale", 0.0, "initial_scale_power",
                     (json_int_t)rule->initial_power, "loss_scale_window", (json_int_t)rule->window,
                     "hysteresis", (json_int_t)rule->hysteresis, "consecutive_hysteresis",
                     rule->consecutive_hysteresis, "min_loss_scale", rule->minimum);
}

static json_t *count_or_auto(int64_t count, bool is_auto) {
    return is_auto ? json_string("auto") : json_integer(count);
}

static void describe_zenflow(const zf_zenflow *zenflow, json_t *keys) {
    static const char *const units[] = {
        [ZF_SELECT_AUTO] = "auto", [ZF_SELECT_BY_STEP] = "step", [ZF_SELECT_BY_EPOCH] = "epoch"};
    put(keys, "topk_ratio", json_real(zenflow->topk_ratio));
    put(keys, "update_interval",
        count_or_auto(zenflow->update_interval, zenflow->update_interval == 0));
    json_t *rest = json_object();
    put(rest, "select_strategy", json_string(units[zenflow->select_strategy]));
    put(rest, "select_interval",
        count_or_auto(zenflow->select_interval, zenflow->select_strategy == ZF_SELECT_AUTO));
    put(rest, "full_warm_up_rounds", json_integer(zenflow->warm_up_rounds));
    put(rest, "overlap_step", json_boolean(zenflow->overlap));
    put(rest, "offload", json_boolean(zenflow->offload_moments));
    put(keys, "zenflow", rest);
}

static void describe_logging(const zf_logging *logging, json_t *keys) {
    if (logging->steps_per_print > 0)
        put(keys, "steps_per_print", json_integer(logging->steps_per_print));
    if (logging->wall_clock_breakdown)
        put(keys, "wall_clock_breakdown", json_true());
    json_object_update_new(keys, json_pack("{s:s*, s:s*}", "csv_monitor", logging->csv_folder,
                                           "tensorboard", logging->tensorboard_folder));
}

json_t *zf_job_describe(const zf_job *job) {
    json_t *keys = describe_files(job);
    describe_run(job, keys);
    if (job->precision == ZF_FP16)
        put(keys, "fp16", describe_loss_scaling(&job->loss_scaling));
    describe_optimizer(job, keys);
    describe_zenflow(&job->zenflow, keys);
    describe_logging(&job->logging, keys);
    return keys;
}
