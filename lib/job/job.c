#include "job/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "job/ds.h"
#include "job/fill.h"
#include "job/precedence.h"
#include "job/sources.h"
#include "model/objective.h"

static const zf_job DEFAULTS = {
    .seq_len = 1024,
    .seed = 42,
    .adamw = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8},
    .schedule = {.rate = 5e-5},
    .clip_norm = 1,
    .may_use_fp16 = true,
    .loss_scaling = {.initial_power = 16, .window = 1000, .hysteresis = 2, .minimum = 1},
    .zenflow = {.topk_ratio = 0.05, .update_interval = 4, .warm_up_rounds = 20, .overlap = true},
};

static bool point_to(const char *engine, zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT,
                   "%s. To size it for a stack that can, give zf-predict --set engine=%s",
                   error->message, engine);
}

/* Only what stands is refused, so a flag can rescue a file that asks for too much. */
static bool check_support(const zf_claims *claims, zf_error *error) {
    for (int64_t i = 0; i < claims->count; i++) {
        const zf_claim *claim = &claims->items[i];
        const zf_job_key *key = claim->key;
        if (!claim->stands || !key->supported || zf_value_is(claim->value, key->supported) ||
            (json_is_integer(claim->value) && zf_is_one_of(key->name, "recompute")))
            continue;
        zf_error_set(error, ZF_BAD_INPUT, "%s: %s is not supported; %s", claim->place,
                     zf_json_show(claim->value).text, key->instead);
        return point_to(key->elsewhere, error);
    }
    return true;
}

static char *copy_text(const zf_claims *claims, const char *key) {
    return zf_copy_text(json_string_value(zf_claims_value(claims, key)));
}

static json_t *list_sources(const zf_claims *claims, const char *key) {
    json_t *value = zf_claims_value(claims, key);
    return json_is_string(value) ? json_pack("[O]", value) : json_incref(value);
}

static json_t *collect_reading_keys(const zf_claims *claims) {
    static const char *const NAMES[] = {"columns", "header", "encoding", "template", "add_tokens"};
    json_t *keys = json_object();
    for (int64_t i = 0; i < ZF_COUNT(NAMES); i++)
        json_object_set(keys, NAMES[i], zf_claims_value(claims, NAMES[i]));
    return keys;
}

static void fill_run(const zf_claims *claims, zf_job *job) {
    job->name = copy_text(claims, "name");
    job->from_scratch = json_is_true(zf_claims_value(claims, "from_scratch"));
    job->data_sources = list_sources(claims, "data");
    job->eval_sources = list_sources(claims, "eval_data");
    job->nvme_path = copy_text(claims, "nvme_path");
    job->reading_keys = collect_reading_keys(claims);
    job->output = copy_text(claims, "output");
    if (!job->output)
        job->output = zf_path_absolute(NULL, "zf-out");
    job->eval_fraction = zf_claims_real(claims, "eval_fraction", 0);
    job->steps = zf_claims_integer(claims, "steps", 0);
    job->tokens = zf_claims_integer(claims, "tokens", 0);
    job->epochs = zf_claims_real(claims, "epochs", job->steps || job->tokens ? 0 : 1);
    job->seed = (uint64_t)zf_claims_integer(claims, "seed", (int64_t)job->seed);
    job->shuffle = !json_is_false(zf_claims_value(claims, "shuffle"));
    job->save_every = zf_claims_integer(claims, "save_every", 0);
    job->eval_every = zf_claims_integer(claims, "eval_every", 0);
    job->may_use_fp16 &= !zf_claims_find(claims, "precision");
    job->adamw.weight_decay = zf_claims_real(claims, "weight_decay", 0);
}

static bool fill_zenflow(const zf_claims *claims, zf_zenflow *zenflow, zf_error *error) {
    const zf_claim *window = zf_claims_find(claims, "update_interval");
    zenflow->topk_ratio = zf_claims_real(claims, "topk_ratio", zenflow->topk_ratio);
    if (!window)
        return true;
    zenflow->update_interval =
        json_is_integer(window->value) ? json_integer_value(window->value) : 0;
    if (zenflow->select_strategy == ZF_SELECT_BY_STEP && zenflow->select_interval > 0 &&
        zenflow->select_interval < zenflow->update_interval)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %" PRId64 ", but the config's select_interval is %" PRId64
                       " steps; columns change only between windows, so raise select_interval",
                       window->place, zenflow->update_interval, zenflow->select_interval);
    return true;
}

