#include "model/save_adapter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "model/adapter.h"
#include "model/build.h"
#include "model/folder.h"
#include "model/objective.h"

static char *module_of(const zf_param *param) {
    return zf_format("%.*s", zf_module_length(param->name), param->name);
}

static const char *last_part(const char *module) {
    return module + zf_module_length(module) + (strchr(module, '.') != NULL);
}

/* PEFT matches the end of a name, and a multimodal model has more before it. */
static const char *whole_name(const zf_model *model, const char *name) {
    return zf_is_wrapped(model) && zf_starts_with(name, "model.layers.") ? name + strlen("model.")
                                                                         : name;
}

/* PEFT targets these as parameters, since transformers has no linear modules for them. */
static bool is_bare(const zf_param *param) {
    return param->experts.count > 0 || (param->is_router && !strstr(param->name, "shared_expert"));
}

/* Its module's last name; or in a mixture, its last two. PEFT would take "up_proj" there for the
 * experts' as well. A router's is followed by ".weight". */
static const char *short_name(const zf_graph *graph, const zf_param *param, const char *name) {
    const char *start = name + zf_module_length(name);
    bool is_mlp = graph->experts.count > 0 && strstr(name, ".mlp.");
    for (int dots = is_mlp + (is_bare(param) && param->is_router); dots > 0;)
        dots -= *--start == '.';
    return start + (*start == '.');
}

/* The targets that are modules, or parameters, or both. A short name stands for all that have it,
 * if all of those are adapted. */
static json_t *targets_of(const zf_model *model, bool modules, bool parameters) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    json_t *left_out = json_object(), *chosen = json_object();
    for (int adapted = 0; adapted <= 1; adapted++)
        for (const zf_param *param = graph.params.items;
             param < graph.params.items + graph.params.count; param++) {
            if (param->kind != ZF_MATRIX || param->role != ZF_BASE || param->experts.first > 0 ||
                !(is_bare(param) ? parameters : modules) ||
                (zf_adapter_of(&graph, param, ZF_LORA_A) != NULL) != adapted)
                continue;
            char *name =
                is_bare(param) && param->is_router ? zf_copy_text(param->name) : module_of(param);
            const char *end = short_name(&graph, param, name);
            bool is_whole = adapted && json_object_get(left_out, end);
            json_object_set(adapted ? chosen : left_out, is_whole ? whole_name(model, name) : end,
                            json_true());
            free(name);
        }
    json_t *names = zf_json_keys(chosen);
    json_decref(chosen);
    json_decref(left_out);
    zf_graph_free(&graph);
    return names;
}

json_t *zf_lora_parameters(const zf_model *model) {
    return targets_of(model, false, true);
}

json_t *zf_lora_describe(const zf_model *model) {
    const zf_lora_settings *lora = &model->tuning.lora;
    if (lora->rank == 0)
        return NULL;
    double alpha = lora->alpha * (lora->is_rank_stabilized ? sqrt((double)lora->rank) : 1);
    return json_pack("{s:I, s:f, s:f, s:o}", "rank", (json_int_t)lora->rank, "alpha", alpha,
                     "dropout", lora->dropout, "targets", targets_of(model, true, true));
}

/* What is trained beside the A and B matrices, and whether those adapt Conv1D modules. */
static void describe_rest(const zf_model *model, json_t *config) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    json_t *whole = json_object(), *tokens = json_object();
    for (const zf_param *param = graph.params.items;
         param < graph.params.items + graph.params.count; param++) {
        char *module = module_of(param - param->distance);
        if (param->is_classifier) /* PEFT wraps it as one module, whatever its parts */
            module[strcspn(module, ".")] = '\0';
        char *name = zf_name_for_peft(model, module);
        if (param->role == ZF_BASE && !param->is_frozen)
            json_object_set(whole, name, json_true());
        free(name);
        if (param->role == ZF_TOKEN_ROWS)
            json_object_set(tokens, last_part(module), model->tuning.lora.tokens);
        if (param->role == ZF_LORA_A && !is_bare(param - param->distance))
            json_object_set(config, "fan_in_fan_out",
                            json_boolean(!param[-param->distance].transposed));
        free(module);
    }
    if (json_object_size(whole) > 0)
        json_object_set_new(config, "modules_to_save", zf_json_keys(whole));
    if (json_object_size(tokens) > 0)
        json_object_set(config, "trainable_token_indices", tokens);
    json_decref(tokens);
    json_decref(whole);
    zf_graph_free(&graph);
}

