#include "model/adapter.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/family.h"
#include "model/folder.h"
#include "model/names.h"
#include "model/stored.h"

enum { HIGHEST_RANK = 1 << 16, MOST_TOKENS = 1 << 16, MOST_TOKEN_ID = 1 << 24 };

#define PEFT_PREFIX "base_model.model."
#define WRAPPED_TABLE ".token_adapter.base_layer.weight"

/* Settings */

/* Any other must be off. */
static const struct {
    const char *keys;
    const char *words; /* the only texts that they may have; NULL for any value */
} SETTINGS[] = {
    {"r|lora_alpha|lora_dropout|use_rslora|modules_to_save|trainable_token_indices", NULL},
    {"base_model_name_or_path|revision", NULL},
    {"peft_type", "LORA"},
    {"task_type", "CAUSAL_LM|SEQ_CLS"},
    {"bias", "none"},
    /* The other ways to start an adapter change the base's weights as well. */
    {"init_lora_weights", "gaussian|eva|orthogonal"},
    /* The tensors tell which modules were chosen, and a Conv1D is known by its family. */
    {"target_modules|exclude_modules|layers_to_transform|layers_pattern|fan_in_fan_out", NULL},
    {"target_parameters|rank_pattern|alpha_pattern", NULL}, /* see check_patterns */
    /* These have no bearing on what a saved adapter computes. */
    {"peft_version|auto_mapping|inference_mode|runtime_config|eva_config|megatron_core", NULL},
    {"qalora_group_size|ensure_weight_tying", NULL},
};

