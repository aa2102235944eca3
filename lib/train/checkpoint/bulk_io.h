/* Writes or reads a large file from end to end, at the drive's speed.
 *
 * The bytes pass through a few buffers, which the drive works on while the caller fills or empties
 * another. They bypass the page cache: a run may have filled the host's memory, and a checkpoint is
 * about as large again. */
#ifndef ZF_TRAIN_CHECKPOINT_BULK_IO_H
#define ZF_TRAIN_CHECKPOINT_BULK_IO_H

#include <stdint.h>

#include "base/error.h"

typedef struct zf_bulk_writer zf_bulk_writer;

/* Reserves the file's `bytes`, which must then all be written. It gets its name from the commit,
 * which syncs it. Close it either way; that takes NULL. */
zf_bulk_writer *zf_bulk_writer_open(const char *path, int64_t bytes, zf_error *error);
bool zf_bulk_write(zf_bulk_writer *self, const void *data, int64_t bytes, zf_error *error);
bool zf_bulk_writer_commit(zf_bulk_writer *self, zf_error *error);
void zf_bulk_writer_close(zf_bulk_writer *self);

typedef struct zf_bulk_reader zf_bulk_reader;

/* A reader's errors lack the path. */
zf_bulk_reader *zf_bulk_reader_open(const char *path, zf_error *error);
int64_t zf_bulk_reader_bytes(const zf_bulk_reader *self);
void zf_bulk_reader_close(zf_bulk_reader *self);

/* Shows the file from `offset` on, which must be inside it, until the next call. The result is how
 * many bytes `data` has, or 0 on failure. Any order works, and ascending order is fast. */
int64_t zf_bulk_view(zf_bulk_reader *self, int64_t offset, const char **data, zf_error *error);
bool zf_bulk_read(zf_bulk_reader *self, int64_t offset, void *to, int64_t bytes, zf_error *error);

#endif
