#include "model/objective.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/family.h"
#include "model/folder.h"
#include "model/wrapper.h"

#define PLACEHOLDER "LABEL_" /* before the number of a class that transformers has no name for */

enum { MOST_CLASSES = 1 << 20 };

static int64_t next_token_targets(const zf_model *model, const zf_record *record,
                                  int32_t *targets) {
    (void)model;
    int64_t count = 0;
    for (int64_t i = 0; i < record->length; i++) {
        int32_t target = i + 1 < record->length ? record->labels[i + 1] : ZF_NO_LABEL;
        count += target != ZF_NO_LABEL;
        if (targets)
            targets[i] = target;
    }
    return count;
}

/* As in transformers, an encoder's head reads the first token, and a decoder's the last that is not
 * padding. */
static int64_t pool(const zf_model *model, const zf_record *record, int32_t target,
                    int32_t *targets) {
    int64_t pooled = zf_is_encoder(&model->shape) ? 0 : record->length - 1;
    while (pooled > 0 && record->ids[pooled] == model->padding_id)
        pooled--;
    for (int64_t i = 0; targets && i < record->length; i++)
        targets[i] = i == pooled ? target : ZF_NO_LABEL;
    return 1;
}

static int64_t class_targets(const zf_model *model, const zf_record *record, int32_t *targets) {
    return pool(model, record, record->class_index, targets);
}

/* ZF_NO_LABEL has the bits of a NaN, so no value is taken for it. */
static int64_t value_targets(const zf_model *model, const zf_record *record, int32_t *targets) {
    int32_t bits;
    memcpy(&bits, &record->value, sizeof bits);
    return pool(model, record, bits, targets);
}

static bool is_saved_classifier(const zf_model *model) {
    const json_t *name = json_array_get(zf_field_value(model->config, "architectures"), 0);
    return model->pretrained && json_is_string(name) &&
           zf_ends_with(json_string_value(name), "ForSequenceClassification");
}

static bool is_saved_regressor(const zf_model *model) {
    const json_t *names = zf_field_value(model->config, "id2label");
    return is_saved_classifier(model) &&
           (names ? json_object_size(names) == 1 : zf_integer_at(model->config, "num_labels") == 1);
}

static json_t *numbered(const char *prefix, int64_t count) {
    json_t *names = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(names, json_sprintf("%s%" PRId64, prefix, i));
    return names;
}

static bool is_numbered(const json_t *names, const char *prefix) {
    json_t *expected = numbered(prefix, zf_json_length(names));
    bool is_equal = json_equal(names, expected);
    json_decref(expected);
    return is_equal;
}

static bool read_saved_classes(zf_model *model, zf_error *error) {
    const json_t *names = zf_field_value(model->config, "id2label");
    int64_t count = names ? (int64_t)json_object_size(names) : 2;
    if (!names && !zf_field_count(model->config, "num_labels", 1, &count, error))
        return false;
    if (count < 1 || count > MOST_CLASSES)
        return zf_field_refuse(model->config, names ? "id2label" : "num_labels",
                               "expected from 1 to 1048576 classes", error);
    model->classes = numbered(names ? "" : PLACEHOLDER, count);
    for (size_t i = 0; names && i < (size_t)count; i++) {
        json_t *name = zf_json_name(json_object_get(names, zf_string_in(model->classes, i)));
        if (!name)
            return zf_field_refuse(model->config, "id2label",
                                   "expected a name for each number from 0 on", error);
        json_array_set_new(model->classes, i, name);
    }
    model->shape.labels = count;
    return true;
}

/* Until the data is read, the head has as many classes as a saved one, or else two. */
static bool attach_classifier(zf_model *model, zf_error *error) {
    model->shape.has_new_head = !is_saved_classifier(model);
    return model->shape.has_new_head || read_saved_classes(model, error) ||
           zf_fail_in(error, "%s/" ZF_CONFIG_FILE, model->folder);
}

static bool attach_regressor(zf_model *model, zf_error *error) {
    (void)error;
    model->shape.labels = 1;
    model->shape.has_new_head = !is_saved_regressor(model);
    return true;
}