static bool is_off(const json_t *value) {
    return json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static bool is_supported(const char *key, const json_t *value) {
    for (int64_t i = 0; i < ZF_COUNT(SETTINGS); i++)
        if (zf_is_one_of(key, SETTINGS[i].keys))
            return !SETTINGS[i].words || !json_is_string(value) ||
                   zf_is_one_of(json_string_value(value), SETTINGS[i].words);
    return is_off(value);
}

static bool refuse_setting(const char *key, const json_t *value, zf_error *error) {
    return zf_refuse(error,
                     "%s: found %s, which zf does not support; merge the adapter into its base "
                     "with PEFT's merge_and_unload, and name that model",
                     key, zf_json_show(value).text);
}

static bool check_number(const json_t *config, const char *key, double low, double high,
                         const char *expected, zf_error *error) {
    const json_t *value = json_object_get(config, key);
    double number = json_number_value(value);
    return !value || (json_is_number(value) && number >= low && number <= high) ||
           zf_field_refuse(config, key, expected, error);
}

/* Where PEFT joins the adapters of the experts' gate and up, it doubles their rank and alpha, which
 * leaves the scale as it is. No other pattern is followed. */
static bool doubles_gate_up(const json_t *config, const char *key, const char *usual) {
    json_t *patterns = json_object_get(config, key);
    const json_t *value = json_object_get(patterns, ZF_GATE_UP_PATTERN);
    return json_object_size(patterns) == 1 &&
           !json_is_true(json_object_get(config, "use_rslora")) &&
           json_number_value(value) == 2 * json_number_value(json_object_get(config, usual));
}

static bool check_patterns(const json_t *config, zf_error *error) {
    const json_t *ranks = zf_field_value(config, "rank_pattern");
    const json_t *alphas = zf_field_value(config, "alpha_pattern");
    if (doubles_gate_up(config, "rank_pattern", "r") &&
        doubles_gate_up(config, "alpha_pattern", "lora_alpha"))
        return true;
    return (!ranks || is_off(ranks) || refuse_setting("rank_pattern", ranks, error)) &&
           (!alphas || is_off(alphas) || refuse_setting("alpha_pattern", alphas, error));
}

static bool check_settings(json_t *config, zf_error *error) {
    const json_t *type = json_object_get(config, "peft_type");
    if (!zf_json_is_text(type, "LORA"))
        return refuse_setting("peft_type", type, error);
    ZF_FOR_EACH_MEMBER (key, value, config)
        if (!is_supported(key, value))
            return refuse_setting(key, value, error);
    int64_t rank = zf_integer_at(config, "r");
    return ((rank >= 1 && rank <= HIGHEST_RANK) ||
            zf_field_refuse(config, "r", "expected a rank from 1 to 65536", error)) &&
           check_number(config, "lora_alpha", 1e-6, 1e9, "expected a number above 0", error) &&
           check_number(config, "lora_dropout", 0, 0.999999, "expected 0, or a fraction", error) &&
           check_patterns(config, error);
}

/* Tensors */

static bool adapts_tower(const char *stored) {
    static const char *const towers[] = {".vision_tower.",          ".visual.",
                                         ".multi_modal_projector.", ".audio_tower.",
                                         ".embed_vision.",          ".embed_audio."};
    for (int64_t i = 0; i < ZF_COUNT(towers); i++)
        if (strstr(stored, towers[i]))
            return strstr(stored, ".lora_") != NULL;
    return false;
}

/* PEFT adapts every module of a name, in a tower too. Text leaves such a B at zero, and then it can
 * be left out with its A. */
static bool check_idle(const zf_stored *b, zf_error *error) {
    enum { CHUNK = 4096 };
    float values[CHUNK];
    bool is_idle = b->tensor->is_float;
    for (int64_t done = 0; is_idle && done < b->tensor->elements; done += CHUNK) {
        int64_t count = zf_min(CHUNK, b->tensor->elements - done);
        if (!zf_stored_read(b, done, count, values, error))
            return false;
        for (int64_t i = 0; i < count; i++)
            is_idle &= values[i] == 0;
    }
    return is_idle || zf_refuse(error,
                                "%s: %s is trained, and zf adapts only the text model; merge the "
                                "adapter into its base with PEFT's merge_and_unload",
                                b->file->path, b->tensor->name);
}

/* Where a table is wrapped, PEFT saves the frozen one under the wrapper's name. Of a resized table
 * in modules_to_save it saves two spare copies, the untrained and the trained, and loads neither.
 */
char *zf_adapter_name_in_graph(const char *stored) {
    static const char *const wrapped[] = {WRAPPED_TABLE, ".base_layer.weight"};
    if (strstr(stored, ".original_module.") || strstr(stored, ".modules_to_save.") ||
        adapts_tower(stored))
        return NULL;
    char *name =
        zf_name_in_graph(stored + (zf_starts_with(stored, PEFT_PREFIX) ? strlen(PEFT_PREFIX) : 0));
    for (int64_t i = 0; i < ZF_COUNT(wrapped); i++)
        if (zf_ends_with(name, wrapped[i]))
            stpcpy(name + strlen(name) - strlen(wrapped[i]), ".weight");
    return name;
}

char *zf_name_for_peft(const zf_model *model, const char *name) {
    return zf_name_under(zf_is_wrapped(model) ? ZF_WRAPPED_PREFIX : "model.", name);
}

char *zf_adapter_name_in_file(const zf_model *model, const zf_param *tensor) {
    bool is_wrapped =
        tensor->is_by_token && tensor->is_frozen && json_array_size(model->tuning.lora.tokens) > 0;
    char *own = zf_name_for_peft(model, tensor->name);
    char *name = is_wrapped
                     ? zf_format(PEFT_PREFIX "%.*s" WRAPPED_TABLE, zf_module_length(own), own)
                     : zf_format(PEFT_PREFIX "%s", own);
    free(own);
    return name;
}

static bool list_tensors(zf_adapter *adapter, zf_error *error) {
    if (!zf_folder_has(adapter->folder, ZF_ADAPTER_WEIGHTS_FILE))
        return zf_refuse(error, "%s: the adapter has no " ZF_ADAPTER_WEIGHTS_FILE "%s",
                         adapter->folder,
                         zf_folder_has(adapter->folder, "adapter_model.bin")
                             ? "; convert its adapter_model.bin with PEFT's save_pretrained"
                             : "");
    char *path = zf_path_absolute(adapter->folder, ZF_ADAPTER_WEIGHTS_FILE);
    zf_safetensors file;
    bool opened = zf_safetensors_open(&file, path, error);
    for (int64_t i = 0; opened && i < file.count; i++) {
        char *name = zf_adapter_name_in_graph(file.tensors[i].name);
        if (name)
            json_object_set_new(adapter->tensors, name, json_deep_copy(file.tensors[i].dimensions));
        else if (adapts_tower(file.tensors[i].name) && strstr(file.tensors[i].name, ".lora_B."))
            opened = check_idle(&(zf_stored){.file = &file, .tensor = &file.tensors[i]}, error);
        free(name);
    }
    zf_safetensors_close(&file);
    free(path);
    return opened;
}

static json_t *read_file(const char *folder, const char *file, zf_error *error) {
    char *path = zf_path_absolute(folder, file);
    json_t *object = NULL;
    if (zf_path_is_stream(path))
        zf_refuse(error, "%s: expected a file, found a pipe or a device", path);
    else
        object = strcmp(file, ZF_ADAPTER_NOTES_FILE) == 0 ? zf_document_read(path, "adapter", error)
                                                          : zf_json_read_object(path, error);
    free(path);
    return object;
}

zf_adapter *zf_adapter_open(const char *folder, zf_error *error) {
    zf_adapter *adapter = ZF_NEW(zf_adapter, 1);
    *adapter = (zf_adapter){.folder = zf_copy_text(folder),
                            .config = read_file(folder, ZF_ADAPTER_CONFIG_FILE, error),
                            .tensors = json_object()};
    if (adapter->config && (check_settings(adapter->config, error) ||
                            zf_fail_in(error, "%s/" ZF_ADAPTER_CONFIG_FILE, folder)))
        adapter->notes = zf_folder_has(folder, ZF_ADAPTER_NOTES_FILE)
                             ? read_file(folder, ZF_ADAPTER_NOTES_FILE, error)
                             : json_object();
    if (adapter->notes && zf_folder_check(folder, false, error) && list_tensors(adapter, error))
        return adapter;
    zf_adapter_free(adapter);
    return NULL;
}

void zf_adapter_free(zf_adapter *adapter) {
    if (!adapter)
        return;
    json_decref(adapter->config);
    json_decref(adapter->notes);
    json_decref(adapter->tensors);
    free(adapter->folder);
    free(adapter->base_folder);
    free(adapter);
}

static json_t *stored_shape(const zf_adapter *adapter, const char *name) {
    return json_object_get(adapter->tensors, name);
}

static int64_t stored_rows(const zf_adapter *adapter, const char *name) {
    return json_integer_value(json_array_get(stored_shape(adapter, name), 0));
}

/* Token rows */

/* PEFT takes a list of ids for the embedding, or a list for each table, by the end of its name. */
static const json_t *tokens_of(const zf_adapter *adapter, const zf_param *table) {
    json_t *given = json_object_get(adapter->config, "trainable_token_indices");
    if (!table->is_by_token)
        return NULL;
    ZF_FOR_EACH_MEMBER (module, ids, given)
        if (zf_names_part(module, table->name))
            return ids;
    return json_is_array(given) && table->layer < 0 ? given : NULL;
}

static int64_t place_of(const json_t *ids, int64_t id) {
    for (int64_t i = 0; i < zf_json_length(ids); i++)
        if (json_integer_value(json_array_get(ids, (size_t)i)) == id)
            return i;
    return -1;
}

int64_t zf_adapter_token_row(const zf_adapter *adapter, const zf_param *table, int64_t id) {
    return place_of(tokens_of(adapter, table), id);
}

static bool take_tokens(zf_model *model, const zf_params *base, zf_error *error) {
    zf_lora_settings *lora = &model->tuning.lora;
    lora->tokens = json_array();
    for (const zf_param *table = base->items; table < base->items + base->count; table++)
        ZF_FOR_EACH_ITEM (id, tokens_of(model->adapter, table)) {
            int64_t number = json_integer_value(id);
            if (!json_is_integer(id) || number < 0 || number > MOST_TOKEN_ID ||
                zf_json_length(lora->tokens) == MOST_TOKENS)
                return zf_field_refuse(model->adapter->config, "trainable_token_indices",
                                       "expected the ids of up to 65536 tokens", error);
            if (place_of(lora->tokens, number) < 0)
                json_array_append(lora->tokens, id);
        }
    return true;
}

/* Attaching */

#define DECODER_CLASS_HEAD "score.weight"

/* An encoder's parameters have the classes' table whatever the task; a decoder's do not yet. */
static const char *class_head_name(const zf_params *base) {
    for (const zf_param *param = base->items; param < base->items + base->count; param++)
        if (param->is_classifier && param->kind == ZF_TABLE)
            return param->name;
    return DECODER_CLASS_HEAD;
}

/* A saved classifier is known by its config, as if it were no adapter. */
static void take_config(zf_model *model, const zf_params *base) {
    const zf_adapter *adapter = model->adapter;
    json_t *config = model->config;
    int64_t classes = stored_rows(adapter, class_head_name(base));
    const char *classifier = model->shape.family->architectures[ZF_CLASSIFIER_HEAD];
    json_object_update(config, json_object_get(adapter->notes, "config"));
    if (zf_is_one_of(zf_text_at(adapter->notes, "precision"), "fp32"))
        zf_set_text(config, "dtype", "float32"); /* so that it runs as it was trained */
    if (classes > 0 && classes <= MOST_TOKEN_ID && classifier) {
        model->shape.labels = classes;
        zf_set_members(config, "{s:[s], s:I}", "architectures", classifier, "num_labels",
                       (json_int_t)classes);
        if ((int64_t)json_object_size(json_object_get(config, "id2label")) != classes)
            json_object_del(config, "id2label");
    }
    int64_t vocab = stored_rows(adapter, base->items[0].name); /* of a resized embedding */
    if (vocab > 0 && vocab <= MOST_TOKEN_ID) {
        model->shape.vocab = vocab;
        zf_set_integer(config, "vocab_size", vocab);
    }
}

/* Whether a name in one of the config's lists is that of the parameter's module, or its end. */
static bool lists_module(const json_t *config, const char *key, const zf_param *param) {
    bool is_listed = false;
    char *name = zf_format(".%.*s", zf_module_length(param->name), param->name);
    ZF_FOR_EACH_ITEM (target, json_object_get(config, key)) {
        char *end = zf_format(".%s", json_is_string(target) ? json_string_value(target) : "");
        is_listed |= zf_ends_with(name, end);
        free(end);
    }
    free(name);
    return is_listed;
}

static bool has_wrapper(const zf_adapter *adapter, const zf_param *param, bool is_inner) {
    char *name = zf_adapter_module(param, is_inner);
    zf_append(&name, ".", "lora_A.weight");
    bool has = stored_shape(adapter, name) != NULL;
    free(name);
    return has;
}

/* If only one stack of experts is adapted, its tensors' names do not tell which. */
static bool adapts(const zf_adapter *adapter, const zf_param *param) {
    return param->kind == ZF_MATRIX && has_wrapper(adapter, param, false) &&
           (param->experts.count == 0 || has_wrapper(adapter, param, true) ||
            lists_module(adapter->config, "target_parameters", param));
}

static bool take_tensors(zf_model *model, const zf_params *base, zf_error *error) {
    const zf_adapter *adapter = model->adapter;
    const json_t *trained = json_object_get(adapter->config, "modules_to_save");
    zf_lora_settings *lora = &model->tuning.lora;
    lora->targets = json_object();
    lora->doubles_gate_up = json_object_size(json_object_get(adapter->config, "rank_pattern")) > 0;
    lora->replaced = json_object();
    for (const zf_param *param = base->items; param < base->items + base->count; param++) {
        if (adapts(adapter, param))
            json_object_set_new(lora->targets, param->name, json_true());
        char *name = zf_name_for_peft(model, param->name);
        bool is_trained = zf_any_names_part(trained, name);
        free(name);
        if (json_object_get(adapter->tensors, param->name))
            json_object_set_new(lora->replaced, param->name, json_boolean(is_trained));
        /* PEFT then unties the two, and so makes it another model. */
        bool unties = param->is_tied && (is_trained || zf_any_names_part(trained, "lm_head"));
        if (unties || (is_trained && param->kind == ZF_MATRIX && !param->is_classifier))
            return refuse_setting("modules_to_save", trained, error);
    }
    return true;
}

/* Whether PEFT would look for the matrix's A and B. A regular expression is not evaluated. */
static bool is_listed_target(const json_t *config, const zf_param *param) {
    return param->kind == ZF_MATRIX && param->role == ZF_BASE && param->experts.count == 0 &&
           !param->is_classifier && !zf_field_value(config, "layers_to_transform") &&
           !zf_field_value(config, "exclude_modules") &&
           lists_module(config, "target_modules", param);
}

static bool check_param(const zf_model *model, const zf_param *param, zf_error *error) {
    const zf_adapter *adapter = model->adapter;
    if (is_listed_target(adapter->config, param) &&
        !json_object_get(model->tuning.lora.targets, param->name))
        return zf_refuse(error, "it has nothing for %s, which its target_modules name",
                         param->name);
    zf_param stored = *param;
    if (param->role == ZF_TOKEN_ROWS)
        stored.columns = zf_json_length(tokens_of(adapter, param - param->distance));
    if (!param->is_in_adapter || stored.columns == 0)
        return true;
    json_t *expected = zf_safetensors_dimensions(&stored),
           *found = stored_shape(adapter, param->name);
    bool agree =
        json_equal(expected, found) ||
        (found ? zf_refuse(error, "its %s has the shape %s, and this base needs %s", param->name,
                           zf_json_show(found).text, zf_json_show(expected).text)
               : zf_refuse(error, "it lacks %s", param->name));
    json_decref(expected);
    return agree;
}

static bool check_unused(const zf_model *model, json_t *unused, zf_error *error) {
    json_object_del(unused, DECODER_CLASS_HEAD); /* which is checked when it is used */
    if (model->shape.tied) { /* PEFT may save these a second time, as the head's */
        json_object_del(unused, "lm_head.weight");
        json_object_del(unused, "lm_head.token_adapter.trainable_tokens_delta");
    }
    const char *name = json_object_iter_key(json_object_iter(unused));
    if (name && (strstr(name, "lora_embedding") || zf_starts_with(name, "lm_head.lora")))
        return zf_refuse(
            error, "target_modules: it has %s, and zf adapts only the linear layers of blocks",
            name);
    if (name)
        return zf_refuse(error, "it has %s, and this base has no such module", name);
    return json_object_size(model->tuning.lora.targets) > 0 ||
           zf_refuse(error, "it has no lora_A tensor");
}

static bool check_fit(const zf_model *model, zf_error *error) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    json_t *unused = json_copy(model->adapter->tensors);
    for (int64_t i = 0; i < graph.params.count; i++)
        json_object_del(unused, graph.params.items[i].name);
    bool fits = check_unused(model, unused, error);
    for (int64_t i = 0; fits && i < graph.params.count; i++)
        fits = check_param(model, &graph.params.items[i], error);
    json_decref(unused);
    zf_graph_free(&graph);
    return fits ||
           zf_fail_in(error, "%s is no adapter that zf can put on %s", model->adapter->folder,
                      model->hub_name ? model->hub_name : model->folder);
}

