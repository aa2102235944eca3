/* From what a job names as its data, to the files that are read. A source is a file, a pipe, a
 * folder, a pattern, or hf://datasets/OWNER/NAME[@REVISION]/PATH. */
#ifndef ZF_DATA_FILES_SOURCES_H
#define ZF_DATA_FILES_SOURCES_H

#include "base/console.h"
#include "base/json.h"

/* Zeroed, it is empty. */
typedef struct {
    char *name;    /* of them all, for messages */
    json_t *paths; /* an array of strings, in the order of reading */
} zf_data_files;

/* Finds the files to evaluate on. `sources` is an array of strings. What is on the hub is
 * downloaded, and notes say what a folder or a pattern gave and what was left out. */
bool zf_find_held_out_files(const json_t *sources, zf_console *console, zf_data_files *files,
                            zf_error *error);

/* The same for training. No folder or pattern gives a file of `held_out`, which may be NULL. */
bool zf_find_training_files(const json_t *sources, const zf_data_files *held_out,
                            zf_console *console, zf_data_files *files, zf_error *error);

void zf_data_files_free(zf_data_files *files);

static inline const char *zf_data_file(const zf_data_files *files, size_t index) {
    return zf_string_in(files->paths, index);
}

/* The size of the files on disk; -1 if one is a pipe or is missing. */
int64_t zf_data_files_bytes(const zf_data_files *files);

bool zf_source_is_on_hub(const char *source);

#endif
