#include "base/text_stream.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/bounds.h"
#include "base/memory.h"
#include "base/text.h"

enum { BLOCK_BYTES = 1 << 16, LONGEST_CHARACTER = 4 };

/* A block's end may cut a character or a CRLF in two, so each stage keeps what it cannot use. */
typedef struct {
    char bytes[2 * BLOCK_BYTES];
    size_t count;
} stage;

typedef struct zf_text_source {
    FILE *file;
    int64_t file_bytes, read_bytes, most_bytes;
    bool is_utf16, has_started;
    bool ends_lines_with_cr; /* as its first does; otherwise a lone CR is text */
    iconv_t converter;
    stage raw, utf8;
    char *buffer;
    int64_t capacity;
} source;

static void consume(stage *from, size_t bytes) {
    from->count -= bytes;
    memmove(from->bytes, from->bytes + bytes, from->count);
}

static int64_t count_lines(const char *text, int64_t size) {
    int64_t lines = 0;
    for (const char *end = text + size; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        lines++;
    return lines;
}

static bool refuse(const zf_text_stream *stream, const char *fault, zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT, "line %" PRId64 ": %s; save the file as UTF-8",
                   stream->line + count_lines(stream->text, stream->size), fault);
}

static bool read_block(source *self, zf_error *error) {
    stage *raw = &self->raw;
    size_t got = fread(raw->bytes + raw->count, 1, BLOCK_BYTES, self->file);
    if (ferror(self->file))
        return zf_fail(error, ZF_BAD_INPUT, "cannot read: %s", strerror(errno));
    raw->count += got;
    self->read_bytes += (int64_t)got;
    if (!zf_check_size("the file", self->read_bytes, self->most_bytes, error))
        return false;
    if (self->has_started ||
        !(zf_starts_with(raw->bytes, "\xff\xfe") || zf_starts_with(raw->bytes, "\xfe\xff")))
        return true;
    self->converter = iconv_open("UTF-8", "UTF-16");
    self->is_utf16 = (intptr_t)self->converter != -1;
    return self->is_utf16 ||
           zf_fail(error, ZF_BAD_INPUT, "this system cannot read UTF-16; save the file as UTF-8");
}

/* Returns false at broken UTF-16, with the text before it converted. */
static bool convert(source *self) {
    char *from = self->raw.bytes, *to = self->utf8.bytes + self->utf8.count;
    size_t unread = self->raw.count, room = sizeof self->utf8.bytes - self->utf8.count;
    bool sound = true;
    if (!self->is_utf16) {
        to = mempcpy(to, from, unread);
        unread = 0;
    } else if (iconv(self->converter, &from, &unread, &to, &room) == (size_t)-1) {
        sound = errno == EINVAL && !feof(self->file);
    }
    self->utf8.count = (size_t)(to - self->utf8.bytes);
    consume(&self->raw, self->raw.count - unread);
    return sound;
}

static void look_at_start(source *self) {
    stage *utf8 = &self->utf8;
    if (utf8->count >= 3 && zf_starts_with(utf8->bytes, ZF_BYTE_ORDER_MARK))
        consume(utf8, 3);
    const char *cr = memchr(utf8->bytes, '\r', utf8->count);
    const char *lf = memchr(utf8->bytes, '\n', utf8->count);
    self->ends_lines_with_cr = cr && (!lf || cr + 1 < lf);
    self->has_started = true;
}

/* Moves the text to the front of the buffer, and returns the room after it. */
static char *make_room(zf_text_stream *stream, int64_t bytes) {
    source *self = stream->source;
    if (stream->text != self->buffer)
        memmove(self->buffer, stream->text, (size_t)stream->size);
    self->buffer = zf_grow(self->buffer, &self->capacity, stream->size + bytes + 1, 1);
    stream->text = self->buffer;
    return self->buffer + stream->size;
}

/* Checks the converted bytes and appends them to the text, with their line ends made "\n". */
static bool append(zf_text_stream *stream, bool is_last, zf_error *error) {
    source *self = stream->source;
    const uint8_t *from = (const uint8_t *)self->utf8.bytes;
    int64_t count = (int64_t)self->utf8.count, at = 0;
    int64_t end = is_last ? count : count - LONGEST_CHARACTER;
    char *to = make_room(stream, count);
    while (at < end) {
        utf8proc_int32_t code = from[at];
        int64_t length = code < 0x80 ? 1 : utf8proc_iterate(from + at, count - at, &code);
        if (length < 0 || code == 0)
            break;
        if (code != '\r') {
            while (length-- > 0)
                *to++ = (char)from[at++];
        } else if (++at == count || from[at] != '\n') {
            *to++ = self->ends_lines_with_cr ? '\n' : '\r';
        }
    }
    *to = '\0';
    stream->size = to - stream->text;
    if (at < end) {
        char fault[96];
        snprintf(fault, sizeof fault, "byte 0x%02x is not UTF-8 text (is the file %s?)", from[at],
                 from[at] ? "Windows-1252, as Excel's plain CSV is"
                          : "binary, or UTF-16 with no mark");
        return refuse(stream, fault, error);
    }
    consume(&self->utf8, (size_t)at);
    return true;
}

bool zf_text_fill(zf_text_stream *stream, int64_t wanted, zf_error *error) {
    source *self = stream->source;
    while (stream->size < wanted && !stream->is_whole) {
        if (!read_block(self, error))
            return false;
        bool sound = convert(self);
        if (!self->has_started)
            look_at_start(self);
        stream->is_whole = feof(self->file);
        if (!append(stream, stream->is_whole || !sound, error))
            return false;
        if (!sound)
            return refuse(stream, "broken UTF-16", error);
    }
    return true;
}

bool zf_text_open(zf_text_stream *stream, const char *path, int64_t most_bytes, zf_error *error) {
    source *self = ZF_NEW(source, 1);
    self->buffer = ZF_NEW(char, self->capacity = 1);
    *stream = (zf_text_stream){.text = self->buffer, .line = 1, .source = self};
    self->file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!self->file)
        return zf_fail(error, ZF_BAD_INPUT, "cannot open: %s", strerror(errno));
    struct stat status;
    if (fstat(fileno(self->file), &status) == 0 && S_ISREG(status.st_mode))
        self->file_bytes = status.st_size;
    self->most_bytes = most_bytes;
    return zf_check_size("the file", self->file_bytes, most_bytes, error);
}

void zf_text_skip(zf_text_stream *stream, int64_t bytes) {
    ZF_REQUIRE(bytes >= 0 && bytes <= stream->size);
    stream->line += count_lines(stream->text, bytes);
    stream->text += bytes;
    stream->size -= bytes;
}

char *zf_text_take(zf_text_stream *stream) {
    char *text = stream->source->buffer;
    ZF_REQUIRE(text == stream->text);
    stream->source->buffer = NULL;
    return text;
}

double zf_text_fraction(const zf_text_stream *stream) {
    const source *self = stream->source;
    return self->file_bytes > 0 ? (double)self->read_bytes / (double)self->file_bytes : 0;
}

void zf_text_close(zf_text_stream *stream) {
    source *self = stream->source;
    if (!self)
        return;
    if (self->file && self->file != stdin)
        fclose(self->file);
    if (self->is_utf16)
        iconv_close(self->converter);
    free(self->buffer);
    free(self);
    *stream = (zf_text_stream){0};
}
