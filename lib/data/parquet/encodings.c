#include "data/parquet/encodings.h"

#include "base/bounds.h"
#include "base/integers.h"
#include "base/memory.h"

enum { WIDEST_RUN = 32, WIDEST_DELTA = 64, PACKED_GROUP = 8 };

/* A writer may leave out the padding after the last number, so only what is read must be there. */
static zf_packed_bits take_bits(zf_cursor *input, int64_t count, int64_t width) {
    int64_t bytes = zf_divide_up(zf_multiply(count, width), 8);
    return (zf_packed_bits){.bytes = zf_cursor_take(input, zf_min(bytes, input->left)), width};
}

/* Breaks `owner` past the end. */
static uint64_t next_bits(zf_packed_bits *bits, zf_cursor *owner) {
    int64_t first = bits->next++ * bits->width, shift = first % 8;
    if (first + bits->width > 8 * bits->bytes.left) {
        zf_cursor_break(owner);
        return 0;
    }
    uint64_t number = 0;
    for (int64_t got = 0, at = first / 8; got < bits->width; got += 8 - shift, shift = 0)
        number |= (uint64_t)(bits->bytes.at[at++] >> shift) << got;
    return bits->width == 64 ? number : number & ((1ULL << bits->width) - 1);
}

zf_rle zf_rle_start(zf_cursor input, int64_t width) {
    if (width > WIDEST_RUN)
        zf_cursor_break(&input);
    return (zf_rle){input, .bits.width = width};
}

uint64_t zf_rle_next(zf_rle *rle) {
    while (rle->left == 0) {
        uint64_t head = zf_cursor_varint(&rle->input);
        if (rle->input.is_broken)
            return 0;
        rle->is_packed = head & 1;
        rle->left = zf_multiply((int64_t)(head >> 1), rle->is_packed ? PACKED_GROUP : 1);
        if (rle->is_packed)
            rle->bits = take_bits(&rle->input, rle->left, rle->bits.width);
        else
            rle->repeated = zf_cursor_number(&rle->input, zf_divide_up(rle->bits.width, 8));
    }
    rle->left--;
    return rle->is_packed ? next_bits(&rle->bits, &rle->input) : rle->repeated;
}

static zf_deltas start_deltas(zf_cursor input, int64_t most) {
    zf_deltas deltas = {.input = input};
    int64_t block_length = (int64_t)zf_cursor_varint(&deltas.input);
    deltas.miniblocks = (int64_t)zf_cursor_varint(&deltas.input);
    deltas.count = (int64_t)zf_cursor_varint(&deltas.input);
    deltas.last = (uint64_t)zf_cursor_zigzag(&deltas.input);
    if (deltas.miniblocks < 1 || block_length < deltas.miniblocks || deltas.count < 0 ||
        deltas.count > most)
        zf_cursor_break(&deltas.input);
    else
        deltas.bits.next = deltas.miniblock_length = block_length / deltas.miniblocks;
    return deltas;
}

static void start_miniblock(zf_deltas *deltas) {
    if (deltas->widths.left == 0) {
        deltas->least_delta = (uint64_t)zf_cursor_zigzag(&deltas->input);
        deltas->widths = zf_cursor_take(&deltas->input, deltas->miniblocks);
    }
    int64_t width = (int64_t)zf_cursor_number(&deltas->widths, 1);
    if (width > WIDEST_DELTA)
        zf_cursor_break(&deltas->input);
    deltas->bits = take_bits(&deltas->input, deltas->miniblock_length, width);
}

/* The sums wrap around, as the writer's differences did. */
static uint64_t next_delta(zf_deltas *deltas) {
    if (deltas->given >= deltas->count)
        zf_cursor_break(&deltas->input);
    if (deltas->input.is_broken || deltas->given++ == 0)
        return deltas->last;
    if (deltas->bits.next == deltas->miniblock_length)
        start_miniblock(deltas);
    return deltas->last += deltas->least_delta + next_bits(&deltas->bits, &deltas->input);
}

/* Nothing says where lengths end and their texts begin, so they are gone through once. */
static zf_deltas take_lengths(zf_cursor *input, int64_t most) {
    zf_deltas lengths = start_deltas(*input, most), ahead = lengths;
    while (!ahead.input.is_broken && ahead.given < ahead.count)
        next_delta(&ahead);
    *input = ahead.input;
    return lengths;
}

/* -1 at damage, which no cursor takes. */
static int64_t next_length(zf_deltas *lengths) {
    int32_t length = (int32_t)next_delta(lengths);
    return lengths->input.is_broken ? -1 : length;
}

