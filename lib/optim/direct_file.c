#include "optim/direct_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/units.h"

bool zf_direct_file_check_room(const char *folder, int64_t bytes, zf_error *error) {
    int64_t room = zf_path_free_bytes(folder);
    return room >= bytes ||
           zf_fail(error, ZF_NO_FIT,
                   "%s: the optimizer's state needs %s, and there is room for %s; free some, or "
                   "choose another drive",
                   folder, zf_show_bytes(bytes).text, zf_show_bytes(room).text);
}

static bool reserve(int descriptor, int64_t bytes, zf_error *error) {
    int cause = EINTR;
    while (cause == EINTR)
        cause = posix_fallocate(descriptor, 0, bytes);
    bool lacks_room = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    return cause == 0 || zf_fail(error, lacks_room ? ZF_NO_FIT : ZF_FAILED,
                                 "cannot reserve %s for the optimizer's state: %s; choose another "
                                 "drive",
                                 zf_show_bytes(bytes).text, strerror(cause));
}

zf_direct_file zf_direct_file_of(int descriptor) {
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM); /* no reading ahead */
    return (zf_direct_file){descriptor, fcntl(descriptor, F_SETFL, O_DIRECT) == 0};
}

bool zf_direct_file_open(zf_direct_file *file, const char *folder, int64_t bytes, zf_error *error) {
    *file = (zf_direct_file){.descriptor = -1};
    /* A reservation that fails has filled the drive for a moment, for its other users too. */
    if (!zf_make_folders(folder, error) || !zf_direct_file_check_room(folder, bytes, error))
        return false;
    file->descriptor = zf_nameless_file(folder);
    if (file->descriptor < 0)
        return zf_refuse(error, "%s: cannot make a file there: %m", folder);
    if (!reserve(file->descriptor, bytes, error)) {
        zf_direct_file_close(file);
        return zf_fail_in(error, "%s", folder);
    }
    /* Only now, since posix_fallocate may have had to write single bytes. */
    *file = zf_direct_file_of(file->descriptor);
    return true;
}

void zf_direct_file_close(zf_direct_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

int zf_direct_transfer(const zf_direct_file *file, zf_access way, void *memory, int64_t offset,
                       int64_t bytes) {
    bool writes = way == ZF_WRITE;
    for (int64_t done = 0; done < bytes;) {
        char *at = (char *)memory + done;
        size_t left = (size_t)(zf_whole_blocks(bytes) - done);
        ssize_t moved = writes ? pwrite(file->descriptor, at, left, offset + done)
                               : pread(file->descriptor, at, left, offset + done);
        if (moved == 0)
            return ENODATA;
        if (moved < 0 && errno != EINTR)
            return errno;
        done += moved > 0 ? moved : 0;
    }
    if (file->is_direct)
        return 0;
    if (writes && fdatasync(file->descriptor) != 0) /* dirty pages are not evicted */
        return errno;
    posix_fadvise(file->descriptor, offset, bytes, POSIX_FADV_DONTNEED);
    return 0;
}
