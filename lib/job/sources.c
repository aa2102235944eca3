#include "job/sources.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/hjson.h"
#include "base/json.h"
#include "base/path.h"
#include "base/yaml.h"
#include "job/ds.h"

/* Job keys from one place. */
typedef struct {
    const json_t *keys;
    zf_precedence precedence;
    const char *name;   /* "model.yaml", "ds.json: zf" */
    const char *folder; /* for relative paths; NULL is the working directory */
} source;

static bool refuse_unknown(const json_t *keys, const char *name, zf_error *error) {
    if (json_object_get(keys, "zero_optimization") || json_object_get(keys, "zf"))
        return zf_refuse(error, "unknown key; a DeepSpeed config goes after --config");
    if (json_object_get(keys, "schema") && json_object_get(keys, "plan"))
        return zf_refuse(error, "unknown key; a plan goes after zf-train --plan");
    return zf_refuse_key(zf_job_key_nearest(name), error);
}

static bool add_key(zf_settings *settings, const source *origin, const char *name,
                    const json_t *given, zf_error *error) {
    const zf_job_key *key = zf_job_key_named(name);
    zf_precedence from = origin->precedence;
    if (!key || key->config_only) /* a plan is a document, whose readers pass over what is new */
        return from == ZF_FROM_PLAN || refuse_unknown(origin->keys, name, error);
    if (json_is_null(given) || (from == ZF_FROM_PLAN && strcmp(name, "global_batch") == 0))
        return true;
    if ((from > ZF_FROM_JOB && strcmp(name, "config") == 0) ||
        (from != ZF_FROM_JOB && strcmp(name, "overrides") == 0))
        return zf_refuse(error, "only a job may have this key; remove it");
    json_t *value = zf_job_key_read(key, given, origin->folder, error);
    if (!value)
        return false;
    char *place = zf_format("%s: %s", origin->name, name);
    zf_settings_add(settings, name, value, from, place)->folder = zf_copy_text(origin->folder);
    return true;
}

static bool add_source(zf_settings *settings, const source *origin, zf_error *error) {
    if (!origin->keys)
        return true;
    if (!json_is_object(origin->keys))
        return zf_refuse(error, "%s: found %s, expected keys with values, such as `model: gpt2`",
                         origin->name,
                         zf_json_show(json_is_null(origin->keys) ? NULL : origin->keys).text);
    ZF_FOR_EACH_MEMBER (name, value, origin->keys)
        if (!add_key(settings, origin, name, value, error))
            return zf_fail_in(error, "%s: %s", origin->name, name);
    return true;
}

/* Says whether a `precision` mapping describes just what zf does under the word of its weights. */
static bool spells_out_word(json_t *mapping) {
    json_t *type = json_object_get(mapping, "weights");
    bool agrees = zf_value_is(type, "bf16|fp16|fp32");
    ZF_FOR_EACH_MEMBER (part, value, mapping) {
        bool may_lack = strcmp(part, "master") == 0 && zf_value_is(type, "fp32");
        if (zf_is_one_of(part, "master|optimizer_states"))
            agrees &= zf_value_is(value, may_lack ? "fp32|null" : "fp32");
        else
            agrees &= zf_is_one_of(part, "weights|compute|grads") && json_equal(value, type);
    }
    return agrees;
}

/* Such a mapping is first replaced by that word, so that the two compare equal. */
static bool check_source(zf_settings *settings, zf_precedence from, zf_error *error) {
    ZF_FOR_EACH_SETTING (setting, settings) {
        json_t *value = setting->value;
        if (settings->engine == ZF_ENGINE_ZF && strcmp(setting->key->name, "precision") == 0 &&
            spells_out_word(value)) {
            setting->value = json_incref(json_object_get(value, "weights"));
            json_decref(value);
        }
    }
    return zf_settings_check_source(settings, from, error);
}

static bool is_pipe(const char *path) {
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0 ||
           zf_starts_with(path, "/dev/fd/") || zf_starts_with(path, "/proc/self/fd/");
}

/* NULL for a pipe, which has no folder that a path in it could be relative to. */
static char *folder_of(const char *path) {
    return is_pipe(path) ? NULL : zf_path_folder(path);
}

static bool add_model_path(zf_settings *settings, const char *path, zf_error *error) {
    json_t *value = json_string(path);
    if (!value)
        return zf_refuse(error, "the path %s is not UTF-8; rename it", path);
    zf_settings_add(settings, "model", value, ZF_FROM_JOB, NULL);
    return true;
}

static bool may_be_job_file(const char *path) {
    if (zf_path_exists(path))
        return !zf_path_is_folder(path) && strcmp(basename(path), "config.json") != 0 &&
               !zf_ends_with(path, ".safetensors");
    return strcmp(path, "-") == 0 || zf_ends_with(path, ".yaml") || zf_ends_with(path, ".yml") ||
           zf_ends_with(path, ".json");
}

