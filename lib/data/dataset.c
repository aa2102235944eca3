#include "data/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "data/store.h"

int64_t zf_dataset_records(const zf_dataset *dataset) {
    return dataset->count;
}

int64_t zf_dataset_tokens(const zf_dataset *dataset) {
    return dataset->tokens;
}

zf_record zf_dataset_record(const zf_dataset *dataset, int64_t number) {
    ZF_REQUIRE(number >= 0 && number < dataset->count);
    zf_index_entry entry = dataset->index[number];
    int64_t labels_at = entry.ids_at + (entry.has_labels ? entry.length : 0);
    ZF_REQUIRE(entry.ids_at >= 0 && entry.length > 0 &&
               labels_at + entry.length <= dataset->pool_count);
    const int32_t *pool = dataset->pool;
    const json_t *order = json_object_get(dataset->about, "class_order");
    json_int_t class_index = json_integer_value(json_array_get(order, (size_t)entry.class_seen));
    return (zf_record){pool + entry.ids_at, pool + labels_at, entry.length, (int32_t)class_index};
}

void zf_dataset_unload(const zf_dataset *dataset, int64_t first, int64_t next) {
    zf_blob_unload(dataset->blob, zf_dataset_record(dataset, first).ids,
                   zf_dataset_record(dataset, next).ids);
    zf_blob_unload(dataset->own_index ? dataset->own_index : dataset->blob, dataset->index + first,
                   dataset->index + next);
}

const json_t *zf_dataset_classes(const zf_dataset *dataset) {
    return json_object_get(dataset->about, "classes");
}

const char *zf_dataset_date(const zf_dataset *dataset) {
    return json_string_value(json_object_get(dataset->about, "date"));
}

zf_completion_form zf_dataset_completion_form(const zf_dataset *dataset) {
    const json_t *form = json_object_get(dataset->about, "completion_form");
    return (zf_completion_form)json_integer_value(form);
}

void zf_dataset_renumber(zf_dataset *dataset, const json_t *classes) {
    const json_t *own = zf_dataset_classes(dataset);
    const json_t *order = json_object_get(dataset->about, "class_order");
    for (size_t seen = 0; seen < json_array_size(order); seen++) {
        json_t *index = json_array_get(order, seen);
        const json_t *name = json_array_get(own, (size_t)json_integer_value(index));
        for (size_t i = 0; i < json_array_size(classes); i++)
            if (json_equal(name, json_array_get(classes, i)))
                json_integer_set(index, (json_int_t)i);
    }
    json_object_set_new(dataset->about, "classes", json_deep_copy(classes));
}

const json_t *zf_dataset_label_names(const zf_dataset *dataset) {
    return json_object_get(dataset->about, "label_names");
}

/* Holding out the last records, to evaluate on */

/* Another dataset of the same records. */
static zf_dataset *view_of(const zf_dataset *dataset) {
    zf_dataset *view = ZF_NEW(zf_dataset, 1);
    *view = *dataset;
    json_incref(view->about);
    view->blob->users++;
    if (view->own_index)
        view->own_index->users++;
    return view;
}

static void set_index(zf_dataset *dataset, const zf_index_entry *index, int64_t count) {
    dataset->index = index;
    dataset->count = count;
    dataset->tokens = 0;
    for (int64_t i = 0; i < count; i++)
        dataset->tokens += index[i].length;
}

/* Holds out the records from `kept` on. */
static zf_dataset *split_at(zf_dataset *dataset, int64_t kept) {
    zf_dataset *held = view_of(dataset);
    set_index(held, dataset->index + kept, dataset->count - kept);
    dataset->count = kept;
    dataset->tokens -= held->tokens;
    return held;
}

/* A conversation's later parts repeat its earlier ones, so they are no test of training on those.
 * Moves a split to the start of the conversation that it would cut; or, in the first, to its end.
 * Returns 0 if there is only one. */
