#include "data/files/unpack.h"

#include <archive.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"

/* Reads a source of bytes on a thread of its own, so that unpacking overlaps with tokenizing. */

typedef struct read_ahead read_ahead;

enum { AHEAD_BLOCKS = 8, AHEAD_BYTES = 1 << 17 };

typedef struct {
    char bytes[AHEAD_BYTES];
    int64_t count; /* less than AHEAD_BYTES in the last one, and -1 after a failure */
    double fraction;
} ahead_block;

/* The blocks are a ring. The thread owns those that `empty` counts, and the reader the rest. */
struct read_ahead {
    zf_byte_source source;
    pthread_t thread;
    sem_t empty, full;
    atomic_bool is_stopping;
    zf_error failure;
    ahead_block blocks[AHEAD_BLOCKS];
    int64_t taken;              /* blocks so far */
    const ahead_block *current; /* the last of them, or NULL */
    int64_t given;              /* of its bytes */
};

/* A signal's handler may interrupt the wait. */
static void await(sem_t *count) {
    while (sem_wait(count) != 0)
        continue;
}

static void *fill_blocks(void *context) {
    read_ahead *self = context;
    const zf_byte_source *source = &self->source;
    for (int64_t filled = 0, count = AHEAD_BYTES; count == AHEAD_BYTES; filled++) {
        await(&self->empty);
        if (self->is_stopping)
            break;
        ahead_block *next = &self->blocks[filled % AHEAD_BLOCKS];
        count = next->count =
            source->read(source->context, next->bytes, AHEAD_BYTES, &self->failure);
        next->fraction = source->fraction(source->context);
        sem_post(&self->full);
    }
    return NULL;
}

static void take_block(read_ahead *self) {
    if (self->current)
        sem_post(&self->empty);
    await(&self->full);
    self->current = &self->blocks[self->taken++ % AHEAD_BLOCKS];
    self->given = 0;
}

static int64_t read_buffered(void *context, char *bytes, int64_t room, zf_error *error) {
    read_ahead *self = context;
    int64_t done = 0;
    for (int64_t count = 1; done < room && count > 0; done += count) {
        if (!self->current || self->given == AHEAD_BYTES)
            take_block(self);
        if (self->current->count < 0) {
            *error = self->failure;
            return -1;
        }
        count = zf_min(room - done, self->current->count - self->given);
        memcpy(bytes + done, self->current->bytes + self->given, (size_t)count);
        self->given += count;
    }
    return done;
}

static double fraction_buffered(const void *context) {
    const read_ahead *self = context;
    return self->current ? self->current->fraction : 0;
}

static void free_read_ahead(read_ahead *self) {
    sem_destroy(&self->empty);
    sem_destroy(&self->full);
    free(self);
}

/* Replaces `source` with one that gives the same bytes, or the same error. Stopping waits for a
 * read to end, so the source is not to be a pipe. If no thread can be had, it returns NULL and
 * leaves `source` as it is. */
static read_ahead *start_read_ahead(zf_byte_source *source) {
    read_ahead *self = ZF_NEW(read_ahead, 1);
    self->source = *source;
    sem_init(&self->empty, 0, AHEAD_BLOCKS);
    sem_init(&self->full, 0, 0);
    if (pthread_create(&self->thread, NULL, fill_blocks, self) != 0) {
        free_read_ahead(self);
        return NULL;
    }
    *source = (zf_byte_source){self, read_buffered, fraction_buffered};
    return self;
}

static void stop_read_ahead(read_ahead *self) {
    if (!self)
        return;
    self->is_stopping = true;
    sem_post(&self->empty);
    pthread_join(self->thread, NULL);
    free_read_ahead(self);
}

/* Decompressing */

enum { BLOCK_BYTES = 1 << 16, HEAD_BYTES = 32, GZIP_WINDOW = MAX_WBITS + 16 };

typedef struct {
    const char *name, *extensions;
    const char *signatures[3];           /* in which "?" is any byte */
    int (*add_filter)(struct archive *); /* NULL for gzip, whose checksum libarchive ignores */
} compression;

static const compression COMPRESSIONS[] = {
    {"gzip", ".gz|.gzip", {"\x1f\x8b"}, NULL},
    {"Zstandard",
     ".zst|.zstd",
     {"\x28\xb5\x2f\xfd", "P*M\x18"}, /* the second is pzstd's */
     archive_read_support_filter_zstd},
    {"xz", ".xz", {"\xfd\x37zXZ"}, archive_read_support_filter_xz},
    {"bzip2", ".bz2", {"BZh?1AY&SY", "BZh?\x17rE8"}, archive_read_support_filter_bzip2},
};

