/* The token cache: large data is tokenized once. */
#ifndef ZF_DATA_CACHE_H
#define ZF_DATA_CACHE_H

#include "data/store.h"

/* `fill` appends the records of the files to `dataset`: one or more, or else it fails. */
typedef struct {
    bool (*fill)(void *context, zf_dataset *dataset, zf_error *error);
    void *context;
} zf_filler;

/* The dataset that `filler` makes, or made in an earlier run from the same files in the same way.
 * Trouble with the cache's folder costs only a note and the time to fill. */
zf_dataset *zf_cache_read(const zf_data_files *files, const zf_read_options *options,
                          zf_filler filler, zf_console *console, zf_error *error);

#endif
