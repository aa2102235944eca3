#include "data/store.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"

#define MAGIC "zftokens"

enum { VERSION = 2 };

/* An image is the pool, the places, a JSON description and this. It comes last, so that a file
 * that was cut off lacks it. */
typedef struct {
    int64_t pool_count, records, tokens, description_bytes;
    int64_t version;
    char magic[sizeof MAGIC - 1];
} trailer;

typedef struct zf_dataset_builder {
    zf_spool pool, index;
} builder;

zf_dataset *zf_dataset_begin(zf_spool spool) {
    zf_dataset *dataset = ZF_NEW(zf_dataset, 1);
    dataset->builder = ZF_NEW(builder, 1);
    *dataset->builder = (builder){spool, zf_spool_new(spool.folder, -1, spool.console)};
    return dataset;
}

static bool add_to_pool(zf_dataset *dataset, const int32_t *ids, int64_t count, zf_error *error) {
    dataset->pool_count += count;
    return zf_spool_add(&dataset->builder->pool, ids, count * (int64_t)sizeof *ids, error);
}

static bool add_record(zf_dataset *dataset, zf_index_entry entry, const int32_t *ids,
                       const int32_t *labels, zf_error *error) {
    entry.ids_at = dataset->pool_count;
    entry.has_labels = labels != NULL;
    dataset->count++;
    dataset->tokens += entry.length;
    return zf_spool_add(&dataset->builder->index, &entry, sizeof entry, error) &&
           add_to_pool(dataset, ids, entry.length, error) &&
           (!labels || add_to_pool(dataset, labels, entry.length, error));
}

bool zf_dataset_append(zf_dataset *dataset, const int32_t *ids, const int32_t *labels,
                       int64_t length, int32_t class_seen, zf_error *error) {
    zf_index_entry entry = {.length = length, .class_seen = class_seen};
    return add_record(dataset, entry, ids, labels, error);
}

bool zf_dataset_continue(zf_dataset *dataset, const int32_t *ids, const int32_t *labels,
                         int64_t length, zf_error *error) {
    zf_index_entry entry = {.length = length, .continues = true};
    return add_record(dataset, entry, ids, labels, error);
}

/* That a label such as -1 names no class shows only at the end, when its records have been added.
 * Their ids stay in the pool, where nothing points at them. */
static bool add_index(zf_dataset *dataset, zf_error *error) {
    zf_spool *pool = &dataset->builder->pool, *index = &dataset->builder->index;
    int64_t added = zf_spool_size(index) / (int64_t)sizeof(zf_index_entry);
    if (added == dataset->count)
        return zf_spool_add_spool(pool, index, error);
    const json_t *order = json_object_get(dataset->about, "class_order");
    zf_blob *blob = zf_spool_finish(index, error);
    bool copied = blob != NULL;
    for (int64_t i = 0; copied && i < added; i++) {
        const zf_index_entry *entry = (const zf_index_entry *)blob->data + i;
        if (!json_is_null(json_array_get(order, (size_t)entry->class_seen)))
            copied = zf_spool_add(pool, entry, sizeof *entry, error);
    }
    zf_blob_release(blob);
    return copied;
}

static bool add_ending(zf_dataset *dataset, const json_t *key, zf_error *error) {
    json_t *description = json_pack("{s:O?, s:O*, s:b}", "key", key, "about", dataset->about,
                                    "is_of_bytes", dataset->is_of_bytes);
    char *text = json_dumps(description, JSON_COMPACT);
    ZF_REQUIRE(text);
    trailer end = {dataset->pool_count,   dataset->count, dataset->tokens,
                   (int64_t)strlen(text), VERSION,        MAGIC};
    bool added = zf_spool_add(&dataset->builder->pool, text, end.description_bytes, error) &&
                 zf_spool_add(&dataset->builder->pool, &end, sizeof end, error);
    free(text);
    json_decref(description);
    return added;
}

static void point_into(zf_dataset *dataset, zf_blob *blob) {
    dataset->blob = blob;
    dataset->pool = (const int32_t *)blob->data;
    dataset->index = (const zf_index_entry *)(dataset->pool + dataset->pool_count);
}

static void discard_builder(zf_dataset *dataset) {
    if (!dataset->builder)
        return;
    zf_spool_free(&dataset->builder->pool);
    zf_spool_free(&dataset->builder->index);
    free(dataset->builder);
    dataset->builder = NULL;
}

bool zf_dataset_seal(zf_dataset *dataset, const json_t *key, zf_spool_location *location,
                     zf_error *error) {
    zf_spool *spool = &dataset->builder->pool;
    const int32_t alignment = 0;
    if (!add_to_pool(dataset, &alignment, dataset->pool_count % 2, error) ||
        !add_index(dataset, error) || !add_ending(dataset, key, error))
        return false;
    zf_blob *blob = zf_spool_finish(spool, error);
    if (!blob)
        return false;
    *location = spool->location;
    discard_builder(dataset);
    point_into(dataset, blob);
    return true;
}

/* NULL unless the trailer accounts for every byte of the image. */
static json_t *read_ending(const zf_blob *blob, trailer *end) {
    int64_t body_bytes = blob->size - (int64_t)sizeof *end;
    if (body_bytes < 0)
        return NULL;
    memcpy(end, blob->data + body_bytes, sizeof *end);
    if (memcmp(end->magic, MAGIC, sizeof end->magic) != 0 || end->version != VERSION ||
        end->pool_count % 2 != 0 || end->records < 1 || end->tokens < end->records ||
        end->pool_count < end->tokens || end->description_bytes < 0)
        return NULL;
    int64_t description_at = zf_add(zf_multiply(end->pool_count, sizeof(int32_t)),
                                    zf_multiply(end->records, sizeof(zf_index_entry)));
    if (zf_add(description_at, end->description_bytes) != body_bytes)
        return NULL;
    return json_loadb(blob->data + description_at, (size_t)end->description_bytes, JSON_ALLOW_NUL,
                      NULL);
}

zf_dataset *zf_dataset_of_blob(zf_blob *blob, const json_t *key) {
    trailer end;
    json_t *description = read_ending(blob, &end);
    zf_dataset *dataset = NULL;
    if (description && json_equal(json_object_get(description, "key"), key)) {
        dataset = ZF_NEW(zf_dataset, 1);
        *dataset = (zf_dataset){
            .count = end.records,
            .tokens = end.tokens,
            .about = json_incref(json_object_get(description, "about")),
            .is_of_bytes = zf_flag_at(description, "is_of_bytes"),
            .pool_count = end.pool_count,
        };
        point_into(dataset, blob);
    } else {
        zf_blob_release(blob);
    }
    json_decref(description);
    return dataset;
}

void zf_dataset_free(zf_dataset *dataset) {
    if (!dataset)
        return;
    discard_builder(dataset);
    zf_blob_release(dataset->blob);
    zf_blob_release(dataset->own_index);
    json_decref(dataset->about);
    free(dataset);
}
