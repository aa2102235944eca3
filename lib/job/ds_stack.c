#include "job/ds_stack.h"

#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/ds_keys.h"

static const char *optimizer_of(const zf_ds_file *file, const char *type) {
    static const struct {
        const char *type, *optimizer;
    } TYPES[] = {
        {"Adam", "adam"},           {"AdamW", "adamw"},     {"MuAdam", "adam"},
        {"MuAdamW", "adamw"},       {"OneBitAdam", "adam"}, {"ZeroOneAdam", "adam"},
        {"Lamb", "lamb"},           {"OneBitLamb", "lamb"}, {"Lion", "lion"},
        {"Adagrad", "adagrad"},     {"RMSprop", "rmsprop"}, {"Muon", "muon"},
        {"Adafactor", "adafactor"},
    };
    const json_t *momentum = json_object_get(zf_ds_value(file, "optimizer.params"), "momentum");
    if (strcasecmp(type, "SGD") == 0 || strcasecmp(type, "MuSGD") == 0)
        return json_number_value(momentum) > 0 ? "sgd_momentum" : "sgd";
    if (zf_ds_is_true(file, "optimizer.params.torch_adam"))
        return "adamw_foreach";
    for (int64_t i = 0; i < ZF_COUNT(TYPES); i++)
        if (strcasecmp(type, TYPES[i].type) == 0)
            return TYPES[i].optimizer;
    return NULL;
}

/* The job may be more exact about an optimizer than a config can, so it wins. */
static void read_optimizer(zf_ds_file *file) {
    const char *type = json_string_value(zf_ds_value(file, "optimizer.type"));
    const char *optimizer = type ? optimizer_of(file, type) : NULL;
    if (optimizer)
        zf_ds_offer(file, "optimizer.type", "optimizer", json_string(optimizer), ZF_FROM_DEEPSPEED);
    else if (type)
        json_array_append_new(file->unmodelled, json_string("optimizer.type"));
}

/* "auto" is kept, because what it stands for depends on the model. */
static void read_options(zf_ds_file *file) {
    json_t *zero = zf_ds_value(file, "zero_optimization"), *value, *options = json_object();
    const char *name;
    json_object_foreach(zero, name, value) {
        if (zf_is_one_of(name, ZF_DS_SIZES) ||
            (zf_is_one_of(name, ZF_DS_SWITCHES) && zf_ds_is_literal(value)))
            json_object_set(options, name, value);
    }
    json_t *pins = zf_ds_value(file, "zero_optimization.offload_optimizer.pin_memory");
    json_object_set(options, "pin_memory",
                    pins ? pins : zf_ds_value(file, "zero_optimization.offload_param.pin_memory"));
    json_object_set(options, "offload_ratio",
                    zf_ds_value(file, "zero_optimization.offload_optimizer.ratio"));
    file->claims->config_options = options;
    file->claims->config_options_place = zf_format("%s: zero_optimization", file->name);
}

json_t *zf_ds_recipe(const zf_ds_file *file, const char *type) {
    const json_t *accumulation = zf_ds_value(file, "data_types.grad_accum_dtype");
    json_t *parts = json_object();
    if (zf_ds_is_true(file, "bf16.bf16_master_weights_and_grads") ||
        zf_ds_is_true(file, "fp16.fp16_master_weights_and_grads"))
        json_object_set_new(parts, "master", json_string(type));
    if (zf_ds_is_true(file, "bf16.bf16_optimizer_states"))
        json_object_set_new(parts, "optimizer_states", json_string(type));
    if (zf_value_is(accumulation, "fp32"))
        json_object_set_new(parts, "grads", json_string("fp32"));
    if (json_object_size(parts) > 0 &&
        json_object_set_new(parts, "weights", json_string(type)) == 0)
        return parts;
    json_decref(parts);
    return json_string(type);
}

void zf_ds_read_stack(zf_ds_file *file, zf_console *console) {
    bool has_precision = zf_claims_find(file->claims, "precision") || zf_ds_value(file, "bf16") ||
                         zf_ds_value(file, "bfloat16") || zf_ds_is_true(file, "fp16.enabled");
    if (!has_precision)
        zf_console_note(console,
                        "%s has no bf16 block, and bf16 is assumed; DeepSpeed alone would train "
                        "in fp32, which is precision: fp32",
                        file->name);
    if (!zf_ds_value(file, "zero_optimization"))
        zf_ds_offer(file, "zero_optimization", "zero_stage", json_integer(0), ZF_FROM_DEEPSPEED);
    read_optimizer(file);
    read_options(file);
}
