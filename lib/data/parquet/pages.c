#define ZLIB_CONST
#include "data/parquet/pages.h"

#include <inttypes.h>
#include <snappy-c.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/memory.h"
#include "data/parquet/thrift.h"

/* The compression of pages. */

enum { UNCOMPRESSED };

static bool unpack_snappy(zf_cursor packed, uint8_t *page, size_t bytes) {
    size_t got = bytes;
    return snappy_uncompress((const char *)packed.at, (size_t)packed.left, (char *)page, &got) ==
               SNAPPY_OK &&
           got == bytes;
}

/* A page may have several members, and old writers put zlib's header in place of gzip's. */
static bool unpack_gzip(zf_cursor packed, uint8_t *page, size_t bytes) {
    enum { EITHER_HEADER = MAX_WBITS + 32 };
    z_stream stream = {.next_in = packed.at, .avail_in = (uInt)packed.left};
    stream.next_out = page;
    stream.avail_out = (uInt)bytes;
    ZF_REQUIRE(inflateInit2(&stream, EITHER_HEADER) == Z_OK);
    int status;
    while ((status = inflate(&stream, Z_FINISH)) == Z_STREAM_END && stream.avail_in > 0)
        inflateReset(&stream);
    inflateEnd(&stream);
    return status == Z_STREAM_END && stream.avail_out == 0;
}

static bool unpack_zstd(zf_cursor packed, uint8_t *page, size_t bytes) {
    return ZSTD_decompress(page, bytes, packed.at, (size_t)packed.left) == bytes;
}

static const struct {
    const char *name;
    int64_t best_ratio; /* that the format allows; 0 for a codec that zf lacks */
    bool (*unpack)(zf_cursor packed, uint8_t *page, size_t bytes);
} CODECS[] = {
    [UNCOMPRESSED] = {"UNCOMPRESSED", 1, NULL},
    {"SNAPPY", 22, unpack_snappy},
    {"GZIP", 1032, unpack_gzip},
    {.name = "LZO"},
    {.name = "BROTLI"},
    {.name = "LZ4"},
    {"ZSTD", 32768, unpack_zstd},
    {.name = "LZ4_RAW"},
};

/* Refuses a codec that zf lacks, by its name, and a size that it cannot make of so few bytes. */
static bool check_codec(int64_t codec, int64_t packed_bytes, int64_t bytes, zf_error *error) {
    if (codec < 0 || codec >= ZF_COUNT(CODECS))
        return zf_fail_damaged(error, "its codec is unknown");
    if (CODECS[codec].best_ratio == 0)
        return zf_refuse(error,
                         "the codec %s is not supported; save the file with snappy, gzip or zstd",
                         CODECS[codec].name);
    return bytes <= packed_bytes * CODECS[codec].best_ratio ||
           zf_fail_damaged(error, "a page cannot be as large as it says");
}

/* For a codec that passed and is not UNCOMPRESSED. Fails unless exactly `bytes` come out. */
static bool decompress(int64_t codec, zf_cursor packed, uint8_t *page, int64_t bytes,
                       zf_error *error) {
    return bytes == 0 || CODECS[codec].unpack(packed, page, (size_t)bytes) ||
           zf_fail_damaged(error, "a page cannot be decompressed");
}

/* Pages */

/* The ids of the fields that are read: of a PageHeader, and of the three structs in it. */
enum {
    PAGE_TYPE = 1,
    PAGE_BYTES,
    PAGE_PACKED_BYTES,
    PAGE_CRC,
    PAGE_V1,
    PAGE_DICTIONARY = 7,
    PAGE_V2
};
enum { ENTRIES = 1, V1_ENCODING, V1_DEFINITION_ENCODING, V1_REPETITION_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED };

enum { DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 };

enum {
    MOST_HELD_BYTES = 1 << 30,
    USUAL_HEADER_BYTES = 256,
    LONGEST_HEADER = 16 << 20, /* it may hold the least and the greatest value */
    ENTRY_BYTES = 64,          /* about what one costs as JSON */
};

