/* A direct file that notices when the drive gives back something else than was last written.
 *
 * Each block has a checksum, which stays in memory. One that lay beside its block would find
 * flipped bits, but would still match a block whose latest write was lost or went elsewhere. */
#ifndef ZF_OPTIM_CHECKED_FILE_H
#define ZF_OPTIM_CHECKED_FILE_H

#include "optim/direct_file.h"

typedef struct {
    zf_direct_file direct;
    uint32_t *checksums; /* [blocks] */
    uint32_t zeros_hash; /* is taken off each, so that a block of zeros has the checksum 0 */
} zf_checked_file;

/* As zf_direct_file_open. `checksums` holds a zero for each block, and must outlive the file. */
bool zf_checked_file_open(zf_checked_file *file, const char *folder, int64_t bytes,
                          uint32_t *checksums, zf_error *error);
void zf_checked_file_close(zf_checked_file *file);

/* As zf_direct_transfer, and a read of a damaged block gives EBADMSG. Transfers may run side by
 * side if none writes a block of another's. */
int zf_checked_transfer(const zf_checked_file *file, zf_access way, void *memory, int64_t offset,
                        int64_t bytes);

/* Such a result, in words. */
const char *zf_transfer_fault(int cause);

#endif