struct zf_unpacker {
    FILE *file;
    int64_t file_bytes;                   /* 0 for a pipe */
    int64_t packed_bytes, unpacked_bytes; /* so far */
    int read_failure;                     /* an errno */
    uint8_t block[BLOCK_BYTES];
    z_stream input; /* its next_in and avail_in are the unused part of `block`, for any file */
    const compression *compression; /* or NULL */
    struct archive *archive;
    read_ahead *ahead;       /* or NULL */
    bool is_between_members; /* of a gzip file, where it may end */
    char head[HEAD_BYTES];
    int64_t head_bytes, head_given;
};

/* Says whether there is input, which there is not at the end or after a failure. */
static bool refill(zf_unpacker *self) {
    if (self->input.avail_in == 0) {
        self->input.next_in = self->block;
        self->input.avail_in = (uInt)fread(self->block, 1, BLOCK_BYTES, self->file);
        self->packed_bytes += self->input.avail_in;
        if (ferror(self->file) && !self->read_failure)
            self->read_failure = errno;
    }
    return self->input.avail_in > 0;
}

static int64_t refuse(const zf_unpacker *self, const char *cause, zf_error *error) {
    if (cause && strstr(cause, "requires too much memory"))
        zf_refuse(
            error,
            "the Zstandard data has a window of over 128 MiB; unpack it with zstd -d --long=31");
    else
        zf_refuse(error, "the %s data is cut off or damaged (%s); get a fresh copy",
                  self->compression->name, cause ? cause : "it ends too soon");
    return -1;
}

/* These three return how many bytes they produced: 0 at the end, or -1. */
static int64_t copy_some(zf_unpacker *self, char *bytes, int64_t room) {
    uInt count = refill(self) ? (uInt)zf_min(room, self->input.avail_in) : 0;
    memcpy(bytes, self->input.next_in, count);
    self->input.next_in += count;
    self->input.avail_in -= count;
    return count;
}

