#include "job/ds.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "job/ds_keys.h"

#define ADAM "optimizer.params."
#define CHECKPOINTING "activation_checkpointing."
#define PARAMS "scheduler.params."
#define ZERO "zero_optimization."
#define ZENFLOW ZERO "zenflow."

/* A checked value or block, by its dotted key. NULL if it is missing, null or "auto". */
static json_t *value_at(const zf_settings *settings, const char *key) {
    return json_object_get(settings->config.values, key);
}

/* A key of a block as it was written, even as null or "auto". */
static json_t *written(const zf_settings *settings, const char *block, const char *name) {
    return json_object_get(value_at(settings, block), name);
}

static bool is_true(const zf_settings *settings, const char *key) {
    return json_is_true(value_at(settings, key));
}

/* Offers `value`, which it takes over, for a job key, because of the config's `key`. */
static void offer(zf_settings *settings, const char *key, const char *job_key, json_t *value,
                  zf_precedence from) {
    zf_settings_add(settings, job_key, value, from,
                    zf_format("%s: %s", settings->config.name, key));
}

/* Lists `key` among those that have no effect, if the file has it. */
static void disregard(zf_settings *settings, const char *key) {
    if (value_at(settings, key))
        zf_add_text(settings->config.idle, key);
}

static bool refuse(const zf_settings *settings, const char *key, const char *problem,
                   zf_error *error) {
    return zf_refuse(error, "%s: %s: %s", settings->config.name, key, problem);
}

/* The `scheduler` block: the learning rate's schedule. */

static bool check_scheduler(zf_settings *settings, zf_schedule_kind kind, zf_error *error) {
    const json_t *type = value_at(settings, "scheduler.type");
    json_t *params = value_at(settings, "scheduler.params");
    if (!zf_schedule_is_deepspeeds(kind) && (type || params)) {
        zf_refuse(error, "found %s, expected one of", zf_json_show(type).text);
        for (zf_schedule_kind known = ZF_WARMUP; known <= ZF_RANGE_TEST; known++)
            zf_refuse(error, "%s %s", error->message, zf_schedule_name(known));
        return zf_fail_in(error, "%s: scheduler.type", settings->config.name);
    }
    ZF_FOR_EACH_MEMBER (name, value, params) {
        if (json_is_false(json_object_get(params, "cycle_momentum")) &&
            zf_is_one_of(name, "cycle_min_mom|cycle_max_mom|decay_mom_rate"))
            json_array_append_new(settings->config.idle, json_sprintf(PARAMS "%s", name));
        if (zf_subkey_find(ZF_SCHEDULER_PARAMETERS, kind, &(zf_suggestion){.word = name}) ||
            (strcmp(name, "last_batch_iteration") == 0 && zf_value_is(value, "-1")))
            continue;
        zf_refuse(error, "not supported; %s takes", zf_schedule_name(kind));
        for (const zf_subkey *row = ZF_SCHEDULER_PARAMETERS; row->names; row++)
            if (row->kinds & 1 << kind)
                zf_refuse(error, "%s %s", error->message, row->names);
        return zf_fail_in(error, "%s: " PARAMS "%s", settings->config.name, name);
    }
    return true;
}

static json_t *default_of(const zf_subkey *row, const zf_schedule *schedule) {
    zf_suggestion name = {.word = row->usual ? row->usual : ""};
    const zf_subkey *copied = zf_subkey_find(ZF_SCHEDULER_PARAMETERS, schedule->kind, &name);
    return copied ? zf_key_field_load(copied->field, &copied->rule, schedule)
                  : zf_rule_default(&row->rule, row->usual);
}

typedef struct {
    zf_schedule schedule;
    bool is_replaced;  /* by the job's `schedule`, which keeps only a written peak and warm-up */
    bool has_own_rate; /* then DeepSpeed never uses the optimizer's */
} scheduler;

