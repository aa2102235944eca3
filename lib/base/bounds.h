/* How large and how deep input may be, where several readers share a limit. zf-limits(7) lists
 * them all. */
#ifndef ZF_BASE_BOUNDS_H
#define ZF_BASE_BOUNDS_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"

enum {
    ZF_LARGEST_SMALL_FILE = 1 << 20,   /* prices, a chat template */
    ZF_LARGEST_WRITTEN_FILE = 8 << 20, /* YAML and Hjson */
    ZF_LARGEST_DOCUMENT = 32 << 20,    /* JSON */
    ZF_LARGEST_FILE = 96 << 20,        /* what grows with a vocabulary, a model or a cluster */
    ZF_LONGEST_RECORD = 64 << 20,      /* of a stream of JSON values */
    ZF_LONGEST_UNBROKEN = 16 << 20,    /* a row of a table, or text with no end of a word */
    ZF_MOST_VALUES = 8000000,          /* in one JSON value, or one record */
    ZF_DEEPEST_WRITTEN = 64,
    ZF_LONGEST_NAME = 255, /* of a node or a card */
};

/* The end of a refusal: "found " ZF_OVER_LIMIT("%d nodes"). */
#define ZF_OVER_LIMIT(limit) "over the limit of " limit " in zf-limits(7)"
#define ZF_TOO_DEEP "nested too deeply, " ZF_OVER_LIMIT("%d levels")

/* Fails with "WHAT is over the limit of N MiB" unless `bytes` is within it. */
static inline bool zf_check_size(const char *what, int64_t bytes, int64_t most_bytes,
                                 zf_error *error) {
    return bytes <= most_bytes ||
           zf_refuse(error, "%s is " ZF_OVER_LIMIT("%d MiB"), what, (int)(most_bytes >> 20));
}

/* A compressed file may be of any length, but not a small one that keeps a reader busy for days. */
static inline bool zf_check_expansion(int64_t unpacked_bytes, int64_t packed_bytes,
                                      zf_error *error) {
    enum { FREE_GIB = 2, MOST_TIMES = 2000 };
    return (unpacked_bytes - ((int64_t)FREE_GIB << 30)) / MOST_TIMES <= packed_bytes ||
           zf_refuse(error, "unpacked, the file is " ZF_OVER_LIMIT("%d GiB and %d times its size"),
                     FREE_GIB, MOST_TIMES);
}

static inline bool zf_check_name(const char *key, const char *name, zf_error *error) {
    return strlen(name) <= ZF_LONGEST_NAME ||
           zf_refuse(error, "%s: the name is " ZF_OVER_LIMIT("%d bytes"), key, ZF_LONGEST_NAME);
}

#endif
