/* A checkpoint's manifest.json, which holds a checksum of itself. Its numbers come back exact. */
#ifndef ZF_TRAIN_CHECKPOINT_MANIFEST_H
#define ZF_TRAIN_CHECKPOINT_MANIFEST_H

#include <jansson.h>

#include "base/error.h"

/* Unlike zf_json_save, it rounds no number. */
bool zf_exact_json_write(const char *path, const json_t *value, zf_error *error);

/* One of the newest version, with only its schema. */
json_t *zf_manifest_new(void);

/* From 1; or 0 for any schema that is not known. */
int64_t zf_manifest_version(const json_t *manifest);

bool zf_manifest_write(const char *folder, json_t *manifest, zf_error *error);

/* On failure, `is_later` tells a version that is not known from damage. */
json_t *zf_manifest_read(const char *folder, bool *is_later, zf_error *error);

#endif
