/* Takes MPI's place in a build without it. The wire never opens, so the rest is never called. */
#include "dist/wire.h"

static bool refuse(zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT,
                   "several ranks need Open MPI, and this zf was built without it; install "
                   "libopenmpi-dev and openmpi-bin, and run make again");
}

// NOLINTBEGIN(readability-non-const-parameter)
bool zf_wire_launcher(const char **path, int *version, zf_error *error) {
    (void)path, (void)version;
    return refuse(error);
}

bool zf_wire_open(int *rank, int *ranks, int **nodes, zf_error *error) {
    (void)rank, (void)ranks, (void)nodes;
    return refuse(error);
}

bool zf_wire_poll(zf_channel channel, bool *is_done, zf_error *error) {
    (void)channel, (void)is_done;
    return refuse(error);
}
// NOLINTEND(readability-non-const-parameter)

bool zf_wire_start(zf_channel channel, const zf_trade *trade, zf_error *error) {
    (void)channel, (void)trade;
    return refuse(error);
}

void zf_wire_close(void) {
}

void zf_wire_send(int to, const void *letter, int64_t bytes) {
    (void)to, (void)letter, (void)bytes;
}

bool zf_wire_receive(void *letter, int64_t most_bytes) {
    (void)letter, (void)most_bytes;
    return false;
}

bool zf_wire_has_sent_all(void) {
    return true;
}
