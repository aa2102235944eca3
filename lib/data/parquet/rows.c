/* Puts a row's nested value together from the entries of its leaves, as the Dremel paper has it.
 * The first leaf below a field tells whether the field is there, and whether a list goes on. */
#include "data/parquet.h"

#include <stdlib.h>

#include "base/bounds.h"
#include "base/dtype.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/memory.h"
#include "data/parquet/pages.h"

typedef struct {
    int64_t row;    /* the next */
    int64_t groups; /* that have been started */
} column_place;

struct zf_parquet {
    zf_page_source source;
    json_t *names;
    zf_leaf *leaves;
    column_place *places;
    int64_t row, row_bytes, row_values; /* what the row at hand has given so far */
};

static json_t *integer_of(zf_cursor bytes, bool is_signed) {
    bool is_short = bytes.left == sizeof(int32_t);
    uint64_t bits = zf_cursor_number(&bytes, bytes.left);
    if (is_signed)
        return json_integer(is_short ? (int32_t)bits : (int64_t)bits);
    return bits > INT64_MAX ? json_real((double)bits) : json_integer((int64_t)bits);
}

static json_t *real_of(zf_cursor bytes) {
    union {
        uint16_t half;
        float single;
        double full;
    } real;
    float widened;
    memcpy(&real, bytes.at, (size_t)bytes.left);
    if (bytes.left == sizeof real.half) {
        zf_to_floats(&widened, &real.half, ZF_FP16, 1);
        return zf_json_number(widened);
    }
    return zf_json_number(bytes.left == sizeof real.single ? real.single : real.full);
}

