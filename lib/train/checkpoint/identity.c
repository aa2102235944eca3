#include "train/checkpoint/identity.h"

#include <string.h>

#include "job/keys.h"
#include "model/save_adapter.h"

static json_t *describe_model(const zf_model *model) {
    json_t *keys =
        json_deep_copy(json_is_object(model->reference) ? model->reference : model->config);
    json_object_del(keys, "transformers_version");
    json_object_del(keys, "_name_or_path");
    return keys;
}

static json_t *describe_data(const zf_dataset *data) {
    return json_pack("{s:I, s:I, s:O*, s:s}", "records", (json_int_t)zf_dataset_records(data),
                     "tokens", (json_int_t)zf_dataset_tokens(data), "classes",
                     zf_dataset_classes(data), "xxh128", zf_digest_of_data(data).text);
}

/* Weights that are frozen or carried over are in no checkpoint, so this says where to find them. */
static json_t *describe_base(const zf_job *job, const zf_weights *weights) {
    const zf_model *model = &job->model;
    bool carries = model->carried_bytes > 0 || zf_is_wrapped(model) ||
                   (model->pretrained && model->shape.quirks.scales_layers);
    if (!weights || (!job->freeze && model->tuning.lora.rank == 0 && !carries))
        return NULL;
    json_t *keys = json_object();
    ZF_FOR_EACH_MEMBER (key, value, job->stated)
        if (zf_is_one_of(key, "model|revision|from_scratch|add_tokens|lora|freeze"))
            json_object_set(keys, key, value);
    return json_pack("{s:o, s:s}", "job", keys, "xxh128", zf_weights_fingerprint(weights).text);
}

json_t *zf_identity_of(const zf_job *job, const zf_inputs *inputs) {
    json_t *identity = zf_document_new("run");
    json_object_set_new(identity, "model", describe_model(&job->model));
    if (job->from_scratch)
        json_object_set_new(identity, "from_scratch", json_true());
    json_object_set(identity, "add_tokens", json_object_get(job->reading_keys, "add_tokens"));
    json_object_set_new(identity, "lora", zf_lora_describe(&job->model));
    json_object_set(identity, "freeze", job->model.tuning.freeze);
    zf_set_text(identity, "quantize", job->quantize == ZF_NF4 ? "nf4" : NULL);
    json_object_set_new(identity, "base", describe_base(job, inputs->weights));
    json_object_set_new(identity, "data", describe_data(inputs->data));
    if (zf_dataset_date(inputs->data))
        zf_set_text(identity, "date", zf_dataset_date(inputs->data));
    json_object_set_new(identity, "settings", zf_job_describe_recorded(job));
    zf_set_integer(identity, "steps", inputs->steps);
    return identity;
}

/* Names the innermost key that differs. */
static bool match(const char *key, json_t *saved, json_t *now, zf_error *change) {
    if (zf_json_same(saved, now))
        return true;
    while (json_is_object(saved) && json_is_object(now)) {
        key = zf_json_differing_key(saved, now);
        saved = json_object_get(saved, key);
        now = json_object_get(now, key);
    }
    return zf_refuse(change, "%s was %s, and is now %s", key, zf_json_show(saved).text,
                     zf_json_show(now).text);
}

static bool match_key(const char *key, json_t *saved, json_t *now, zf_error *change) {
    return match(key, json_object_get(saved, key), json_object_get(now, key), change);
}

/* Compares the keys of one kind. A key that a later version adds is not held against what was saved
 * without it. */
static bool match_settings(zf_on_resume kind, json_t *saved, json_t *identity, zf_error *error) {
    for (const zf_job_key *key = ZF_JOB_KEYS; key->name; key++) {
        json_t *before = zf_job_key_value(key, json_object_get(saved, "settings"));
        json_t *now = zf_job_key_value(key, json_object_get(identity, "settings"));
        const char *dot = strchr(key->name, '.');
        if (before && key->on_resume == kind &&
            !match(dot ? dot + 1 : key->name, before, now, error))
            return false;
    }
    return true;
}

bool zf_identity_match(json_t *saved, json_t *identity, zf_error *error) {
    if (!match_key("model", saved, identity, error) ||
        !match_key("add_tokens", saved, identity, error))
        return zf_fail_in(error, "it is of another model");
    if (!match_key("lora", saved, identity, error) ||
        !match_key("freeze", saved, identity, error) ||
        !match_key("quantize", saved, identity, error) ||
        !match_settings(ZF_KEY_BINDS, saved, identity, error))
        return zf_fail_in(error, "it has other settings");
    return match("classes", zf_identity_classes(saved), zf_identity_classes(identity), error) ||
           zf_fail_in(error, "it was trained on other data, and its head is for other classes");
}

bool zf_identity_match_data(json_t *saved, json_t *identity, zf_error *error) {
    return match_key("data", saved, identity, error) ||
           zf_fail_in(error, "it was trained on other data");
}

bool zf_identity_match_course(json_t *saved, json_t *identity, zf_error *error) {
    return match_settings(ZF_KEY_STEERS, saved, identity, error);
}

static void note_change(const char *key, json_t *saved, json_t *now, zf_console *console) {
    zf_error change;
    if (!match_key(key, saved, now, &change))
        zf_console_note(console, "the run changes as it resumes: %s", change.message);
}

void zf_identity_note_changes(json_t *saved, json_t *identity, zf_console *console) {
    json_t *before = json_object_get(saved, "settings");
    ZF_FOR_EACH_MEMBER (key, value, before)
        note_change(key, before, json_object_get(identity, "settings"), console);
    note_change("steps", saved, identity, console);
    if (!zf_json_same(json_object_get(saved, "data"), json_object_get(identity, "data")))
        zf_console_note(console, "the run changes as it resumes: its records are new");
}

json_t *zf_identity_classes(const json_t *identity) {
    return json_object_get(json_object_get(identity, "data"), "classes");
}

bool zf_identity_add_weights(const json_t *saved, json_t *identity, zf_digest weights,
                             zf_error *error) {
    json_t *digest = json_string(weights.text);
    json_object_set_new(identity, "weights_xxh128", digest);
    return !saved || json_equal(digest, json_object_get(saved, "weights_xxh128")) ||
           zf_refuse(error, "it is of another model: it started from other weights");
}