static json_t *numbers_by_name(const json_t *classes) {
    json_t *numbers = json_object();
    for (size_t i = 0; i < json_array_size(classes); i++)
        zf_set_integer(numbers, zf_string_in(classes, i), (json_int_t)i);
    return numbers;
}

const json_t *zf_classifier_renumbering(const zf_model *model, const json_t *classes) {
    json_t *known = numbers_by_name(model->classes);
    bool knows_all = classes != NULL;
    ZF_FOR_EACH_TEXT (name, classes)
        knows_all &= json_object_get(known, name) != NULL;
    json_decref(known);
    return knows_all && !json_equal(classes, model->classes) ? model->classes : NULL;
}

/* A saved head is kept if it is for the same classes. Where either side has only numbers, classes
 * are matched by position. */
static void settle_classes(zf_model *model, const json_t *classes, zf_console *console) {
    json_t *saved = model->classes;
    bool is_as_many = json_array_size(saved) == json_array_size(classes);
    bool is_unnamed = is_as_many && is_numbered(saved, PLACEHOLDER);
    if (is_as_many && !is_unnamed && (json_equal(saved, classes) || is_numbered(classes, "")))
        return;
    if (saved && !is_unnamed)
        zf_console_note(console,
                        "the saved head is for the classes %s and the data has %s, so the head "
                        "starts anew",
                        zf_json_show(saved).text, zf_json_show(classes).text);
    model->shape.has_new_head = !is_unnamed;
    model->shape.labels = zf_json_length(classes);
    model->classes = json_deep_copy(classes);
    json_decref(saved);
}

/* The entry of tokenizer.json's added_tokens whose `key` is `value`, or NULL. */
static const json_t *find_added(const json_t *tokenizer, const char *key, const json_t *value) {
    const json_t *added = json_object_get(tokenizer, "added_tokens");
    ZF_FOR_EACH_ITEM (item, added)
        if (json_equal(json_object_get(item, key), value))
            return item;
    return NULL;
}

/* The config's padding token, else the tokenizer's, else the end token; or -1. */
static int64_t choose_padding(const zf_model *model, const json_t *tokenizer,
                              const json_t *settings) {
    json_t *text = json_string(zf_token_content(json_object_get(settings, "pad_token")));
    const json_t *end = zf_field_value(model->config, "eos_token_id");
    const json_t *candidates[] = {zf_field_value(model->config, "pad_token_id"),
                                  json_object_get(find_added(tokenizer, "content", text), "id"),
                                  json_is_array(end) ? json_array_get(end, 0) : end};
    json_decref(text);
    for (int64_t i = 0; i < ZF_COUNT(candidates); i++) {
        int64_t id = json_integer_value(candidates[i]);
        if (json_is_integer(candidates[i]) && id >= 0 && id < model->shape.vocab)
            return id;
    }
    return -1;
}

/* An encoder's head has no use for the token, and another one would move RoBERTa's positions. */
static bool find_padding(zf_model *model, zf_error *error) {
    if (zf_is_encoder(&model->shape)) {
        model->padding_id = model->shape.padding_token;
        return true;
    }
    json_t *settings = json_object(), *tokenizer = json_object();
    bool read = zf_folder_token_settings(model->folder, settings, error) &&
                zf_folder_overlay(model->folder, ZF_TOKENIZER_FILE, tokenizer, error);
    model->padding_id = choose_padding(model, tokenizer, settings);
    json_t *id = json_integer(model->padding_id);
    model->padding_text = json_incref(json_object_get(find_added(tokenizer, "id", id), "content"));
    json_decref(id);
    json_decref(tokenizer);
    json_decref(settings);
    return read;
}

static bool fit_classifier(zf_model *model, const json_t *classes, zf_console *console,
                           zf_error *error) {
    settle_classes(model, classes, console);
    return find_padding(model, error);
}

static bool fit_regressor(zf_model *model, const json_t *classes, zf_console *console,
                          zf_error *error) {
    (void)classes;
    if (model->shape.has_new_head && is_saved_classifier(model))
        zf_console_note(console, "the saved head is for classes, so the head starts anew");
    return find_padding(model, error);
}

