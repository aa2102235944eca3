#include "job/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"

zf_job_setting *zf_settings_add(zf_settings *settings, const char *key, json_t *value,
                                zf_precedence from, char *place) {
    ZF_GROW(settings->items, settings->capacity, settings->count + 1);
    zf_job_setting *added = &settings->items[settings->count++];
    *added = (zf_job_setting){.key = zf_job_key_named(key), .value = value, .from = from};
    added->place = place;
    ZF_REQUIRE(added->key && value);
    settings->has_plan |= from == ZF_FROM_PLAN;
    return added;
}

static bool is_for(const zf_job_setting *setting, const char *key) {
    return strcmp(setting->key->name, key) == 0;
}

const zf_job_setting *zf_settings_find(const zf_settings *settings, const char *key) {
    ZF_FOR_EACH_SETTING (setting, settings)
        if (setting->wins && is_for(setting, key))
            return setting;
    return NULL;
}

json_t *zf_settings_value(const zf_settings *settings, const char *key) {
    const zf_job_setting *setting = zf_settings_find(settings, key);
    return setting ? setting->value : NULL;
}

int64_t zf_settings_integer(const zf_settings *settings, const char *key, int64_t otherwise) {
    const json_t *value = zf_settings_value(settings, key);
    return value ? json_integer_value(value) : otherwise;
}

/* The least global batch that the winning settings allow. */
static int64_t batch_factor(const zf_settings *settings) {
    return zf_multiply(zf_max(settings->dp, 1), zf_settings_integer(settings, "micro_batch", 1) *
                                                    zf_settings_integer(settings, "grad_accum", 1));
}

static bool has_both_factors(const zf_settings *settings) {
    return zf_settings_find(settings, "micro_batch") && zf_settings_find(settings, "grad_accum");
}

static int64_t sum_of(const json_t *counts) {
    int64_t sum = 0;
    ZF_FOR_EACH_ITEM (count, counts)
        sum += json_integer_value(count);
    return sum;
}

int64_t zf_settings_global_batch(const zf_settings *settings) {
    const json_t *shares = zf_settings_value(settings, "rank_batches");
    int64_t factor = batch_factor(settings);
    int64_t usual = strtoll(zf_job_key_named("global_batch")->usual, NULL, 10);
    int64_t nearest = factor * zf_max(1, (usual + factor / 2) / factor);
    return zf_settings_integer(settings, "global_batch",
                               shares                       ? sum_of(shares)
                               : has_both_factors(settings) ? factor
                                                            : nearest);
}

int64_t zf_settings_largest_share(const zf_settings *settings) {
    const json_t *shares = zf_settings_value(settings, "rank_batches");
    int64_t largest = shares ? 0 : zf_settings_global_batch(settings) / zf_max(settings->dp, 1);
    ZF_FOR_EACH_ITEM (share, shares)
        largest = zf_max(largest, json_integer_value(share));
    return largest;
}

static bool batch_holds(const zf_settings *settings) {
    const json_t *shares = zf_settings_value(settings, "rank_batches");
    int64_t global = zf_settings_global_batch(settings), factor = batch_factor(settings);
    if (shares && global != sum_of(shares))
        return false;
    if (shares) /* every rank has room for the largest share */
        global = zf_max(settings->dp, 1) * zf_settings_largest_share(settings);
    return has_both_factors(settings) && settings->dp ? global == factor : global % factor == 0;
}

static bool ranks_agree(const zf_settings *settings) {
    const json_t *gpus = zf_settings_value(settings, "gpus"),
                 *dp = zf_settings_value(settings, "dp");
    return settings->engine != ZF_ENGINE_ZF || !gpus || !dp || json_equal(gpus, dp);
}

static bool stage_allows_offload(const zf_settings *settings) {
    const json_t *offload = zf_settings_value(settings, "offload");
    return zf_settings_integer(settings, "zero_stage", 1) > 0 || !offload ||
           zf_value_is(offload, "none|activations") || !zf_engine_has_zero(settings->engine);
}

/* `holds` checks a group in which two keys are set. Without it, the keys exclude each other. */
static const struct {
    bool (*holds)(const zf_settings *);
    const char *advice;
} GROUPS[] = {
    [ZF_BATCH_GROUP] = {batch_holds, "the global batch must be micro_batch x grad_accum x dp"},
    [ZF_LENGTH_GROUP] = {NULL, "give only one of steps, epochs and tokens"},
    [ZF_HOLD_OUT_GROUP] = {NULL, "give only one of the two"},
    [ZF_RANKS_GROUP] = {ranks_agree, "there is one rank a GPU, and one share a rank"},
    [ZF_ZERO_GROUP] = {stage_allows_offload, "offload needs stage 1, 2 or 3"},
};