bool zf_values_start(zf_values *values, const zf_parquet_field *leaf, int64_t encoding,
                     zf_cursor input, int64_t most, const zf_dictionary *dictionary) {
    *values = (zf_values){leaf,
                          encoding,
                          input,
                          .dictionary = dictionary,
                          .text = values->text,
                          .text_capacity = values->text_capacity};
    bool is_boolean = leaf->type == ZF_PARQUET_BOOLEAN,
         is_text = leaf->type >= ZF_PARQUET_BYTE_ARRAY;
    switch (encoding) {
    case ZF_PLAIN:
        values->runs.bits = (zf_packed_bits){.bytes = input, .width = 1}; /* for booleans */
        return true;
    case ZF_PLAIN_DICTIONARY:
    case ZF_RLE_DICTIONARY: {
        int64_t width = (int64_t)zf_cursor_number(&input, 1);
        values->runs = zf_rle_start(input, width);
        return !is_boolean;
    }
    case ZF_RLE:
        values->runs = zf_rle_start(zf_cursor_counted(&input), 1);
        return is_boolean;
    case ZF_DELTA_BINARY_PACKED:
        values->numbers = start_deltas(input, most);
        return leaf->type == ZF_PARQUET_INT32 || leaf->type == ZF_PARQUET_INT64;
    case ZF_DELTA_BYTE_ARRAY:
        values->prefixes = take_lengths(&values->input, most);
        /* fall through */
    case ZF_DELTA_LENGTH_BYTE_ARRAY:
        values->numbers = take_lengths(&values->input, most);
        return is_text;
    case ZF_BYTE_STREAM_SPLIT:
        return !is_boolean && leaf->type != ZF_PARQUET_BYTE_ARRAY;
    default:
        return false;
    }
}

zf_cursor zf_plain_value(zf_cursor *input, const zf_parquet_field *leaf) {
    return leaf->value_bytes ? zf_cursor_take(input, leaf->value_bytes) : zf_cursor_counted(input);
}

static const zf_cursor BROKEN = {.is_broken = true};

static zf_cursor hold_number(zf_values *values, uint64_t number, const zf_cursor *source) {
    values->number = number;
    return (zf_cursor){(const uint8_t *)&values->number, values->leaf->value_bytes,
                       source->is_broken};
}

static zf_cursor look_up(zf_values *values) {
    const zf_dictionary *dictionary = values->dictionary;
    uint64_t index = zf_rle_next(&values->runs);
    if (values->runs.input.is_broken || index >= (uint64_t)dictionary->count)
        return BROKEN;
    const uint32_t *start = &dictionary->starts[index];
    zf_cursor entry = {.at = dictionary->page + start[0], .left = start[1] - start[0]};
    return zf_plain_value(&entry, values->leaf);
}

/* A text is the start of the one before it, and an ending of its own. One that is too long for a
 * record is left as long as it is, for the caller to refuse, but is not put together. */
static zf_cursor extend_prefix(zf_values *values) {
    int64_t kept = next_length(&values->prefixes);
    zf_cursor ending = zf_cursor_take(&values->input, next_length(&values->numbers));
    if (kept < 0 || kept > values->text_bytes || ending.is_broken)
        return BROKEN;
    if (ending.left > ZF_LONGEST_RECORD)
        return ending;
    values->text_bytes = kept + ending.left;
    ZF_GROW(values->text, values->text_capacity, values->text_bytes + 1);
    memcpy(values->text + kept, ending.at, (size_t)ending.left);
    return (zf_cursor){.at = values->text, .left = values->text_bytes};
}

/* The page has the first byte of every value, then the second of every value, and so on. */
static zf_cursor gather_bytes(zf_values *values) {
    int64_t width = values->leaf->value_bytes, count = values->input.left / width;
    if (values->given == count || values->input.left % width != 0)
        return BROKEN;
    uint64_t number = 0;
    for (int64_t i = 0; i < width; i++)
        number |= (uint64_t)values->input.at[i * count + values->given] << 8 * i;
    values->given++;
    return hold_number(values, number, &values->input);
}

zf_cursor zf_values_next(zf_values *values) {
    ZF_REQUIRE(values->leaf->meaning != ZF_AS_REFUSED); /* so a number has at most 8 bytes */
    switch (values->encoding) {
    case ZF_PLAIN:
        return values->leaf->type == ZF_PARQUET_BOOLEAN
                   ? hold_number(values, next_bits(&values->runs.bits, &values->input),
                                 &values->input)
                   : zf_plain_value(&values->input, values->leaf);
    case ZF_RLE:
        return hold_number(values, zf_rle_next(&values->runs), &values->runs.input);
    case ZF_DELTA_BINARY_PACKED:
        return hold_number(values, next_delta(&values->numbers), &values->numbers.input);
    case ZF_DELTA_LENGTH_BYTE_ARRAY:
        return zf_cursor_take(&values->input, next_length(&values->numbers));
    case ZF_DELTA_BYTE_ARRAY:
        return extend_prefix(values);
    case ZF_BYTE_STREAM_SPLIT:
        return gather_bytes(values);
    default:
        return look_up(values);
    }
}
