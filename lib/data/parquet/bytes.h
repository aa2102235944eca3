/* Bounds-checked reading of untrusted bytes. A read past the end gives zeros and marks the cursor
 * as broken, so a decoder checks once, when it has its value. */
#ifndef ZF_DATA_PARQUET_BYTES_H
#define ZF_DATA_PARQUET_BYTES_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "Parquet's numbers are copied as they are");

#define zf_fail_damaged(error, cause)                                                              \
    zf_refuse(error, "the Parquet file is damaged (%s); get a fresh copy", cause)

typedef struct {
    const uint8_t *at;
    int64_t left;
    bool is_broken;
} zf_cursor;

static inline void zf_cursor_break(zf_cursor *cursor) {
    cursor->left = 0;
    cursor->is_broken = true;
}

/* Passes over the next `count` bytes, and returns them. */
static inline zf_cursor zf_cursor_take(zf_cursor *cursor, int64_t count) {
    if (count < 0 || count > cursor->left)
        zf_cursor_break(cursor);
    if (cursor->is_broken || count == 0)
        return (zf_cursor){cursor->at, 0, cursor->is_broken};
    cursor->at += count;
    cursor->left -= count;
    return (zf_cursor){cursor->at - count, count, false};
}

/* An unsigned number of up to 8 bytes. */
static inline uint64_t zf_cursor_number(zf_cursor *cursor, int64_t bytes) {
    uint64_t number = 0;
    zf_cursor taken = zf_cursor_take(cursor, bytes);
    if (taken.left > 0)
        memcpy(&number, taken.at, (size_t)taken.left);
    return number;
}

/* The bytes that follow their own length, which has 4. */
static inline zf_cursor zf_cursor_counted(zf_cursor *cursor) {
    return zf_cursor_take(cursor, (int64_t)zf_cursor_number(cursor, 4));
}

/* Seven bits to a byte, the lowest first. */
static inline uint64_t zf_cursor_varint(zf_cursor *cursor) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = zf_cursor_number(cursor, 1);
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    zf_cursor_break(cursor);
    return 0;
}

/* A varint in which 0, 1, 2, 3 stand for 0, -1, 1, -2. */
static inline int64_t zf_cursor_zigzag(zf_cursor *cursor) {
    uint64_t number = zf_cursor_varint(cursor);
    return (int64_t)((number >> 1) ^ -(number & 1));
}

#endif
