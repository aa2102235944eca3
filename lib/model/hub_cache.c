#include "model/hub_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum { ANNOUNCED_BYTES = 16 << 20 };

zf_hub_cache zf_hub_cache_of(const char *root, const char *model) {
    const char *slash = strchr(model, '/');
    char *entry = slash ? zf_format("models--%.*s--%s", (int)(slash - model), model, slash + 1)
                        : zf_format("models--%s", model);
    zf_hub_cache cache = {zf_path_absolute(root, entry), zf_format("%s/.locks/%s", root, entry)};
    free(entry);
    return cache;
}

void zf_hub_cache_free(zf_hub_cache *cache) {
    free(cache->folder);
    free(cache->locks);
}

static bool make_parent(const char *path, zf_error *error) {
    char *parent = zf_path_folder(path);
    bool made = zf_make_folders(parent, error);
    free(parent);
    return made;
}

char *zf_hub_cache_commit(const zf_hub_cache *cache) {
    char *path = zf_format("%s/refs/main", cache->folder), commit[128];
    zf_bytes text = {0};
    zf_error not_cached;
    bool found = zf_file_read_text(path, ZF_LARGEST_SMALL_FILE, &text, &not_cached) &&
                 sscanf(text.data, "%127[-0-9A-Za-z]", commit) == 1;
    free(text.data);
    free(path);
    return found ? zf_copy_text(commit) : NULL;
}

bool zf_hub_cache_set_commit(const zf_hub_cache *cache, const char *commit, zf_error *error) {
    char *path = zf_format("%s/refs/main", cache->folder);
    bool written =
        make_parent(path, error) && zf_file_write(path, commit, (int64_t)strlen(commit), error);
    free(path);
    return written;
}

char *zf_hub_cache_snapshot(const zf_hub_cache *cache, const char *commit) {
    return zf_format("%s/snapshots/%s", cache->folder, commit);
}

static char *path_in(const zf_hub_cache *cache, const char *part, zf_hub_file file) {
    return zf_format("%s/%s/%s/%s", cache->folder, part, file.revision, file.name);
}

static bool exists_in(const zf_hub_cache *cache, const char *part, zf_hub_file file) {
    char *path = path_in(cache, part, file);
    bool exists = zf_path_exists(path);
    free(path);
    return exists;
}

bool zf_hub_cache_has(const zf_hub_cache *cache, zf_hub_file file) {
    return exists_in(cache, "snapshots", file);
}

bool zf_hub_cache_knows_absent(const zf_hub_cache *cache, zf_hub_file file) {
    return exists_in(cache, ".no_exist", file);
}

void zf_hub_cache_mark_absent(const zf_hub_cache *cache, zf_hub_file file) {
    char *path = path_in(cache, ".no_exist", file);
    zf_error costs_one_request; /* a read-only cache is still of use */
    if (make_parent(path, &costs_one_request))
        zf_file_write(path, "", 0, &costs_one_request);
    free(path);
}

/* A descriptor that holds the blob's lock until it is closed, or -1. */
static int lock_blob(const zf_hub_cache *cache, const char *blob, zf_error *error) {
    if (!zf_make_folders(cache->locks, error))
        return -1;
    char *path = zf_format("%s/%s.lock", cache->locks, blob);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0 || flock(lock, LOCK_EX) != 0) {
        zf_error_set(error, ZF_FAILED, "%s: cannot lock: %s; set HF_HOME to a local folder", path,
                     strerror(errno));
        if (lock >= 0)
            close(lock);
        lock = -1;
    }
    free(path);
    return lock;
}

static bool download_blob(zf_hub_client *client, zf_hub_file file, const zf_hub_answer *answer,
                          const char *path, zf_error *error) {
    /* Not huggingface_hub's ".incomplete", which need not be filled from the start. */
    char *partial = zf_format("%s.zf.incomplete", path);
    if (!*answer->etag) /* nothing says that what is there began this same file */
        unlink(partial);
    bool whole = make_parent(path, error) &&
                 zf_hub_download(client, file, answer->size, partial, error) &&
                 (rename(partial, path) == 0 ||
                  zf_fail(error, ZF_FAILED, "%s: cannot create: %s", path, strerror(errno)));
    free(partial);
    return whole;
}

static bool link_blob(const zf_hub_cache *cache, zf_hub_file file, const char *blob,
                      zf_error *error) {
    if (zf_hub_cache_has(cache, file))
        return true;
    char *path = path_in(cache, "snapshots", file), *target = zf_format("../../blobs/%s", blob);
    unlink(path); /* a link whose blob was deleted */
    bool linked =
        make_parent(path, error) &&
        (symlink(target, path) == 0 ||
         zf_fail(error, ZF_FAILED, "%s: cannot create a link: %s", path, strerror(errno)));
    free(path);
    free(target);
    return linked;
}

bool zf_hub_cache_add(const zf_hub_cache *cache, zf_hub_client *client, zf_hub_file file,
                      const zf_hub_answer *answer, zf_console *console, zf_error *error) {
    char *blob =
        *answer->etag ? zf_copy_text(answer->etag) : zf_format("%s-%s", file.revision, file.name);
    char *path = zf_format("%s/blobs/%s", cache->folder, blob);
    if (answer->size >= ANNOUNCED_BYTES && !zf_path_exists(path))
        zf_console_note(console, "fetching %s of %s (%s)", file.name, file.model,
                        zf_show_bytes(answer->size).text);
    int lock = lock_blob(cache, blob, error);
    bool added = lock >= 0 &&
                 (zf_path_exists(path) || download_blob(client, file, answer, path, error)) &&
                 link_blob(cache, file, blob, error);
    if (lock >= 0)
        close(lock);
    free(path);
    free(blob);
    return added;
}
