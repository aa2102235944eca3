#include "data/parquet/footer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"
#include "data/parquet/thrift.h"

/* The ids of the fields that are read. */
enum { FILE_SCHEMA = 2, FILE_ROWS, FILE_ROW_GROUPS, FILE_KEY_VALUES, FILE_ENCRYPTION = 8 };
enum { PAIR_KEY = 1, PAIR_VALUE };
enum { FIELD_TYPE = 1, FIELD_LENGTH, FIELD_REPETITION, FIELD_NAME, FIELD_CHILDREN };
enum { FIELD_CONVERTED_TYPE = 6, FIELD_LOGICAL_TYPE = 10, INTEGER_IS_SIGNED = 2 };
enum { GROUP_CHUNKS = 1, GROUP_ROWS = 3, CHUNK_FILE = 1, CHUNK_METADATA = 3 };
enum { CHUNK_CODEC = 4, CHUNK_VALUES, CHUNK_BYTES = 7, CHUNK_DATA = 9, CHUNK_DICTIONARY = 11 };

enum { REQUIRED, OPTIONAL, REPEATED };
enum { MAGIC_BYTES = 4, TAIL_BYTES = 8, MOST_FIELDS = 4 * ZF_MOST_COLUMNS };

/* The members of the union LogicalType. UNSIGNED is an INTEGER that is not signed. */
// clang-format off
typedef enum {
    NONE, STRING, MAP, LIST, ENUM, DECIMAL, DATE, TIME, TIMESTAMP, INTERVAL, INTEGER, UNKNOWN, JSON,
    BSON, UUID, FLOAT16, UNSIGNED = ZF_THRIFT_FIELDS,
} annotation;

/* What older writers said instead, by its ConvertedType. */
static const annotation CONVERTED[] = {
    STRING, MAP, MAP, LIST, ENUM, DECIMAL, DATE, TIME, TIME, TIMESTAMP, TIMESTAMP, UNSIGNED,
    UNSIGNED, UNSIGNED, UNSIGNED, INTEGER, INTEGER, INTEGER, INTEGER, JSON, BSON, INTERVAL,
};
// clang-format on

static const char *const REFUSED[UNSIGNED + 1] = {
    [DECIMAL] = "DECIMAL",   [DATE] = "DATE", [TIME] = "TIME", [TIMESTAMP] = "TIMESTAMP",
    [INTERVAL] = "INTERVAL", [BSON] = "BSON", [UUID] = "UUID",
};

static const struct {
    const char *name;
    int64_t bytes;
    zf_parquet_meaning meaning;
} TYPES[] = {
    [ZF_PARQUET_BOOLEAN] = {"BOOLEAN", 1, ZF_AS_BOOLEAN},
    [ZF_PARQUET_INT32] = {"INT32", 4, ZF_AS_SIGNED},
    [ZF_PARQUET_INT64] = {"INT64", 8, ZF_AS_SIGNED},
    [ZF_PARQUET_INT96] = {"INT96 TIMESTAMP", 12, ZF_AS_REFUSED},
    [ZF_PARQUET_FLOAT] = {"FLOAT", 4, ZF_AS_REAL},
    [ZF_PARQUET_DOUBLE] = {"DOUBLE", 8, ZF_AS_REAL},
    [ZF_PARQUET_BYTE_ARRAY] = {"BYTE_ARRAY", 0, ZF_AS_TEXT}, /* older writers did not mark text */
    [ZF_PARQUET_FIXED_LEN_BYTE_ARRAY] = {"FIXED_LEN_BYTE_ARRAY", 0, ZF_AS_REFUSED},
};

static annotation annotation_of(const zf_thrift_struct *element) {
    zf_thrift_struct logical = zf_thrift_open(&element->of[FIELD_LOGICAL_TYPE]);
    annotation found = (annotation)zf_thrift_choice(&logical);
    if (found == INTEGER && !zf_thrift_open(&logical.of[INTEGER]).of[INTEGER_IS_SIGNED].number)
        return UNSIGNED;
    const zf_thrift_field *converted = &element->of[FIELD_CONVERTED_TYPE];
    bool is_known = converted->type && (uint64_t)converted->number < ZF_COUNT(CONVERTED);
    return found == NONE && is_known ? CONVERTED[converted->number] : found;
}