static json_t *text_of(zf_cursor bytes, bool holds_json, zf_error *error) {
    const char *text = (const char *)bytes.at;
    json_t *value = holds_json
                        ? zf_json_parse(text, bytes.left, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                        : json_stringn(text, (size_t)bytes.left);
    if (!value)
        zf_refuse(error, "found a BYTE_ARRAY that is not %s",
                  holds_json ? "JSON, as the schema says" : "UTF-8 text");
    return value;
}

static bool count_bytes(zf_parquet *self, int64_t bytes, zf_error *error) {
    self->row_bytes += bytes;
    return zf_check_size("the record", self->row_bytes, ZF_LONGEST_RECORD, error) &&
           zf_count_unpacked(&self->source, bytes, error);
}

static json_t *take_value(zf_parquet *self, zf_leaf *leaf, zf_error *error) {
    zf_parquet_meaning meaning = leaf->field->meaning;
    if (meaning == ZF_AS_REFUSED) {
        zf_refuse(error, "the type %s is not supported; cast it to a string",
                  leaf->field->type_name);
        return NULL;
    }
    zf_cursor bytes = zf_values_next(&leaf->values);
    if (bytes.is_broken || (leaf->field->value_bytes && bytes.left != leaf->field->value_bytes)) {
        zf_fail_damaged(error, "a page's values cannot be read");
        return NULL;
    }
    if (!count_bytes(self, bytes.left, error))
        return NULL;
    if (meaning == ZF_AS_TEXT || meaning == ZF_AS_JSON)
        return text_of(bytes, meaning == ZF_AS_JSON, error);
    if (meaning == ZF_AS_BOOLEAN)
        return json_boolean(*bytes.at);
    return meaning == ZF_AS_REAL ? real_of(bytes) : integer_of(bytes, meaning == ZF_AS_SIGNED);
}

/* All leaves of a column must agree on which fields are present and where lists end. */
static bool check_entry(const zf_leaf *leaf, int repetition, int definition, zf_error *error) {
    return (leaf->has_entry && leaf->repetition == repetition && leaf->definition == definition) ||
           zf_fail_damaged(error, "a column's values do not make up its rows");
}

/* A field that is null, or a list that is empty, has one entry in each of its leaves. */
static bool pass_absent(zf_parquet *self, const zf_parquet_field *field, int repetition,
                        zf_error *error) {
    zf_leaf *first = &self->leaves[field->first_leaf];
    for (zf_leaf *leaf = first; leaf < first + field->leaves; leaf++)
        if (!check_entry(leaf, repetition, field->definition_level - 1, error) ||
            !zf_leaf_advance(leaf, error))
            return false;
    return true;
}

static json_t *discard(json_t *value) {
    json_decref(value);
    return NULL;
}

static json_t *read_leaf(zf_parquet *self, const zf_parquet_field *field, int repetition,
                         zf_error *error) {
    zf_leaf *leaf = &self->leaves[field->first_leaf];
    json_t *value = check_entry(leaf, repetition, field->definition_level, error)
                        ? take_value(self, leaf, error)
                        : NULL;
    return value && zf_leaf_advance(leaf, error) ? value : discard(value);
}

/* `repetition` is the level that the first entry of each of the field's leaves must have. */
static json_t *read_field(zf_parquet *self, const zf_parquet_field *field, int repetition,
                          zf_error *error);

/* The file has a member's name once, but each struct gets a copy. */
static json_t *read_members(zf_parquet *self, const zf_parquet_field *group, int repetition,
                            zf_error *error) {
    bool is_entry = group->meaning == ZF_AS_ENTRY;
    json_t *members = is_entry ? json_array() : json_object();
    for (int64_t i = 0; i < group->child_count; i++) {
        json_t *member = read_field(self, &group->children[i], repetition, error);
        if (!member)
            return discard(members);
        const char *name = group->children[i].name;
        if (is_entry) {
            json_array_append_new(members, member);
        } else if (!json_is_null(member)) {
            json_object_set_new_nocheck(members, name, member);
            if (!count_bytes(self, (int64_t)strlen(name), error))
                return discard(members);
        }
    }
    return members;
}

/* A key that is no text is spelt as JSON, as Python's json module does it. Its escapes double with
 * each map that is the key of another. Releases `entries`. */
static json_t *map_of(zf_parquet *self, json_t *entries, zf_error *error) {
    json_t *map = entries ? json_object() : NULL;
    for (size_t i = 0; map && i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *key = json_array_get(entry, 0);
        char *spelt = json_is_string(key) ? NULL : json_dumps(key, JSON_ENCODE_ANY);
        json_object_setn_nocheck(map, spelt ? spelt : json_string_value(key),
                                 spelt ? strlen(spelt) : json_string_length(key),
                                 json_array_get(entry, 1));
        if (spelt && !count_bytes(self, (int64_t)strlen(spelt), error))
            map = discard(map);
        free(spelt);
    }
    json_decref(entries);
    return map;
}

static bool count_value(zf_parquet *self, zf_error *error) {
    return ++self->row_values <= ZF_MOST_VALUES ||
           zf_refuse(error, "the record has " ZF_OVER_LIMIT("%d values"), ZF_MOST_VALUES);
}

/* Reads a field that is there, or one member of a repeated field. */
static json_t *read_one(zf_parquet *self, const zf_parquet_field *field, int repetition,
                        zf_error *error) {
    if (field->meaning != ZF_AS_CHILD && !count_value(self, error))
        return NULL;
    switch (field->meaning) {
    case ZF_AS_STRUCT:
    case ZF_AS_ENTRY:
        return read_members(self, field, repetition, error);
    case ZF_AS_CHILD:
        return read_field(self, field->children, repetition, error);
    case ZF_AS_MAP:
        return map_of(self, read_field(self, field->children, repetition, error), error);
    default:
        return read_leaf(self, field, repetition, error);
    }
}

static json_t *read_field(zf_parquet *self, const zf_parquet_field *field, int repetition,
                          zf_error *error) {
    const zf_leaf *first = &self->leaves[field->first_leaf];
    bool is_absent = first->definition < field->definition_level;
    if ((is_absent || field->is_repeated) && !count_value(self, error))
        return NULL;
    if (is_absent) {
        if (!pass_absent(self, field, repetition, error))
            return NULL;
        return field->is_repeated ? json_array() : json_null();
    }
    if (!field->is_repeated)
        return read_one(self, field, repetition, error);
    json_t *list = json_array();
    do {
        json_t *member = read_one(self, field, repetition, error);
        if (!member)
            return discard(list);
        json_array_append_new(list, member);
        repetition = field->repetition_level;
    } while (first->repetition == repetition);
    return list;
}

static bool start_group(zf_parquet *self, const zf_parquet_field *field, int64_t group,
                        zf_error *error) {
    if (field->child_count == 0)
        return zf_leaf_start(&self->leaves[field->first_leaf], &self->source, field, group, error);
    for (int64_t i = 0; i < field->child_count; i++)
        if (!start_group(self, &field->children[i], group, error))
            return false;
    return true;
}

static bool check_used_up(const zf_parquet *self, const zf_parquet_field *column, zf_error *error) {
    for (int64_t i = 0; i < column->leaves; i++)
        if (self->leaves[column->first_leaf + i].has_entry)
            return zf_fail_damaged(error, "a column has more rows than its group");
    return true;
}

static json_t *read_next(zf_parquet *self, const zf_parquet_field *column, column_place *place,
                         zf_error *error) {
    const int64_t *ends = self->source.footer.group_ends;
    if (self->row != place->row)
        self->row_bytes = self->row_values = 0;
    self->row = place->row;
    bool is_at_start = place->groups == 0 || place->row == ends[place->groups - 1];
    if (is_at_start && !start_group(self, column, place->groups++, error))
        return NULL;
    json_t *value = read_field(self, column, 0, error);
    bool is_at_end = ++place->row == ends[place->groups - 1];
    return value && is_at_end && !check_used_up(self, column, error) ? discard(value) : value;
}

json_t *zf_parquet_value(zf_parquet *self, int64_t column, int64_t row, zf_error *error) {
    const zf_parquet_field *field = &self->source.footer.root.children[column];
    column_place *place = &self->places[column];
    ZF_REQUIRE(row >= place->row && row < self->source.footer.rows);
    json_t *value;
    while ((value = read_next(self, field, place, error)) && place->row <= row)
        json_decref(value);
    if (!value)
        zf_error_prefix(error, "%s", field->name);
    return value;
}

zf_parquet *zf_parquet_open(int descriptor, zf_error *error) {
    zf_parquet *self = ZF_NEW(zf_parquet, 1);
    if (!zf_parquet_footer_read(&self->source.footer, descriptor, error)) {
        zf_parquet_close(self);
        return NULL;
    }
    const zf_parquet_field *root = &self->source.footer.root;
    self->leaves = ZF_NEW(zf_leaf, root->leaves);
    self->places = ZF_NEW(column_place, root->child_count);
    self->names = json_array();
    for (int64_t i = 0; i < root->child_count; i++)
        zf_add_text(self->names, root->children[i].name);
    return self;
}

void zf_parquet_close(zf_parquet *self) {
    if (!self)
        return;
    for (int64_t i = 0; self->leaves && i < self->source.footer.root.leaves; i++)
        zf_leaf_free(&self->leaves[i]);
    zf_parquet_footer_free(&self->source.footer);
    free(self->source.packed.bytes);
    free(self->leaves);
    free(self->places);
    json_decref(self->names);
    free(self);
}

int64_t zf_parquet_rows(const zf_parquet *self) {
    return self->source.footer.rows;
}

json_t *zf_parquet_names(const zf_parquet *self) {
    return self->names;
}

const json_t *zf_parquet_metadata(const zf_parquet *self) {
    return self->source.footer.metadata;
}
