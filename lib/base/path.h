/* File names. Strings returned as `char *` are the caller's to free. */
#ifndef ZF_BASE_PATH_H
#define ZF_BASE_PATH_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* `path` made absolute against `folder`, itself taken against the working directory (NULL for the
 * working directory alone). "~/" is the home folder. The file need not exist. */
char *zf_path_absolute(const char *folder, const char *path);

/* The folder that holds `path`. */
char *zf_path_folder(const char *path);

/* "standard input" for "-", otherwise `path`: the name to use in a message. */
const char *zf_path_shown(const char *path);

/* `path`, which is absolute, if it exists; or else the nearest folder above it that does. */
char *zf_path_nearest(const char *path);

bool zf_path_exists(const char *path);
bool zf_path_is_file(const char *path); /* a regular one, which reading does not use up */
bool zf_path_is_folder(const char *path);

/* For these three, "-" is standard input. A stream is that, or neither a file nor a folder. */
bool zf_path_is_stream(const char *path);
bool zf_path_is_pipe(const char *path);
bool zf_path_is_same_file(const char *path, const char *other);

/* A new JSON string, which only UTF-8 can be; or NULL and an error. */
json_t *zf_path_json(const char *path, zf_error *error);

/* The room on the disk that holds, or will hold, a folder. INT64_MAX if it does not tell. */
int64_t zf_path_free_bytes(const char *folder);

/* Creates a folder and any missing folders above it. */
bool zf_make_folders(const char *path, zf_error *error);

/* The same for the folder that is to hold `path`. */
bool zf_make_parent(const char *path, zf_error *error);

/* Makes the names in a folder outlast a power cut. */
bool zf_sync_folder(const char *path, zf_error *error);

/* Removes a file, or a folder and all in it, as far as it can. Links are not followed. */
void zf_remove_tree(const char *path);

#endif
