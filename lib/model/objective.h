/* What a model is trained to do: predict the next token, classify a record, or give it a value. All
 * that differs between them is a row of zf_objectives. */
#ifndef ZF_MODEL_OBJECTIVE_H
#define ZF_MODEL_OBJECTIVE_H

#include "model/model.h"

enum { ZF_NO_LABEL = -100 };

/* As in transformers, labels are not shifted: position i is trained to predict labels[i + 1].
 * A record has at most `seq_len` tokens and at least one such target. A record to classify has
 * one token or more, and its `labels` mean nothing. */
typedef struct {
    const int32_t *ids, *labels;
    int64_t length;
    int32_t class_index;        /* from 0, in a dataset that has classes */
    float value;                /* in one for regression */
    const int32_t *token_types; /* NULL if all are 0 */
} zf_record;

typedef struct {
    const char *task;      /* the job's word for it */
    const char *head_name; /* the head's module in transformers */

    /* The head has a column for each class, not for each token. It is then never the embedding, and
     * a record has one label. */
    bool has_classes;
    /* As in transformers, regression is a classifier with a single class that has no name. The
     * label is a value, and the loss its squared error and not the cross entropy. */
    bool regresses;
    bool head_is_dense; /* too small for ZenFlow to choose among its columns: all are hot */

    /* Returns the number of positions that have a loss. Unless it is NULL, targets[length] gets the
     * column of the head that each position should predict, or the bits of its value, or
     * ZF_NO_LABEL. */
    int64_t (*targets)(const zf_model *model, const zf_record *record, int32_t *targets);

    /* The stages of a run at which an objective may have work of its own. Each may be NULL. */

    /* When the model is found: reads what its config.json says of a saved head. */
    bool (*attach)(zf_model *model, zf_error *error);
    /* When the data is read and the tokenizer fetched: fits the head to the data's classes. */
    bool (*fit)(zf_model *model, const json_t *classes, zf_console *console, zf_error *error);
    /* When the tokenizer has been copied to `folder`: adds to it, and to the new config.json. */
    bool (*save)(const zf_model *model, json_t *config, const char *folder, zf_error *error);
} zf_objective;

extern const zf_objective zf_objectives[ZF_HEAD_KINDS];

static inline const zf_objective *zf_objective_of(const zf_shape *shape) {
    return &zf_objectives[shape->head];
}

/* The logits that the head gives a position. */
static inline int64_t zf_shape_head_columns(const zf_shape *shape) {
    return zf_objective_of(shape)->has_classes ? shape->labels : shape->vocab;
}

/* transformers' class for the shape's family and head, or NULL if zf cannot train that. */
const char *zf_model_architecture(const zf_model *model);

/* Gives a model that zf can train the head for a job's `task`. NULL leaves a language model as it
 * is, and gives an encoder its saved task. */
bool zf_model_set_task(zf_model *model, const char *task, zf_error *error);

/* The task that a model's files were saved for. An encoder without a head is to classify. */
const char *zf_saved_task(const zf_model *model);

/* The saved head's classes, if the data's are some of them or are in another order: the data is
 * then to be numbered by these. Otherwise NULL. */
const json_t *zf_classifier_renumbering(const zf_model *model, const json_t *classes);

#endif
