/* A file that bypasses the page cache. */
#ifndef ZF_OPTIM_DIRECT_FILE_H
#define ZF_OPTIM_DIRECT_FILE_H

#include <stdint.h>

#include "base/error.h"
#include "base/integers.h"
#include "layout/stripes.h"

typedef struct {
    int descriptor;
    bool is_direct; /* or else the file system has no O_DIRECT, and each transfer evicts itself */
} zf_direct_file;

zf_direct_file zf_direct_file_of(int descriptor);

/* Reserves `bytes` of zeros in `folder`, which is made if need be. No room is ZF_NO_FIT. The file
 * has no name, so no other run can meet it, and the system takes it back however the process ends.
 */
bool zf_direct_file_open(zf_direct_file *file, const char *folder, int64_t bytes, zf_error *error);
void zf_direct_file_close(zf_direct_file *file);

typedef enum { ZF_READ, ZF_WRITE } zf_access;

static inline int64_t zf_whole_blocks(int64_t bytes) {
    return zf_round_up(bytes, ZF_BLOCK_BYTES);
}

/* Memory and offset are aligned to ZF_BLOCK_BYTES. So is the size, except at the file's end, where
 * the rest of the last block is moved too. The result is 0 or an errno. */
int zf_direct_transfer(const zf_direct_file *file, zf_access way, void *memory, int64_t offset,
                       int64_t bytes);

/* Fails with ZF_NO_FIT if the drive that would hold the folder has too little room. */
bool zf_direct_file_check_room(const char *folder, int64_t bytes, zf_error *error);

#endif