bool zf_count_unpacked(zf_page_source *source, int64_t bytes, zf_error *error) {
    source->unpacked_bytes = zf_add(source->unpacked_bytes, bytes);
    return zf_check_expansion(source->unpacked_bytes, source->footer.file_bytes, error);
}

/* The buffer's contents are lost. */
static bool reserve(zf_page_source *source, zf_page_buffer *buffer, int64_t bytes,
                    zf_error *error) {
    if (buffer->bytes && bytes <= buffer->capacity)
        return true;
    source->held_bytes += bytes - buffer->capacity;
    if (!zf_check_size("the size of the pages that are read at once", source->held_bytes,
                       MOST_HELD_BYTES, error))
        return false;
    free(buffer->bytes);
    *buffer = (zf_page_buffer){malloc((size_t)bytes + 1), bytes};
    return buffer->bytes ||
           zf_fail(error, ZF_FAILED, "out of memory for a page of %" PRId64 " bytes", bytes);
}

/* Reads the chunk's next bytes, without passing over them. */
static bool fetch(zf_leaf *leaf, zf_page_buffer *buffer, int64_t count, zf_cursor *bytes,
                  zf_error *error) {
    if (!reserve(leaf->source, buffer, count, error))
        return false;
    *bytes = (zf_cursor){.at = buffer->bytes, .left = count};
    return zf_parquet_read_at(&leaf->source->footer, leaf->chunk.start, buffer->bytes, count,
                              error);
}

static void pass_over(zf_leaf *leaf, int64_t bytes) {
    leaf->chunk.start += bytes;
    leaf->chunk.bytes -= bytes;
}

typedef struct {
    int64_t type, bytes, packed_bytes, entries;
    zf_thrift_field crc;
    zf_thrift_struct about; /* the header of its type; only its numbers may be used */
} page_header;

/* Nothing says how long a header is, so more is read until it is whole. That is counted too, since
 * any number of row groups may claim the same run of empty pages. */
static bool read_header(zf_leaf *leaf, zf_thrift_struct *header, zf_error *error) {
    int64_t most = zf_min(leaf->chunk.bytes, LONGEST_HEADER);
    for (int64_t wanted = USUAL_HEADER_BYTES;; wanted *= 8) {
        int64_t count = zf_min(wanted, most);
        zf_cursor bytes;
        if (!zf_count_unpacked(leaf->source, count, error) ||
            !fetch(leaf, &leaf->source->packed, count, &bytes, error))
            return false;
        *header = zf_thrift_read(&bytes);
        if (!bytes.is_broken) {
            pass_over(leaf, count - bytes.left);
            return true;
        }
        if (count == most)
            return zf_fail_damaged(error, "a page's header cannot be read");
    }
}

static bool is_size(int64_t number) {
    return number >= 0 && number <= INT32_MAX;
}

/* A page that is sure to hold too long a value is refused before it takes any memory. */
static bool describe_page(zf_leaf *leaf, page_header *page, zf_error *error) {
    zf_thrift_struct header;
    if (!read_header(leaf, &header, error))
        return false;
    int64_t type = header.of[PAGE_TYPE].number;
    int own = type == DATA_PAGE_V2 ? PAGE_V2 : type == DICTIONARY_PAGE ? PAGE_DICTIONARY : PAGE_V1;
    *page = (page_header){type, header.of[PAGE_BYTES].number, header.of[PAGE_PACKED_BYTES].number,
                          .crc = header.of[PAGE_CRC], .about = zf_thrift_open(&header.of[own])};
    page->entries = page->about.of[ENTRIES].number;
    if (!is_size(page->bytes) || !is_size(page->packed_bytes) || !is_size(page->entries) ||
        page->packed_bytes > leaf->chunk.bytes)
        return zf_fail_damaged(error, "a page has an impossible size");
    return zf_check_size("a value", page->bytes / zf_max(page->entries, 1), ZF_LONGEST_RECORD,
                         error) &&
           zf_count_unpacked(leaf->source,
                             page->packed_bytes + page->bytes + page->entries * ENTRY_BYTES, error);
}