/* `offload` has several spellings for one meaning: `parameters` implies `optimizer`. */
static bool agree(const zf_job_setting *a, const zf_job_setting *b) {
    if (!is_for(a, "offload"))
        return json_equal(a->value, b->value);
    zf_strategy left, right;
    zf_offload_read(a->value, &left);
    zf_offload_read(b->value, &right);
    return left.offload == right.offload && left.offload_parameters == right.offload_parameters &&
           left.offload_activations == right.offload_activations &&
           left.offload_to_nvme == right.offload_to_nvme;
}

/* The number of data-parallel ranks that a setting gives, or 0. */
static int64_t ranks_named(const zf_settings *settings, const zf_job_setting *setting) {
    if (is_for(setting, "rank_batches"))
        return zf_json_length(setting->value);
    bool counts =
        is_for(setting, "dp") || (settings->engine == ZF_ENGINE_ZF && is_for(setting, "gpus"));
    return counts ? json_integer_value(setting->value) : 0;
}

int64_t zf_settings_named_ranks(const zf_settings *settings, int sources) {
    ZF_FOR_EACH_SETTING (setting, settings)
        if ((int)setting->from & sources && ranks_named(settings, setting))
            return ranks_named(settings, setting);
    return 0;
}

/* The earlier winner that `setting` cannot go with, or NULL. The caller has marked `setting` as
 * winning, so that a group is checked with it in place. */
static const zf_job_setting *find_overrider(const zf_settings *settings,
                                            const zf_job_setting *setting) {
    int64_t ranks = ranks_named(settings, setting);
    for (const zf_job_setting *other = settings->items; ranks && other < setting; other++)
        if (other->wins && (is_for(other, "rank_batches") || is_for(setting, "rank_batches")) &&
            ranks_named(settings, other) && ranks_named(settings, other) != ranks)
            return other;
    const zf_job_setting *same = zf_settings_find(settings, setting->key->name);
    if (same != setting)
        return agree(same, setting) ? NULL : same;
    zf_key_group group = setting->key->group;
    for (const zf_job_setting *other = settings->items; group && other < setting; other++)
        if (other->wins && other->key->group == group)
            return GROUPS[group].holds && GROUPS[group].holds(settings) ? NULL : other;
    return NULL;
}

static int by_precedence(const void *left, const void *right) {
    const zf_job_setting *a = left, *b = right;
    return a->from != b->from ? (int)a->from - (int)b->from : (int)(a->key - b->key);
}

/* Batch sizes are checked against the number of ranks that their own sources name, or else any
 * other source. A plan counts as such only for zf, whose ranks start even if the plan is
 * overridden. */
static int64_t data_parallel_ranks(const zf_settings *settings, int sources) {
    bool is_zf = settings->engine == ZF_ENGINE_ZF;
    int64_t named = zf_settings_named_ranks(settings, sources);
    if (!named)
        named = zf_settings_named_ranks(settings, is_zf ? ZF_FROM_ANY : ZF_FROM_ALL_BUT_PLAN);
    return named ? named : is_zf;
}

void zf_settings_weigh(zf_settings *settings, int sources) {
    if (settings->count > 0)
        qsort(settings->items, (size_t)settings->count, sizeof(zf_job_setting), by_precedence);
    settings->dp = data_parallel_ranks(settings, sources);
    ZF_FOR_EACH_SETTING (setting, settings)
        setting->wins = false;
    ZF_FOR_EACH_SETTING (setting, settings) {
        setting->wins = ((int)setting->from & sources) != 0;
        setting->overridden_by = setting->wins ? find_overrider(settings, setting) : NULL;
        setting->wins &= !setting->overridden_by;
    }
}

static bool report_contradiction(const zf_settings *settings, const zf_job_setting *loser,
                                 zf_error *error) {
    zf_refuse(error, "%s: %s contradicts", loser->place, zf_json_show(loser->value).text);
    for (const zf_job_setting *other = loser->overridden_by; other < loser; other++)
        if (other == loser->overridden_by ||
            (other->wins && other->key->group == loser->key->group))
            zf_refuse(error, "%s%s %s %s", error->message,
                      other == loser->overridden_by ? "" : " and", strrchr(other->place, ' ') + 1,
                      zf_json_show(other->value).text);
    if (loser->key->group == ZF_BATCH_GROUP &&
        (is_for(loser, "rank_batches") || zf_settings_find(settings, "rank_batches")))
        return zf_refuse(error,
                         "%s; the shares must add up to the global batch, and the largest must be "
                         "micro_batch x grad_accum",
                         error->message);
    if (loser->key->group == ZF_BATCH_GROUP && settings->dp)
        zf_refuse(error, "%s with dp %" PRId64, error->message, settings->dp);
    return zf_refuse(error, "%s; %s", error->message, GROUPS[loser->key->group].advice);
}

bool zf_settings_check_source(zf_settings *settings, zf_precedence source, zf_error *error) {
    zf_settings_weigh(settings, (int)source);
    ZF_FOR_EACH_SETTING (setting, settings)
        if (setting->overridden_by)
            return report_contradiction(settings, setting, error);
    return true;
}