/* The peak and the warm-up's length are job keys, so they are offered and not stored. */
static bool read_parameter(zf_settings *settings, const zf_subkey *row, const char *key,
                           scheduler *self, zf_error *error) {
    const json_t *given = written(settings, "scheduler.params", row->names);
    bool is_literal = zf_ds_is_literal(given);
    if (!is_literal && strcmp(row->names, "cycle_min_lr") == 0)
        return refuse(settings, key, "this scheduler needs a number here", error);
    /* A list has a value for each parameter group, and there is one group. */
    const json_t *item = json_array_size(given) == 1 ? json_array_get(given, 0) : given;
    json_t *value =
        is_literal ? zf_rule_apply(&row->rule, item, error) : default_of(row, &self->schedule);
    if (is_literal && !value && strcmp(row->names, "warmup_type") != 0)
        return zf_fail_in(error, "%s: %s", settings->config.name, key);
    if (is_literal && !value)
        zf_console_note(settings->console, "%s: %s: %s; it is log, as in DeepSpeed",
                        settings->config.name, key, error->message);
    bool is_rate = row->field.offset == offsetof(zf_schedule, rate);
    if (!is_rate && row->field.offset != offsetof(zf_schedule, warmup.steps)) {
        zf_key_field_store(row->field, &row->rule, value, &self->schedule);
    } else if (is_literal || (value && !zf_value_is(given, "auto") && !self->is_replaced)) {
        offer(settings, key, is_rate ? "lr" : "warmup", json_incref(value),
              is_literal ? ZF_FROM_CONFIG : ZF_FROM_DEEPSPEED);
        self->has_own_rate |= is_rate;
        if (is_rate && !json_equal(value, value_at(settings, ADAM "lr")))
            disregard(settings, ADAM "lr");
    }
    json_decref(value);
    return true;
}

/* Only transformers' Trainer fills these keys in, and its default schedule is linear. */
static bool is_for_trainer(const zf_settings *settings) {
    return zf_value_is(written(settings, "", "train_batch_size"), "auto") ||
           zf_value_is(written(settings, "", "train_micro_batch_size_per_gpu"), "auto") ||
           zf_value_is(written(settings, "", "gradient_accumulation_steps"), "auto") ||
           zf_value_is(written(settings, "optimizer.params", "lr"), "auto");
}

static bool read_scheduler(zf_settings *settings, zf_schedule *schedule, zf_error *error) {
    const zf_job_setting *stated = zf_settings_find(settings, "schedule");
    json_t *type = value_at(settings, "scheduler.type"), *rate = value_at(settings, ADAM "lr");
    zf_schedule_kind kind = type ? zf_schedule_named(json_string_value(type)) : ZF_CONSTANT_RATE;
    scheduler self = {.schedule.kind = kind,
                      .is_replaced = stated && stated->from < ZF_FROM_CONFIG};
    bool read = check_scheduler(settings, kind, error);
    for (const zf_subkey *row = ZF_SCHEDULER_PARAMETERS; read && row->names; row++) {
        char *key = zf_format(PARAMS "%s", row->names);
        read = !(row->kinds & 1 << kind) || read_parameter(settings, row, key, &self, error);
        free(key);
    }
    if (!self.has_own_rate && rate)
        offer(settings, ADAM "lr", "lr", json_incref(rate), ZF_FROM_CONFIG);
    else if (!self.has_own_rate && value_at(settings, "optimizer.type") &&
             !written(settings, "optimizer.params", "lr"))
        offer(settings, ADAM "lr", "lr", json_real(1e-3), ZF_FROM_DEEPSPEED);
    if (type)
        offer(settings, "scheduler.type", "schedule", json_incref(type), ZF_FROM_CONFIG);
    else if (is_for_trainer(settings))
        offer(settings, "scheduler", "schedule", json_string("linear"), ZF_FROM_DEEPSPEED);
    if (!self.is_replaced)
        *schedule = self.schedule;
    return read;
}

/* The `optimizer` block, for the zf engine. */

static bool read_betas(const zf_settings *settings, zf_adamw *adamw, zf_error *error) {
    static const zf_subkey BETAS[] = {{.rule = ZF_BELOW_ONE, ZF_KEY_FIELD(zf_adamw, beta1)},
                                      {.rule = ZF_BELOW_ONE, ZF_KEY_FIELD(zf_adamw, beta2)}};
    const json_t *betas = value_at(settings, ADAM "betas");
    if (betas && json_array_size(betas) != 2)
        return zf_refuse(error, "%s: " ADAM "betas: found %s, expected two numbers",
                         settings->config.name, zf_json_show(betas).text);
    for (size_t i = 0; i < json_array_size(betas); i++)
        if (!zf_subkey_set(&BETAS[i], json_array_get(betas, i), adamw, error))
            return zf_fail_in(error, "%s: " ADAM "betas", settings->config.name);
    return true;
}