/* The page's first `bare_bytes` are not compressed. */
static bool load_page(zf_leaf *leaf, const page_header *page, int64_t codec, int64_t bare_bytes,
                      zf_page_buffer *buffer, zf_cursor *bytes, zf_error *error) {
    bool is_packed = codec != UNCOMPRESSED;
    zf_cursor stored;
    if (!check_codec(codec, page->packed_bytes, page->bytes, error) ||
        !fetch(leaf, is_packed ? &leaf->source->packed : buffer, page->packed_bytes, &stored,
               error))
        return false;
    if (page->crc.type && (uint32_t)page->crc.number != crc32(0, stored.at, (uInt)stored.left))
        return zf_fail_damaged(error, "a page's checksum is wrong");
    *bytes = stored;
    if (!is_packed)
        return true;
    zf_cursor bare = zf_cursor_take(&stored, bare_bytes);
    if (bare.is_broken || bare_bytes > page->bytes)
        return zf_fail_damaged(error, "a page is shorter than its levels");
    if (!reserve(leaf->source, buffer, page->bytes, error))
        return false;
    memcpy(buffer->bytes, bare.at, (size_t)bare_bytes);
    *bytes = (zf_cursor){.at = buffer->bytes, .left = page->bytes};
    return decompress(codec, stored, buffer->bytes + bare_bytes, page->bytes - bare_bytes, error);
}

static bool read_dictionary(zf_leaf *leaf, const page_header *page, zf_error *error) {
    zf_cursor bytes;
    if (page->entries > page->bytes)
        return zf_fail_damaged(error, "a dictionary lacks values");
    if (!load_page(leaf, page, leaf->chunk.codec, 0, &leaf->dictionary_page, &bytes, error) ||
        !reserve(leaf->source, &leaf->dictionary_starts,
                 (page->entries + 1) * (int64_t)sizeof(uint32_t), error))
        return false;
    uint32_t *starts = (uint32_t *)leaf->dictionary_starts.bytes;
    leaf->dictionary = (zf_dictionary){bytes.at, starts, page->entries};
    starts[0] = 0;
    for (int64_t i = 1; i <= page->entries && !zf_plain_value(&bytes, leaf->field).is_broken; i++)
        starts[i] = (uint32_t)(bytes.at - leaf->dictionary.page);
    return !bytes.is_broken || zf_fail_damaged(error, "a dictionary lacks values");
}

static zf_rle start_levels(zf_cursor bytes, int greatest) {
    return zf_rle_start(bytes, greatest ? 32 - __builtin_clz((unsigned)greatest) : 0);
}

static bool refuse_encoding(const zf_leaf *leaf, int64_t encoding, zf_error *error) {
    return zf_refuse(
        error, "Parquet's encoding %" PRId64 "%s is not supported for %s; save the file anew",
        encoding, encoding == ZF_BIT_PACKED ? " (BIT_PACKED)" : "", leaf->field->type_name);
}

static bool start_values(zf_leaf *leaf, const page_header *page, int64_t encoding, zf_cursor bytes,
                         zf_error *error) {
    if (bytes.is_broken)
        return zf_fail_damaged(error, "a page is shorter than its levels");
    if (page->entries > leaf->chunk.values)
        return zf_fail_damaged(error, "a column has more values than it says");
    leaf->page_entries = page->entries;
    leaf->chunk.values -= page->entries;
    return zf_values_start(&leaf->values, leaf->field, encoding, bytes, page->entries,
                           &leaf->dictionary) ||
           refuse_encoding(leaf, encoding, error);
}

/* Levels that can only be 0 are left out of a page. */
static bool take_levels(const zf_leaf *leaf, zf_cursor *bytes, int greatest, int64_t encoding,
                        zf_rle *levels, zf_error *error) {
    if (greatest == 0)
        return true;
    *levels = start_levels(zf_cursor_counted(bytes), greatest);
    return encoding == ZF_RLE || refuse_encoding(leaf, encoding, error);
}

