#include "data/files/read_ahead.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"

enum { BLOCKS = 8, BLOCK_BYTES = 1 << 17 };

typedef struct {
    char bytes[BLOCK_BYTES];
    int64_t count; /* less than BLOCK_BYTES in the last one, and -1 after a failure */
    double fraction;
} block;

/* The blocks are a ring. The thread owns those that `empty` counts, and the reader the rest. */
struct zf_read_ahead {
    zf_byte_source source;
    pthread_t thread;
    sem_t empty, full;
    atomic_bool is_stopping;
    zf_error failure;
    block blocks[BLOCKS];
    int64_t taken;        /* blocks so far */
    const block *current; /* the last of them, or NULL */
    int64_t given;        /* of its bytes */
};

/* A signal's handler may interrupt the wait. */
static void await(sem_t *count) {
    while (sem_wait(count) != 0)
        continue;
}

static void *fill_blocks(void *context) {
    zf_read_ahead *self = context;
    const zf_byte_source *source = &self->source;
    for (int64_t filled = 0, count = BLOCK_BYTES; count == BLOCK_BYTES; filled++) {
        await(&self->empty);
        if (self->is_stopping)
            break;
        block *next = &self->blocks[filled % BLOCKS];
        count = next->count =
            source->read(source->context, next->bytes, BLOCK_BYTES, &self->failure);
        next->fraction = source->fraction(source->context);
        sem_post(&self->full);
    }
    return NULL;
}

static void take_block(zf_read_ahead *self) {
    if (self->current)
        sem_post(&self->empty);
    await(&self->full);
    self->current = &self->blocks[self->taken++ % BLOCKS];
    self->given = 0;
}

static int64_t read_bytes(void *context, char *bytes, int64_t room, zf_error *error) {
    zf_read_ahead *self = context;
    int64_t done = 0;
    for (int64_t count = 1; done < room && count > 0; done += count) {
        if (!self->current || self->given == BLOCK_BYTES)
            take_block(self);
        if (self->current->count < 0) {
            *error = self->failure;
            return -1;
        }
        count = zf_min(room - done, self->current->count - self->given);
        memcpy(bytes + done, self->current->bytes + self->given, (size_t)count);
        self->given += count;
    }
    return done;
}

static double fraction_read(const void *context) {
    const zf_read_ahead *self = context;
    return self->current ? self->current->fraction : 0;
}

static void release(zf_read_ahead *self) {
    sem_destroy(&self->empty);
    sem_destroy(&self->full);
    free(self);
}

zf_read_ahead *zf_read_ahead_start(zf_byte_source *source) {
    zf_read_ahead *self = ZF_NEW(zf_read_ahead, 1);
    self->source = *source;
    sem_init(&self->empty, 0, BLOCKS);
    sem_init(&self->full, 0, 0);
    if (pthread_create(&self->thread, NULL, fill_blocks, self) != 0) {
        release(self);
        return NULL;
    }
    *source = (zf_byte_source){self, read_bytes, fraction_read};
    return self;
}

void zf_read_ahead_stop(zf_read_ahead *self) {
    if (!self)
        return;
    self->is_stopping = true;
    sem_post(&self->empty);
    pthread_join(self->thread, NULL);
    release(self);
}
