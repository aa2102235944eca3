#include "job/ds_keys.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"

typedef struct {
    const char *names; /* "bf16|bfloat16": every key that the row stands for; whole, for a block */
    enum {
        HONOURED,
        NO_EFFECT,    /* cannot change the result here; noted, unless it is `harmless` */
        UNMODELLED,   /* honoured, but no estimate follows what it does to DeepSpeed's memory */
        REFUSED,      /* would change the result, unless it is `harmless` */
        STRICT_BLOCK, /* an unknown key in it is an error, as in DeepSpeed */
        LOOSE_BLOCK,  /* an unknown key in it has no effect */
    } treatment;
    zf_rule rule;
    const char *harmless; /* values that ask for what zf does anyway */
    const char *instead;  /* advice, for a refusal */
    bool is_modelled;     /* the deepspeed engine takes it, or any key of the block, as it is */
} ds_key;

#define IDLE .treatment = NO_EFFECT
#define MODELLED .is_modelled = true
#define STRICT(path) path, .treatment = STRICT_BLOCK
#define LOOSE(path) path, .treatment = LOOSE_BLOCK
#define ONLY(values, advice) REFUSED, .harmless = (values), .instead = (advice)
#define ONLY_OFF(advice) ONLY("false|{}", advice)

#define WHOLE_LAYERS "zf splits the batch, not the layers; remove the key"
#define FP32_STATE "the job's optimizer_state sets that format; remove the key"

/* The keys that no row of ZF_JOB_KEYS takes as they are. A block's row is followed by its keys. */
static const ds_key KEYS[] = {
    {LOOSE("")},
    {"zf", .rule = ZF_MAPPING},
    {"zenflow", ONLY("", "move it into zero_optimization, beside offload_optimizer")},
    {"sequence_parallel_size", ONLY("1", WHOLE_LAYERS)},
    {"expert_parallel", ONLY_OFF(WHOLE_LAYERS)},
    {"amp|torch_autocast", ONLY_OFF("use the bf16 or the fp16 block instead")},
    {"quantize_training|compression_training|weight_quantization|eigenvalue",
     ONLY_OFF("zf neither quantizes nor prunes; remove the block")},
    {"sparse_attention|progressive_layer_drop",
     ONLY_OFF("zf trains the model as its config.json describes it; remove the block")},
    {"data_efficiency|curriculum_learning|elasticity|dataloader_drop_last",
     ONLY_OFF("zf trains on every record, in batches of one size; remove the key")},

    {"memory_breakdown|dump_state|log_level|timers|"
     "wandb|comet|comms_logger|flops_profiler|autotuning|"
     "zero_allow_untested_optimizer|zero_force_ds_cpu_optimizer|prescale_gradients|"
     "gradient_predivide_factor|gradient_allreduce_op|communication_data_type|"
     "seq_parallel_communication_data_type|disable_allgather|sparse_gradients|"
     "managed_gradient_accumulation|deterministic_mode|disable_python_gc|compile|"
     "graph_harvesting|hybrid_engine|checkpoint|nebula|datastates|aio",
     IDLE},

    {LOOSE("optimizer")},
    {"type", .rule = ZF_TEXT},

    {STRICT("optimizer.params"), MODELLED},
    {"lr", .rule = ZF_REAL(0, ZF_UNBOUNDED)},
    {"betas", .rule = {.kind = ZF_RULE_ANY}},
    {"adam_w_mode|torch_adam", .rule = ZF_SWITCH},
    {"set_grad_none|foreach|fused|capturable", IDLE},
    {"bias_correction", ONLY("true", "zf's AdamW always corrects the bias; remove the key"),
     MODELLED},
    {"amsgrad|maximize", ONLY_OFF("zf has plain AdamW only; remove the key")},
    {"fp32_optimizer_states", ONLY("true", FP32_STATE)},
    {"max_grad_norm", ONLY("", "use gradient_clipping, at the top level")},

    {LOOSE("scheduler")},
    {"type", .rule = ZF_TEXT},
    {"params", .rule = ZF_MAPPING}, /* they depend on the type: see ZF_SCHEDULER_PARAMETERS */

    {STRICT("bf16|bfloat16")},
    {"enabled", .rule = ZF_SWITCH},
    {"immediate_grad_update|check_grad_overflow", IDLE},
    {"bf16_master_weights_and_grads|bf16_optimizer_states", ONLY_OFF(FP32_STATE), MODELLED},

    {STRICT("fp16")},
    {"enabled", .rule = ZF_SWITCH},
    {"auto_cast", IDLE},
    {"fp16_master_weights_and_grads", ONLY_OFF(FP32_STATE), MODELLED},

    {STRICT("zero_optimization")},
    {"stage", .rule = ZF_WHOLE(0, 3)},
    {"cpu_offload|cpu_offload_param", .rule = ZF_SWITCH},
    {"zero_quantized_weights|zero_quantized_nontrainable_weights|zero_quantized_gradients|"
     "zeropp_loco_param",
     ONLY_OFF("zf quantizes nothing; remove the key")},
    {"mics_shard_size|mics_hierarchical_params_gather",
     ONLY("-1|1|false", "zf shards over all ranks; remove the key")},
    {ZF_DS_SWITCHES "|" ZF_DS_SIZES, IDLE, MODELLED},
    {"reduce_scatter|use_multi_rank_bucket_allreduce|allgather_partitions|compute_grad_norm|"
     "retain_gpu_grad_partition_until_step|load_from_fp32_weights|elastic_checkpoint|reflow|"
     "cpu_offload_use_pin_memory|ignore_unused_parameters|legacy_stage1|"
     "round_robin_gradients|parameter_alignment|zero_hpz_partition_size|memory_efficient_linear|"
     "pipeline_loading_checkpoint|override_module_apply|log_trace_cache_warnings|"
     "enable_sanity_checks|save_muon_momentum_buffer_in_memory|leaf_module",
     IDLE},
    {"model_persistence_threshold|stage3_model_persistence_threshold|"
     "gather_16bit_weights_on_model_save|stage3_gather_16bit_weights_on_model_save|"
     "stage3_gather_fp16_weights_on_model_save|"
     "module_granularity_threshold|stage3_module_granularity_threshold|"
     "use_all_reduce_for_fetch_params|stage3_use_all_reduce_for_fetch_params|"
     "allgather_sequential|stage3_allgather_sequential",
     IDLE},

    {STRICT("zero_optimization.offload_optimizer")},
    {"device", .rule = ZF_WORD("none|cpu|nvme")},
    {"pin_memory", IDLE, .harmless = "true", MODELLED},
    {"ratio", IDLE, MODELLED},
    {"nvme_path", .rule = {.kind = ZF_RULE_TEXT, .may_be_empty = true}},
    {"buffer_count|pipeline_read|pipeline_write|fast_init|super_offload|cpuadam_cores_perc", IDLE},

    {STRICT("zero_optimization.offload_param")},
    {"device", .rule = ZF_WORD("none|cpu|nvme")},
    {"nvme_path|buffer_count|buffer_size|max_in_cpu", IDLE},
    {"pin_memory", IDLE, MODELLED},

    {STRICT("zero_optimization.zenflow")},
    {"auto_ratio|pt_reserved_cores_perc", IDLE, .rule = ZF_REAL(0, 1)},
    {"steps_per_epoch", IDLE},

    {LOOSE("activation_checkpointing")},
    {"enabled", .rule = ZF_SWITCH},
    {"cpu_checkpointing", UNMODELLED, ZF_SWITCH, .harmless = "false"},

    {LOOSE("csv_monitor|tensorboard")},
    {"enabled", .rule = ZF_SWITCH},
    {"output_path|job_name", .rule = {.kind = ZF_RULE_TEXT, .may_be_empty = true}},

    {LOOSE("tensor_parallel")},
    {"autotp_size|tp_size", ONLY("0|1", WHOLE_LAYERS)},

    {LOOSE("pipeline")},
    {"stages", ONLY("1", WHOLE_LAYERS)},

    {LOOSE("data_types")},
    {"param_dtype", ONLY("", "choose the precision with bf16.enabled or fp16.enabled instead")},
    {"grad_accum_dtype", IDLE, MODELLED},
    {0},
};