/* A new string; NULL unless it is UTF-8. */
static json_t *text_of(const zf_thrift_field *field) {
    return json_stringn(field->bytes.left ? (const char *)field->bytes.at : "",
                        (size_t)field->bytes.left);
}

static bool describe_leaf(zf_parquet_field *leaf, const zf_thrift_struct *element,
                          zf_error *error) {
    int64_t type = element->of[FIELD_TYPE].number;
    if (!element->of[FIELD_TYPE].type || type < 0 || type >= ZF_COUNT(TYPES))
        return zf_fail_damaged(error, "a field has no type");
    annotation note = annotation_of(element);
    bool is_fixed = type == ZF_PARQUET_FIXED_LEN_BYTE_ARRAY;
    leaf->leaves = 1;
    leaf->type = (zf_parquet_type)type;
    leaf->value_bytes = is_fixed ? element->of[FIELD_LENGTH].number : TYPES[type].bytes;
    leaf->type_name = REFUSED[note] ? REFUSED[note] : TYPES[type].name;
    leaf->meaning = REFUSED[note] ? ZF_AS_REFUSED : TYPES[type].meaning;
    if (note == UNSIGNED && leaf->meaning == ZF_AS_SIGNED)
        leaf->meaning = ZF_AS_UNSIGNED;
    else if (note == JSON && leaf->meaning == ZF_AS_TEXT)
        leaf->meaning = ZF_AS_JSON;
    else if (note == FLOAT16 && leaf->value_bytes == 2)
        leaf->meaning = ZF_AS_REAL;
    return true;
}

/* Today a list is a group around a repeated group around the element. Older writers repeated the
 * element itself, and the format's rules tell the two apart in this way. */
static bool wraps_element(const zf_parquet_field *list, const zf_parquet_field *repeated) {
    char *tuple = zf_format("%s_tuple", list->name);
    bool wraps = repeated->child_count == 1 && !repeated->children[0].is_repeated &&
                 strcmp(repeated->name, "array") != 0 && strcmp(repeated->name, tuple) != 0;
    free(tuple);
    return wraps;
}

/* A map without values is a list of its keys. */
static void describe_group(zf_parquet_field *group, annotation note) {
    zf_parquet_field *child = group->children;
    if ((note != LIST && note != MAP) || group->child_count != 1 || !child->is_repeated)
        return;
    bool is_map = note == MAP && child->child_count == 2;
    group->meaning = is_map ? ZF_AS_MAP : ZF_AS_CHILD;
    if (is_map)
        child->meaning = ZF_AS_ENTRY;
    else if (wraps_element(group, child))
        child->meaning = ZF_AS_CHILD;
}

/* The schema's tree is written as a list, depth first. */
typedef struct {
    zf_thrift_field elements;
    int64_t unclaimed; /* that no group has counted among its children */
} schema;

static bool read_field(schema *list, zf_parquet_field *field, int depth, zf_error *error);

static bool read_children(schema *list, zf_parquet_field *group, int64_t count, int depth,
                          zf_error *error) {
    if (count < 0 || count > list->unclaimed)
        return zf_fail_damaged(error, "a group lacks fields");
    if (depth >= ZF_DEEPEST_WRITTEN)
        return zf_refuse(error, "the schema is " ZF_TOO_DEEP, ZF_DEEPEST_WRITTEN);
    list->unclaimed -= count;
    group->children = ZF_NEW(zf_parquet_field, count);
    group->child_count = count;
    for (zf_parquet_field *child = group->children; child < group->children + count; child++) {
        child->definition_level = group->definition_level;
        child->repetition_level = group->repetition_level;
        child->first_leaf = group->first_leaf + group->leaves;
        if (!read_field(list, child, depth + 1, error))
            return false;
        group->leaves += child->leaves;
    }
    return true;
}

