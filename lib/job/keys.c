#include "job/keys.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "model/objective.h"
#include "model/save_adapter.h"

static json_t *read_offload(const json_t *value, const char *folder, zf_error *error) {
    (void)folder, (void)error; /* job.c checks the words, once it knows which value wins */
    if (json_is_string(value) && strchr(json_string_value(value), ','))
        return zf_split_words(json_string_value(value));
    const json_t *mode = json_array_size(value) == 1 ? json_array_get(value, 0) : value;
    if (zf_value_is(mode, "[]|false|None"))
        return json_string("none");
    bool is_redundant = json_array_size(value) == 2 && zf_value_names(value, "zenflow") &&
                        zf_value_names(value, "optimizer"); /* which ZenFlow offloads anyway */
    if (is_redundant || zf_value_is(mode, "ZenFlow"))
        return json_string("zenflow");
    return json_deep_copy(json_is_string(mode) ? mode : value);
}

static json_t *read_path(const json_t *value, const char *folder, zf_error *error) {
    json_t *text = zf_rule_apply(&(zf_rule)ZF_TEXT, value, error);
    if (!text)
        return NULL;
    char *path = zf_path_absolute(folder, json_string_value(text));
    json_t *absolute = zf_path_json(path, error);
    free(path);
    json_decref(text);
    return absolute;
}

/* A mapping stands for the file's contents. */
static json_t *read_config(const json_t *value, const char *folder, zf_error *error) {
    return json_is_object(value) ? json_deep_copy(value) : read_path(value, folder, error);
}