static bool read_page_v1(zf_leaf *leaf, const page_header *page, zf_error *error) {
    const zf_thrift_field *about = page->about.of;
    zf_cursor bytes;
    return load_page(leaf, page, leaf->chunk.codec, 0, &leaf->page, &bytes, error) &&
           take_levels(leaf, &bytes, leaf->field->repetition_level,
                       about[V1_REPETITION_ENCODING].number, &leaf->repetitions, error) &&
           take_levels(leaf, &bytes, leaf->field->definition_level,
                       about[V1_DEFINITION_ENCODING].number, &leaf->definitions, error) &&
           start_values(leaf, page, about[V1_ENCODING].number, bytes, error);
}

/* Here the header has the levels' lengths, and only the values may be compressed. */
static bool read_page_v2(zf_leaf *leaf, const page_header *page, zf_error *error) {
    const zf_thrift_field *about = page->about.of;
    int64_t repetition_bytes = about[V2_REPETITION_BYTES].number;
    int64_t definition_bytes = about[V2_DEFINITION_BYTES].number;
    bool is_bare = about[V2_IS_COMPRESSED].type && !about[V2_IS_COMPRESSED].number;
    zf_cursor bytes;
    if (!load_page(leaf, page, is_bare ? UNCOMPRESSED : leaf->chunk.codec,
                   zf_add(repetition_bytes, definition_bytes), &leaf->page, &bytes, error))
        return false;
    leaf->repetitions =
        start_levels(zf_cursor_take(&bytes, repetition_bytes), leaf->field->repetition_level);
    leaf->definitions =
        start_levels(zf_cursor_take(&bytes, definition_bytes), leaf->field->definition_level);
    return start_values(leaf, page, about[V2_ENCODING].number, bytes, error);
}

/* The format lets a reader pass over a page of any other type. */
static bool read_page(zf_leaf *leaf, zf_error *error) {
    page_header page;
    if (!describe_page(leaf, &page, error) ||
        (page.type == DICTIONARY_PAGE && !read_dictionary(leaf, &page, error)) ||
        (page.type == DATA_PAGE && !read_page_v1(leaf, &page, error)) ||
        (page.type == DATA_PAGE_V2 && !read_page_v2(leaf, &page, error)))
        return false;
    pass_over(leaf, page.packed_bytes);
    return true;
}

static bool next_level(zf_rle *levels, int greatest, int *level) {
    if (greatest == 0)
        return true;
    uint64_t found = zf_rle_next(levels);
    *level = (int)found;
    return found <= (uint64_t)greatest && !levels->input.is_broken;
}

bool zf_leaf_advance(zf_leaf *leaf, zf_error *error) {
    while (leaf->page_entries == 0 && leaf->chunk.values > 0)
        if (!read_page(leaf, error))
            return false;
    leaf->repetition = leaf->definition = 0;
    leaf->has_entry = leaf->page_entries > 0;
    if (!leaf->has_entry)
        return true;
    leaf->page_entries--;
    return (next_level(&leaf->repetitions, leaf->field->repetition_level, &leaf->repetition) &&
            next_level(&leaf->definitions, leaf->field->definition_level, &leaf->definition)) ||
           zf_fail_damaged(error, "a page's levels cannot be read");
}

bool zf_leaf_start(zf_leaf *leaf, zf_page_source *source, const zf_parquet_field *field,
                   int64_t group, zf_error *error) {
    const zf_parquet_footer *footer = &source->footer;
    leaf->source = source;
    leaf->field = field;
    leaf->chunk = footer->chunks[group * footer->root.leaves + field->first_leaf];
    leaf->page_entries = leaf->dictionary.count = 0;
    if (zf_add(leaf->chunk.start, leaf->chunk.bytes) > footer->file_bytes)
        return zf_fail_damaged(error, "a column lies past its end");
    return zf_leaf_advance(leaf, error);
}

void zf_leaf_free(zf_leaf *leaf) {
    free(leaf->values.text);
    free(leaf->page.bytes);
    free(leaf->dictionary_page.bytes);
    free(leaf->dictionary_starts.bytes);
}
