#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/error.h"

zf_digester *zf_digest_start(void) {
    zf_digester *digester = XXH3_createState();
    ZF_REQUIRE(digester);
    XXH3_128bits_reset(digester);
    return digester;
}

void zf_digest_add(zf_digester *digester, const void *data, int64_t bytes) {
    XXH3_128bits_update(digester, data, (size_t)bytes);
}

zf_digest zf_digest_finish(zf_digester *digester) {
    XXH128_hash_t hash = XXH3_128bits_digest(digester);
    XXH3_freeState(digester);
    zf_digest digest;
    snprintf(digest.text, sizeof digest.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digest;
}

zf_digest zf_digest_of(const void *data, int64_t bytes) {
    zf_digester *digester = zf_digest_start();
    zf_digest_add(digester, data, bytes);
    return zf_digest_finish(digester);
}

zf_digest zf_digest_of_text(const char *text) {
    return zf_digest_of(text, (int64_t)strlen(text));
}
