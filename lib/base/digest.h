/* 128-bit XXH3, as `xxh128sum` prints it. It finds damage and mix-ups, not forgery. */
#ifndef ZF_BASE_DIGEST_H
#define ZF_BASE_DIGEST_H

#include <stdint.h>

#include "base/error.h"

enum { ZF_DIGEST_DIGITS = 32 };

typedef struct {
    char text[ZF_DIGEST_DIGITS + 1];
} zf_digest;

typedef struct XXH3_state_s zf_digester;

zf_digester *zf_digest_start(void);
void zf_digest_add(zf_digester *digester, const void *data, int64_t bytes);
zf_digest zf_digest_finish(zf_digester *digester); /* frees it */

/* Adds what changes when a file is written or replaced, without reading it. */
void zf_digest_file_state(const char *path, zf_digester *digester);

zf_digest zf_digest_of(const void *data, int64_t bytes);
zf_digest zf_digest_of_text(const char *text);

/* Stops once it has read `most_bytes`, and says how many it read. The error lacks the path. */
bool zf_digest_of_file(const char *path, int64_t most_bytes, int64_t *bytes, zf_digest *digest,
                       zf_error *error);

#endif
