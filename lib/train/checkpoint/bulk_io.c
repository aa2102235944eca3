#include "train/checkpoint/bulk_io.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "optim/direct_file.h"

/* A chunk is one huge page, so the drive gets it as one request. Chunk i has buffer i % BUFFERS. */
enum { CHUNK_BYTES = 2 << 20, BUFFERS = 4 };

/* A buffer, and the transfer that it was last given. */
typedef struct {
    const zf_direct_file *file;
    zf_access way;
    char *memory;
    int64_t offset, bytes;
    int cause; /* 0 or an errno */
    bool is_running;
    pthread_t thread;
} buffer;

typedef struct {
    zf_direct_file file;
    int64_t bytes;
    buffer buffers[BUFFERS];
} ring;

static void open_ring(ring *self, int descriptor, int64_t bytes, zf_access way) {
    self->file = zf_direct_file_of(descriptor);
    self->bytes = bytes;
    bool is_large = bytes > CHUNK_BYTES;
    size_t room = (size_t)(is_large ? (int64_t)BUFFERS * CHUNK_BYTES : zf_whole_blocks(bytes + 1));
    char *memory = aligned_alloc(is_large ? CHUNK_BYTES : ZF_BLOCK_BYTES, room);
    ZF_REQUIRE(memory);
    if (is_large)
        madvise(memory, room, MADV_HUGEPAGE);
    for (int64_t i = 0; i < BUFFERS; i++)
        self->buffers[i] =
            (buffer){&self->file, way, memory + (is_large ? i * CHUNK_BYTES : 0), .offset = -1};
}

static void *transfer(void *argument) {
    buffer *self = argument;
    self->cause =
        zf_direct_transfer(self->file, self->way, self->memory, self->offset, self->bytes);
    return NULL;
}

/* Waits until the buffer of the chunk at `offset` is idle. */
static buffer *await(ring *self, int64_t offset) {
    buffer *found = &self->buffers[offset / CHUNK_BYTES % BUFFERS];
    if (found->is_running)
        pthread_join(found->thread, NULL);
    found->is_running = false;
    return found;
}

/* A thread costs a few hundredths of a chunk's time, so each transfer simply gets a new one.
 * A file of one chunk has nothing to overlap. */
static void start(ring *self, int64_t offset) {
    buffer *idle = await(self, offset);
    idle->offset = offset;
    idle->bytes = zf_min(CHUNK_BYTES, self->bytes - offset);
    idle->is_running =
        self->bytes > CHUNK_BYTES && pthread_create(&idle->thread, NULL, transfer, idle) == 0;
    if (!idle->is_running)
        transfer(idle);
}

/* The result is 0, or the errno of a transfer that failed. */
static int drain(ring *self) {
    int cause = 0;
    for (int64_t i = 0; i < BUFFERS; i++) {
        const buffer *idle = await(self, i * CHUNK_BYTES);
        cause = cause ? cause : idle->cause;
    }
    return cause;
}

static void close_ring(ring *self) {
    drain(self);
    free(self->buffers[0].memory);
}

struct zf_bulk_writer {
    zf_new_file file;
    ring ring;
    int64_t written;
};

static bool check_write(const zf_bulk_writer *self, int cause, zf_error *error) {
    return cause == 0 ||
           zf_fail(error, ZF_FAILED, "%s: cannot write: %s", self->file.path, strerror(cause));
}

zf_bulk_writer *zf_bulk_writer_open(const char *path, int64_t bytes, zf_error *error) {
    zf_new_file file;
    if (!zf_new_file_open(&file, path, error))
        return NULL;
    zf_bulk_writer *self = ZF_NEW(zf_bulk_writer, 1);
    self->file = file;
    /* Writes that lengthen a file go one at a time. If this fails, they will say why. */
    if (bytes > CHUNK_BYTES)
        fallocate(fileno(file.stream), 0, 0, bytes);
    open_ring(&self->ring, fileno(file.stream), bytes, ZF_WRITE);
    return self;
}

