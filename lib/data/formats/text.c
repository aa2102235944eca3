/* Running text. It is tokenized a piece at a time, so a file of any size takes little memory, and
 * cut into records of seq_len tokens; or, for a model to answer, into lines. */
#include <inttypes.h>
#include <string.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "data/formats/formats.h"
#include "data/records/records.h"
#include "data/tokenizer/pieces.h"

enum { PIECE_BYTES = 1 << 18 };

/* Tokenizes the stream's next piece and adds its full chunks. The rest stays in `ids`. */
static bool read_piece(zf_reader *reader, zf_text_stream *stream, zf_pieces *pieces, zf_ids *ids,
                       zf_error *error) {
    bool is_first = !pieces->has_begun;
    int64_t used;
    if (!zf_check_size("a stretch of text with no end of a word", stream->size, ZF_LONGEST_UNBROKEN,
                       error))
        return zf_fail_in(error, "line %" PRId64, stream->line);
    if (!zf_text_fill(stream, zf_min(PIECE_BYTES + 2 * stream->size, ZF_LONGEST_UNBROKEN + 1),
                      error) ||
        !zf_pieces_encode(pieces, stream->text, stream->size, stream->is_whole, ids, &used,
                          error) ||
        !zf_reader_check_ids(reader, ids, error))
        return false;
    const zf_ids *before = &zf_tokenizer_post_processor(reader->tokenizer)->before;
    if (is_first) /* the text may itself start with the BOS token that was just added */
        zf_ids_remove_copies(ids, before->count, before);
    zf_text_skip(stream, used);
    int64_t kept = stream->is_whole ? 0 : ids->count % reader->seq_len;
    if (!zf_add_chunks(reader, ids->items, ids->count - kept, error))
        return false;
    if (kept > 0)
        memmove(ids->items, ids->items + ids->count - kept, (size_t)kept * sizeof *ids->items);
    ids->count = kept;
    return true;
}

bool zf_read_plain_text(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    if (!zf_text_fill(stream, 1, error))
        return false;
    if (stream->size == 0)
        return true;
    if (!zf_reader_open_tokenizer(reader, error))
        return false;
    zf_pieces pieces = {.tokenizer = reader->tokenizer};
    int64_t records_before = reader->dataset->count;
    reader->ids.count = 0;
    do {
        if (!read_piece(reader, stream, &pieces, &reader->ids, error))
            return false;
        zf_reader_show_progress(reader, stream);
    } while (!stream->is_whole);
    if (reader->dataset->count == records_before)
        zf_summary_count(&reader->summary, ZF_DROPPED_NO_TARGET, NULL);
    return true;
}

bool zf_read_line(zf_reader *reader, zf_span line, zf_error *error) {
    json_t *names = json_pack("[s]", "text");
    json_t *values = json_pack("[s%]", line.data, (size_t)line.size);
    bool read =
        zf_reader_expect(reader, names, error) && zf_read_record(reader, values, false, error);
    json_decref(names);
    json_decref(values);
    return read;
}

bool zf_read_lines(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    while (stream->size > 0 || !stream->is_whole) {
        zf_span text = zf_span_at(stream->text, stream->size);
        int64_t end = zf_span_find(text, 0, zf_span_of("\n"));
        if (end == text.size && !stream->is_whole) {
            if (!zf_check_size("a line", end, ZF_LONGEST_RECORD, error) ||
                !zf_text_fill(stream, PIECE_BYTES + 2 * end, error))
                return false;
            continue;
        }
        zf_reader_reach(reader, stream, stream->line);
        if (!zf_read_line(reader, zf_span_part(text, 0, end), error))
            return zf_reader_blame(reader, error);
        zf_text_skip(stream, zf_min(end + 1, text.size));
    }
    return true;
}
