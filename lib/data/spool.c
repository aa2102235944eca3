#include "data/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"

enum { BUFFER_BYTES = 8 << 20, COPY_BYTES = 1 << 20 };

static zf_blob *new_blob(void *data, int64_t size, bool is_mapped) {
    zf_blob *blob = ZF_NEW(zf_blob, 1);
    *blob = (zf_blob){data, size, is_mapped, .users = 1};
    return blob;
}

zf_blob *zf_blob_map(int file) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return NULL;
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
    return data == MAP_FAILED ? NULL : new_blob(data, status.st_size, true);
}

void zf_blob_unload(const zf_blob *blob, const void *start, const void *end) {
    uintptr_t from = (uintptr_t)start - (uintptr_t)blob->data;
    uintptr_t to = (uintptr_t)end - (uintptr_t)blob->data;
    if (!blob->is_mapped || from > to || to > (uintptr_t)blob->size)
        return;
    from -= from % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise(blob->data + from, to - from, MADV_DONTNEED);
}

void zf_blob_release(zf_blob *blob) {
    if (!blob || --blob->users > 0)
        return;
    if (blob->is_mapped)
        munmap(blob->data, (size_t)blob->size);
    else
        free(blob->data);
    free(blob);
}

zf_spool zf_spool_new(const char *folder, int file, zf_console *console) {
    return (zf_spool){folder, console, folder ? ZF_IN_FOLDER : ZF_IN_TEMPORARY_FOLDER,
                      .file = file};
}

int64_t zf_spool_size(const zf_spool *spool) {
    return spool->written + spool->held;
}

static const char *folder_of(const zf_spool *spool) {
    return spool->location == ZF_IN_FOLDER ? spool->folder : zf_getenv("TMPDIR", "/tmp");
}

/* Returns 0 or the error's number. A write past `ulimit -f` would raise a fatal signal. */
static int write_buffer(zf_spool *spool) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)zf_spool_size(spool) > limit.rlim_cur)
        return EFBIG;
    if (spool->file < 0 && (spool->file = zf_nameless_file(folder_of(spool))) < 0)
        return errno;
    for (int64_t done = 0; done < spool->held;) {
        ssize_t count = pwrite(spool->file, spool->buffer + done, (size_t)(spool->held - done),
                               spool->written + done);
        if (count < 0 && errno != EINTR)
            return errno;
        done += zf_max(count, 0);
    }
    spool->written += spool->held;
    spool->held = 0;
    return 0;
}

static bool flush(zf_spool *spool, zf_error *error) {
    int cause = write_buffer(spool);
    if (cause == 0)
        return true;
    zf_spool old = *spool;
    *spool = zf_spool_new(NULL, -1, old.console);
    spool->location = old.location + 1;
    zf_console_note(old.console, "%s: cannot write tokens: %s; %s", folder_of(&old),
                    strerror(cause),
                    old.location == ZF_IN_FOLDER
                        ? "they will not be cached (ZF_TOKEN_CACHE names another folder)"
                        : "they stay in memory (TMPDIR names another folder)");
    bool moved = zf_spool_add_spool(spool, &old, error);
    zf_spool_free(&old);
    return moved;
}

bool zf_spool_add(zf_spool *spool, const void *data, int64_t size, zf_error *error) {
    if (size == 0)
        return true;
    if (spool->location != ZF_IN_MEMORY && spool->held + size > BUFFER_BYTES &&
        !flush(spool, error))
        return false;
    ZF_GROW(spool->buffer, spool->capacity, spool->held + size);
    memcpy(spool->buffer + spool->held, data, (size_t)size);
    spool->held += size;
    return true;
}

static bool fail_to_read(const zf_spool *spool, int cause, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "%s: cannot read back the tokens: %s", folder_of(spool),
                   strerror(cause));
}

bool zf_spool_add_spool(zf_spool *spool, const zf_spool *other, zf_error *error) {
    char *piece = ZF_NEW(char, zf_min(COPY_BYTES, other->written));
    bool copied = true;
    for (int64_t at = 0, count; copied && at < other->written; at += count) {
        count = pread(other->file, piece, (size_t)zf_min(COPY_BYTES, other->written - at), at);
        copied = count > 0 ? zf_spool_add(spool, piece, count, error)
                           : fail_to_read(other, count < 0 ? errno : EIO, error);
    }
    free(piece);
    return copied && zf_spool_add(spool, other->buffer, other->held, error);
}

zf_blob *zf_spool_finish(zf_spool *spool, zf_error *error) {
    while (spool->file >= 0 && spool->held > 0)
        if (!flush(spool, error))
            return NULL;
    if (spool->file < 0) {
        zf_blob *blob = new_blob(spool->buffer, spool->held, false);
        spool->buffer = NULL;
        return blob;
    }
    zf_blob *blob = zf_blob_map(spool->file);
    if (!blob)
        fail_to_read(spool, errno, error);
    return blob;
}

void zf_spool_free(zf_spool *spool) {
    if (spool->file >= 0)
        close(spool->file);
    free(spool->buffer);
}