static bool config_bears_on(const zf_settings *settings, const zf_job_key *key) {
    ZF_FOR_EACH_SETTING (other, settings)
        if (other->from == ZF_FROM_CONFIG &&
            (other->key == key || (key->group && other->key->group == key->group)))
            return true;
    return false;
}

/* The next tool of a pipe reads all of this as a job file, whose precedence is below the config's
 * and above the "zf" block's. So a flag that the config has a say in is also listed under
 * `overrides`, and what has been overridden in the block is left out. */
static json_t *stated_job(zf_settings *settings) {
    json_t *stated = json_object(), *overrides = json_array(), *block = json_object();
    zf_settings_weigh(settings, ZF_FROM_ALL_BUT_PLAN);
    ZF_FOR_EACH_SETTING (setting, settings)
        if (setting->wins && (setting->from & ZF_FROM_ANY_BLOCK))
            json_object_set(block, setting->key->name, setting->value);
    zf_settings_weigh(settings, ZF_FROM_USER | ZF_FROM_ANY_BLOCK);
    ZF_FOR_EACH_SETTING (setting, settings) {
        const zf_job_key *key = setting->key;
        if (setting != zf_settings_find(settings, key->name) || is_for(setting, "overrides") ||
            ((setting->from & ZF_FROM_ANY_BLOCK) && !json_object_get(block, key->name)))
            continue;
        json_object_set(stated, key->name, setting->value);
        if (setting->from < ZF_FROM_CONFIG && !key->beats_config && config_bears_on(settings, key))
            zf_add_text(overrides, key->name);
    }
    if (json_array_size(overrides) > 0)
        json_object_set(stated, "overrides", overrides);
    json_decref(overrides);
    json_decref(block);
    return stated;
}

/* A word such as "fp32" is not what the config's key says but what follows from it. */
static char *show(const zf_job_setting *setting) {
    zf_json_excerpt value = zf_json_show(setting->value);
    if (setting->from == ZF_FROM_CONFIG && json_is_string(setting->value) &&
        !is_for(setting, "schedule"))
        return zf_format("%s (%s %s)", setting->place, setting->key->name, value.text);
    return zf_format("%s %s", setting->place, value.text);
}

static void note_overridden(zf_console *console, const zf_job_setting *loser, const char *outcome) {
    char *lost = show(loser), *won = show(loser->overridden_by);
    zf_console_note(console, "%s yields to %s%s", lost, won, outcome);
    free(lost);
    free(won);
}

/* A plan was fitted as a whole, so it wins or is overridden as a whole. It may only divide up a
 * global batch that the other sources fix, so that batch is added to it, to be weighed first. */
static void weigh_plan(zf_settings *settings) {
    zf_settings_weigh(settings, ZF_FROM_ALL_BUT_PLAN);
    bool batch_is_fixed = zf_settings_find(settings, "global_batch") ||
                          zf_settings_find(settings, "rank_batches") || has_both_factors(settings);
    if (settings->has_plan && batch_is_fixed)
        zf_settings_add(settings, "global_batch", json_integer(zf_settings_global_batch(settings)),
                        ZF_FROM_PLAN, zf_copy_text("the job: global_batch"));
    zf_settings_weigh(settings, ZF_FROM_ANY);
    ZF_FOR_EACH_SETTING (setting, settings) {
        if (setting->from == ZF_FROM_PLAN && setting->overridden_by) {
            note_overridden(settings->console, setting, "; the plan's choices are made anew");
            settings->has_plan = false;
            zf_settings_weigh(settings, ZF_FROM_ALL_BUT_PLAN);
            return;
        }
    }
}

json_t *zf_settings_settle(zf_settings *settings) {
    /* The stage and the offload mode of the "zf" block win over the config around it, as a job's
     * do. Where the config is silent on them they are not raised, so that a plan still wins. */
    ZF_FOR_EACH_SETTING (setting, settings)
        if (setting->from == ZF_FROM_BLOCK && setting->key->group == ZF_ZERO_GROUP &&
            config_bears_on(settings, setting->key))
            setting->from = ZF_FROM_BLOCK_OVERRIDES;
    json_t *stated = stated_job(settings);
    weigh_plan(settings);
    ZF_FOR_EACH_SETTING (setting, settings)
        if (setting->overridden_by && setting->from != ZF_FROM_DEEPSPEED &&
            (setting->from == ZF_FROM_CONFIG || setting->overridden_by->from == ZF_FROM_CONFIG))
            note_overridden(settings->console, setting, "");
    return stated;
}

void zf_settings_free(zf_settings *settings) {
    ZF_FOR_EACH_SETTING (setting, settings) {
        json_decref(setting->value);
        free(setting->place);
        free(setting->folder);
    }
    free(settings->items);
    free(settings->config.name);
    json_decref(settings->config.values);
    json_decref(settings->config.idle);
    json_decref(settings->config.unmodelled);
}
