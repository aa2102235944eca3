/* A file of scratch data that has no name and bypasses the page cache. No other run can meet it,
 * and the system takes it back however the process ends. */
#ifndef ZF_OPTIM_DIRECT_FILE_H
#define ZF_OPTIM_DIRECT_FILE_H

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int descriptor;
    bool is_direct; /* or else the file system has no O_DIRECT, and each transfer evicts itself */
} zf_direct_file;

/* Reserves `bytes` of zeros in `folder`, which is made if need be. No room is ZF_NO_FIT. */
bool zf_direct_file_open(zf_direct_file *file, const char *folder, int64_t bytes, zf_error *error);
void zf_direct_file_close(zf_direct_file *file);

typedef enum { ZF_READ, ZF_WRITE } zf_access;

/* Memory, offset and size are all aligned to ZF_BLOCK_BYTES. The result is 0 or an errno. */
int zf_direct_transfer(const zf_direct_file *file, zf_access way, void *memory, int64_t offset,
                       int64_t bytes);

/* Fails with ZF_NO_FIT if the drive that would hold the folder has too little room. */
bool zf_direct_file_check_room(const char *folder, int64_t bytes, zf_error *error);

#endif
