/* Reads a source of bytes on a thread of its own, so that unpacking overlaps with tokenizing. */
#ifndef ZF_DATA_FILES_READ_AHEAD_H
#define ZF_DATA_FILES_READ_AHEAD_H

#include "base/text_stream.h"

typedef struct zf_read_ahead zf_read_ahead;

/* Replaces `source` with one that gives the same bytes, or the same error. Stopping
 * waits for a read to end, so the source is not to be a pipe. If no thread can be had, it returns
 * NULL and leaves `source` as it is. */
zf_read_ahead *zf_read_ahead_start(zf_byte_source *source);

void zf_read_ahead_stop(zf_read_ahead *self);

#endif
