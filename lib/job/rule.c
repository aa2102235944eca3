#include "job/rule.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/yaml.h"

bool zf_value_is(const json_t *value, const char *words) {
    if (json_is_string(value))
        return zf_is_one_of(json_string_value(value), words);
    return value && zf_is_one_of(zf_json_show(value).text, words);
}

bool zf_value_names(const json_t *value, const char *words) {
    ZF_FOR_EACH_ITEM (item, value)
        if (zf_value_is(item, words))
            return true;
    return zf_value_is(value, words);
}

json_t *zf_split_words(const char *text) {
    json_t *list = json_array();
    char *words = zf_copy_text(text), *rest;
    for (char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest))
        zf_add_text(list, word);
    free(words);
    return list;
}

bool zf_refuse_key(const char *nearest, zf_error *error) {
    if (nearest)
        return zf_refuse(error, "unknown key; did you mean %s?", nearest);
    return zf_refuse(error, "unknown key; zf-job(5) lists the keys");
}

static json_t *as_word(const json_t *value, const char *words) {
    if (!json_is_string(value) || !words)
        return NULL;
    char *word = zf_copy_text(json_string_value(value));
    for (char *letter = word; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    json_t *known = zf_is_one_of(word, words) ? json_string(word) : NULL;
    free(word);
    return known;
}

static json_t *as_switch(const json_t *value) {
    json_t *word = as_word(value, "true|yes|on|false|no|off");
    const json_t *spelling = word ? word : value;
    bool is_on = zf_value_is(spelling, "true|yes|on|1");
    bool is_off = zf_value_is(spelling, "false|no|off|0");
    json_decref(word);
    return is_on || is_off ? json_boolean(is_on) : NULL;
}

static json_t *as_text(const json_t *value) {
    return json_is_integer(value) || json_string_length(value) > 0 ? zf_json_name(value) : NULL;
}

static bool is_in_range(const zf_rule *rule, double number) {
    return (rule->above ? number > rule->minimum : number >= rule->minimum) &&
           (rule->below ? number < rule->maximum : number <= rule->maximum);
}

static json_t *as_number(const zf_rule *rule, const json_t *value) {
    double number = json_number_value(value);
    if (!json_is_number(value) || !is_in_range(rule, number))
        return NULL;
    if (rule->kind == ZF_RULE_REAL)
        return json_real(number);
    if (json_is_integer(value))
        return json_deep_copy(value);
    return number == floor(number) && number < 0x1p63 ? json_integer((json_int_t)number) : NULL;
}

static json_t *as_number_or_word(const zf_rule *rule, const json_t *value) {
    if (!json_is_string(value))
        return as_number(rule, value);
    json_t *unquoted = zf_yaml_scalar(json_string_value(value));
    json_t *number = as_number(rule, unquoted);
    json_decref(unquoted);
    return number ? number : as_word(value, rule->words);
}

static json_t *convert(const zf_rule *rule, const json_t *value) {
    switch (rule->kind) {
    case ZF_RULE_TEXT:
        return rule->may_be_empty && json_is_string(value) ? json_deep_copy(value) : as_text(value);
    case ZF_RULE_SWITCH:
        return as_switch(value);
    case ZF_RULE_WHOLE:
    case ZF_RULE_REAL:
        return as_number_or_word(rule, value);
    case ZF_RULE_WORD:
        return as_word(value, rule->words);
    case ZF_RULE_MAPPING:
        return json_is_object(value) ? json_deep_copy(value) : NULL;
    case ZF_RULE_ANY:
        break;
    }
    return json_deep_copy(value);
}

json_t *zf_rule_apply(const zf_rule *rule, const json_t *value, zf_error *error) {
    static const char *const KINDS[] = {[ZF_RULE_TEXT] = "text (in quotes, if it looks like more)",
                                        [ZF_RULE_SWITCH] = "true or false",
                                        [ZF_RULE_WHOLE] = "a whole number",
                                        [ZF_RULE_REAL] = "a number",
                                        [ZF_RULE_WORD] = "one of",
                                        [ZF_RULE_MAPPING] = "keys with values"};
    json_t *converted = convert(rule, value);
    if (converted)
        return converted;
    bool is_number = rule->kind == ZF_RULE_WHOLE || rule->kind == ZF_RULE_REAL;
    char *wanted = zf_copy_text(KINDS[rule->kind]);
    if (is_number)
        zf_append(&wanted, " ", "%s %.15g", rule->above ? "above" : "of at least", rule->minimum);
    if (is_number && rule->maximum != ZF_UNBOUNDED)
        zf_append(&wanted, " and ", "%s %.15g", rule->below ? "below" : "at most", rule->maximum);
    if (rule->words)
        zf_append(&wanted, is_number ? ", or " : " ", "%s", rule->words);
    zf_refuse(error, "found %s, expected %s", zf_json_show(value).text, wanted);
    free(wanted);
    return NULL;
}

json_t *zf_rule_default(const zf_rule *rule, const char *usual) {
    json_t *text = json_string(usual), *value = text ? convert(rule, text) : NULL;
    ZF_REQUIRE(value || !usual);
    json_decref(text);
    return value;
}

/* The place of `word` among `words`, which have it; 0 for NULL. */
static unsigned index_of(const char *word, const char *words) {
    unsigned index = 0;
    for (size_t size; word; words += size + 1, index++)
        if ((size = strcspn(words, "|")) == strlen(word) && strncmp(words, word, size) == 0)
            break;
    return index;
}

static json_t *word_at(const char *words, unsigned index) {
    for (; index > 0; index--)
        words = strchr(words, '|') + 1;
    return json_stringn(words, strcspn(words, "|"));
}

void zf_key_field_store(zf_key_field field, const zf_rule *rule, json_t *value, void *record) {
    void *at = (char *)record + field.offset;
    if (field.type == ZF_BOOL_FIELD) {
        *(bool *)at = zf_value_is(value, rule->true_words ? rule->true_words : "true");
    } else if (field.type == ZF_INT64_FIELD) {
        *(int64_t *)at = json_integer_value(value);
    } else if (field.type == ZF_DOUBLE_FIELD) {
        *(double *)at = json_number_value(value);
    } else if (field.type == ZF_ENUM_FIELD) {
        *(unsigned *)at = index_of(json_string_value(value), rule->words);
    } else if (field.type == ZF_TEXT_FIELD) {
        free(*(char **)at);
        *(char **)at = zf_copy_text(json_string_value(value));
    } else if (field.type == ZF_LIST_FIELD) {
        json_decref(*(json_t **)at);
        *(json_t **)at = json_is_string(value) ? json_pack("[O]", value) : json_incref(value);
    }
}

json_t *zf_key_field_load(zf_key_field field, const zf_rule *rule, const void *record) {
    const void *at = (const char *)record + field.offset;
    if (field.type == ZF_BOOL_FIELD)
        return rule->words ? word_at(rule->words, *(const bool *)at)
                           : json_boolean(*(const bool *)at);
    if (field.type == ZF_INT64_FIELD) {
        int64_t count = *(const int64_t *)at;
        return rule->words && (double)count < rule->minimum ? word_at(rule->words, 0)
                                                            : json_integer(count);
    }
    if (field.type == ZF_DOUBLE_FIELD)
        return json_real(*(const double *)at);
    if (field.type == ZF_ENUM_FIELD)
        return word_at(rule->words, *(const unsigned *)at);
    if (field.type == ZF_TEXT_FIELD)
        return json_string(*(char *const *)at);
    json_t *list = field.type == ZF_LIST_FIELD ? *(json_t *const *)at : NULL;
    return json_incref(json_array_size(list) == 1 ? json_array_get(list, 0) : list);
}

const zf_subkey *zf_subkey_find(const zf_subkey *rows, unsigned kind, zf_suggestion *name) {
    for (; rows->names; rows++) {
        if (rows->kinds && !(rows->kinds & 1 << kind))
            continue;
        if (zf_is_one_of(name->word, rows->names))
            return rows;
        zf_suggestion_offer_each(name, rows->names);
    }
    return NULL;
}

bool zf_subkey_set(const zf_subkey *row, const json_t *given, void *record, zf_error *error) {
    json_t *value = zf_rule_apply(&row->rule, given, error);
    if (!value)
        return false;
    zf_key_field_store(row->field, &row->rule, value, record);
    json_decref(value);
    return true;
}
