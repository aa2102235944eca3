#include "job/keys.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "job/job.h"

/* A mapping stands for a precision if it describes what the engine does in that precision. */
static bool describes_precision(const json_t *mapping, const char *type, const char *master) {
    const struct {
        const char *name, *words;
    } parts[] = {{"weights", type},
                 {"compute", type},
                 {"grads", type},
                 {"master", master},
                 {"optimizer_states", "fp32"}};
    size_t agreeing = 0;
    for (int64_t i = 0; i < ZF_COUNT(parts); i++)
        agreeing += zf_value_is(json_object_get(mapping, parts[i].name), parts[i].words);
    return json_object_get(mapping, "weights") && agreeing == json_object_size(mapping);
}

static const char *abridge_precision(const json_t *value) {
    if (describes_precision(value, "bf16", "fp32"))
        return "bf16";
    if (describes_precision(value, "fp16", "fp32"))
        return "fp16";
    return describes_precision(value, "fp32", "fp32|null") ? "fp32" : NULL;
}

static const char *respell_precision(const json_t *value) {
    if (zf_value_is(value, "BF16|bfloat16"))
        return "bf16";
    if (zf_value_is(value, "FP16|float16"))
        return "fp16";
    return zf_value_is(value, "FP32|float32") ? "fp32" : NULL;
}

static const char *respell_optimizer(const json_t *value) {
    return zf_value_is(value, "AdamW") ? "adamw" : NULL;
}

static const char *respell_offload(const json_t *value) {
    const json_t *mode = json_array_size(value) == 1 ? json_array_get(value, 0) : value;
    if (zf_value_is(mode, "[]|false|None"))
        return "none";
    if (json_array_size(value) == 2 && zf_list_has(value, "zenflow") &&
        zf_list_has(value, "optimizer"))
        return "zenflow"; /* which offloads the optimizer anyway */
    return zf_value_is(mode, "ZenFlow") ? "zenflow" : json_string_value(mode);
}

static bool offloads_agree(const json_t *a, const json_t *b) {
    zf_strategy left, right;
    zf_offload_read(a, &left);
    zf_offload_read(b, &right);
    return left.offload == right.offload && left.offload_parameters == right.offload_parameters &&
           left.offload_activations == right.offload_activations &&
           left.offload_to_nvme == right.offload_to_nvme;
}

