/* A growing list of token ids. Zeroed, it is empty; its owner frees `items`. */
#ifndef ZF_DATA_IDS_H
#define ZF_DATA_IDS_H

#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

typedef struct {
    int32_t *items;
    int64_t count, capacity;
} zf_ids;

static inline void zf_ids_add(zf_ids *ids, int32_t id) {
    if (ids->count == ids->capacity)
        ZF_GROW(ids->items, ids->capacity, ids->count + 1);
    ids->items[ids->count++] = id;
}

static inline void zf_ids_add_all(zf_ids *ids, const zf_ids *more) {
    for (int64_t i = 0; i < more->count; i++)
        zf_ids_add(ids, more->items[i]);
}

static inline bool zf_ids_have_at(const zf_ids *ids, int64_t at, const zf_ids *part) {
    return part->count > 0 && at >= 0 && at + part->count <= ids->count &&
           memcmp(ids->items + at, part->items, (size_t)part->count * sizeof *part->items) == 0;
}

/* Removes the copies of `part` that follow the first `from` ids. */
static inline void zf_ids_remove_copies(zf_ids *ids, int64_t from, const zf_ids *part) {
    int64_t to = from;
    while (zf_ids_have_at(ids, to, part))
        to += part->count;
    if (to > from)
        memmove(ids->items + from, ids->items + to, (size_t)(ids->count - to) * sizeof *ids->items);
    ids->count -= to - from;
}

#endif