static bool open_model(const zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    const zf_claim *model = zf_claims_find(claims, "model");
    if (!model)
        return zf_fail(
            error, ZF_BAD_INPUT,
            "no model is named. Give the job a `model`, or add this block to ds.json:\n"
            "    \"zf\": {\"model\": \"distilbert/distilgpt2\", \"data\": \"train.txt\"}\n"
            "or say the same in flags:\n"
            "    zf-train --model distilbert/distilgpt2 --data train.txt");
    const char *revision = json_string_value(zf_claims_value(claims, "revision"));
    zf_model_request request = {model->value, model->folder, revision, job->from_scratch};
    if (!zf_model_find(&request, console, &job->model, error))
        return model->place && zf_fail_in(error, "%s", model->place);
    json_object_set(job->stated, "model", job->model.reference);
    if (job->engine != ZF_ENGINE_ZF)
        return true;
    if (zf_shape_check_trainable(&job->model.shape, error))
        return zf_model_set_task(&job->model, json_string_value(zf_claims_value(claims, "task")),
                                 error);
    if (model->place)
        zf_error_prefix(error, "%s", model->place);
    return point_to("pytorch", error);
}

static bool fill_seq_len(const zf_claims *claims, zf_console *console, zf_job *job,
                         zf_error *error) {
    const zf_claim *given = zf_claims_find(claims, "seq_len");
    int64_t limit = job->model.shape.max_positions;
    job->seq_len = given ? json_integer_value(given->value) : zf_min(job->seq_len, limit);
    bool has_table = job->model.shape.positions == ZF_LEARNED_POSITIONS;
    /* A limit that is only the family's default binds nothing but a table that zf must build. */
    bool is_moot =
        job->model.shape.positions_assumed && (!has_table || job->engine != ZF_ENGINE_ZF);
    if (!given || job->seq_len <= limit || is_moot)
        return true;
    if (has_table)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %" PRId64 ", but the model has only %" PRId64
                       " positions; use at most that",
                       given->place, job->seq_len, limit);
    zf_console_note(console,
                    "%s %" PRId64 " is beyond the %" PRId64 " positions the model was made for",
                    given->place, job->seq_len, limit);
    return true;
}

/* The mean may have been measured at another seq_len, so a stronger seq_len overrides it. */
static bool fill_mean_seq_len(const zf_claims *claims, zf_job *job, zf_error *error) {
    const zf_claim *mean = zf_claims_find(claims, "mean_seq_len");
    const zf_claim *longest = zf_claims_find(claims, "seq_len");
    job->mean_seq_len = zf_claims_real(claims, "mean_seq_len", 0);
    if (job->mean_seq_len <= (double)job->seq_len)
        return true;
    if (!longest || longest->rank >= mean->rank)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %g, but seq_len is only %" PRId64 "; use at most that",
                       mean->place, job->mean_seq_len, job->seq_len);
    job->mean_seq_len = 0;
    json_object_del(job->stated, "mean_seq_len");
    return true;
}

static bool fill_recomputed_layers(const zf_claims *claims, zf_job *job, zf_error *error) {
    const zf_claim *given = zf_claims_find(claims, "recompute");
    if (!given || !json_is_integer(given->value))
        return true;
    int64_t count = json_integer_value(given->value), layers = job->model.shape.layers;
    if (job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: only the zf engine recomputes a number of layers; use none or full",
                       given->place);
    if (count > layers)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: found %" PRId64 ", but the model has only %" PRId64
                       " layers; use at most that",
                       given->place, count, layers);
    zf_set_recomputed_layers(&job->strategy, count, layers);
    /* A plan for this job will say "full", and must not seem to disagree with it. */
    if (count == layers && json_object_get(job->stated, "recompute"))
        json_object_set_new(job->stated, "recompute", json_string("full"));
    return true;
}

static void note_unused(const zf_claims *claims, const zf_job *job, zf_console *console) {
    if (job->open.offload || job->strategy.offload == ZF_OFFLOAD_ZENFLOW)
        return;
    for (int64_t i = 0; i < claims->count; i++) {
        const zf_claim *claim = &claims->items[i];
        if (claim->stands && !(claim->rank & (ZF_FROM_CONFIG | ZF_FROM_DEEPSPEED)) &&
            zf_is_one_of(claim->key->name, "topk_ratio|update_interval"))
            zf_console_note(console, "%s has no effect, as offload is %s and not zenflow",
                            claim->place, zf_offload_mode_name(job->strategy.offload));
    }
}

