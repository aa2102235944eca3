/* Finding and running other programs. No shell reads their words. */
#ifndef ZF_SCHED_PROGRAM_H
#define ZF_SCHED_PROGRAM_H

#include "base/error.h"

/* Fails unless execvp would find a program of this name. */
bool zf_program_check(const char *name, zf_error *error);

/* The path of the zf tool beside the running one, or else `name`, for PATH to find. The caller
 * frees it. */
char *zf_program_beside(const char *name);

/* The exit status as a shell reports it: 128 plus the signal's number after a signal. */
int zf_exit_status(int how);

/* A descriptor, closed on exec, that reads `text`; or -1. */
int zf_text_as_file(const char *text, zf_error *error);

typedef struct {
    char *output, *errors; /* its standard output and error */
} zf_program_output;

/* Runs a program to its end with `input` to read. If it fails, the error quotes its standard error.
 * `result` is to be freed either way. */
bool zf_program_run(const char *const *words, const char *input, zf_program_output *result,
                    zf_error *error);
void zf_program_output_free(zf_program_output *result);

#endif