static bool is_block(const ds_key *row) {
    return row->treatment >= STRICT_BLOCK;
}

/* The row for `name` in `block`, or for the inner block whose dotted key is `key`; or NULL. */
static const ds_key *find_row(const ds_key *block, const char *name, const char *key) {
    for (const ds_key *row = block + 1; row->names && !is_block(row); row++)
        if (zf_is_one_of(name, row->names))
            return row;
    for (const ds_key *row = KEYS; row->names; row++)
        if (is_block(row) && zf_is_one_of(key, row->names))
            return row;
    return NULL;
}

/* Offers the last part of a dotted key, if the key is directly in the block of `prefix`. */
static void suggest_path(zf_suggestion *suggestion, const char *prefix, const char *path) {
    if (path && zf_starts_with(path, prefix) && !strchr(path + strlen(prefix), '.'))
        zf_suggestion_offer_each(suggestion, path + strlen(prefix));
}

static bool read_unknown(zf_settings *settings, const ds_key *block, const char *name,
                         const char *key, zf_error *error) {
    if (block->is_modelled && zf_ds_is_for_deepspeed(settings))
        return true;
    zf_suggestion suggestion = {.word = name};
    char *prefix = zf_format("%.*s", (int)(strlen(key) - strlen(name)), key);
    for (const zf_job_key *row = ZF_JOB_KEYS; row->name; row++)
        suggest_path(&suggestion, prefix, row->ds_path);
    for (const ds_key *row = KEYS; row->names; row++)
        suggest_path(&suggestion, prefix, is_block(row) ? row->names : NULL);
    for (const ds_key *row = block + 1; row->names && !is_block(row); row++)
        zf_suggestion_offer_each(&suggestion, row->names);
    free(prefix);
    const char *nearest = suggestion.nearest, *file = settings->config.name;
    if (block->treatment == STRICT_BLOCK && nearest)
        return zf_refuse_key(nearest, error) || zf_fail_in(error, "%s: %s", file, key);
    if (block->treatment == STRICT_BLOCK)
        return zf_refuse(error, "%s: %s: unknown key; see zf-config(5)", file, key);
    json_array_append_new(settings->config.idle,
                          nearest && suggestion.distance <= 2
                              ? json_sprintf("%s (did you mean %s?)", key, nearest)
                              : json_string(key));
    return true;
}

