/* Takes MPI's place in a build without it. */
#include <stddef.h>

#include "dist/transport.h"

zf_transport *zf_mpi_open(zf_error *error) {
    zf_refuse(error, "the ranks of mpirun or srun need Open MPI, and this zf was built without it; "
                     "install libopenmpi-dev and openmpi-bin, and run make again");
    return NULL;
}
