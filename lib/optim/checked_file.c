#include "optim/checked_file.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "layout/stripes.h"

static uint32_t hash_block(const char *block) {
    return (uint32_t)XXH3_64bits(block, ZF_BLOCK_BYTES);
}

bool zf_checked_file_open(zf_checked_file *file, const char *folder, int64_t bytes,
                          uint32_t *checksums, zf_error *error) {
    static const char zeros[ZF_BLOCK_BYTES];
    file->checksums = checksums;
    file->zeros_hash = hash_block(zeros);
    return zf_direct_file_open(&file->direct, folder, bytes, error);
}

void zf_checked_file_close(zf_checked_file *file) {
    zf_direct_file_close(&file->direct);
}

int zf_checked_transfer(const zf_checked_file *file, zf_access way, void *memory, int64_t offset,
                        int64_t bytes) {
    int cause = zf_direct_transfer(&file->direct, way, memory, offset, bytes);
    for (int64_t done = 0; cause == 0 && done < bytes; done += ZF_BLOCK_BYTES) {
        uint32_t *kept = &file->checksums[(offset + done) / ZF_BLOCK_BYTES];
        uint32_t checksum = hash_block((const char *)memory + done) ^ file->zeros_hash;
        if (way == ZF_WRITE)
            *kept = checksum;
        else if (*kept != checksum)
            cause = EBADMSG;
    }
    return cause;
}

const char *zf_transfer_fault(int cause) {
    return cause == EBADMSG ? "a block fails its checksum, so it is not what was last written"
                            : strerror(cause);
}
