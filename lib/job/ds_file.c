#include "job/ds_file.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "job/ds_keys.h"

bool zf_ds_is_literal(const json_t *value) {
    return value && !json_is_null(value) && !zf_value_is(value, "auto");
}

json_t *zf_ds_value(const zf_ds_file *file, const char *key) {
    return json_object_get(file->values, key);
}

double zf_ds_real(const zf_ds_file *file, const char *key, double otherwise) {
    const json_t *value = zf_ds_value(file, key);
    return value ? json_number_value(value) : otherwise;
}

int64_t zf_ds_whole(const zf_ds_file *file, const char *key, int64_t otherwise) {
    const json_t *value = zf_ds_value(file, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

bool zf_ds_is_true(const zf_ds_file *file, const char *key) {
    return json_is_true(zf_ds_value(file, key));
}

zf_claim *zf_ds_offer(zf_ds_file *file, const char *key, const char *job_key, json_t *value,
                      zf_rank rank) {
    return zf_claims_add(file->claims, job_key, value, rank, zf_format("%s: %s", file->name, key));
}

void zf_ds_disregard(zf_ds_file *file, const char *key) {
    if (zf_ds_value(file, key))
        json_array_append_new(file->idle, json_string(key));
}

bool zf_ds_refuse(const zf_ds_file *file, const char *key, const char *problem, zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT, "%s: %s: %s", file->name, key, problem);
}

static const zf_ds_key *find_row(const zf_ds_key *rows, const char *name) {
    while (rows->names && !zf_is_one_of(name, rows->names))
        rows++;
    return rows->names ? rows : NULL;
}

/* "did you mean NAME?", or NULL if no key of the block is within `most_edits`. */
static char *suggest(const zf_ds_key *rows, const char *name, int64_t most_edits) {
    zf_suggestion suggestion = {.word = name};
    for (; rows->names; rows++)
        zf_suggestion_offer_each(&suggestion, rows->names);
    return suggestion.nearest && suggestion.distance <= most_edits
               ? zf_format("did you mean %s?", suggestion.nearest)
               : NULL;
}

static bool read_unknown(zf_ds_file *file, const zf_ds_key *block, const char *name,
                         const char *key, zf_error *error) {
    if (block->is_modelled && zf_ds_is_for_deepspeed(file))
        return true;
    bool is_strict = block->treatment == ZF_STRICT_BLOCK;
    char *question = suggest(block->keys, name, is_strict ? INT64_MAX : 2);
    if (is_strict)
        zf_error_set(error, ZF_BAD_INPUT, "%s: %s: unknown key; %s", file->name, key,
                     question ? question : "see zf-config(5)");
    else
        json_array_append_new(file->idle,
                              question ? json_sprintf("%s (%s)", key, question) : json_string(key));
    free(question);
    return !is_strict;
}

static bool is_harmless(const zf_ds_key *row, const json_t *value) {
    bool is_disabled = json_is_false(json_object_get(value, "enabled"));
    return row->harmless && zf_value_is(is_disabled ? json_false() : value, row->harmless);
}

static bool read_value(zf_ds_file *file, const zf_ds_key *row, const char *key, const json_t *given,
                       zf_error *error) {
    bool is_for_deepspeed = zf_ds_is_for_deepspeed(file);
    bool is_passed_over = !is_harmless(row, given) && !(is_for_deepspeed && row->is_modelled);
    bool matters = row->treatment == ZF_REFUSED || row->treatment == ZF_UNMODELLED;
    if (matters && is_passed_over && is_for_deepspeed)
        return json_array_append_new(file->unmodelled, json_string(key)) == 0;
    if (row->treatment == ZF_REFUSED && is_passed_over)
        return zf_fail(error, ZF_BAD_INPUT, "%s: %s: %s is not supported; %s", file->name, key,
                       zf_json_show(given).text, row->instead);
    const zf_rule *rule = row->job_key ? &zf_job_key_named(row->job_key)->rule : &row->rule;
    json_t *value = zf_rule_apply(rule, given, error);
    if (!value)
        return zf_fail_in(error, "%s: %s", file->name, key);
    json_object_set_new(file->values, key, value);
    if (row->job_key)
        zf_ds_offer(file, key, row->job_key, json_incref(value), ZF_FROM_CONFIG);
    if (row->treatment == ZF_NO_EFFECT && is_passed_over)
        zf_ds_disregard(file, key);
    return true;
}

static bool read_block(zf_ds_file *file, const zf_ds_key *block, const char *block_key,
                       json_t *object, zf_error *error) {
    if (!json_is_object(object))
        return zf_fail(error, ZF_BAD_INPUT, "%s: %s%sfound %s, expected keys with values",
                       file->name, block_key, *block_key ? ": " : "", zf_json_show(object).text);
    json_object_set(file->values, block_key, object);
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        if (!zf_ds_is_literal(value))
            continue;
        const zf_ds_key *row = find_row(block->keys, name);
        char *key = zf_format("%s%s%s", block_key, *block_key ? "." : "", name);
        bool read = !row        ? read_unknown(file, block, name, key, error)
                    : row->keys ? read_block(file, row, key, value, error)
                                : read_value(file, row, key, value, error);
        free(key);
        if (!read)
            return false;
    }
    return true;
}

/* Comes before the table, which would stumble over another optimizer's parameters instead. */
static bool check_optimizer_type(const zf_ds_file *file, zf_error *error) {
    const json_t *type = json_object_get(json_object_get(file->root, "optimizer"), "type");
    const char *name = json_string_value(type);
    if (!name || !zf_ds_is_literal(type) || strcasecmp(name, "Adam") == 0 ||
        strcasecmp(name, "AdamW") == 0)
        return true;
    return zf_fail(error, ZF_BAD_INPUT, "%s: optimizer.type: %s is not supported; use AdamW",
                   file->name, zf_json_show(type).text);
}

bool zf_ds_file_open(zf_ds_file *file, const char *path, json_t *parsed, zf_claims *claims,
                     zf_error *error) {
    static const zf_ds_key top = {.treatment = ZF_LOOSE_BLOCK, .keys = ZF_DS_KEYS};
    *file = (zf_ds_file){zf_path_shown(path), json_incref(parsed), json_object(),
                         json_array(),        json_array(),        claims};
    const json_t *zero = json_object_get(file->root, "zero_optimization");
    if (json_is_boolean(zero)) /* the old spelling of stages 0 and 1 */
        json_object_set_new(file->root, "zero_optimization",
                            json_pack("{s:i}", "stage", json_is_true(zero)));
    return (zf_ds_is_for_deepspeed(file) || check_optimizer_type(file, error)) &&
           read_block(file, &top, "", file->root, error);
}

void zf_ds_file_close(zf_ds_file *file) {
    json_decref(file->root);
    json_decref(file->values);
    json_decref(file->idle);
    json_decref(file->unmodelled);
}