static bool add_job_path(zf_settings *settings, const char *path, zf_error *error) {
    if (!may_be_job_file(path))
        return add_model_path(settings, path, error);
    json_t *keys = zf_yaml_read(path, error);
    if (!keys)
        return false;
    char *folder = folder_of(path);
    bool added = true;
    if (!json_object_get(keys, "model_type") || json_object_get(keys, "model"))
        added =
            add_source(settings, &(source){keys, ZF_FROM_JOB, zf_path_shown(path), folder}, error);
    else if (folder && zf_ends_with(path, ".json"))
        added = add_model_path(settings, path, error);
    else
        zf_settings_add(settings, "model", json_incref(keys), ZF_FROM_JOB,
                        zf_copy_text(zf_path_shown(path)));
    free(folder);
    json_decref(keys);
    return added;
}

/* Raises the precedence of those values of the job that win over the config. */
static bool lift_overrides(zf_settings *settings, zf_error *error) {
    zf_settings_weigh(settings, ZF_FROM_JOB);
    const zf_job_setting *listed = zf_settings_find(settings, "overrides");
    const json_t *list = listed ? listed->value : NULL;
    size_t found = 0;
    ZF_FOR_EACH_SETTING (setting, settings) {
        bool is_named = setting->wins && zf_value_names(list, setting->key->name);
        found += is_named;
        if (is_named || (setting->wins && setting->key->beats_config))
            setting->from = ZF_FROM_OVERRIDES;
    }
    if (listed && (!json_is_array(list) || found != json_array_size(list)))
        return zf_refuse(error, "%s: found %s, expected a list of keys that the job sets",
                         listed->place, zf_json_show(list).text);
    return true;
}

/* A ds.json that has been parsed. All is NULL without one. */
typedef struct {
    json_t *root;
    char *path, *folder;
} config_file;

static bool open_config(zf_settings *settings, const zf_job_sources *sources, config_file *file,
                        zf_error *error) {
    zf_settings_weigh(settings, ZF_FROM_USER);
    const zf_job_setting *config = zf_settings_find(settings, "config");
    if (!config)
        return true;
    const char *given =
        sources->config_path ? sources->config_path : json_string_value(config->value);
    json_t *parsed = json_is_object(config->value) ? config->value : sources->config;
    file->path = zf_copy_text(given ? given : config->place);
    file->folder = given ? folder_of(given) : zf_copy_text(config->folder);
    file->root = parsed ? json_incref(parsed) : zf_hjson_read(file->path, error);
    return file->root != NULL;
}

/* The engine decides what the other keys mean, so it is found before they are weighed. */
static bool choose_engine(zf_settings *settings, const config_file *config,
                          zf_engine_kind otherwise, zf_error *error) {
    const json_t *name = zf_settings_value(settings, "engine");
    if (!name && !config->root && otherwise != ZF_ENGINE_ZF)
        name = zf_settings_add(settings, "engine", json_string(zf_engine_name(otherwise)),
                               ZF_FROM_JOB, NULL)
                   ->value;
    if (!name)
        name = json_object_get(json_object_get(config->root, "zf"), "engine");
    for (zf_engine_kind engine = ZF_ENGINE_ZF; engine < ZF_ENGINE_COUNT; engine++)
        if (json_is_string(name) &&
            strcasecmp(json_string_value(name), zf_engine_name(engine)) == 0)
            settings->engine = engine;
    if (!config->root || zf_engine_has_zero(settings->engine))
        return true;
    return zf_refuse(error,
                     "%s: the %s engine reads no ds.json; remove it, or set engine to deepspeed",
                     zf_settings_find(settings, "config")->place, zf_engine_name(settings->engine));
}

static int64_t config_count(const zf_settings *settings, const char *key) {
    return zf_integer_at(settings->config.values, key);
}

/* DeepSpeed runs a config that gives all three batch sizes on just one number of GPUs. Else 0. */
static int64_t ranks_of_batch(const zf_settings *settings) {
    int64_t global = config_count(settings, "train_batch_size");
    int64_t each = config_count(settings, "train_micro_batch_size_per_gpu") *
                   config_count(settings, "gradient_accumulation_steps");
    return each > 0 && global % each == 0 && global / each <= ZF_MOST_RANKS ? global / each : 0;
}

/* Where the user names no number of ranks, the config's batch sizes may give one. It also replaces
 * a larger number in a plan, since the plan was made without the config. */
static void infer_ranks(zf_settings *settings, bool may_add) {
    int64_t ranks = settings->engine == ZF_ENGINE_ZF ? ranks_of_batch(settings) : 0;
    int64_t planned = zf_settings_named_ranks(settings, ZF_FROM_PLAN);
    if (ranks == 0 || zf_settings_named_ranks(settings, ZF_FROM_ALL_BUT_PLAN) ||
        !(planned ? ranks < planned : may_add && ranks > 1))
        return;
    zf_console_note(settings->console, "%s: its batch sizes are those of %" PRId64 " GPU%s",
                    settings->config.name, ranks, zf_plural(ranks));
    zf_settings_add(settings, "dp", json_integer(ranks), ZF_FROM_JOB,
                    zf_format("%s: train_batch_size", settings->config.name));
}