bool zf_bulk_write(zf_bulk_writer *self, const void *data, int64_t bytes, zf_error *error) {
    ZF_REQUIRE(self->written + bytes <= self->ring.bytes);
    for (int64_t done = 0, count; done < bytes; done += count) {
        int64_t filled = self->written % CHUNK_BYTES, offset = self->written - filled;
        buffer *current = await(&self->ring, offset);
        if (!check_write(self, current->cause, error))
            return false;
        count = zf_min(bytes - done, CHUNK_BYTES - filled);
        memcpy(current->memory + filled, (const char *)data + done, (size_t)count);
        self->written += count;
        filled += count;
        if (filled < CHUNK_BYTES && self->written < self->ring.bytes)
            continue;
        memset(current->memory + filled, 0, (size_t)(zf_whole_blocks(filled) - filled));
        start(&self->ring, offset);
    }
    return true;
}

bool zf_bulk_writer_commit(zf_bulk_writer *self, zf_error *error) {
    ZF_REQUIRE(self->written == self->ring.bytes);
    int cause = drain(&self->ring);
    if (cause == 0 && ftruncate(self->ring.file.descriptor, self->written) != 0)
        cause = errno; /* that takes off the last block's padding */
    return check_write(self, cause, error) && zf_new_file_commit(&self->file, error);
}

void zf_bulk_writer_close(zf_bulk_writer *self) {
    if (!self)
        return;
    close_ring(&self->ring);
    zf_new_file_discard(&self->file);
    free(self);
}

struct zf_bulk_reader {
    ring ring;
};

zf_bulk_reader *zf_bulk_reader_open(const char *path, zf_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* in case it is a pipe */
    struct stat status;
    if (descriptor < 0) {
        zf_refuse(error, "cannot open: %m");
        return NULL;
    }
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        zf_refuse(error, "expected a file, found a pipe, a device or a folder");
        close(descriptor);
        return NULL;
    }
    zf_bulk_reader *self = ZF_NEW(zf_bulk_reader, 1);
    open_ring(&self->ring, descriptor, status.st_size, ZF_READ);
    return self;
}

int64_t zf_bulk_reader_bytes(const zf_bulk_reader *self) {
    return self->ring.bytes;
}

void zf_bulk_reader_close(zf_bulk_reader *self) {
    if (!self)
        return;
    close_ring(&self->ring);
    zf_direct_file_close(&self->ring.file);
    free(self);
}

int64_t zf_bulk_view(zf_bulk_reader *self, int64_t offset, const char **data, zf_error *error) {
    ring *chunks = &self->ring;
    int64_t skipped = offset % CHUNK_BYTES, first = offset - skipped;
    int64_t end = zf_min(first + (int64_t)BUFFERS * CHUNK_BYTES, chunks->bytes);
    for (int64_t ahead = first; ahead < end; ahead += CHUNK_BYTES)
        if (chunks->buffers[ahead / CHUNK_BYTES % BUFFERS].offset != ahead)
            start(chunks, ahead);
    const buffer *current = await(chunks, first);
    int cause = offset < chunks->bytes ? current->cause : ENODATA;
    if (cause != 0) {
        zf_error_set(error, ZF_FAILED, "cannot read: %s",
                     cause == ENODATA ? "the file was cut off while in use" : strerror(cause));
        return 0;
    }
    *data = current->memory + skipped;
    return current->bytes - skipped;
}

bool zf_bulk_read(zf_bulk_reader *self, int64_t offset, void *to, int64_t bytes, zf_error *error) {
    for (int64_t done = 0, count; done < bytes; done += count) {
        const char *data;
        count = zf_min(zf_bulk_view(self, offset + done, &data, error), bytes - done);
        if (count <= 0)
            return false;
        memcpy((char *)to + done, data, (size_t)count);
    }
    return true;
}