static int64_t inflate_some(zf_unpacker *self, char *bytes, int64_t room, zf_error *error) {
    z_stream *input = &self->input;
    input->next_out = (Bytef *)bytes;
    input->avail_out = (uInt)room;
    while (input->avail_out == room) {
        if (!refill(self) && self->is_between_members)
            break;
        int status = inflate(input, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return refuse(self, input->msg, error);
        self->is_between_members = status == Z_STREAM_END;
        if (self->is_between_members)
            inflateReset(input);
    }
    return room - input->avail_out;
}

/* libarchive silently ignores trailing bytes that start no further member, so that is checked
 * here. */
static int64_t extract_some(zf_unpacker *self, char *bytes, int64_t room, zf_error *error) {
    bool is_empty = archive_format(self->archive) == ARCHIVE_FORMAT_EMPTY;
    int64_t count = is_empty ? 0 : archive_read_data(self->archive, bytes, (size_t)room);
    if (count < 0)
        return refuse(self, archive_error_string(self->archive), error);
    if (count == 0 &&
        (refill(self) || archive_filter_bytes(self->archive, -1) < self->packed_bytes))
        return refuse(self, "other bytes follow it", error);
    return count;
}

static la_ssize_t feed_archive(struct archive *archive, void *context, const void **block) {
    (void)archive;
    zf_unpacker *self = context;
    refill(self);
    *block = self->input.next_in;
    la_ssize_t count = self->input.avail_in;
    self->input.avail_in = 0;
    return count;
}

/* Fills `bytes`, but for the end. */
static int64_t unpack(zf_unpacker *self, char *bytes, int64_t room, zf_error *error) {
    int64_t done = 0, count = 1;
    for (; done < room && count > 0; done += count)
        count = !self->compression ? copy_some(self, bytes + done, room - done)
                : self->archive    ? extract_some(self, bytes + done, room - done, error)
                                   : inflate_some(self, bytes + done, room - done, error);
    if (self->read_failure)
        zf_refuse(error, "cannot read: %s", strerror(self->read_failure));
    if (self->read_failure || count < 0)
        return -1;
    self->unpacked_bytes += done;
    return zf_check_expansion(self->unpacked_bytes, self->packed_bytes, error) ? done : -1;
}

static bool has(const void *bytes, int64_t count, const char *signature) {
    for (int64_t i = 0; signature[i]; i++)
        if (i == count || (signature[i] != '?' && signature[i] != ((const char *)bytes)[i]))
            return false;
    return true;
}

static const compression *compression_of(const uint8_t *bytes, int64_t count) {
    for (int64_t i = 0; i < ZF_COUNT(COMPRESSIONS); i++)
        for (const char *const *signature = COMPRESSIONS[i].signatures; *signature; signature++)
            if (has(bytes, count, *signature))
                return &COMPRESSIONS[i];
    return NULL;
}

/* Without a library of its own for a filter, libarchive would start a program. */
static bool open_archive(zf_unpacker *self, zf_error *error) {
    self->archive = archive_read_new();
    ZF_REQUIRE(self->archive);
    if (self->compression->add_filter(self->archive) != ARCHIVE_OK)
        return zf_refuse(error, "this system's libarchive lacks %s; unpack the file",
                         self->compression->name);
    archive_read_support_format_raw(self->archive);
    archive_read_support_format_empty(self->archive);
    struct archive_entry *entry;
    if (archive_read_open(self->archive, self, NULL, feed_archive, NULL) == ARCHIVE_OK &&
        archive_read_next_header(self->archive, &entry) >= ARCHIVE_OK &&
        archive_filter_count(self->archive) > 1)
        return true;
    refuse(self, archive_error_string(self->archive), error);
    return false;
}

static bool start(zf_unpacker *self, zf_error *error) {
    struct stat status;
    if (fstat(fileno(self->file), &status) == 0 && S_ISREG(status.st_mode))
        self->file_bytes = status.st_size;
    refill(self);
    self->compression = compression_of(self->block, self->input.avail_in);
    if (self->compression && !self->compression->add_filter)
        ZF_REQUIRE(inflateInit2(&self->input, GZIP_WINDOW) == Z_OK);
    else if (self->compression && !open_archive(self, error))
        return false;
    self->head_bytes = unpack(self, self->head, HEAD_BYTES, error);
    return self->head_bytes >= 0;
}

zf_unpacker *zf_unpacker_open(const char *path, zf_error *error) {
    FILE *file = zf_open_input(path, error);
    if (!file)
        return NULL;
    zf_unpacker *self = ZF_NEW(zf_unpacker, 1);
    self->file = file;
    if (start(self, error))
        return self;
    zf_unpacker_close(self);
    return NULL;
}

bool zf_unpacker_has(const zf_unpacker *self, const char *signature) {
    return has(self->head, self->head_bytes, signature);
}

static int64_t read_bytes(void *context, char *bytes, int64_t room, zf_error *error) {
    zf_unpacker *self = context;
    int64_t early = zf_min(room, self->head_bytes - self->head_given);
    memcpy(bytes, self->head + self->head_given, (size_t)early);
    self->head_given += early;
    if (self->head_bytes < HEAD_BYTES)
        return early;
    int64_t count = unpack(self, bytes + early, room - early, error);
    return count < 0 ? count : early + count;
}

static double fraction_read(const void *context) {
    const zf_unpacker *self = context;
    return self->file_bytes > 0 ? (double)self->packed_bytes / (double)self->file_bytes : 0;
}

zf_byte_source zf_unpacker_source(zf_unpacker *self) {
    zf_byte_source source = {self, read_bytes, fraction_read};
    if (self->compression && self->file_bytes > BLOCK_BYTES)
        self->ahead = start_read_ahead(&source);
    return source;
}

static bool fail_to_copy(const char *folder, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "cannot keep a copy in %s: %m (TMPDIR names another folder)",
                   folder);
}

static bool copy_to(zf_unpacker *self, int file, const char *folder, zf_error *error) {
    char block[BLOCK_BYTES];
    for (int64_t count = BLOCK_BYTES; count == BLOCK_BYTES;) {
        if ((count = read_bytes(self, block, BLOCK_BYTES, error)) < 0)
            return false;
        for (int64_t done = 0, written; done < count; done += written)
            if ((written = write(file, block + done, (size_t)(count - done))) < 0)
                return fail_to_copy(folder, error);
    }
    return true;
}

int zf_unpacker_file(zf_unpacker *self, zf_error *error) {
    const char *folder = zf_getenv("TMPDIR", "/tmp");
    bool is_in_place = self->file_bytes > 0 && !self->compression;
    int file =
        is_in_place ? fcntl(fileno(self->file), F_DUPFD_CLOEXEC, 0) : zf_nameless_file(folder);
    if (file < 0) {
        fail_to_copy(folder, error);
    } else if (!is_in_place && !copy_to(self, file, folder, error)) {
        close(file);
        return -1;
    }
    return file;
}

void zf_unpacker_close(zf_unpacker *self) {
    if (!self)
        return;
    stop_read_ahead(self->ahead);
    if (self->archive)
        archive_read_free(self->archive);
    else if (self->compression)
        inflateEnd(&self->input);
    if (self->file != stdin)
        fclose(self->file);
    free(self);
}

size_t zf_unpacked_length(const char *path) {
    const char *extension = strrchr(path, '.');
    for (int64_t i = 0; extension && i < ZF_COUNT(COMPRESSIONS); i++)
        if (zf_is_named(extension, COMPRESSIONS[i].extensions))
            return (size_t)(extension - path);
    return strlen(path);
}
