#include "data/tokenizer/table.h"

#include <stdlib.h>

#include "base/integers.h"

enum { LONGEST_INLINE_KEY = 16 };

/* Open addressing over a power of two of slots, at most three quarters full. Most keys fit in
 * `words`, so a look-up reads one cache line. For a longer key, `words` holds a hash and its
 * offset. */
typedef struct zf_span_slot {
    uint64_t words[2];
    int64_t key_size; /* 0 marks a free slot */
    int64_t value;
} slot;

static uint64_t load(const char *data, size_t bytes) {
    uint64_t word = 0;
    memcpy(&word, data, bytes);
    return word;
}

static uint64_t mix(uint64_t word) {
    word *= 0x9e3779b97f4a7c15U;
    return word ^ word >> 32;
}

/* The loads may overlap: with the size, they still tell every short key from every other. */
static slot slot_for(zf_span key) {
    const char *start = key.data, *end = key.data + key.size;
    slot made = {.key_size = key.size};
    if (key.size > LONGEST_INLINE_KEY) {
        for (; end - start > 8; start += 8)
            made.words[0] = mix(made.words[0] ^ load(start, 8));
        made.words[0] ^= load(end - 8, 8);
    } else if (key.size >= 8) {
        made.words[0] = load(start, 8);
        made.words[1] = load(end - 8, 8);
    } else if (key.size >= 4) {
        made.words[0] = load(start, 4);
        made.words[1] = load(end - 4, 4);
    } else if (key.size > 0) {
        made.words[0] = load(start, 1) ^ load(end - 1, 1) << 8;
        made.words[1] = load(start + key.size / 2, 1);
    }
    return made;
}

static uint64_t hash(const slot *item) {
    uint64_t second = item->key_size > LONGEST_INLINE_KEY ? 0 : item->words[1];
    return mix(mix(mix(item->words[0]) + (uint64_t)item->key_size) ^ second);
}

static slot *slot_at(const zf_span_table *table, uint64_t at) {
    return &table->slots[at & (uint64_t)(table->capacity - 1)];
}

/* The slot that holds the key, or the free one where it belongs. */
static slot *find(const zf_span_table *table, zf_span key) {
    slot sought = slot_for(key);
    for (uint64_t at = hash(&sought);; at++) {
        slot *here = slot_at(table, at);
        if (here->key_size == 0)
            return here;
        if (here->key_size == key.size && here->words[0] == sought.words[0] &&
            (key.size <= LONGEST_INLINE_KEY
                 ? here->words[1] == sought.words[1]
                 : memcmp(table->keys.data + here->words[1], key.data, (size_t)key.size) == 0))
            return here;
    }
}

static void enlarge(zf_span_table *table) {
    slot *old = table->slots;
    int64_t old_capacity = table->capacity;
    table->capacity = zf_max(64, 2 * old_capacity);
    table->slots = ZF_NEW(slot, table->capacity);
    for (int64_t i = 0; i < old_capacity; i++) {
        if (old[i].key_size == 0)
            continue;
        uint64_t at = hash(&old[i]);
        while (slot_at(table, at)->key_size > 0)
            at++;
        *slot_at(table, at) = old[i];
    }
    free(old);
}

const int64_t *zf_span_table_get(const zf_span_table *table, zf_span key) {
    if (table->count == 0)
        return NULL;
    const slot *found = find(table, key);
    return found->key_size > 0 ? &found->value : NULL;
}

void zf_span_table_put(zf_span_table *table, zf_span key, int64_t value) {
    ZF_REQUIRE(key.size > 0);
    if (4 * table->count >= 3 * table->capacity)
        enlarge(table);
    slot *found = find(table, key);
    if (found->key_size == 0) {
        *found = slot_for(key);
        table->count++;
        if (key.size > LONGEST_INLINE_KEY) {
            found->words[1] = (uint64_t)table->keys.size;
            zf_span_append(&table->keys, key);
        }
    }
    found->value = value;
}

void zf_span_table_free(zf_span_table *table) {
    free(table->slots);
    free(table->keys.data);
}
