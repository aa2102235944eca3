/* A text file, read a block at a time. It comes as valid UTF-8 with no byte-order mark, and with
 * "\n" for the line ends of any system. Unless an encoding is named, the file is UTF-8, or UTF-16
 * with a mark. Anything else is an error that names the line. Errors leave the file's name to the
 * caller. */
#ifndef ZF_BASE_TEXT_STREAM_H
#define ZF_BASE_TEXT_STREAM_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Only the first is removed. Concatenated files have more, which stay in the text. */
#define ZF_BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    const char *text; /* what has been read and not skipped: whole characters, then a NUL */
    int64_t size;
    int64_t line;  /* of text[0], from 1 */
    bool is_whole; /* `text` reaches the end of the file */
    struct zf_text_source *source;
} zf_text_stream;

/* Opens a file, or stdin for "-", which may have `most_bytes`. The stream is to be closed after a
 * failure too. */
bool zf_text_open(zf_text_stream *stream, const char *path, int64_t most_bytes, zf_error *error);

/* Opens a file to read, or gives stdin for "-". */
FILE *zf_open_input(const char *path, zf_error *error);

typedef struct {
    void *context;
    /* Returns how many bytes it gave, which is `room` but for the end; or -1. */
    int64_t (*read)(void *context, char *bytes, int64_t room, zf_error *error);
    double (*fraction)(const void *context); /* as zf_text_fraction */
} zf_byte_source;

/* zf_text_open for a data file, which has no size limit. `encoding` is a name that iconv knows, or
 * NULL; errors suggest --encoding. */
bool zf_text_open_data(zf_text_stream *stream, zf_byte_source bytes, const char *encoding,
                       zf_error *error);

/* Reads on until `size` is at least `wanted`, or the text is whole. `text` may move. */
bool zf_text_fill(zf_text_stream *stream, int64_t wanted, zf_error *error);

/* Drops the first `bytes` of `text`. The rest stays where it is. */
void zf_text_skip(zf_text_stream *stream, int64_t bytes);

/* Hands over the text of a stream that has skipped nothing, for the caller to free. */
char *zf_text_take(zf_text_stream *stream);

/* The fraction of a data file that has been read; 0 for a pipe. */
double zf_text_fraction(const zf_text_stream *stream);

void zf_text_close(zf_text_stream *stream);

#endif
