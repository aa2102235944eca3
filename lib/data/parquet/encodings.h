/* The ways in which a page holds its levels and its values. Each is decoded an item at a time, so a
 * long run takes no memory. */
#ifndef ZF_DATA_PARQUET_ENCODINGS_H
#define ZF_DATA_PARQUET_ENCODINGS_H

#include "data/parquet/footer.h"

typedef enum {
    ZF_PLAIN,
    ZF_PLAIN_DICTIONARY = 2,
    ZF_RLE,
    ZF_BIT_PACKED,
    ZF_DELTA_BINARY_PACKED,
    ZF_DELTA_LENGTH_BYTE_ARRAY,
    ZF_DELTA_BYTE_ARRAY,
    ZF_RLE_DICTIONARY,
    ZF_BYTE_STREAM_SPLIT,
} zf_parquet_encoding;

/* Numbers of `width` bits with no gaps, the lowest bit first. */
typedef struct {
    zf_cursor bytes;
    int64_t width, next;
} zf_packed_bits;

/* Runs that are either one number repeated, or packed numbers. */
typedef struct {
    zf_cursor input;
    int64_t left; /* in this run */
    bool is_packed;
    uint64_t repeated;
    zf_packed_bits bits;
} zf_rle;

zf_rle zf_rle_start(zf_cursor input, int64_t width);

/* Past the end, or at damage, `input` breaks. */
uint64_t zf_rle_next(zf_rle *rle);

/* Differences from the number before, in blocks of miniblocks that each have a width. */
typedef struct {
    zf_cursor input, widths; /* of the block's miniblocks that are still to come */
    int64_t miniblocks, miniblock_length;
    int64_t count, given;
    uint64_t last, least_delta;
    zf_packed_bits bits;
} zf_deltas;

/* Where each value of a dictionary page starts; then where the last one ends. */
typedef struct {
    const uint8_t *page;
    const uint32_t *starts;
    int64_t count;
} zf_dictionary;

/* Zeroed, it may be started. `text` is its owner's to free. */
typedef struct {
    const zf_parquet_field *leaf;
    int64_t encoding;
    zf_cursor input;
    int64_t given;
    const zf_dictionary *dictionary;
    zf_rle runs;
    zf_deltas numbers, prefixes;
    uint64_t number; /* holds a value that is not in the page as it is */
    uint8_t *text;   /* likewise */
    int64_t text_bytes, text_capacity;
} zf_values;

/* Starts on a page of at most `most` values. False if the leaf's type has no such encoding.
 */
bool zf_values_start(zf_values *values, const zf_parquet_field *leaf, int64_t encoding,
                     zf_cursor input, int64_t most, const zf_dictionary *dictionary);

/* The next value's bytes, which last until the next call; broken at damage. */
zf_cursor zf_values_next(zf_values *values);

/* The same for values that follow each other as they are. */
zf_cursor zf_plain_value(zf_cursor *input, const zf_parquet_field *leaf);

#endif