static bool save_head(const zf_model *model, const json_t *classes, const char *problem_type,
                      json_t *config, const char *folder, zf_error *error) {
    json_t *numbers = numbered("", model->shape.labels), *names = json_object();
    for (size_t i = 0; i < json_array_size(numbers); i++)
        json_object_set(names, zf_string_in(numbers, i), json_array_get(classes, i));
    json_decref(numbers);
    zf_set_members(config, "{s:o, s:o, s:s}", "id2label", names, "label2id",
                   numbers_by_name(classes), "problem_type", problem_type);
    if (model->padding_id >= 0)
        zf_set_integer(config, "pad_token_id", model->padding_id);
    json_object_del(config, "num_labels");
    json_object_del(config, "_num_labels");
    return !model->padding_text ||
           zf_folder_update(folder, ZF_TOKENIZER_CONFIG_FILE,
                            json_pack("{s:O}", "pad_token", model->padding_text), error);
}

static bool save_classifier(const zf_model *model, json_t *config, const char *folder,
                            zf_error *error) {
    return save_head(model, model->classes, "single_label_classification", config, folder, error);
}

static bool save_regressor(const zf_model *model, json_t *config, const char *folder,
                           zf_error *error) {
    json_t *names = numbered(PLACEHOLDER, 1);
    bool saved = save_head(model, names, "regression", config, folder, error);
    json_decref(names);
    return saved;
}

const zf_objective zf_objectives[ZF_HEAD_KINDS] = {
    [ZF_LANGUAGE_HEAD] = {.task = "lm", .head_name = "lm_head", .targets = next_token_targets},
    [ZF_CLASSIFIER_HEAD] = {.task = "classify",
                            .head_name = "score",
                            .has_classes = true,
                            .head_is_dense = true,
                            .targets = class_targets,
                            .attach = attach_classifier,
                            .fit = fit_classifier,
                            .save = save_classifier},
    [ZF_REGRESSION_HEAD] = {.task = "regress",
                            .head_name = "score",
                            .has_classes = true,
                            .regresses = true,
                            .head_is_dense = true,
                            .targets = value_targets,
                            .attach = attach_regressor,
                            .fit = fit_regressor,
                            .save = save_regressor},
};

const char *zf_model_architecture(const zf_model *model) {
    const zf_shape *shape = &model->shape;
    bool has_classes = zf_objective_of(shape)->has_classes;
    if (zf_is_wrapped(model))
        return zf_wrapper_architecture(model->wrapper, has_classes);
    return shape->family->architectures[has_classes ? ZF_CLASSIFIER_HEAD : ZF_LANGUAGE_HEAD];
}

const char *zf_saved_task(const zf_model *model) {
    if (is_saved_regressor(model))
        return zf_objectives[ZF_REGRESSION_HEAD].task;
    bool classifies = is_saved_classifier(model) || zf_is_encoder(&model->shape);
    return zf_objectives[classifies ? ZF_CLASSIFIER_HEAD : ZF_LANGUAGE_HEAD].task;
}

bool zf_model_set_task(zf_model *model, const char *task, zf_error *error) {
    zf_shape *shape = &model->shape;
    if (!task && zf_is_encoder(shape))
        task = zf_saved_task(model);
    for (zf_head_kind head = 0; task && head < ZF_HEAD_KINDS; head++)
        if (strcmp(task, zf_objectives[head].task) == 0)
            shape->head = head;
    const zf_objective *objective = zf_objective_of(shape);
    if (zf_is_encoder(shape) && !objective->has_classes)
        return zf_refuse(error,
                         "task: found \"%s\", but %s is an encoder, which zf trains only to "
                         "classify or to regress",
                         objective->task, shape->family->model_type);
    if (!zf_model_architecture(model))
        return zf_refuse(
            error,
            "task: found \"%s\", but transformers could not load such a model of the family %s",
            objective->task,
            zf_is_wrapped(model) ? zf_text_at(model->wrapper, "model_type")
                                 : shape->family->model_type);
    return !objective->attach || objective->attach(model, error);
}
