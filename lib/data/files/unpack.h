/* A data file's bytes, from start to end: unpacked if they are compressed with gzip, Zstandard, xz
 * or bzip2, as the first of them tell. Errors leave the file's name to the caller. */
#ifndef ZF_DATA_FILES_UNPACK_H
#define ZF_DATA_FILES_UNPACK_H

#include "base/text_stream.h"

typedef struct zf_unpacker zf_unpacker;

/* Opens a file or a pipe, or stdin for "-". */
zf_unpacker *zf_unpacker_open(const char *path, zf_error *error);

/* Says whether the unpacked bytes start with `signature`, which is short. */
bool zf_unpacker_has(const zf_unpacker *self, const char *signature);

/* Reads them. A file that is cut off or damaged is an error, at the latest at its end. */
zf_byte_source zf_unpacker_source(zf_unpacker *self);

/* Or else a seekable descriptor of them, for the caller to close; -1 on failure. A pipe or a
 * compressed file is first copied to the temporary folder. */
int zf_unpacker_file(zf_unpacker *self, zf_error *error);

void zf_unpacker_close(zf_unpacker *self);

/* The length of a path without the extension of a compressed file. */
size_t zf_unpacked_length(const char *path);

#endif