/* Keys that are off are left out, so that older versions of PEFT know all that are there. */
static json_t *peft_config(const zf_model *model) {
    const zf_lora_settings *lora = &model->tuning.lora;
    const char *revision =
        model->adapter ? zf_string_at(model->adapter->config, "revision") : model->revision;
    json_t *config = json_pack(
        "{s:s, s:s, s:s, s:s?, s:I, s:o, s:f, s:o, s:s, s:b}", "peft_type", "LORA", "task_type",
        zf_objective_of(&model->shape)->has_classes ? "SEQ_CLS" : "CAUSAL_LM",
        "base_model_name_or_path", model->hub_name ? model->hub_name : zf_base_folder(model),
        "revision", model->hub_name ? revision : NULL, "r", (json_int_t)lora->rank, "lora_alpha",
        lora->alpha == rint(lora->alpha) ? json_integer((json_int_t)lora->alpha)
                                         : json_real(lora->alpha),
        "lora_dropout", lora->dropout, "target_modules", targets_of(model, true, false), "bias",
        "none", "inference_mode", true);
    if (lora->is_rank_stabilized)
        json_object_set(config, "use_rslora", json_true());
    /* The towers have modules of the same names. This also makes PEFT fail on a text model that was
     * loaded alone, where it would otherwise find none of the adapter's tensors and go on. */
    if (zf_is_wrapped(model))
        zf_set_text(config, "exclude_modules", "(?!model\\.language_model\\.).*");
    json_t *parameters = zf_lora_parameters(model);
    if (json_array_size(parameters) > 0)
        json_object_set(config, "target_parameters", parameters);
    json_decref(parameters);
    if (lora->doubles_gate_up)
        zf_set_members(config, "{s:{s:I}, s:{s:f}}", "rank_pattern", ZF_GATE_UP_PATTERN,
                       2 * (json_int_t)lora->rank, "alpha_pattern", ZF_GATE_UP_PATTERN,
                       2 * lora->alpha);
    describe_rest(model, config);
    return config;
}

static json_t *notes_of(const zf_model *model, json_t *model_config, zf_digest base,
                        zf_dtype type) {
    json_t *notes = zf_document_new("adapter"), *changed = json_object();
    ZF_FOR_EACH_MEMBER (key, value, model_config)
        if (zf_is_one_of(key, "id2label|label2id|problem_type|pad_token_id|eos_token_id"))
            json_object_set(changed, key, value);
    zf_set_members(notes, "{s:s, s:s, s:o}", "base_xxh128", base.text, "precision",
                   zf_dtype_name(type), "config", changed);
    if (model->tuning.quantizes)
        zf_set_text(notes, "quantize", "nf4");
    return notes;
}

static bool save(const char *folder, const char *file, json_t *value, zf_error *error) {
    char *path = zf_path_absolute(folder, file);
    bool saved = zf_json_save(path, value, error);
    json_decref(value);
    free(path);
    return saved;
}

bool zf_describe_adapter(const zf_model *model, zf_digest base, zf_dtype type, const char *folder,
                         zf_error *error) {
    char *path = zf_path_absolute(folder, ZF_CONFIG_FILE);
    json_t *config = zf_json_read_object(path, error);
    bool saved = config &&
                 save(folder, ZF_ADAPTER_NOTES_FILE, notes_of(model, config, base, type), error) &&
                 save(folder, ZF_ADAPTER_CONFIG_FILE, peft_config(model), error) &&
                 (unlink(path) == 0 || zf_fail(error, ZF_FAILED, "%s: cannot remove: %m", path));
    json_decref(config);
    free(path);
    return saved;
}