/* `item` says how each item is read. */
static json_t *read_list(zf_job_key item, const json_t *items, const char *folder,
                         const char *example, zf_error *error) {
    if (json_array_size(items) == 0) {
        zf_refuse(error, "found %s, expected a list such as %s", zf_json_show(items).text, example);
        return NULL;
    }
    json_t *list = json_array();
    ZF_FOR_EACH_ITEM (each, items) {
        if (json_array_append_new(list, zf_job_key_read(&item, each, folder, error))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *read_rank_batches(const json_t *value, const char *folder, zf_error *error) {
    return read_list((zf_job_key){.rule = ZF_WHOLE(1, ZF_LARGEST_BATCH)}, value, folder, "[6, 2]",
                     error);
}

static json_t *read_data_source(const json_t *value, const char *folder, zf_error *error) {
    if (json_is_string(value) && zf_starts_with(json_string_value(value), "hf://"))
        return json_deep_copy(value);
    return read_path(value, folder, error);
}

/* A list of one is spelt as its item, so that the two forms compare equal. */
static json_t *read_data(const json_t *value, const char *folder, zf_error *error) {
    if (json_array_size(value) == 1)
        return read_data_source(json_array_get(value, 0), folder, error);
    if (json_is_array(value))
        return read_list((zf_job_key){.read = read_data_source}, value, folder,
                         "[a.jsonl, b.jsonl]", error);
    return read_data_source(value, folder, error);
}

static json_t *read_template(const json_t *value, const char *folder, zf_error *error) {
    const char *suffix = json_is_string(value) ? strrchr(json_string_value(value), '.') : NULL;
    if (suffix && zf_is_one_of(suffix, ".jinja|.jinja2|.j2"))
        return read_path(value, folder, error);
    json_t *name =
        zf_rule_apply(&(zf_rule)ZF_WORD("chatml|llama2|llama3|mistral|plain"), value, error);
    if (!name)
        zf_refuse(error, "%s, or a FILE.jinja", error->message);
    return name;
}

/* Text is split at its commas. The items of a list are taken as they are. */
static json_t *read_words(const json_t *value, const char *example, zf_error *error) {
    json_t *split = json_is_string(value) ? zf_split_words(json_string_value(value)) : NULL;
    json_t *words =
        read_list((zf_job_key){.rule = ZF_TEXT}, split ? split : value, NULL, example, error);
    json_decref(split);
    return words;
}

static json_t *read_tokens(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    return read_words(value, "[\"<think>\", \"</think>\"]", error);
}

static json_t *read_patterns(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    return read_words(value, "[embed_tokens, layers.0]", error);
}

/* An integer is steps, and a real is a fraction of the run. */
static json_t *read_warmup(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    json_t *length = zf_rule_apply(&(zf_rule)ZF_STEPS(0), value, error);
    if (!length)
        length = zf_rule_apply(&(zf_rule)ZF_BELOW_ONE, value, error);
    if (!length)
        zf_refuse(
            error,
            "found %s, expected a whole number of steps, or a fraction of the run such as 0.1",
            zf_json_show(value).text);
    return length;
}

static bool is_for_other_engine(const zf_job *job) {
    return job->engine != ZF_ENGINE_ZF;
}

static bool infers(const zf_job *job) {
    return job->inference != ZF_NO_INFERENCE;
}

static bool is_for_zf(const zf_job *job) {
    return job->engine == ZF_ENGINE_ZF;
}

static bool uses_nvme(const zf_job *job) {
    return job->strategy.offload_to_nvme;
}

static bool scales_loss(const zf_job *job) {
    return job->engine == ZF_ENGINE_ZF && job->precision == ZF_FP16;
}

static bool adapts_scale(const zf_job *job) {
    return scales_loss(job) && job->loss_scaling.fixed == 0;
}

// clang-format off
#define AT(name) .field = ZF_KEY_FIELD(zf_job, name)
#define AT_LEAST(low) ZF_REAL(low, ZF_UNBOUNDED)
#define BATCH_SIZE ZF_WHOLE(1, ZF_LARGEST_BATCH)
#define RECOMPUTE ZF_WHOLE_OR("none|full|selective|selective_op|selective_layer", 0, 1e6)
#define CONFIG(path) .ds_path = (path), .config_only = true
#define FP16(name, when) CONFIG("fp16." name), .applies = (when)
#define ZENFLOW(name) .ds_path = "zero_optimization.zenflow." name, .for_zenflow = true
#define ONLY(words, engine, advice) .supported = (words), .elsewhere = (engine), .instead = (advice)
#define MODEL_PARALLEL(name, off) AT(strategy.name), off, .applies = is_for_other_engine, ONLY( \
    off, "megatron", "zf splits the batch, not the layers; use dp, with zero_stage 3 or offload")

const zf_job_key ZF_JOB_KEYS[] = {
    {"name", ZF_KEY_FREE, ZF_TEXT, AT(name)},
    {"model", ZF_KEY_INDIRECT, .rule = {.kind = ZF_RULE_ANY}},
    {"revision", ZF_KEY_INDIRECT, .rule = ZF_TEXT},
    {"from_scratch", ZF_KEY_INDIRECT, ZF_SWITCH, AT(from_scratch)},
    {"config", ZF_KEY_FREE, .read = read_config},
    {"data", ZF_KEY_INDIRECT, AT(data_sources), .read = read_data},
    {"eval_data", ZF_KEY_FREE, AT(eval_sources), .read = read_data, .group = ZF_HOLD_OUT_GROUP},
    {"eval_fraction", ZF_KEY_INDIRECT, ZF_BELOW_ONE, AT(eval_fraction), .group = ZF_HOLD_OUT_GROUP},
    {"columns", ZF_KEY_INDIRECT, ZF_MAPPING, .for_reader = true},
    {"header", ZF_KEY_INDIRECT, ZF_SWITCH, .for_reader = true},
    {"encoding", ZF_KEY_INDIRECT, ZF_TEXT, .for_reader = true},
    {"template", ZF_KEY_INDIRECT, .read = read_template, .for_reader = true},
    {"add_tokens", ZF_KEY_INDIRECT, .read = read_tokens, .for_reader = true},
    {"output", ZF_KEY_FREE, AT(output), .read = read_path},
    {"nvme_path", ZF_KEY_FREE, AT(nvme_path), .read = read_path, .applies = uses_nvme,
     .beats_config = true},
    {"task", ZF_KEY_BINDS, .rule = ZF_WORD("lm|classify|regress")},
    {"engine", ZF_KEY_FREE, ZF_WORD("zf|pytorch|deepspeed|fsdp|fsdp2|megatron"), AT(engine), "zf"},

    {"seq_len", ZF_KEY_BINDS, ZF_WHOLE(2, 1 << 24), AT(seq_len), "1024"},
    {"mean_seq_len", ZF_KEY_FREE, ZF_REAL(0, 1 << 24), AT(mean_seq_len)},
    {"global_batch", ZF_KEY_BINDS, BATCH_SIZE, AT(global_batch), "8", "train_batch_size",
     .group = ZF_BATCH_GROUP},
    {"rank_batches", ZF_KEY_FREE, .read = read_rank_batches, .group = ZF_BATCH_GROUP},
    {"micro_batch", ZF_KEY_NOTED, BATCH_SIZE, AT(strategy.micro_batch),
     .ds_path = "train_micro_batch_size_per_gpu", .group = ZF_BATCH_GROUP},
    {"grad_accum", ZF_KEY_FREE, BATCH_SIZE, AT(strategy.grad_accum),
     .ds_path = "gradient_accumulation_steps", .group = ZF_BATCH_GROUP},
    {"passes", ZF_KEY_NOTED, BATCH_SIZE, AT(strategy.passes), "1"},
    {"partial_gradient", ZF_KEY_NOTED, ZF_WORD("host|device"), AT(strategy.partial_gradient),
     "host"},
    {"steps", ZF_KEY_INDIRECT, ZF_STEPS(1), AT(steps), .group = ZF_LENGTH_GROUP},
    {"epochs", ZF_KEY_INDIRECT, ZF_POSITIVE(1e6), AT(epochs), .group = ZF_LENGTH_GROUP},
    {"tokens", ZF_KEY_INDIRECT, ZF_STEPS(1), AT(tokens), .group = ZF_LENGTH_GROUP},
    {"lr", ZF_KEY_STEERS, AT_LEAST(0), AT(schedule.rate), "5e-5"},
    {"schedule", ZF_KEY_STEERS, .rule = ZF_WORD("constant|linear|cosine")},
    {"warmup", ZF_KEY_STEERS, .read = read_warmup},
    {"scheduler", ZF_KEY_STEERS, CONFIG("scheduler")},
    {"betas", ZF_KEY_STEERS, CONFIG("optimizer.params.betas")},
    /* A smaller eps is 0 in fp32, and gives 0 / 0. */
    {"eps", ZF_KEY_STEERS, AT_LEAST(1e-37), AT(adamw.epsilon), "1e-8",
     CONFIG("optimizer.params.eps")},
    {"weight_decay", ZF_KEY_STEERS, AT_LEAST(0), AT(adamw.weight_decay), "0",
     "optimizer.params.weight_decay"},
    {"gradient_clipping", ZF_KEY_STEERS, AT_LEAST(0), AT(clip_norm), "1",
     CONFIG("gradient_clipping")},
    {"seed", ZF_KEY_BINDS, ZF_WHOLE(0, ZF_UNBOUNDED), AT(seed), "42"},
    {"dropout", ZF_KEY_STEERS, .rule = {ZF_RULE_REAL, .maximum = 1, .below = true, .words = "auto"},
     .applies = is_for_zf},
    {"shuffle", ZF_KEY_BINDS, ZF_SWITCH, AT(shuffle), "true"},
    {"save_every", ZF_KEY_FREE, ZF_STEPS(1), AT(save_every)},
    {"eval_every", ZF_KEY_FREE, ZF_STEPS(1), AT(eval_every)},
    {"keep", ZF_KEY_STEERS, ZF_WORD("last|best"), AT(keep), "last"},
    {"patience", ZF_KEY_NOTED, ZF_STEPS(1), AT(patience)},
    {"inference", ZF_KEY_FREE, ZF_WORD("none|eval|predict|sample"), AT(inference), "none",
     .applies = infers},

    {"precision", ZF_KEY_BINDS, ONLY("bf16|fp16|fp32", "deepspeed",
     "use bf16, fp16 or fp32; all keep master weights")},
    {"fp16.loss_scale", ZF_KEY_BINDS, AT_LEAST(0), AT(loss_scaling.fixed), "0",
     FP16("loss_scale", scales_loss)},
    {"fp16.initial_scale_power", ZF_KEY_BINDS, ZF_WHOLE(0, 100), AT(loss_scaling.initial_power),
     "16", FP16("initial_scale_power", adapts_scale)},
    {"fp16.loss_scale_window", ZF_KEY_BINDS, ZF_STEPS(1), AT(loss_scaling.window), "1000",
     FP16("loss_scale_window", adapts_scale)},
    {"fp16.hysteresis", ZF_KEY_BINDS, ZF_STEPS(0), AT(loss_scaling.hysteresis), "2",
     FP16("hysteresis", adapts_scale)},
    {"fp16.consecutive_hysteresis", ZF_KEY_BINDS, ZF_SWITCH,
     AT(loss_scaling.consecutive_hysteresis), "false",
     FP16("consecutive_hysteresis", adapts_scale)},
    {"fp16.min_loss_scale", ZF_KEY_BINDS, ZF_POSITIVE(ZF_UNBOUNDED), AT(loss_scaling.minimum), "1",
     FP16("min_loss_scale", adapts_scale)},

    {"offload", ZF_KEY_BINDS, .read = read_offload, .group = ZF_ZERO_GROUP, .beats_config = true},
    {"optimizer_state", ZF_KEY_BINDS, ZF_WORD("auto|compact|fp32"), AT(strategy.optimizer_state),
     "auto", .applies = is_for_zf},
    {"zero_stage", ZF_KEY_FREE, ZF_WHOLE(0, 3), AT(strategy.zero_stage), "0",
     .group = ZF_ZERO_GROUP, .beats_config = true},
    {"topk_ratio", ZF_KEY_BINDS, ZF_REAL(0, 1), AT(zenflow.topk_ratio), "0.05",
     ZENFLOW("topk_ratio"), .beats_config = true},
    {"update_interval", ZF_KEY_BINDS, ZF_WHOLE_OR("auto", 1, 1e6), AT(zenflow.update_interval), "4",
     ZENFLOW("update_interval"), .beats_config = true},
    {"look_ahead", ZF_KEY_BINDS, ZF_SWITCH, AT(zenflow.looks_ahead), "true", .for_zenflow = true},
    {"zenflow.select_strategy", ZF_KEY_BINDS, ZF_WORD("auto|step|epoch"),
     AT(zenflow.select_strategy), "auto", ZENFLOW("select_strategy"), .config_only = true},
    {"zenflow.select_interval", ZF_KEY_BINDS, ZF_STEPS(0), AT(zenflow.select_interval), "0",
     ZENFLOW("select_interval"), .config_only = true},
    {"zenflow.full_warm_up_rounds", ZF_KEY_BINDS, ZF_STEPS(0), AT(zenflow.warm_up_rounds), "20",
     ZENFLOW("full_warm_up_rounds"), .config_only = true},
    {"zenflow.overlap_step", ZF_KEY_BINDS, ZF_SWITCH, AT(zenflow.overlap), "true",
     ZENFLOW("overlap_step"), .config_only = true},
    {"zenflow.offload", ZF_KEY_FREE, ZF_SWITCH, AT(zenflow.offload_moments), "false",
     ZENFLOW("offload"), .config_only = true},
    {"recompute", ZF_KEY_FREE, RECOMPUTE, AT(strategy.recompute), "none", .beats_config = true,
     ONLY("none|full", "fsdp2", "use none, full or a number of layers")},
    {"recompute_head", ZF_KEY_NOTED, ZF_SWITCH, AT(strategy.recompute_head)},

    {"gpus", ZF_KEY_FREE, ZF_WHOLE(1, ZF_MOST_RANKS), AT(gpus), .applies = is_for_other_engine,
     .group = ZF_RANKS_GROUP},
    {"dp", ZF_KEY_FREE, ZF_WHOLE(1, ZF_MOST_RANKS), AT(strategy.dp), .group = ZF_RANKS_GROUP},
    {"tp", ZF_KEY_FREE, ZF_WHOLE(1, 1024), MODEL_PARALLEL(tp, "1")},
    {"pp", ZF_KEY_FREE, ZF_WHOLE(1, 1024), MODEL_PARALLEL(pp, "1")},
    {"cp", ZF_KEY_FREE, ZF_WHOLE(1, 1024), MODEL_PARALLEL(cp, "1")},
    {"ep", ZF_KEY_FREE, ZF_WHOLE(1, 1024), MODEL_PARALLEL(ep, "1")},
    {"vpp", ZF_KEY_FREE, ZF_WHOLE(1, 1024), MODEL_PARALLEL(vpp, "1")},
    {"sequence_parallel", ZF_KEY_FREE, ZF_SWITCH, MODEL_PARALLEL(sequence_parallel, "false")},
    {"attention", ZF_KEY_FREE, ONLY("flash", "pytorch",
     "zf always computes attention in blocks; use flash, or remove the key")},
    {"loss", ZF_KEY_FREE, ONLY("chunked", "pytorch",
     "zf always computes the loss in chunks; use chunked, or remove the key")},
    {"optimizer", ZF_KEY_BINDS, .ds_path = "optimizer.type",
     ONLY("adamw|adamw_fused|adam_fused|cpu_adam", "pytorch",
          "zf trains with a fused AdamW; use adamw, or remove the key")},
    {"compile", ZF_KEY_FREE, ZF_SWITCH, AT(stack.compile),
     ONLY("false", "pytorch", "zf has no graph to compile; remove the key")},
    {"lora", ZF_KEY_INDIRECT, .rule = {.kind = ZF_RULE_ANY}},
    {"freeze", ZF_KEY_INDIRECT, AT(freeze), .read = read_patterns},
    {"quantize", ZF_KEY_INDIRECT, ZF_WORD("none|nf4"), AT(quantize), "none"},
    {"options", ZF_KEY_FREE, .rule = ZF_MAPPING},
    {"overrides", ZF_KEY_FREE, .rule = {.kind = ZF_RULE_ANY}},

    {"steps_per_print", ZF_KEY_FREE, ZF_WHOLE_OR("inf|infinity", 0, 1e18),
     AT(logging.steps_per_print), CONFIG("steps_per_print")},
    {"wall_clock_breakdown", ZF_KEY_FREE, ZF_SWITCH, AT(logging.wall_clock_breakdown),
     CONFIG("wall_clock_breakdown")},
    {"csv_monitor", ZF_KEY_FREE, AT(logging.csv_folder), CONFIG("csv_monitor")},
    {"tensorboard", ZF_KEY_FREE, AT(logging.tensorboard_folder), CONFIG("tensorboard")},
    {0},
};
// clang-format on

const zf_job_key *zf_job_key_named(const char *name) {
    const zf_job_key *key = ZF_JOB_KEYS;
    while (key->name && strcmp(key->name, name) != 0)
        key++;
    return key->name ? key : NULL;
}

const zf_job_key *zf_job_key_at_ds_path(const char *path) {
    const zf_job_key *key = ZF_JOB_KEYS;
    while (key->name && !(key->ds_path && strcmp(key->ds_path, path) == 0))
        key++;
    return key->name ? key : NULL;
}

const char *zf_job_key_nearest(const char *name) {
    static const struct {
        const char *elsewhere, *here;
    } SYNONYMS[] = {
        {"learning_rate", "lr"},
        {"batch_size|train_batch_size", "global_batch"},
        {"per_device_train_batch_size|train_micro_batch_size_per_gpu", "micro_batch"},
        {"gradient_accumulation_steps", "grad_accum"},
        {"gradient_checkpointing", "recompute"},
        {"num_train_epochs|num_epochs", "epochs"},
        {"max_steps", "steps"},
        {"max_length|max_seq_length|sequence_length", "seq_len"},
        {"model_name|model_name_or_path|base_model", "model"},
        {"dataset|train_file", "data"},
        {"output_dir", "output"},
        {"scheduler|lr_scheduler|lr_scheduler_type", "schedule"},
        {"warmup_steps|warmup_ratio|warmup_num_steps", "warmup"},
        {"save_steps", "save_every"},
        {"eval_steps", "eval_every"},
        {"load_best_model_at_end", "keep"},
        {"early_stopping_patience", "patience"},
        {"chat_template", "template"},
        {"model_revision", "revision"},
        {"special_tokens|additional_special_tokens", "add_tokens"},
        {"load_in_4bit|quantization|quantization_bit", "quantize"},
        {"deepspeed", "config"},
        {"world_size|num_gpus", "gpus"},
        {"data_parallel_size", "dp"},
        {"tensor_parallel|tensor_model_parallel_size", "tp"},
        {"pipeline_parallel|pipeline_model_parallel_size", "pp"},
        {"context_parallel_size", "cp"},
        {"expert_model_parallel_size", "ep"},
        {"attn_implementation", "attention"},
    };
    for (int64_t i = 0; i < ZF_COUNT(SYNONYMS); i++)
        if (zf_is_one_of(name, SYNONYMS[i].elsewhere))
            return SYNONYMS[i].here;
    zf_suggestion suggestion = {.word = name};
    for (const zf_job_key *key = ZF_JOB_KEYS; key->name; key++)
        if (!key->config_only)
            zf_suggestion_offer(&suggestion, key->name);
    return suggestion.nearest;
}

json_t *zf_job_key_read(const zf_job_key *key, const json_t *value, const char *folder,
                        zf_error *error) {
    static const struct {
        const char *key, *spellings, *word;
    } RESPELLINGS[] = {
        {"precision", "BF16|bfloat16", "bf16"},       {"precision", "FP16|float16", "fp16"},
        {"precision", "FP32|float32", "fp32"},        {"recompute", "true|yes|on", "full"},
        {"recompute", "false|no|off|None|0", "none"}, {"optimizer", "AdamW", "adamw"},
    };
    for (int64_t i = 0; key->name && i < ZF_COUNT(RESPELLINGS); i++)
        if (strcmp(key->name, RESPELLINGS[i].key) == 0 &&
            zf_value_is(value, RESPELLINGS[i].spellings))
            return json_string(RESPELLINGS[i].word);
    return key->read ? key->read(value, folder, error) : zf_rule_apply(&key->rule, value, error);
}

/* The values that no one field holds as their key spells them, by the key's whole name. */
static json_t *derived_values(const zf_job *job) {
    json_t *values = zf_strategy_describe(job->engine, &job->strategy), *shares = json_array();
    json_object_update(values, job->reading_keys);
    json_object_set(values, "model", job->model.reference);
    json_object_set(values, "config", json_object_get(job->stated, "config"));
    zf_set_text(values, "revision", job->model.revision);
    zf_set_text(values, "task", zf_objective_of(&job->model.shape)->task);
    zf_set_text(values, "precision", zf_dtype_name(job->precision));
    zf_set_text(values, "optimizer", "adamw");
    json_object_set_new(values, "dropout",
                        job->model.sets_dropout ? json_real(job->model.dropout)
                                                : json_string("auto"));
    json_object_set_new(values, "lora", zf_lora_describe(&job->model));
    zf_set_text(values, "optimizer_state", zf_state_format_name(&job->strategy));
    json_object_set_new(values, "betas", json_pack("[f, f]", job->adamw.beta1, job->adamw.beta2));
    zf_set_text(values, "schedule", zf_schedule_name(job->schedule.kind));
    json_object_set_new(values, "warmup", zf_warmup_describe(&job->schedule));
    json_object_set_new(values, "scheduler", zf_scheduler_describe(&job->schedule));
    if (job->zenflow.select_strategy == ZF_SELECT_AUTO)
        zf_set_text(values, "zenflow.select_interval", "auto");
    for (int64_t rank = 0; job->rank_batches && rank < job->strategy.dp; rank++)
        json_array_append_new(shares, json_integer(job->rank_batches[rank]));
    json_object_set(values, "rank_batches", job->rank_batches ? shares : NULL);
    json_decref(shares);
    return values;
}

/* An unset key is left out, unless it binds: then a checkpoint must say that it was unset. */
static json_t *describe_key(const zf_job_key *key, const zf_job *job, const json_t *derived) {
    if (json_object_get(derived, key->name))
        return json_incref(json_object_get(derived, key->name));
    json_t *value = zf_key_field_load(key->field, &key->rule, job);
    if (key->field.type && key->on_resume == ZF_KEY_BINDS)
        return value ? value : json_null();
    return zf_json_keep_if(key->usual || !zf_json_is_off(value), value);
}

static json_t *describe(const zf_job *job, bool for_checkpoint) {
    json_t *description = json_object(), *derived = derived_values(job);
    if (for_checkpoint) /* where things wait changes no result, so only the mode binds */
        zf_set_text(derived, "offload", zf_offload_mode_name(job->strategy.offload));
    for (const zf_job_key *key = ZF_JOB_KEYS; key->name; key++) {
        bool is_recorded = key->on_resume <= ZF_KEY_NOTED &&
                           (!key->for_zenflow || job->strategy.offload == ZF_OFFLOAD_ZENFLOW);
        if ((key->applies && !key->applies(job)) || (for_checkpoint && !is_recorded))
            continue;
        json_t *value = describe_key(key, job, derived);
        const char *dot = strchr(key->name, '.');
        json_t *entry =
            dot ? json_pack("{s%:{s:o*}}", key->name, (size_t)(dot - key->name), dot + 1, value)
                : json_pack("{s:o*}", key->name, value);
        json_object_update_recursive(description, entry);
        json_decref(entry);
    }
    json_decref(derived);
    return description;
}

json_t *zf_job_describe(const zf_job *job) {
    return describe(job, false);
}

json_t *zf_job_describe_recorded(const zf_job *job) {
    return describe(job, true);
}

json_t *zf_job_key_value(const zf_job_key *key, const json_t *description) {
    size_t size = strcspn(key->name, ".");
    json_t *value = json_object_getn(description, key->name, size);
    return key->name[size] ? json_object_get(value, key->name + size + 1) : value;
}