/* Plain Adam adds the decay to the gradient instead. */
static bool decouples_decay(const zf_settings *settings) {
    const char *type = json_string_value(value_at(settings, "optimizer.type"));
    return (type && strcasecmp(type, "AdamW") == 0) ||
           !json_is_false(value_at(settings, ADAM "adam_w_mode"));
}

static bool read_update(zf_settings *settings, zf_job *job, zf_error *error) {
    job->may_use_fp16 = !json_is_false(value_at(settings, "fp16.enabled"));
    /* Unlike DeepSpeed's own, torch's AdamW decays unless it is told not to. */
    if (decouples_decay(settings) && is_true(settings, ADAM "torch_adam") &&
        !written(settings, "optimizer.params", "weight_decay"))
        offer(settings, ADAM "weight_decay", "weight_decay", json_real(0.01), ZF_FROM_DEEPSPEED);
    if (!read_betas(settings, &job->adamw, error) ||
        !read_scheduler(settings, &job->schedule, error))
        return false;
    if (zf_schedule_varies_momentum(&job->schedule)) {
        disregard(settings, ADAM "betas");
        json_object_del(settings->config.values, ADAM "betas");
        job->adamw.beta1 = zf_schedule_momentum(&job->schedule, 1);
        job->adamw.beta2 = 0.99; /* whatever the optimizer says, DeepSpeed's OneCycle sets this */
    }
    return true;
}

/* What only the deepspeed engine reads: its optimizer, its buckets and its number formats. */

static const char *optimizer_of(const zf_settings *settings, const char *type) {
    static const char *const TYPES[][2] = {
        {"Adam", "adam"},          {"AdamW", "adamw"},     {"MuAdam", "adam"},
        {"MuAdamW", "adamw"},      {"OneBitAdam", "adam"}, {"ZeroOneAdam", "adam"},
        {"Lamb", "lamb"},          {"OneBitLamb", "lamb"}, {"Lion", "lion"},
        {"Adagrad", "adagrad"},    {"RMSprop", "rmsprop"}, {"Muon", "muon"},
        {"Adafactor", "adafactor"}};
    if (strcasecmp(type, "SGD") == 0 || strcasecmp(type, "MuSGD") == 0)
        return json_number_value(written(settings, "optimizer.params", "momentum")) > 0
                   ? "sgd_momentum"
                   : "sgd";
    if (is_true(settings, ADAM "torch_adam"))
        return "adamw_foreach";
    for (int64_t i = 0; i < ZF_COUNT(TYPES); i++)
        if (strcasecmp(type, TYPES[i][0]) == 0)
            return TYPES[i][1];
    return NULL;
}

/* "auto" is kept, because what it stands for depends on the model. */
static json_t *options_of(const zf_settings *settings) {
    json_t *zero = value_at(settings, "zero_optimization"), *options = json_object();
    ZF_FOR_EACH_MEMBER (name, value, zero)
        if (zf_is_one_of(name, ZF_DS_SIZES) ||
            (zf_is_one_of(name, ZF_DS_SWITCHES) && zf_ds_is_literal(value)))
            json_object_set(options, name, value);
    json_t *pins = value_at(settings, ZERO "offload_optimizer.pin_memory");
    json_object_set(options, "pin_memory",
                    pins ? pins : value_at(settings, ZERO "offload_param.pin_memory"));
    json_object_set(options, "offload_ratio", value_at(settings, ZERO "offload_optimizer.ratio"));
    return options;
}

/* All of this is offered as DeepSpeed's defaults, since a job can be more exact than a config. */
static void read_stack(zf_settings *settings) {
    if (!zf_settings_find(settings, "precision") && !value_at(settings, "bf16") &&
        !value_at(settings, "bfloat16") && !is_true(settings, "fp16.enabled"))
        zf_console_note(settings->console,
                        "%s has no bf16 block, and bf16 is assumed; DeepSpeed alone would train "
                        "in fp32, which is precision: fp32",
                        settings->config.name);
    if (!value_at(settings, "zero_optimization"))
        offer(settings, "zero_optimization", "zero_stage", json_integer(0), ZF_FROM_DEEPSPEED);
    offer(settings, "zero_optimization", "options", options_of(settings), ZF_FROM_DEEPSPEED);
    const char *type = json_string_value(value_at(settings, "optimizer.type"));
    const char *optimizer = type ? optimizer_of(settings, type) : NULL;
    if (optimizer)
        offer(settings, "optimizer.type", "optimizer", json_string(optimizer), ZF_FROM_DEEPSPEED);
    else if (type)
        zf_add_text(settings->config.unmodelled, "optimizer.type");
}