/* The config's batch sizes are checked last, because its block may give the number of ranks. */
static bool add_config(zf_settings *settings, const config_file *config, bool infers_ranks,
                       zf_job *job, zf_error *error) {
    zf_settings_weigh(settings, ZF_FROM_USER);
    settings->config.name = zf_copy_text(zf_path_shown(config->path));
    if (!zf_ds_read(config->root, config->folder, settings, job, error))
        return false;
    char *name = zf_format("%s: zf", settings->config.name);
    const json_t *block = json_object_get(settings->config.values, "zf");
    bool added = add_source(settings, &(source){block, ZF_FROM_BLOCK, name, config->folder}, error);
    free(name);
    if (added)
        infer_ranks(settings, infers_ranks);
    return added && zf_settings_check_source(settings, ZF_FROM_CONFIG, error) &&
           check_source(settings, ZF_FROM_BLOCK, error);
}

/* The next tool could not read a pipe again, so the job takes its contents instead of its name. */
static json_t *config_flag(const zf_job_sources *sources, zf_error *error) {
    if (!is_pipe(sources->config_path))
        return json_string_nocheck(sources->config_path);
    json_t *contents =
        sources->config ? json_incref(sources->config) : zf_hjson_read(sources->config_path, error);
    if (!contents || json_is_object(contents))
        return contents;
    zf_refuse(error, "%s: found %s, expected keys with values", zf_path_shown(sources->config_path),
              zf_json_show(contents).text);
    json_decref(contents);
    return NULL;
}

static bool add_flags(zf_settings *settings, const zf_job_sources *sources, zf_error *error) {
    if (sources->config_path && json_object_get(sources->flags, "config"))
        return zf_refuse(error, "config is given twice, by --config and by --set; give it once");
    json_t *flags = sources->flags ? json_deep_copy(sources->flags) : json_object();
    bool added = (!sources->config_path ||
                  json_object_set_new(flags, "config", config_flag(sources, error)) == 0) &&
                 add_source(settings, &(source){flags, ZF_FROM_FLAGS, "command line", NULL}, error);
    json_decref(flags);
    return added;
}

/* A strategy for the zf engine leaves dp out where it is 1. */
static bool check_plan(zf_settings *settings, const json_t *strategy, zf_error *error) {
    if (strategy && settings->engine == ZF_ENGINE_ZF && !json_object_get(strategy, "dp"))
        zf_settings_add(settings, "dp", json_integer(1), ZF_FROM_PLAN,
                        zf_copy_text("the plan's strategy: dp"));
    return check_source(settings, ZF_FROM_PLAN, error);
}

bool zf_sources_read(const zf_job_sources *sources, zf_settings *settings, zf_job *job,
                     zf_error *error) {
    const source piped = {sources->job, ZF_FROM_JOB,
                          sources->job_name ? sources->job_name : "the piped job",
                          sources->job_folder};
    const source plan = {sources->strategy, ZF_FROM_PLAN, "the plan's strategy", NULL};
    config_file config = {0};
    bool read = (sources->job_path ? add_job_path(settings, sources->job_path, error)
                                   : add_source(settings, &piped, error)) &&
                add_flags(settings, sources, error) && add_source(settings, &plan, error) &&
                open_config(settings, sources, &config, error) &&
                choose_engine(settings, &config, sources->default_engine, error) &&
                check_source(settings, ZF_FROM_JOB, error) &&
                check_source(settings, ZF_FROM_FLAGS, error) &&
                check_plan(settings, sources->strategy, error) && lift_overrides(settings, error) &&
                (!config.root || add_config(settings, &config, sources->infers_ranks, job, error));
    json_decref(config.root);
    free(config.path);
    free(config.folder);
    return read;
}

static bool put_flag(json_t *flags, const char *key, json_t *value, zf_error *error) {
    json_t *earlier = json_object_get(flags, key);
    if (earlier && !zf_json_same(earlier, value))
        return zf_refuse(error, "%s is given twice, also as %s; give it once", key,
                         zf_json_show(earlier).text);
    return json_object_set(flags, key, value) == 0 || zf_refuse(error, "the key is not UTF-8 text");
}

static bool set_flag(json_t *flags, const char *assignment, zf_error *error) {
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment || equals[1] == '\0')
        return zf_refuse(error, "found \"%s\", expected KEY=VALUE, such as seq_len=512",
                         assignment);
    char *key = zf_format("%.*s", (int)(equals - assignment), assignment);
    /* To YAML, a pattern such as *.jsonl would be an alias. */
    json_t *value =
        equals[1] == '*' ? zf_path_json(equals + 1, error) : zf_yaml_parse(equals + 1, error);
    bool is_set = value && put_flag(flags, key, value, error);
    json_decref(value);
    free(key);
    return is_set || zf_fail_in(error, "%s", assignment);
}

bool zf_job_set_flags(json_t *flags, const json_t *assignments, zf_error *error) {
    ZF_FOR_EACH_TEXT (assignment, assignments)
        if (!set_flag(flags, assignment, error))
            return false;
    return true;
}
