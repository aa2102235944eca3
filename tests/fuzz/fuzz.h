/* A fuzzer's input stands for a folder. A line "==> NAME <==" starts a file, as head(1) prints
 * them, and what comes before the first such line is the target's first file. */
#ifndef ZF_TESTS_FUZZ_H
#define ZF_TESTS_FUZZ_H

#include <jansson.h>
#include <stdio.h>

#include "base/console.h"
#include "base/file.h"

enum { MOST_FILES = 8 };

typedef struct {
    const char *name;
    const char *files[MOST_FILES]; /* those that an input may hold */
    /* Reads them from the working directory, and says whether they were accepted. */
    bool (*read)(zf_error *error);
} fuzz_target;

/* Each list ends with a row that has no name. */
extern const fuzz_target job_targets[], model_targets[], hardware_targets[], event_targets[],
    checkpoint_targets[];

/* Notes and reports are made in full, and go nowhere. */
extern zf_console *fuzz_console;
extern FILE *fuzz_sink;

/* Prints a document there, and releases it. */
void fuzz_print(json_t *document);

/* A file's contents, which are empty if the input has no such file. The caller frees them. */
zf_bytes fuzz_file(const char *name);

void fuzz_write(const char *name, const void *data, int64_t size);

/* A path in the repository, which the caller frees. */
char *fuzz_source_path(const char *path);

/* From now on, no path that an input names leads out of the working directory. */
void fuzz_confine(void);

#endif
