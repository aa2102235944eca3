/* The kinds of record, and which of a record's fields or a table's columns plays which role. */
#ifndef ZF_DATA_RECORDS_FIELDS_H
#define ZF_DATA_RECORDS_FIELDS_H

#include "data/dataset.h"

typedef enum {
    ZF_ROLE_IDS,
    ZF_ROLE_TOKEN_LABELS,
    ZF_ROLE_MASK,
    ZF_ROLE_TOKEN_TYPES,
    ZF_ROLE_COMPLETION_MASK,
    ZF_ROLE_ASSISTANT_MASK,
    ZF_ROLE_SEGMENTS,
    ZF_ROLE_MESSAGES, /* a user may name the column of this role and of those below */
    ZF_ROLE_INSTRUCTION,
    ZF_ROLE_INPUT,
    ZF_ROLE_OUTPUT,
    ZF_ROLE_PROMPT,
    ZF_ROLE_COMPLETION,
    ZF_ROLE_CHOSEN,
    ZF_ROLE_REJECTED,
    ZF_ROLE_SYSTEM,
    ZF_ROLE_HISTORY,
    ZF_ROLE_TOOLS,
    ZF_ROLE_TEMPLATE_VARIABLES,
    ZF_ROLE_TEXT,
    ZF_ROLE_TEXT_PAIR,
    ZF_ROLE_LABEL, /* a class or a value; or, beside an answer, whether it is a good one */
    ZF_ROLES,
} zf_record_role;

/* A record's values, indexed by role. One that it lacks is NULL. */
typedef struct {
    json_t *values[ZF_ROLES];
    const char *names[ZF_ROLES]; /* for messages */
    bool is_row;                 /* of a table, so that every value is a string */
    json_t *made;                /* an array that owns the values which are not the file's own */
} zf_record_fields;

/* Gives a role a new value, which it takes over. */
static inline void zf_set_field(zf_record_fields *fields, zf_record_role role, json_t *value) {
    json_array_append_new(fields->made, value);
    fields->values[role] = value;
}

/* How a record becomes tokens. records/kinds.h has a function for each. */
typedef enum {
    ZF_TOKEN_RECORD,
    ZF_TEXT_RECORD,
    ZF_SFT_RECORD,
    ZF_SEGMENTS_RECORD,
    ZF_LABELLED_TOKENS_RECORD,
    ZF_LABELLED_TEXT_RECORD,
} zf_record_type;

typedef struct {
    const char *name;
    zf_record_type type;
    const char *required[ZF_ROLES], *optional[ZF_ROLES]; /* a role's usual names, best first */
    bool regresses;
} zf_record_kind;

/* The kind of record that some field names make, and which field has which role. */
typedef struct {
    const zf_record_kind *kind; /* NULL if none fits */
    int64_t columns[ZF_ROLES];  /* an index into the names, or -1 */
} zf_binding;

/* What the job's `columns` say, by role: a name, or a number from 1, as text; or NULL. */
typedef struct {
    const char *of[ZF_ROLES];
    bool is_none[ZF_ROLES];      /* no column is to have the role, whatever its name */
    bool wants_prompts, regress; /* as in zf_read_options */
    json_t *storage;             /* the caller's to release */
} zf_chosen_columns;

bool zf_choose_columns(const zf_read_options *options, zf_chosen_columns *chosen, zf_error *error);

/* Whether the role is one that the model is to fill, so that no record needs it. */
static inline bool zf_is_left_to_model(const zf_chosen_columns *chosen, zf_record_role role) {
    return chosen->wants_prompts &&
           (role == ZF_ROLE_LABEL || role == ZF_ROLE_OUTPUT || role == ZF_ROLE_COMPLETION);
}

const char *zf_record_role_name(zf_record_role role);

/* Every name that might head a column, as "text|label". The caller frees it. */
char *zf_usual_names(bool classify, const zf_chosen_columns *chosen);

/* Finds the first kind that `names`, an array of strings, has all required fields of. Fails only
 * if a chosen column is missing, or two columns could have a role. */
bool zf_bind(const json_t *names, bool classify, const zf_chosen_columns *chosen,
             zf_binding *binding, zf_error *error);

bool zf_binding_uses(const zf_binding *binding, int64_t column);

/* The first column that is called one of `wanted`, which reads "text|content"; or -1. */
int64_t zf_find_column(const json_t *names, const char *wanted);

/* Gives a classifier's text or label to the column that has one of its usual names, if any does.
 * Fails if two do. */
bool zf_bind_usual(const json_t *names, zf_record_role role, bool regress, zf_binding *binding,
                   zf_error *error);

/* The option that gives a role to a column, as a shell takes it: by the column's name if `names`
 * has one that will do, or else by its number. The caller frees it. */
char *zf_column_option(const json_t *names, zf_record_role role, int64_t column);

/* Fails, asking which of `count` columns has a role. Each option that it suggests follows
 * `settled`, the options that are already certain, or NULL. */
bool zf_refuse_ambiguous(const json_t *names, zf_record_role role, const int64_t *candidates,
                         int64_t count, const char *settled, zf_error *error);

typedef struct {
    char text[240];
} zf_name_list;

/* An array of names as a message shows it, cut short if long. */
zf_name_list zf_show_names(const json_t *names);

/* Says what `names` lack, and how to name columns. Returns false. */
bool zf_refuse_names(const json_t *names, const zf_read_options *options, zf_error *error);

static inline const char *zf_column_name(const json_t *names, int64_t column) {
    return zf_string_in(names, (size_t)column);
}

/* Fails unless `value`, a field called `name`, is a string with no NUL in it. */
bool zf_expect_text(const json_t *value, const char *name, zf_error *error);

/* Says whether text starts as Python prints a list or a dict, with single quotes. */
bool zf_is_python_literal(const char *text);

/* A new reference to a field's list, which a cell of a table holds as JSON. `items` is what a
 * message calls its members. */
json_t *zf_list_field(const zf_record_fields *fields, zf_record_role role, const char *items,
                      zf_error *error);

#endif