/* The job's `precision` for a config that trains in `type`: that word, or a mapping around it. */
static json_t *precision_of(const zf_settings *settings, const char *type) {
    bool has_master = is_true(settings, "bf16.bf16_master_weights_and_grads") ||
                      is_true(settings, "fp16.fp16_master_weights_and_grads");
    bool has_states = is_true(settings, "bf16.bf16_optimizer_states");
    bool has_grads = zf_value_is(value_at(settings, "data_types.grad_accum_dtype"), "fp32");
    if (!zf_ds_is_for_deepspeed(settings) || !(has_master || has_states || has_grads))
        return json_string(type);
    return json_pack("{s:s*, s:s*, s:s*, s:s}", "master", has_master ? type : NULL,
                     "optimizer_states", has_states ? type : NULL, "grads",
                     has_grads ? "fp32" : NULL, "weights", type);
}

/* The rest is read for both engines. */

static bool read_precision(zf_settings *settings, zf_error *error) {
    const char *bf16 = value_at(settings, "bf16") ? "bf16.enabled" : "bfloat16.enabled";
    if (value_at(settings, "bf16"))
        disregard(settings, "bfloat16");
    bool is_fp16 = is_true(settings, "fp16.enabled"), is_bf16 = is_true(settings, bf16);
    if (is_fp16 && is_bf16)
        return refuse(settings, bf16, "contradicts fp16.enabled; enable only one", error);
    const char *key = is_fp16 ? "fp16.enabled" : bf16, *type = is_bf16 ? "bf16" : "fp32";
    if (value_at(settings, key))
        offer(settings, key, "precision", precision_of(settings, is_fp16 ? "fp16" : type),
              ZF_FROM_CONFIG);
    return true;
}

/* Where one kind of state goes, and which of its two spellings says so. */
typedef struct {
    const char *key;
    bool offloads, to_nvme;
} destination;

static bool read_destination(zf_settings *settings, const char *key, const char *old_key,
                             destination *to, zf_error *error) {
    const json_t *device = value_at(settings, key);
    if (device && value_at(settings, old_key))
        return zf_refuse(error, "%s: %s: an old spelling of %s; keep only the new one",
                         settings->config.name, old_key, key);
    *to = (destination){device ? key : old_key,
                        zf_value_is(device, "cpu|nvme") || is_true(settings, old_key),
                        zf_value_is(device, "nvme")};
    return true;
}

static bool offloads_activations(zf_settings *settings) {
    return !zf_ds_is_for_deepspeed(settings) &&
           is_true(settings, CHECKPOINTING "cpu_checkpointing") &&
           !json_is_false(value_at(settings, CHECKPOINTING "enabled"));
}

/* Messages name the key that asks for the most. */
static void offer_offload(zf_settings *settings, destination optimizer, destination weights,
                          bool has_zenflow) {
    const zf_strategy strategy = {
        .offload = has_zenflow          ? ZF_OFFLOAD_ZENFLOW
                   : optimizer.offloads ? ZF_OFFLOAD_OPTIMIZER
                                        : ZF_OFFLOAD_NONE,
        .offload_parameters = weights.offloads,
        .offload_activations = offloads_activations(settings),
        .offload_to_nvme =
            optimizer.to_nvme || (weights.to_nvme && zf_ds_is_for_deepspeed(settings)),
    };
    const char *key = weights.offloads                    ? weights.key
                      : !optimizer.offloads               ? "zero_optimization"
                      : has_zenflow && !optimizer.to_nvme ? ZERO "zenflow"
                                                          : optimizer.key;
    offer(settings, key, "offload", zf_offload_describe(&strategy), ZF_FROM_CONFIG);
    if (weights.to_nvme && !zf_ds_is_for_deepspeed(settings))
        zf_add_text(settings->config.idle, ZERO "offload_param.device's \"nvme\" (the "
                                                "weights wait in host memory)");
}

