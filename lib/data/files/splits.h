/* Which files of a downloaded data set are read: those of the right split, and no metadata. Only
 * their names decide, so that nothing else need be downloaded. */
#ifndef ZF_DATA_FILES_SPLITS_H
#define ZF_DATA_FILES_SPLITS_H

#include <jansson.h>

#include "base/error.h"

typedef enum { ZF_NO_SPLIT, ZF_TRAIN_SPLIT, ZF_VALIDATION_SPLIT, ZF_TEST_SPLIT } zf_split;

/* The split that a word of a name stands for, as in "data/train-00000.parquet" or "msr_dev.tsv".
 * A folder that has only such a word for its name decides, and otherwise the last one does. */
zf_split zf_split_of(const char *name);

typedef struct {
    bool is_held_out; /* the files are to be evaluated on */
    bool is_pattern;  /* a glob: a file is left out only if another remains */
} zf_file_choice;

/* Those of `found`, an array of paths within one folder, that are to be read, in the order of their
 * bytes. Where that is open to doubt it is an error. `note` says what was chosen and left out, and
 * is the caller's to free. */
json_t *zf_choose_files(const json_t *found, zf_file_choice choice, char **note, zf_error *error);

#endif
