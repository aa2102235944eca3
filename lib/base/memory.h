/* Bookkeeping allocations, which abort when memory is exhausted. A size that a file or a job
 * controls is checked first, or allocated by a function that returns an error. */
#ifndef ZF_BASE_MEMORY_H
#define ZF_BASE_MEMORY_H

#include <stddef.h>
#include <stdint.h>

#define ZF_COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))

/* Makes running out of memory exit with status 1 instead of aborting. It covers Jansson's
 * allocations too, whose failure would look like a missing value. */
void zf_exit_when_memory_ends(void);

/* For a tool that builds and frees many graphs. Otherwise half its time goes to the faults of pages
 * that the heap has just given back. */
void zf_keep_freed_memory(void);

/* Zeroed room for `count` items. Never NULL. */
void *zf_calloc(int64_t count, size_t item_bytes) __attribute__((returns_nonnull));
#define ZF_NEW(type, count) ((type *)zf_calloc(count, sizeof(type)))

/* Makes `items` hold at least `needed` items, growing geometrically, and returns its address. */
void *zf_grow(void *items, int64_t *capacity, int64_t needed, size_t item_bytes)
    __attribute__((returns_nonnull));

/* The same in place, and to add one item. Both evaluate their arguments more than once. */
#define ZF_GROW(items, capacity, needed)                                                           \
    ((items) = zf_grow(items, &(capacity), needed, sizeof *(items)))
#define ZF_APPEND(items, count, capacity, ...)                                                     \
    (ZF_GROW(items, capacity, (count) + 1), (items)[(count)++] = (__VA_ARGS__))

#endif