static bool read_field(schema *list, zf_parquet_field *field, int depth, zf_error *error) {
    zf_thrift_struct element;
    json_t *name =
        zf_thrift_next(&list->elements, &element) ? text_of(&element.of[FIELD_NAME]) : NULL;
    if (!name)
        return zf_fail_damaged(error, "a field has no name");
    field->name = zf_copy_text(json_string_value(name));
    json_decref(name);
    int64_t children = element.of[FIELD_CHILDREN].number;
    if (depth == 0)
        return read_children(list, field, children, depth, error);
    field->is_repeated = element.of[FIELD_REPETITION].number == REPEATED;
    field->definition_level += element.of[FIELD_REPETITION].number != REQUIRED;
    field->repetition_level += field->is_repeated;
    if (children == 0)
        return describe_leaf(field, &element, error);
    if (!read_children(list, field, children, depth, error))
        return false;
    describe_group(field, annotation_of(&element));
    return true;
}

static bool read_schema(zf_parquet_footer *footer, zf_thrift_field elements, zf_error *error) {
    if (elements.number > MOST_FIELDS)
        return zf_refuse(error, "the schema has " ZF_OVER_LIMIT("%d fields"), MOST_FIELDS);
    schema list = {elements, zf_max(elements.number, 1) - 1};
    return read_field(&list, &footer->root, 0, error) &&
           (footer->root.child_count <= ZF_MOST_COLUMNS ||
            zf_refuse(error, "the table has " ZF_OVER_LIMIT("%d columns"), ZF_MOST_COLUMNS));
}

/* Some writers put 0 for the place of a dictionary that is not there. */
static bool read_chunk(const zf_thrift_struct *entry, zf_parquet_chunk *chunk, zf_error *error) {
    if (entry->of[CHUNK_FILE].bytes.left > 0)
        return zf_refuse(error, "it only points to other Parquet files; name those");
    zf_thrift_struct about = zf_thrift_open(&entry->of[CHUNK_METADATA]);
    int64_t data = about.of[CHUNK_DATA].number, dictionary = about.of[CHUNK_DICTIONARY].number;
    bool starts_with_dictionary = dictionary > 0 && (dictionary < data || data == 0);
    *chunk =
        (zf_parquet_chunk){starts_with_dictionary ? dictionary : data, about.of[CHUNK_BYTES].number,
                           about.of[CHUNK_VALUES].number, about.of[CHUNK_CODEC].number};
    return (about.of[CHUNK_DATA].type && chunk->start >= 0 && chunk->bytes >= 0 &&
            chunk->values >= 0) ||
           zf_fail_damaged(error, "a column has no place");
}

static bool read_groups(zf_parquet_footer *footer, zf_thrift_field groups, zf_error *error) {
    int64_t group_capacity = 0, chunk_capacity = 0, chunk_count = 0;
    for (zf_thrift_struct group, entry; zf_thrift_next(&groups, &group);) {
        int64_t rows = group.of[GROUP_ROWS].number, first_chunk = chunk_count;
        if (rows == 0)
            continue;
        while (zf_thrift_next(&group.of[GROUP_CHUNKS], &entry)) {
            ZF_GROW(footer->chunks, chunk_capacity, chunk_count + 1);
            if (!read_chunk(&entry, &footer->chunks[chunk_count++], error))
                return false;
        }
        if (rows < 0 || chunk_count - first_chunk != footer->root.leaves)
            return zf_fail_damaged(error, "a row group does not fit the schema");
        footer->rows = zf_add(footer->rows, rows);
        ZF_APPEND(footer->group_ends, footer->groups, group_capacity, footer->rows);
    }
    return true;
}

