/* What a value may be, and where a struct keeps it. The tables of lib/job are made of these. */
#ifndef ZF_JOB_RULE_H
#define ZF_JOB_RULE_H

#include <jansson.h>
#include <stddef.h>

#include "base/text.h"

typedef struct {
    enum {
        ZF_RULE_ANY,
        ZF_RULE_TEXT,
        ZF_RULE_SWITCH,
        ZF_RULE_WHOLE,
        ZF_RULE_REAL,
        ZF_RULE_WORD,
        ZF_RULE_MAPPING,
    } kind;
    double minimum, maximum;
    bool above, below;      /* the minimum, or the maximum, is itself ruled out */
    bool may_be_empty;      /* of text */
    const char *words;      /* "none|full", in lower case; a number may be one of them instead */
    const char *true_words; /* those of `words` that a bool field stores as true */
} zf_rule;

#define ZF_UNBOUNDED 0x1p63

// clang-format off
#define ZF_TEXT {.kind = ZF_RULE_TEXT}
#define ZF_SWITCH {.kind = ZF_RULE_SWITCH}
#define ZF_MAPPING {.kind = ZF_RULE_MAPPING}
#define ZF_WORD(choices) {.kind = ZF_RULE_WORD, .words = (choices)}
#define ZF_WHOLE(low, high) {.kind = ZF_RULE_WHOLE, .minimum = (low), .maximum = (high)}
#define ZF_REAL(low, high) {.kind = ZF_RULE_REAL, .minimum = (low), .maximum = (high)}
#define ZF_BELOW_ONE {.kind = ZF_RULE_REAL, .maximum = 1, .below = true}
#define ZF_POSITIVE(high) {.kind = ZF_RULE_REAL, .maximum = (high), .above = true}
#define ZF_STEPS(low) ZF_WHOLE(low, 1e15)
#define ZF_WHOLE_OR(choices, low, high) {ZF_RULE_WHOLE, (low), (high), .words = (choices)}
#define ZF_CHOICE(choices, on) {.kind = ZF_RULE_WORD, .words = (choices), .true_words = (on)}

/* The type is taken from the field itself, so that a table cannot misstate it. */
#define ZF_KEY_FIELD(record, name) {_Generic(((record *)0)->name, \
    bool: ZF_BOOL_FIELD, int64_t: ZF_INT64_FIELD, uint64_t: ZF_INT64_FIELD, \
    double: ZF_DOUBLE_FIELD, unsigned: ZF_ENUM_FIELD, char *: ZF_TEXT_FIELD, \
    json_t *: ZF_LIST_FIELD), offsetof(record, name)}
// clang-format on

typedef struct {
    enum {
        ZF_NO_FIELD,
        ZF_BOOL_FIELD,
        ZF_INT64_FIELD, /* a word, such as "auto", is stored as 0 */
        ZF_DOUBLE_FIELD,
        ZF_ENUM_FIELD, /* its constants are in the order of the rule's words */
        ZF_TEXT_FIELD, /* owned */
        ZF_LIST_FIELD, /* an owned array, for which a single string stands too */
    } type;
    size_t offset;
} zf_key_field;

/* Writes a value that `rule` has accepted into `record`. NULL clears the field. */
void zf_key_field_store(zf_key_field field, const zf_rule *rule, json_t *value, void *record);
json_t *zf_key_field_load(zf_key_field field, const zf_rule *rule, const void *record);

/* A row of a table of nested values, such as those under `options`. A table ends with {0}. */
typedef struct {
    const char *names; /* "rank|r" */
    zf_rule rule;
    zf_key_field field;
    const char *usual; /* the default, as a user would write it; or NULL */
    int kinds;         /* a bit for each engine or schedule that has it; 0 is all */
} zf_subkey;

/* The row for `name->word`. Without one it is NULL, and `name` holds the nearest name. */
const zf_subkey *zf_subkey_find(const zf_subkey *rows, unsigned kind, zf_suggestion *name);

/* Checks `given` by the row's rule, and stores it. */
bool zf_subkey_set(const zf_subkey *row, const json_t *given, void *record, zf_error *error);

/* Gives `value` in the rule's own type: 5e8 as an integer, "2e-5" as a real, `yes` as true, a word
 * in lower case. The error says what was found and what was expected. */
json_t *zf_rule_apply(const zf_rule *rule, const json_t *value, zf_error *error);

/* The same for a table's default. NULL gives NULL. */
json_t *zf_rule_default(const zf_rule *rule, const char *usual);

/* Says whether `value`, as text or else as JSON spells it, is among `words`. */
bool zf_value_is(const json_t *value, const char *words);

/* Says whether `value` is one of `words`, or a list that has one. */
bool zf_value_names(const json_t *value, const char *words);

/* The list of the words in "a,b" or "a, b". */
json_t *zf_split_words(const char *text);

/* Fails for an unknown key, suggesting `nearest` unless that is NULL. */
bool zf_refuse_key(const char *nearest, zf_error *error);

#endif
