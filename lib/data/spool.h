/* An append-only byte buffer that spills to a file, and is then mapped for reading. If the file
 * cannot be written, the bytes move to the temporary folder, and then to memory, each time with a
 * note: a full disk never stops a run. */
#ifndef ZF_DATA_SPOOL_H
#define ZF_DATA_SPOOL_H

#include <stdint.h>

#include "base/console.h"

/* Read-only bytes, mapped or allocated, with a count of the datasets that use them. */
typedef struct {
    char *data;
    int64_t size;
    bool is_mapped;
    int users;
} zf_blob;

/* Maps the whole of an open file, which may then be closed. NULL, with errno set, on failure. */
zf_blob *zf_blob_map(int file);

/* Gives back the memory of the mapped pages between two addresses; they are read again if used. It
 * does nothing for a blob that is not mapped from a file. */
void zf_blob_unload(const zf_blob *blob, const void *start, const void *end);

/* Frees it with its last user. */
void zf_blob_release(zf_blob *blob);

typedef enum { ZF_IN_FOLDER, ZF_IN_TEMPORARY_FOLDER, ZF_IN_MEMORY } zf_spool_location;

typedef struct {
    const char *folder;
    zf_console *console;
    zf_spool_location location;
    int file;        /* -1 until one is needed */
    int64_t written; /* to the file; the buffer's bytes follow those */
    char *buffer;
    int64_t held, capacity;
} zf_spool;

/* Starts in `folder`, if that is not NULL. `file` is an empty file there, which the spool will
 * close; with -1 it makes a nameless one if it needs any. */
zf_spool zf_spool_new(const char *folder, int file, zf_console *console);

int64_t zf_spool_size(const zf_spool *spool);

bool zf_spool_add(zf_spool *spool, const void *data, int64_t size, zf_error *error);

/* Appends all of `other`. */
bool zf_spool_add_spool(zf_spool *spool, const zf_spool *other, zf_error *error);

/* Ends the writing. If `location` is then ZF_IN_FOLDER, a file that was given holds everything. */
zf_blob *zf_spool_finish(zf_spool *spool, zf_error *error);

void zf_spool_free(zf_spool *spool);

#endif
