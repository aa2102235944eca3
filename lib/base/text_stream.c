#include "base/text_stream.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/bounds.h"
#include "base/memory.h"
#include "base/text.h"

enum { BLOCK_BYTES = 1 << 16, LONGEST_CHARACTER = 4 };

/* A buffer between two steps of decoding. A block may end inside a character or a CRLF, whose start
 * then waits here for the next block. One input byte may become four of UTF-8. */
typedef struct {
    char bytes[(LONGEST_CHARACTER + 1) * BLOCK_BYTES];
    size_t count;
} stage;

typedef struct zf_text_source {
    zf_byte_source bytes;
    FILE *file; /* NULL for a data file */
    int64_t read_bytes, most_bytes;
    const char *encoding; /* NULL for UTF-8, which needs no converter */
    iconv_t converter;
    bool has_started, has_ended;
    bool ends_lines_with_cr; /* as its first does; otherwise a lone CR is text */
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

/* `guess` is the encoding to suggest, or NULL. */
static bool refuse(const zf_text_stream *stream, const char *fault, const char *guess,
                   zf_error *error) {
    bool has_option = guess && !stream->source->file;
    return zf_refuse(error, "line %" PRId64 ": %s; %s%s%ssave the file as UTF-8",
                     stream->line + count_lines(stream->text, stream->size), fault,
                     has_option ? "give --encoding " : "", has_option ? guess : "",
                     has_option ? " if so, or " : "");
}

static bool refuse_byte(const zf_text_stream *stream, uint8_t byte, zf_error *error) {
    char fault[96];
    snprintf(fault, sizeof fault, "byte 0x%02x is not UTF-8 text (is the file %s?)", byte,
             byte ? "Windows-1252, as Excel's plain CSV is" : "binary, or UTF-16 with no mark");
    return refuse(stream, fault, byte ? "windows-1252" : "utf-16le", error);
}

static bool refuse_encoded(const zf_text_stream *stream, zf_error *error) {
    char fault[96];
    snprintf(fault, sizeof fault, "broken %s", stream->source->encoding);
    return refuse(stream, fault, NULL, error);
}

static bool start_converter(source *self, const char *encoding, zf_error *error) {
    self->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)self->converter == -1)
        return zf_refuse(error, "this system knows no encoding \"%s\"; `iconv -l` lists its names",
                         encoding);
    self->encoding = encoding;
    return true;
}

static bool read_block(source *self, zf_error *error) {
    stage *raw = &self->raw;
    int64_t got =
        self->bytes.read(self->bytes.context, raw->bytes + raw->count, BLOCK_BYTES, error);
    if (got < 0)
        return false;
    raw->count += (size_t)got;
    self->has_ended = got < BLOCK_BYTES;
    if (self->has_started || self->encoding ||
        !(zf_starts_with(raw->bytes, "\xff\xfe") || zf_starts_with(raw->bytes, "\xfe\xff")))
        return true;
    return start_converter(self, "UTF-16", error);
}

/* Returns false at bytes that the encoding lacks, with the text before them converted. */
static bool convert(source *self) {
    char *from = self->raw.bytes, *to = self->utf8.bytes + self->utf8.count;
    size_t unread = self->raw.count, room = sizeof self->utf8.bytes - self->utf8.count;
    bool sound = true;
    if (!self->encoding) {
        to = mempcpy(to, from, unread);
        unread = 0;
    } else if (iconv(self->converter, &from, &unread, &to, &room) == (size_t)-1) {
        sound = errno == EINVAL && !self->has_ended;
    } else if (self->has_ended) { /* iconv may hold a letter back in case an accent follows */
        iconv(self->converter, NULL, NULL, &to, &room);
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
    ZF_GROW(self->buffer, self->capacity, stream->size + bytes + 1);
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
    if (at < end)
        return refuse_byte(stream, from[at], error);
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
        stream->is_whole = self->has_ended;
        if (!append(stream, stream->is_whole || !sound, error))
            return false;
        if (!sound)
            return refuse_encoded(stream, error);
    }
    return true;
}

FILE *zf_open_input(const char *path, zf_error *error) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!file)
        zf_refuse(error, "cannot open: %m");
    return file;
}

static int64_t read_file(void *context, char *bytes, int64_t room, zf_error *error) {
    source *self = context;
    int64_t got = (int64_t)fread(bytes, 1, (size_t)room, self->file);
    self->read_bytes += got;
    bool is_well = ferror(self->file)
                       ? zf_refuse(error, "cannot read: %m")
                       : zf_check_size("the file", self->read_bytes, self->most_bytes, error);
    return is_well ? got : -1;
}

static source *begin(zf_text_stream *stream) {
    source *self = ZF_NEW(source, 1);
    self->buffer = ZF_NEW(char, self->capacity = 1);
    *stream = (zf_text_stream){.text = self->buffer, .line = 1, .source = self};
    return self;
}

bool zf_text_open_data(zf_text_stream *stream, zf_byte_source bytes, const char *encoding,
                       zf_error *error) {
    source *self = begin(stream);
    self->bytes = bytes;
    return !encoding || start_converter(self, encoding, error);
}

bool zf_text_open(zf_text_stream *stream, const char *path, int64_t most_bytes, zf_error *error) {
    source *self = begin(stream);
    self->bytes = (zf_byte_source){.context = self, .read = read_file};
    self->file = zf_open_input(path, error);
    if (!self->file)
        return false;
    struct stat status;
    bool has_size = fstat(fileno(self->file), &status) == 0 && S_ISREG(status.st_mode);
    self->most_bytes = most_bytes;
    return !has_size || zf_check_size("the file", status.st_size, most_bytes, error);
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
    const zf_byte_source *bytes = &stream->source->bytes;
    return bytes->fraction ? bytes->fraction(bytes->context) : 0;
}

void zf_text_close(zf_text_stream *stream) {
    source *self = stream->source;
    if (!self)
        return;
    if (self->file && self->file != stdin)
        fclose(self->file);
    if (self->encoding)
        iconv_close(self->converter);
    free(self->buffer);
    free(self);
    *stream = (zf_text_stream){0};
}
