#include "model/wrapper.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/field.h"

typedef struct {
    const char *model_type, *architectures[2];
    const char *assumed, *forced; /* keys of the text model, in JSON: defaults, and overrides */
} wrapper_kind;

static const wrapper_kind kinds[] = {
    {"gemma3",
     {"Gemma3ForConditionalGeneration", "Gemma3ForSequenceClassification"},
     "{}",
     "{\"model_type\": \"gemma3_text\", \"final_logit_softcapping\": null}"},
    {"gemma4", {"Gemma4ForConditionalGeneration"}, "{}", "{\"model_type\": \"gemma4_text\"}"},
    {"mistral3", {"Mistral3ForConditionalGeneration"}, "{\"model_type\": \"mistral\"}", "{}"},
    {"qwen3_5",
     {"Qwen3_5ForConditionalGeneration", "Qwen3_5ForSequenceClassification"},
     "{}",
     "{\"model_type\": \"qwen3_5_text\"}"},
    {"qwen3_5_moe",
     {"Qwen3_5MoeForConditionalGeneration"},
     "{}",
     "{\"model_type\": \"qwen3_5_moe_text\"}"},
    /* On text, the three axes of its RoPE all count tokens, which makes it Qwen3. */
    {"qwen3_vl",
     {"Qwen3VLForConditionalGeneration"},
     "{\"rope_theta\": 5e5, \"max_position_embeddings\": 128000}",
     "{\"model_type\": \"qwen3\"}"},
};

/* The keys that belong to the whole model, or that a run changes. The wrapper's value wins. */
static const struct {
    const char *key;
    bool is_outer, is_inner; /* where transformers looks for it */
} shared_keys[] = {
    {"tie_word_embeddings", true, true}, {"dtype", true, true},
    {"torch_dtype", true, true},         {"bos_token_id", true, true},
    {"eos_token_id", true, true},        {"pad_token_id", true, true},
    {"vocab_size", false, true},         {"quantization_config", true, false},
    {"architectures", true, false},      {"id2label", true, false},
    {"label2id", true, false},           {"num_labels", true, false},
    {"problem_type", true, false},       {"_name_or_path", true, false},
    {"auto_map", true, false},           {"transformers_weights", true, false},
};

static const wrapper_kind *kind_of(const json_t *wrapper) {
    for (int64_t i = 0; i < ZF_COUNT(kinds); i++)
        if (zf_json_is_text(json_object_get(wrapper, "model_type"), kinds[i].model_type))
            return &kinds[i];
    return NULL;
}

json_t *zf_text_config(const json_t *config) {
    const json_t *inner = json_object_get(config, "text_config");
    if (!json_is_object(inner))
        return json_deep_copy(config);
    json_t *text = json_deep_copy(inner);
    if (zf_field_value(config, "torch_dtype"))
        json_object_del(text, "dtype"); /* the newer spelling, which would win */
    for (int64_t i = 0; i < ZF_COUNT(shared_keys); i++) {
        const json_t *value = zf_field_value(config, shared_keys[i].key);
        if (value && shared_keys[i].is_outer)
            json_object_set_new(text, shared_keys[i].key, json_deep_copy(value));
    }
    const wrapper_kind *kind = kind_of(config);
    if (kind) {
        json_object_update_missing_new(text, json_loads(kind->assumed, 0, NULL));
        json_object_update_new(text, json_loads(kind->forced, 0, NULL));
    }
    if (!zf_field_value(text, "model_type"))
        json_object_set(text, "model_type", json_object_get(config, "model_type"));
    return text;
}

bool zf_wrapper_check(const json_t *wrapper, zf_error *error) {
    if (kind_of(wrapper))
        return true;
    char *names = NULL;
    for (int64_t i = 0; i < ZF_COUNT(kinds); i++)
        zf_append(&names, ", ", "%s", kinds[i].model_type);
    zf_refuse(error, "model_type: found %s; of the models with a text_config, zf trains only %s",
              zf_json_show(json_object_get(wrapper, "model_type")).text, names);
    free(names);
    return false;
}

const char *zf_wrapper_architecture(const json_t *wrapper, bool has_classes) {
    const wrapper_kind *kind = kind_of(wrapper);
    return kind ? kind->architectures[has_classes] : NULL;
}

static void set_or_delete(json_t *object, const char *key, json_t *value) {
    if (value)
        json_object_set(object, key, value);
    else
        json_object_del(object, key);
}

json_t *zf_wrap_config(const json_t *wrapper, const json_t *text) {
    json_t *outer = json_deep_copy(wrapper), *before = zf_text_config(wrapper);
    json_t *inner = json_object_get(outer, "text_config");
    for (int64_t i = 0; i < ZF_COUNT(shared_keys); i++) {
        const char *key = shared_keys[i].key;
        json_t *value = json_object_get(text, key);
        /* The text model may have fewer end tokens than the whole. */
        if (zf_is_one_of(key, "bos_token_id|eos_token_id") &&
            json_equal(value, json_object_get(before, key)))
            continue;
        if (shared_keys[i].is_outer || json_object_get(outer, key))
            set_or_delete(outer, key, value);
        if (shared_keys[i].is_inner || !value)
            set_or_delete(inner, key, value);
    }
    json_decref(before);
    return outer;
}
