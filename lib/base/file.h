/* Reading files whole or by line, and writing files that appear whole or not at all. */
#ifndef ZF_BASE_FILE_H
#define ZF_BASE_FILE_H

#include <stdio.h>

#include "base/bounds.h"

typedef struct {
    char *data; /* followed by a NUL; the caller frees it */
    int64_t size;
} zf_bytes;

/* Reads a file, or stdin for "-", of up to ZF_LARGEST_FILE. */
bool zf_file_read(const char *path, zf_bytes *bytes, zf_error *error);

/* The same for text of up to `most_bytes`, which comes back as valid UTF-8 with no byte-order mark
 * and with "\n" for each "\r\n". A mark may announce UTF-16. Anything else is an error that names
 * the line. */
bool zf_file_read_text(const char *path, int64_t most_bytes, zf_bytes *text, zf_error *error);

/* A file being written under a temporary name. Write to `stream`; commit finds any write error. */
typedef struct {
    FILE *stream;
    char *path;
    char *temporary_path;
} zf_new_file;

bool zf_new_file_open(zf_new_file *file, const char *path, zf_error *error);

/* Syncs the file and gives it its name. It is closed either way, and removed on failure. */
bool zf_new_file_commit(zf_new_file *file, zf_error *error);

void zf_new_file_discard(zf_new_file *file);

/* Open, write and commit in one. */
bool zf_file_write(const char *path, const void *data, int64_t size, zf_error *error);

/* An anonymous file in a folder, which vanishes when it is closed; or -1, with errno set. */
int zf_nameless_file(const char *folder);

/* A line of a stream, whatever bytes it holds. Starts as {0}; the caller frees `text`. */
typedef struct {
    char *text; /* with its line end if it has one, and then a NUL */
    int64_t size, capacity;
} zf_line;

/* False when there is no more. A line over ZF_LONGEST_RECORD is read to one byte past that. */
bool zf_line_read(zf_line *line, FILE *stream);

#endif
