/* Gets MPI's seats for processes that mpirun did not start.
 *
 * Under mpirun a rank would lose its terminal, its input and its place in the process group, its
 * exit status would be blurred, and SIGTERM would leave it a second to save. But all that makes a
 * process a rank is its environment. So mpirun starts placeholders, each of which hands its
 * environment over through a pipe and then only waits. */
#ifndef ZF_DIST_USHER_H
#define ZF_DIST_USHER_H

#include <sys/types.h>

#include "base/error.h"

typedef struct {
    int ranks;
    int (*seats)[2]; /* a pipe for each rank */
    int hold[2];     /* the placeholders end when it is closed, as by this process's death */
    int log;         /* what mpirun prints */
    pid_t mpirun;    /* 0 once it has been waited for */
} zf_usher;

/* It is to be closed after a failure too. */
bool zf_usher_open(zf_usher *usher, int ranks, zf_error *error);

/* In a child: waits for the environment of `rank` and takes it on, in place of closing. */
void zf_usher_seat(zf_usher *usher, int rank);

/* For an mpirun that ended too soon. */
void zf_usher_explain(const zf_usher *usher, zf_error *error);

/* Waits for mpirun to end. */
void zf_usher_close(zf_usher *usher);

#endif
