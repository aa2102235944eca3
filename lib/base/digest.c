#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { CHUNK_BYTES = 1 << 16 };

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

/* ctime is included because, unlike mtime, it cannot be set back. */
void zf_digest_file_state(const char *path, zf_digester *digester) {
    struct stat file;
    if (stat(path, &file) != 0)
        return;
    zf_digest_add(digester, &file.st_size, sizeof file.st_size);
    zf_digest_add(digester, &file.st_ino, sizeof file.st_ino);
    zf_digest_add(digester, &file.st_mtim, sizeof file.st_mtim);
    zf_digest_add(digester, &file.st_ctim, sizeof file.st_ctim);
}

zf_digest zf_digest_of(const void *data, int64_t bytes) {
    zf_digester *digester = zf_digest_start();
    zf_digest_add(digester, data, bytes);
    return zf_digest_finish(digester);
}

zf_digest zf_digest_of_text(const char *text) {
    return zf_digest_of(text, (int64_t)strlen(text));
}

bool zf_digest_of_file(const char *path, int64_t most_bytes, int64_t *bytes, zf_digest *digest,
                       zf_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return zf_refuse(error, "cannot open: %m");
    zf_digester *digester = zf_digest_start();
    char chunk[CHUNK_BYTES];
    for (*bytes = 0; *bytes < most_bytes && !feof(stream) && !ferror(stream);) {
        int64_t got = (int64_t)fread(chunk, 1, sizeof chunk, stream);
        zf_digest_add(digester, chunk, got);
        *bytes += got;
    }
    bool read = !ferror(stream) || zf_refuse(error, "cannot read: %m");
    *digest = zf_digest_finish(digester);
    fclose(stream);
    return read;
}
