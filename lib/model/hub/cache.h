/* One repository's part of the Hugging Face cache. A data set's is called datasets--OWNER--NAME.
 *
 *     models--OWNER--NAME/blobs/ETAG                 a file's bytes, whole and checked
 *                         snapshots/COMMIT/FILE      a link to its blob
 *                         .no_exist/COMMIT/FILE      the hub has no such file
 *                         .zf/COMMIT.json            the paths of all files
 *                         refs/REVISION              the commit
 *     .locks/models--OWNER--NAME/ETAG.lock           held while the blob is downloaded */
#ifndef ZF_MODEL_HUB_CACHE_H
#define ZF_MODEL_HUB_CACHE_H

#include "model/hub/client.h"

typedef struct {
    char *folder, *locks;
} zf_hub_cache;

zf_hub_cache zf_hub_cache_of(const char *root, const char *name, bool is_dataset);
void zf_hub_cache_free(zf_hub_cache *cache);

/* The commit that a branch or a tag was found at, or NULL. The caller frees it. */
char *zf_hub_cache_commit(const zf_hub_cache *cache, const char *revision);
bool zf_hub_cache_set_commit(const zf_hub_cache *cache, const char *revision, const char *commit,
                             zf_error *error);

/* A new array: the paths that were kept for a commit, or NULL. */
json_t *zf_hub_cache_paths(const zf_hub_cache *cache, const char *commit);
void zf_hub_cache_keep_paths(const zf_hub_cache *cache, const char *commit, const json_t *paths);

/* A new array: the paths of those files of a commit that are in the cache. */
json_t *zf_hub_cache_present(const zf_hub_cache *cache, const char *commit);

/* The folder of a commit's files. The caller frees the string. */
char *zf_hub_cache_snapshot(const zf_hub_cache *cache, const char *commit);

/* Below, a file's revision is a commit. */
bool zf_hub_cache_has(const zf_hub_cache *cache, zf_hub_file file);
bool zf_hub_cache_knows_absent(const zf_hub_cache *cache, zf_hub_file file);
void zf_hub_cache_mark_absent(const zf_hub_cache *cache, zf_hub_file file);

/* Puts a file that the hub has described into its snapshot, downloading it unless its blob is
 * there or another process is bringing it. */
bool zf_hub_cache_add(const zf_hub_cache *cache, zf_hub_client *client, zf_hub_file file,
                      const zf_hub_metadata *metadata, zf_console *console, zf_error *error);

#endif