static bool read_nvme_path(zf_settings *settings, const char *folder, zf_error *error) {
    static const char key[] = ZERO "offload_optimizer.nvme_path";
    const json_t *given = value_at(settings, key);
    if (!zf_value_is(value_at(settings, ZERO "offload_optimizer.device"), "nvme"))
        disregard(settings, key);
    if (json_string_length(given) == 0)
        return true;
    json_t *path = zf_job_key_read(zf_job_key_named("nvme_path"), given, folder, error);
    if (path)
        offer(settings, key, "nvme_path", path, ZF_FROM_CONFIG);
    return path || zf_fail_in(error, "%s: %s", settings->config.name, key);
}

static bool read_zero(zf_settings *settings, zf_error *error) {
    destination optimizer, weights;
    if (!read_destination(settings, ZERO "offload_optimizer.device", ZERO "cpu_offload", &optimizer,
                          error) ||
        !read_destination(settings, ZERO "offload_param.device", ZERO "cpu_offload_param", &weights,
                          error))
        return false;
    json_int_t stage = json_integer_value(value_at(settings, ZERO "stage"));
    bool has_zenflow = value_at(settings, ZERO "zenflow") != NULL;
    if (has_zenflow && (stage == 0 || !optimizer.offloads))
        return refuse(settings, ZERO "zenflow",
                      stage == 0 ? "ZenFlow needs stage 1, 2 or 3; set \"stage\": 2"
                                 : "ZenFlow needs optimizer offload; set "
                                   "\"offload_optimizer\": {\"device\": \"cpu\"}",
                      error);
    if ((optimizer.offloads || weights.offloads) &&
        zf_value_is(written(settings, "zero_optimization", "stage"), "auto"))
        return refuse(settings, ZERO "stage",
                      "\"auto\" would be stage 0, which offloads nothing; give 1, 2 or 3", error);
    if (weights.offloads && stage < 3) {
        disregard(settings, weights.key);
        weights = (destination){0};
    }
    if (optimizer.offloads && stage == 0) {
        disregard(settings, optimizer.key);
        optimizer = (destination){0};
    }
    offer(settings, ZERO "stage", "zero_stage", json_integer(stage), ZF_FROM_CONFIG);
    offer_offload(settings, optimizer, weights, has_zenflow);
    return true;
}

/* A block brings DeepSpeed's defaults, which are not those of ZenFlow turned on without one. */
static bool read_zenflow(zf_settings *settings, zf_error *error) {
    static const char *const DEFAULTS[][2] = {{"topk_ratio", "0.1"},
                                              {"update_interval", "auto"},
                                              {"zenflow.full_warm_up_rounds", "0"},
                                              {"zenflow.overlap_step", "false"}};
    for (int64_t i = 0; i < ZF_COUNT(DEFAULTS); i++) {
        const zf_job_key *key = zf_job_key_named(DEFAULTS[i][0]);
        offer(settings, key->ds_path, key->name, zf_rule_default(&key->rule, DEFAULTS[i][1]),
              ZF_FROM_DEEPSPEED);
    }
    if (!zf_value_is(value_at(settings, ZENFLOW "select_strategy"), "step|epoch"))
        disregard(settings, ZENFLOW "select_interval");
    else if (!value_at(settings, ZENFLOW "select_interval"))
        return refuse(settings, ZENFLOW "select_interval",
                      "must be a number unless select_strategy is \"auto\"", error);
    return true;
}

/* Without zero_optimization, cpu_checkpointing still leaves the offload mode to a planner. */
static void read_checkpointing(zf_settings *settings) {
    if (!value_at(settings, "activation_checkpointing") ||
        json_is_false(value_at(settings, CHECKPOINTING "enabled")))
        return;
    offer(settings, "activation_checkpointing", "recompute", json_string("full"), ZF_FROM_CONFIG);
    if (offloads_activations(settings) && !value_at(settings, "zero_optimization"))
        offer(settings, CHECKPOINTING "cpu_checkpointing", "offload", json_string("activations"),
              ZF_FROM_DEEPSPEED);
}

#define MONITOR(block) block, block ".enabled", block ".output_path", block ".job_name"