static int64_t between_conversations(const zf_dataset *dataset, int64_t kept) {
    int64_t start = kept, end = kept;
    while (start > 0 && dataset->index[start].continues)
        start--;
    if (start > 0)
        return start;
    while (end < dataset->count && dataset->index[end].continues)
        end++;
    return end < dataset->count ? end : 0;
}

typedef struct {
    int64_t records, held, met;
} class_quota;

/* Each class gives its share, rounded down. The classes that this short-changes most then give one
 * more, until `wanted` are held. Every class keeps a record. Returns how many are held. */
static int64_t apportion(class_quota *quotas, int64_t count, double fraction, int64_t wanted) {
    int64_t held = 0;
    for (class_quota *quota = quotas; quota < quotas + count; quota++) {
        quota->held =
            zf_min((int64_t)(fraction * (double)quota->records), zf_max(quota->records - 1, 0));
        held += quota->held;
    }
    for (; held < wanted; held++) {
        class_quota *next = NULL;
        double most_owed = 0;
        for (class_quota *quota = quotas; quota < quotas + count; quota++) {
            double owed = fraction * (double)quota->records - (double)quota->held;
            if (quota->held + 1 < quota->records && owed > most_owed) {
                next = quota;
                most_owed = owed;
            }
        }
        if (!next)
            break;
        next->held++;
    }
    return held;
}

/* Puts the held records after all the others. Both keep their order. */
static bool move_to_end(zf_dataset *dataset, class_quota *quotas, zf_error *error) {
    zf_spool kept = zf_spool_new(NULL, -1, NULL), held = zf_spool_new(NULL, -1, NULL);
    bool moved = true;
    for (int64_t i = 0; moved && i < dataset->count; i++) {
        class_quota *quota = &quotas[zf_dataset_record(dataset, i).class_index];
        moved = zf_spool_add(quota->met++ < quota->records - quota->held ? &kept : &held,
                             &dataset->index[i], sizeof(zf_index_entry), error);
    }
    zf_blob *blob =
        moved && zf_spool_add_spool(&kept, &held, error) ? zf_spool_finish(&kept, error) : NULL;
    zf_spool_free(&kept);
    zf_spool_free(&held);
    if (!blob)
        return false;
    zf_blob_release(dataset->own_index);
    dataset->own_index = blob;
    dataset->index = (const zf_index_entry *)blob->data;
    return true;
}

/* The last records of a file that is sorted by label would be all of one class. */
static zf_dataset *hold_out_by_class(zf_dataset *dataset, double fraction, int64_t wanted,
                                     zf_error *error) {
    int64_t count = (int64_t)json_array_size(zf_dataset_classes(dataset));
    class_quota *quotas = ZF_NEW(class_quota, count);
    for (int64_t i = 0; i < dataset->count; i++)
        quotas[zf_dataset_record(dataset, i).class_index].records++;
    int64_t held = apportion(quotas, count, fraction, wanted);
    bool moved = held > 0 ? move_to_end(dataset, quotas, error)
                          : zf_fail(error, ZF_BAD_INPUT,
                                    "no class has a second record to hold out; give more data");
    free(quotas);
    return moved ? split_at(dataset, dataset->count - held) : NULL;
}

zf_dataset *zf_dataset_hold_out(zf_dataset *dataset, double fraction, zf_error *error) {
    if (!(fraction > 0 && fraction < 1)) {
        zf_error_set(error, ZF_BAD_INPUT,
                     "the fraction to hold out must be above 0 and below 1, found %g", fraction);
        return NULL;
    }
    int64_t wanted = zf_max(1, llround(fraction * (double)dataset->count));
    if (zf_dataset_classes(dataset))
        return hold_out_by_class(dataset, fraction, wanted, error);
    int64_t kept = dataset->count - wanted;
    if (kept > 0)
        kept = between_conversations(dataset, kept);
    if (kept > 0)
        return split_at(dataset, kept);
    zf_error_set(error, ZF_BAD_INPUT,
                 "holding out %g of %" PRId64 " record(s) leaves none to train on; give more "
                 "data, a smaller fraction or a shorter seq_len",
                 fraction, dataset->count);
    return NULL;
}