static void read_key_values(zf_parquet_footer *footer, zf_thrift_field pairs) {
    for (zf_thrift_struct pair;
         json_object_size(footer->metadata) < MOST_FIELDS && zf_thrift_next(&pairs, &pair);) {
        json_t *key = text_of(&pair.of[PAIR_KEY]);
        json_object_set_new(footer->metadata, json_string_value(key),
                            text_of(&pair.of[PAIR_VALUE]));
        json_decref(key);
    }
}

static bool refuse_encrypted(zf_error *error) {
    return zf_refuse(error, "the Parquet file is encrypted; save a plain copy");
}

static bool parse(zf_parquet_footer *footer, zf_cursor bytes, zf_error *error) {
    zf_thrift_struct file = zf_thrift_read(&bytes);
    if (bytes.is_broken)
        return zf_fail_damaged(error, "its footer cannot be read");
    if (file.of[FILE_ENCRYPTION].type)
        return refuse_encrypted(error);
    read_key_values(footer, file.of[FILE_KEY_VALUES]);
    int64_t rows = file.of[FILE_ROWS].number; /* which some writers leave 0 */
    return read_schema(footer, file.of[FILE_SCHEMA], error) &&
           read_groups(footer, file.of[FILE_ROW_GROUPS], error) &&
           ((file.of[FILE_ROW_GROUPS].type && (rows == 0 || rows == footer->rows)) ||
            zf_fail_damaged(error, "its row groups do not add up to its rows"));
}

bool zf_parquet_read_at(const zf_parquet_footer *footer, int64_t offset, void *bytes, int64_t count,
                        zf_error *error) {
    for (int64_t done = 0, got; done < count; done += got) {
        got =
            pread(footer->descriptor, (char *)bytes + done, (size_t)(count - done), offset + done);
        if (got <= 0)
            return zf_refuse(error, "cannot read: %s",
                             got < 0 ? strerror(errno) : "the file has shrunk");
    }
    return true;
}

/* A file ends with its footer, the footer's length and "PAR1". */
static bool find_footer(const zf_parquet_footer *footer, int64_t *size, zf_error *error) {
    uint8_t tail[TAIL_BYTES] = {0};
    int64_t room = footer->file_bytes - MAGIC_BYTES - TAIL_BYTES;
    if (room >= 0 &&
        !zf_parquet_read_at(footer, footer->file_bytes - TAIL_BYTES, tail, TAIL_BYTES, error))
        return false;
    zf_cursor cursor = {.at = tail, .left = TAIL_BYTES};
    *size = (int64_t)zf_cursor_number(&cursor, TAIL_BYTES - MAGIC_BYTES);
    if (memcmp(cursor.at, "PARE", MAGIC_BYTES) == 0)
        return refuse_encrypted(error);
    if (memcmp(cursor.at, "PAR1", MAGIC_BYTES) != 0)
        return zf_refuse(
            error, "it does not end as a Parquet file does (is it cut off?); get a fresh copy");
    return (*size <= room || zf_fail_damaged(error, "its footer is longer than itself")) &&
           zf_check_size("the footer", *size, ZF_LARGEST_FILE, error);
}

bool zf_parquet_footer_read(zf_parquet_footer *footer, int descriptor, zf_error *error) {
    *footer =
        (zf_parquet_footer){descriptor, lseek(descriptor, 0, SEEK_END), .metadata = json_object()};
    int64_t size;
    if (!find_footer(footer, &size, error))
        return false;
    uint8_t *bytes = ZF_NEW(uint8_t, size);
    bool read =
        zf_parquet_read_at(footer, footer->file_bytes - TAIL_BYTES - size, bytes, size, error) &&
        parse(footer, (zf_cursor){.at = bytes, .left = size}, error);
    free(bytes);
    return read;
}

static void free_field(zf_parquet_field *field) {
    for (int64_t i = 0; i < field->child_count; i++)
        free_field(&field->children[i]);
    free(field->children);
    free(field->name);
}

void zf_parquet_footer_free(zf_parquet_footer *footer) {
    free_field(&footer->root);
    free(footer->group_ends);
    free(footer->chunks);
    json_decref(footer->metadata);
    close(footer->descriptor);
}