static const char *respell_recompute(const json_t *value) {
    if (zf_value_is(value, "true|yes|on"))
        return "full";
    return zf_value_is(value, "false|no|off|None|0") ? "none" : NULL;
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

static json_t *read_list(zf_key_reader *read_item, const json_t *items, const char *folder,
                         const char *example, zf_error *error) {
    if (json_array_size(items) == 0) {
        zf_error_set(error, ZF_BAD_INPUT, "found %s, expected a list such as %s",
                     zf_json_show(items).text, example);
        return NULL;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (json_array_append_new(list, read_item(json_array_get(items, i), folder, error))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *read_rank_batch(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    return zf_rule_apply(&(zf_rule)ZF_WHOLE(1, ZF_LARGEST_BATCH), value, error);
}

static json_t *read_rank_batches(const json_t *value, const char *folder, zf_error *error) {
    return read_list(read_rank_batch, value, folder, "[6, 2]", error);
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
        return read_list(read_data_source, value, folder, "[a.jsonl, b.jsonl]", error);
    return read_data_source(value, folder, error);
}

static json_t *read_template(const json_t *value, const char *folder, zf_error *error) {
    const char *suffix = json_is_string(value) ? strrchr(json_string_value(value), '.') : NULL;
    if (suffix && zf_is_one_of(suffix, ".jinja|.jinja2|.j2"))
        return read_path(value, folder, error);
    json_t *name =
        zf_rule_apply(&(zf_rule)ZF_WORD("chatml|llama2|llama3|mistral|plain"), value, error);
    if (!name)
        zf_error_set(error, ZF_BAD_INPUT, "%s, or a FILE.jinja", error->message);
    return name;
}

static json_t *read_token(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    return zf_rule_apply(&(zf_rule)ZF_TEXT, value, error);
}

/* Text is split at its commas. The items of a list are taken as they are. */
static json_t *read_tokens(const json_t *value, const char *folder, zf_error *error) {
    json_t *split = json_is_string(value) ? zf_split_words(json_string_value(value)) : NULL;
    json_t *tokens =
        read_list(read_token, split ? split : value, folder, "[\"<think>\", \"</think>\"]", error);
    json_decref(split);
    return tokens;
}

/* An integer is steps, and a real is a fraction of the run. */
static json_t *read_warmup(const json_t *value, const char *folder, zf_error *error) {
    (void)folder;
    json_t *length = zf_rule_apply(&(zf_rule)ZF_STEPS(0), value, error);
    if (!length)
        length = zf_rule_apply(&(zf_rule)ZF_BELOW_ONE, value, error);
    if (!length)
        zf_error_set(
            error, ZF_BAD_INPUT,
            "found %s, expected a whole number of steps, or a fraction of the run such as 0.1",
            zf_json_show(value).text);
    return length;
}

#define BATCH_SIZE .rule = ZF_WHOLE(1, ZF_LARGEST_BATCH), .group = ZF_BATCH_GROUP
#define PATH .read = read_path
#define RANKS .rule = ZF_WHOLE(1, ZF_MOST_RANKS), .group = ZF_RANKS_GROUP
#define WHOLE_LAYERS "zf splits the batch, not the layers; use dp, with zero_stage 3 or offload"
#define MODEL_PARALLEL                                                                             \
    .rule = ZF_WHOLE(1, ZF_MOST_SHARES), .supported = "1", .elsewhere = "megatron",                \
    .instead = WHOLE_LAYERS

static const zf_job_key KEYS[] = {
    {"name", .rule = ZF_TEXT},
    {"model", .rule = {.kind = ZF_RULE_ANY}},
    {"revision", .rule = ZF_TEXT},
    {"from_scratch", .rule = ZF_SWITCH},
    {"config", PATH, .may_be_inline = true},
    {"data", .read = read_data},
    {"eval_data", .read = read_data, .group = ZF_HOLD_OUT_GROUP},
    {"eval_fraction", .rule = ZF_BELOW_ONE, .group = ZF_HOLD_OUT_GROUP},
    {"columns", .rule = ZF_MAPPING},
    {"header", .rule = ZF_SWITCH},
    {"encoding", .rule = ZF_TEXT},
    {"template", .read = read_template},
    {"add_tokens", .read = read_tokens},
    {"output", PATH},
    {"nvme_path", PATH, .beats_config = true},
    {"task", .rule = ZF_WORD("lm|classify")},
    {"engine", .rule = ZF_WORD("zf|pytorch|deepspeed|fsdp|fsdp2|megatron")},

    {"seq_len", .rule = ZF_WHOLE(2, 1 << 24)},
    {"mean_seq_len", .rule = ZF_REAL(0, 1 << 24)},
    {"global_batch", BATCH_SIZE},
    {"rank_batches", .read = read_rank_batches, .group = ZF_BATCH_GROUP, .is_list = true},
    {"micro_batch", BATCH_SIZE},
    {"grad_accum", BATCH_SIZE},
    {"passes", .rule = ZF_WHOLE(1, ZF_LARGEST_BATCH)},
    {"partial_gradient", .rule = ZF_WORD("host|device")},
    {"steps", .rule = ZF_STEPS(1), .group = ZF_LENGTH_GROUP},
    {"epochs", .rule = ZF_POSITIVE(1e6), .group = ZF_LENGTH_GROUP},
    {"tokens", .rule = ZF_STEPS(1), .group = ZF_LENGTH_GROUP},
    {"lr", .rule = ZF_REAL(0, ZF_UNBOUNDED)},
    {"schedule", .rule = ZF_WORD("constant|linear|cosine")},
    {"warmup", .read = read_warmup},
    {"weight_decay", .rule = ZF_REAL(0, ZF_UNBOUNDED)},
    {"seed", .rule = ZF_WHOLE(0, ZF_UNBOUNDED)},
    {"shuffle", .rule = ZF_SWITCH},
    {"save_every", .rule = ZF_STEPS(1)},
    {"eval_every", .rule = ZF_STEPS(1)},

    {"precision", .respell = respell_precision, .abridge = abridge_precision,
     .elsewhere = "deepspeed", .supported = "bf16|fp16|fp32",
     .instead = "use bf16, fp16 or fp32; all keep master weights and moments in fp32"},
    {"offload", .respell = respell_offload, .agree = offloads_agree, .has_words = true,
     .group = ZF_ZERO_GROUP, .beats_config = true},
    {"zero_stage", .rule = ZF_WHOLE(0, 3), .group = ZF_ZERO_GROUP, .beats_config = true},
    {"topk_ratio", .rule = ZF_REAL(0, 1), .beats_config = true},
    {"update_interval",
     .rule = {.kind = ZF_RULE_WHOLE, .minimum = 1, .maximum = 1e6, .words = "auto"},
     .beats_config = true},
    {"recompute",
     .rule = {ZF_RULE_WHOLE, 0, 1e6, .words = "none|full|selective|selective_op|selective_layer"},
     .elsewhere = "fsdp2", .respell = respell_recompute, .supported = "none|full",
     .instead = "use none, full or a number of layers", .beats_config = true},

    {"gpus", RANKS},
    {"dp", RANKS},
    {"tp", MODEL_PARALLEL},
    {"pp", MODEL_PARALLEL},
    {"cp", MODEL_PARALLEL},
    {"ep", MODEL_PARALLEL},
    {"vpp", MODEL_PARALLEL},
    {"sequence_parallel", .rule = ZF_SWITCH, .supported = "false", .instead = WHOLE_LAYERS,
     .elsewhere = "megatron"},
    {"attention", .supported = "flash", .elsewhere = "pytorch",
     .instead = "zf always computes attention in blocks; use flash, or remove the key"},
    {"loss", .supported = "chunked", .elsewhere = "pytorch",
     .instead = "zf always computes the loss in chunks; use chunked, or remove the key"},
    {"optimizer", .respell = respell_optimizer,
     .supported = "adamw|adamw_fused|adam_fused|cpu_adam",
     .instead = "zf trains with a fused AdamW; use adamw, or remove the key",
     .elsewhere = "pytorch"},
    {"compile", .rule = ZF_SWITCH, .supported = "false",
     .instead = "zf has no graph to compile; remove the key", .elsewhere = "pytorch"},
    {"lora", .supported = "false", .elsewhere = "pytorch",
     .instead = "zf trains every weight; remove the key, and use offload: zenflow to save memory"},
    {"options", .rule = ZF_MAPPING},
    {"overrides", .rule = {.kind = ZF_RULE_ANY}},
};

const zf_job_key *zf_job_key_named(const char *name) {
    for (int64_t i = 0; i < ZF_COUNT(KEYS); i++)
        if (strcmp(KEYS[i].name, name) == 0)
            return &KEYS[i];
    return NULL;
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
        {"chat_template", "template"},
        {"model_revision", "revision"},
        {"special_tokens|additional_special_tokens", "add_tokens"},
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
    for (int64_t i = 0; i < ZF_COUNT(KEYS); i++)
        zf_suggestion_offer(&suggestion, KEYS[i].name);
    return suggestion.nearest;
}

json_t *zf_job_key_read(const zf_job_key *key, const json_t *value, const char *folder,
                        zf_error *error) {
    if (key->may_be_inline && json_is_object(value))
        return json_deep_copy(value);
    if (key->read)
        return key->read(value, folder, error);
    if (key->has_words && json_is_string(value) && strchr(json_string_value(value), ','))
        return zf_split_words(json_string_value(value));
    const char *word = key->respell ? key->respell(value) : NULL;
    return word ? json_string(word) : zf_rule_apply(&key->rule, value, error);
}
