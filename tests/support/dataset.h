/* Reading one file, folder or pattern as a dataset. The probes and the fuzzers use this too. */
#ifndef ZF_TESTS_SUPPORT_DATASET_H
#define ZF_TESTS_SUPPORT_DATASET_H

#include "data/dataset.h"

static inline zf_dataset *dataset_of(const char *source, const zf_read_options *options,
                                     zf_console *console, zf_error *error) {
    json_t *sources = json_pack("[o]", json_string_nocheck(source));
    zf_data_files files;
    zf_dataset *dataset = zf_find_training_files(sources, NULL, console, &files, error)
                              ? zf_dataset_read_files(&files, options, console, error)
                              : NULL;
    zf_data_files_free(&files);
    json_decref(sources);
    return dataset;
}

#endif