static bool read_value(zf_settings *settings, const ds_key *row, const char *key,
                       const json_t *given, zf_error *error) {
    const char *file = settings->config.name;
    bool is_disabled = json_is_false(json_object_get(given, "enabled"));
    bool is_harmless =
        row->harmless && zf_value_is(is_disabled ? json_false() : given, row->harmless);
    bool is_passed_over = !is_harmless && !(zf_ds_is_for_deepspeed(settings) && row->is_modelled);
    bool matters = row->treatment == REFUSED || row->treatment == UNMODELLED;
    if (matters && is_passed_over && zf_ds_is_for_deepspeed(settings))
        return json_array_append_new(settings->config.unmodelled, json_string(key)) == 0;
    if (row->treatment == REFUSED && is_passed_over)
        return zf_refuse(error, "%s: %s: %s is not supported; %s", file, key,
                         zf_json_show(given).text, row->instead);
    if (row->treatment == NO_EFFECT && is_passed_over)
        zf_add_text(settings->config.idle, key);
    json_t *value = zf_rule_apply(&row->rule, given, error);
    json_object_set_new(settings->config.values, key, value);
    return value || zf_fail_in(error, "%s: %s", file, key);
}

static bool read_job_key(zf_settings *settings, const zf_job_key *row, const json_t *given,
                         zf_error *error) {
    if (!read_value(settings, &(ds_key){.rule = row->rule}, row->ds_path, given, error))
        return false;
    zf_settings_add(settings, row->name,
                    json_incref(json_object_get(settings->config.values, row->ds_path)),
                    ZF_FROM_CONFIG, zf_format("%s: %s", settings->config.name, row->ds_path));
    return true;
}

static bool read_block(zf_settings *settings, const ds_key *block, const char *block_key,
                       json_t *object, zf_error *error) {
    if (!json_is_object(object))
        return zf_refuse(error, "%s: %s%sfound %s, expected keys with values",
                         settings->config.name, block_key, *block_key ? ": " : "",
                         zf_json_show(object).text);
    json_object_set(settings->config.values, block_key, object);
    ZF_FOR_EACH_MEMBER (name, value, object) {
        if (!zf_ds_is_literal(value))
            continue;
        char *key = zf_format("%s%s%s", block_key, *block_key ? "." : "", name);
        bool is_plain = !strchr(name, '.'); /* DeepSpeed does not take "a.b" for a key of block a */
        const ds_key *row = is_plain ? find_row(block, name, key) : NULL;
        const zf_job_key *job_key = is_plain ? zf_job_key_at_ds_path(key) : NULL;
        bool read = row && is_block(row) ? read_block(settings, row, key, value, error)
                    : row                ? read_value(settings, row, key, value, error)
                    : job_key            ? read_job_key(settings, job_key, value, error)
                                         : read_unknown(settings, block, name, key, error);
        free(key);
        if (!read)
            return false;
    }
    return true;
}

bool zf_ds_check_keys(json_t *root, zf_settings *settings, zf_error *error) {
    settings->config.values = json_object();
    settings->config.idle = json_array();
    settings->config.unmodelled = json_array();
    const json_t *zero = json_object_get(root, "zero_optimization");
    if (json_is_boolean(zero)) /* the old spelling of stages 0 and 1 */
        json_object_set_new(root, "zero_optimization",
                            json_pack("{s:i}", "stage", json_is_true(zero)));
    /* The type comes first, or another optimizer would be refused for one of its parameters. */
    const json_t *type = json_object_get(json_object_get(root, "optimizer"), "type");
    const char *name = zf_ds_is_literal(type) ? json_string_value(type) : NULL;
    if (name && !zf_ds_is_for_deepspeed(settings) && strcasecmp(name, "Adam") != 0 &&
        strcasecmp(name, "AdamW") != 0)
        return zf_refuse(error, "%s: optimizer.type: %s is not supported; use AdamW",
                         settings->config.name, zf_json_show(type).text);
    return read_block(settings, KEYS, "", root, error);
}
