/* The transport of forked ranks: a mailbox of one message for each channel, sender and receiver.
 * The memory is anonymous, so it goes with the last process however that ends. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "dist/transport.h"

typedef struct {
    zf_transport transport;
    size_t mapped_bytes;
    char *messages;       /* [channels][senders][receivers][zf_message_bytes] */
    atomic_bool *is_full; /* [channels][senders][receivers]: the sender sets, the receiver clears */
} shared_memory;

static int64_t mailbox(const zf_transport *transport, zf_channel channel, int from, int to) {
    return ((int64_t)channel * transport->ranks + from) * transport->ranks + to;
}

static bool send(zf_transport *transport, zf_channel channel, int to, const void *data,
                 int64_t bytes) {
    shared_memory *self = (shared_memory *)transport;
    int64_t box = mailbox(transport, channel, transport->rank, to);
    if (self->is_full[box])
        return false;
    memcpy(self->messages + box * zf_message_bytes(transport->ranks), data, (size_t)bytes);
    self->is_full[box] = true;
    return true;
}

static bool receive(zf_transport *transport, zf_channel channel, int from, void *data,
                    int64_t bytes) {
    shared_memory *self = (shared_memory *)transport;
    int64_t box = mailbox(transport, channel, from, transport->rank);
    if (!self->is_full[box])
        return false;
    memcpy(data, self->messages + box * zf_message_bytes(transport->ranks), (size_t)bytes);
    self->is_full[box] = false;
    return true;
}

static bool flush(zf_transport *transport, zf_channel channel) {
    (void)transport, (void)channel;
    return true;
}

static void unmap(zf_transport *transport, bool is_orderly) {
    (void)is_orderly;
    shared_memory *self = (shared_memory *)transport;
    munmap(self->messages, self->mapped_bytes);
    free(transport->nodes);
    free(self);
}

zf_transport *zf_shared_memory_open(int ranks, zf_error *error) {
    size_t boxes = ZF_CHANNELS * (size_t)ranks * (size_t)ranks;
    size_t message_bytes = boxes * (size_t)zf_message_bytes(ranks);
    size_t bytes = message_bytes + sizeof(atomic_int) + boxes * sizeof(atomic_bool);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        zf_error_set(error, ZF_FAILED, "cannot start %d ranks: %m", ranks);
        return NULL;
    }
    atomic_int *announced = (void *)(memory + message_bytes);
    *announced = ZF_NOT_ANNOUNCED;
    shared_memory *self = ZF_NEW(shared_memory, 1);
    *self = (shared_memory){.transport = {.ranks = ranks,
                                          .nodes = ZF_NEW(int, ranks),
                                          .announced = announced,
                                          .send = send,
                                          .receive = receive,
                                          .flush = flush,
                                          .close = unmap},
                            .mapped_bytes = bytes,
                            .messages = memory,
                            .is_full = (void *)(announced + 1)};
    return &self->transport;
}
