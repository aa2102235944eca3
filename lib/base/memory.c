#include "base/memory.h"

#include <jansson.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/integers.h"

static bool is_tool;

static void *checked(void *memory) {
    if (!memory) {
        fputs("zf: out of memory\n", stderr);
        if (is_tool)
            _exit(ZF_FAILED);
        abort();
    }
    return memory;
}

static void *allocate_json(size_t bytes) {
    return checked(malloc(bytes));
}

void zf_exit_when_memory_ends(void) {
    is_tool = true;
    json_set_alloc_funcs(allocate_json, free);
}

void zf_keep_freed_memory(void) {
    enum { KEPT_BYTES = 16 << 20 };
    mallopt(M_MMAP_THRESHOLD, KEPT_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

void *zf_calloc(int64_t count, size_t item_bytes) {
    return checked(calloc((size_t)zf_max(count, 1), item_bytes));
}

void *zf_grow(void *items, int64_t *capacity, int64_t needed, size_t item_bytes) {
    if (items && needed <= *capacity)
        return items;
    *capacity = zf_max(zf_max(needed, 16), zf_multiply(*capacity, 2));
    return checked(reallocarray(items, (size_t)*capacity, item_bytes));
}