/* With no output_path the folder is in the working directory, as DeepSpeed's is. */
static void read_monitor(zf_settings *settings, const char *block, const char *enabled_key,
                         const char *path_key, const char *name_key, const char *folder) {
    const char *path = json_string_value(value_at(settings, path_key));
    const char *name = json_string_value(value_at(settings, name_key));
    char *parent = path && *path ? zf_path_absolute(folder, path) : NULL;
    char *found = zf_path_absolute(parent, name ? name : "DeepSpeedJobName");
    if (is_true(settings, enabled_key))
        offer(settings, block, block, json_string_nocheck(found), ZF_FROM_CONFIG);
    free(parent);
    free(found);
}

/* Neighbours in one block share its name: "fp16.loss_scale, .hysteresis". */
static void note_keys(const zf_settings *settings, const json_t *keys, const char *verdict) {
    char *list = NULL;
    size_t size;
    FILE *stream = open_memstream(&list, &size);
    ZF_REQUIRE(stream);
    const char *previous = "";
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = zf_string_in(keys, i);
        const char *leaf = strrchr(key, '.');
        bool is_sibling = leaf && strncmp(key, previous, (size_t)(leaf - key) + 1) == 0 &&
                          !strchr(previous + (leaf - key) + 1, '.');
        fprintf(stream, "%s%s", i > 0 ? ", " : "", is_sibling ? leaf : key);
        previous = key;
    }
    fclose(stream);
    if (size > 0)
        zf_console_note(settings->console, "%s: %s: %s", settings->config.name, verdict, list);
    free(list);
}

bool zf_ds_read(json_t *root, const char *folder, zf_settings *settings, zf_job *job,
                zf_error *error) {
    if (!zf_ds_check_keys(root, settings, error))
        return false;
    read_checkpointing(settings);
    read_monitor(settings, MONITOR("csv_monitor"), folder);
    read_monitor(settings, MONITOR("tensorboard"), folder);
    if (zf_ds_is_for_deepspeed(settings))
        read_stack(settings);
    else if (!read_update(settings, job, error)) /* which matters only where zf carries it out */
        return false;
    if (!read_precision(settings, error) ||
        (value_at(settings, "zero_optimization") && !read_zero(settings, error)) ||
        (value_at(settings, ZERO "zenflow") && !read_zenflow(settings, error)) ||
        !read_nvme_path(settings, folder, error))
        return false;
    note_keys(settings, settings->config.unmodelled, "not modelled, so the estimate leaves out");
    return true;
}

bool zf_ds_check_job(const zf_settings *settings, const zf_job *job, zf_error *error) {
    const zf_job_setting *rate = zf_settings_find(settings, "lr");
    const json_t *own = written(settings, "optimizer.params", "lr");
    if (rate && rate->from == ZF_FROM_DEEPSPEED && own && !json_is_null(own) &&
        !json_equal(rate->value, value_at(settings, ADAM "lr")))
        return zf_refuse(
            error,
            "%s is missing, so DeepSpeed would use %s, although optimizer.params.lr is %s; "
            "give both keys the rate that you mean",
            rate->place, zf_json_show(rate->value).text, zf_json_show(own).text);
    return job->engine != ZF_ENGINE_ZF || job->adamw.weight_decay == 0 ||
           decouples_decay(settings) ||
           refuse(settings, ADAM "adam_w_mode",
                  "false adds the weight decay to the gradient (L2), which is not supported; "
                  "remove the key to use AdamW, or set weight_decay to 0",
                  error);
}

void zf_ds_note_idle(zf_settings *settings, const zf_job *job) {
    const zf_job_setting *rate = zf_settings_find(settings, "lr");
    if (rate && rate->from == ZF_FROM_DEEPSPEED)
        zf_console_note(settings->console, "%s is missing, so it is DeepSpeed's default of %s",
                        rate->place, zf_json_show(rate->value).text);
    ZF_FOR_EACH_MEMBER (path, value, settings->config.values) {
        const zf_job_key *key = zf_job_key_at_ds_path(path);
        if (key && key->applies && !key->applies(job))
            disregard(settings, path);
    }
    note_keys(settings, settings->config.idle, "no effect here");
}

bool zf_config_names_model(const json_t *config) {
    const json_t *model = json_object_get(json_object_get(config, "zf"), "model");
    return model && !json_is_null(model);
}