static double number_or(const json_t *config, const char *key, double otherwise) {
    return json_object_get(config, key) ? zf_number_at(config, key) : otherwise;
}

bool zf_adapter_attach(zf_model *model, zf_error *error) {
    zf_adapter *adapter = model->adapter;
    const json_t *config = adapter->config;
    if (model->shape.why_untrainable[0]) /* it is only sized, for another engine */
        return true;
    model->tuning.lora = (zf_lora_settings){.rank = zf_integer_at(config, "r"),
                                            .alpha = number_or(config, "lora_alpha", 8),
                                            .dropout = number_or(config, "lora_dropout", 0),
                                            .is_rank_stabilized = zf_flag_at(config, "use_rslora")};
    zf_params base = zf_shape_params(&model->shape);
    take_config(model, &base);
    bool taken = (take_tensors(model, &base, error) && take_tokens(model, &base, error)) ||
                 zf_fail_in(error, "%s/" ZF_ADAPTER_CONFIG_FILE, adapter->folder);
    free(base.items);
    if (!taken || !check_fit(model, error))
        return false;
    if (zf_folder_has(adapter->folder, ZF_TOKENIZER_FILE) ||
        zf_folder_has(adapter->folder, "vocab.json") ||
        zf_folder_has(adapter->folder, "vocab.txt")) {
        adapter->base_folder = model->folder;
        model->folder = zf_copy_text(adapter->folder);
    }
    return true;
}

/* Auxiliary files */

static bool inherits_generation_file(const zf_model *model) {
    return model->adapter && !zf_folder_has(model->folder, ZF_GENERATION_FILE) &&
           zf_folder_has(zf_base_folder(model), ZF_GENERATION_FILE);
}

const char *zf_folder_of_file(const zf_model *model, const char *file) {
    bool is_inherited = strcmp(file, ZF_GENERATION_FILE) == 0 && inherits_generation_file(model);
    return is_inherited ? zf_base_folder(model) : model->folder;
}

json_t *zf_model_auxiliary_files(const zf_model *model) {
    json_t *names = zf_folder_auxiliary_files(model->folder);
    if (inherits_generation_file(model))
        zf_add_text(names, ZF_GENERATION_FILE);
    return names;
}