static void note_default_rate(const zf_claims *claims, zf_console *console) {
    const zf_claim *rate = zf_claims_find(claims, "lr");
    if (rate && rate->rank == ZF_FROM_DEEPSPEED)
        zf_console_note(console, "%s is missing, so it is DeepSpeed's default of %s", rate->place,
                        zf_json_show(rate->value).text);
}

/* Chunks cannot be checked before the pipeline that they interleave has been chosen. */
static bool check_parallelism(const zf_claims *claims, const zf_job *job, zf_error *error) {
    const char *key = zf_strategy_fault(job, &job->strategy, error);
    const zf_claim *claim = key ? zf_claims_find(claims, key) : NULL;
    if (!claim || (job->open.pp && zf_is_one_of(key, "vpp")))
        return true;
    return zf_fail_in(error, "%s", claim->place);
}

/* The model comes as late as it can, because opening it may mean a download. */
static bool resolve(zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    job->stated = zf_precedence_settle(claims, console);
    job->engine = claims->engine;
    fill_run(claims, job);
    if ((job->engine == ZF_ENGINE_ZF && !check_support(claims, error)) ||
        !zf_fill_schedule(claims, job, error) || !zf_ds_check_decay(claims, job, error) ||
        !zf_fill_strategy(claims, console, job, error))
        return false;
    note_unused(claims, job, console);
    return fill_zenflow(claims, &job->zenflow, error) && open_model(claims, console, job, error) &&
           fill_seq_len(claims, console, job, error) && fill_mean_seq_len(claims, job, error) &&
           fill_recomputed_layers(claims, job, error) &&
           zf_fill_stack(claims, console, job, error) && check_parallelism(claims, job, error);
}

bool zf_job_resolve_with(const zf_job *job, const char *key, const char *word, zf_console *console,
                         zf_job *changed, zf_error *error) {
    json_t *stated = json_copy(job->stated);
    json_object_set_new(stated, key, json_string(word));
    bool resolved = zf_job_resolve(&(zf_job_sources){.job = stated}, console, changed, error);
    json_decref(stated);
    return resolved;
}

bool zf_job_resolve_assigning(zf_job_sources sources, const json_t *assignments,
                              zf_console *console, zf_job *job, zf_error *error) {
    json_t *flags = json_object();
    sources.flags = flags;
    bool resolved = zf_job_set_flags(flags, assignments, error) &&
                    zf_job_resolve(&sources, console, job, error);
    json_decref(flags);
    return resolved;
}

/* `draft` failed to resolve. Only Megatron's candidates share out experts. */
static bool try_another_engine(const zf_job *draft, zf_console *console, zf_job *job,
                               zf_error *error) {
    const zf_shape *shape = &draft->model.shape;
    zf_error obstacle;
    if (!shape->family || zf_shape_check_trainable(shape, &obstacle) ||
        json_object_get(draft->stated, "engine") || json_object_get(draft->stated, "config"))
        return false;
    const char *engine = shape->experts.count > 0 ? "megatron" : "deepspeed";
    zf_console_note(console, "%s. These figures are for %s; --set engine= chooses another",
                    obstacle.message, engine);
    return zf_job_resolve_with(draft, "engine", engine, console, job, error);
}

bool zf_job_resolve(const zf_job_sources *sources, zf_console *console, zf_job *job,
                    zf_error *error) {
    zf_claims claims = {0};
    zf_job draft = DEFAULTS;
    bool resolved = zf_sources_read(sources, console, &claims, &draft, error) &&
                    resolve(&claims, console, &draft, error);
    if (resolved) {
        note_default_rate(&claims, console);
        zf_ds_note_idle(&claims, &draft, console);
        zf_fill_origins(&claims, &draft);
    }
    zf_claims_free(&claims);
    if (resolved) {
        *job = draft;
        return true;
    }
    resolved = sources->any_engine && try_another_engine(&draft, console, job, error);
    zf_job_free(&draft);
    return resolved;
}

zf_adamw zf_job_adamw(const zf_job *job, int64_t update) {
    zf_adamw adamw = job->adamw;
    if (zf_schedule_varies_momentum(&job->schedule))
        adamw.beta1 = zf_schedule_momentum(&job->schedule, update);
    return adamw;
}

void zf_job_free(zf_job *job) {
    free(job->name);
    json_decref(job->data_sources);
    json_decref(job->eval_sources);
    json_decref(job->reading_keys);
    free(job->output);
    free(job->nvme_path);
    free(job->rank_batches);
    zf_model_free(&job->model);
    free(job->logging.csv_folder);
    free(job->logging.tensorboard_folder);
    json_decref(job->stated);
    json_decref(job->origins);
    *job = (zf_job){0};
}
