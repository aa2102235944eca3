#include "model/hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum { ANNOUNCED_BYTES = 16 << 20 }; /* a larger download gets a note */

/* Not huggingface_hub's ".incomplete", which need not be filled from the start. */
#define PARTIAL_SUFFIX ".zf.incomplete"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, CHUNK_BYTES = 1 << 16 };

/* Longer than a live download stays silent, or waits to try again. */
enum { ABANDONED_SECONDS = 2 * 3600 };

zf_hub_cache zf_hub_cache_of(const char *root, const char *name, bool is_dataset) {
    const char *slash = strchr(name, '/'), *kind = is_dataset ? "datasets" : "models";
    char *entry = slash ? zf_format("%s--%.*s--%s", kind, (int)(slash - name), name, slash + 1)
                        : zf_format("%s--%s", kind, name);
    zf_hub_cache cache = {zf_path_absolute(root, entry), zf_format("%s/.locks/%s", root, entry)};
    free(entry);
    return cache;
}

void zf_hub_cache_free(zf_hub_cache *cache) {
    free(cache->folder);
    free(cache->locks);
}

char *zf_hub_cache_commit(const zf_hub_cache *cache, const char *revision) {
    char *path = zf_format("%s/refs/%s", cache->folder, revision), commit[128];
    zf_bytes text = {0};
    zf_error not_cached;
    bool found = zf_file_read_text(path, ZF_LARGEST_SMALL_FILE, &text, &not_cached) &&
                 sscanf(text.data, "%127[-._0-9A-Za-z]", commit) == 1;
    free(text.data);
    free(path);
    return found ? zf_copy_text(commit) : NULL;
}

bool zf_hub_cache_set_commit(const zf_hub_cache *cache, const char *revision, const char *commit,
                             zf_error *error) {
    char *path = zf_format("%s/refs/%s", cache->folder, revision);
    bool written =
        zf_make_parent(path, error) && zf_file_write(path, commit, (int64_t)strlen(commit), error);
    free(path);
    return written;
}

char *zf_hub_cache_snapshot(const zf_hub_cache *cache, const char *commit) {
    return zf_format("%s/snapshots/%s", cache->folder, commit);
}

static char *listing_path(const zf_hub_cache *cache, const char *commit) {
    return zf_format("%s/.zf/%s.json", cache->folder, commit);
}

json_t *zf_hub_cache_paths(const zf_hub_cache *cache, const char *commit) {
    char *path = listing_path(cache, commit);
    zf_error not_cached;
    json_t *listing = zf_json_read_object(path, &not_cached);
    json_t *paths = json_incref(json_object_get(listing, "paths"));
    json_decref(listing);
    free(path);
    return paths;
}

void zf_hub_cache_keep_paths(const zf_hub_cache *cache, const char *commit, const json_t *paths) {
    char *path = listing_path(cache, commit);
    json_t *listing = json_pack("{s:O}", "paths", paths);
    zf_error costs_one_request;
    if (zf_make_parent(path, &costs_one_request))
        zf_json_save(path, listing, &costs_one_request);
    json_decref(listing);
    free(path);
}

json_t *zf_hub_cache_present(const zf_hub_cache *cache, const char *commit) {
    json_t *paths = json_array();
    char *snapshot = zf_hub_cache_snapshot(cache, commit);
    FTS *walk = fts_open((char *[]){snapshot, NULL}, FTS_LOGICAL, NULL);
    for (const FTSENT *entry; walk && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            zf_add_text(paths, entry->fts_path + strlen(snapshot) + 1);
    if (walk)
        fts_close(walk);
    free(snapshot);
    return paths;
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
    if (zf_make_parent(path, &costs_one_request))
        zf_file_write(path, "", 0, &costs_one_request);
    free(path);
}

/* The rest brings a file into the cache. Other processes may be doing the same at once, and locks
 * do not work on every file system. So each downloads under a name of its own, and renames. */

static char *host_prefix(const char *path) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    return zf_format("%s.%s.", path, host);
}

/* PATH.HOST.PID and the suffix: a name that no other process uses. */
static char *own_path(const char *path, const char *suffix) {
    char *prefix = host_prefix(path), *own = zf_format("%s%ld%s", prefix, (long)getpid(), suffix);
    free(prefix);
    return own;
}

static bool is_abandoned(const char *partial, const char *path, const struct stat *status) {
    char *prefix = host_prefix(path);
    long process = zf_starts_with(partial, prefix) ? strtol(partial + strlen(prefix), NULL, 10) : 0;
    free(prefix);
    return (process > 0 && kill((pid_t)process, 0) != 0 && errno == ESRCH) ||
           time(NULL) - status->st_mtime > ABANDONED_SECONDS;
}

/* Takes the longest of the blob's abandoned downloads as `own`, and removes the rest. Of two
 * processes that rename one file, only one succeeds. */
static void adopt_abandoned(const char *path, const char *own) {
    char *folder = zf_path_folder(path);
    DIR *listing = opendir(folder);
    off_t longest = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char *other = zf_format("%s/%s", folder, entry->d_name);
        struct stat status;
        if (zf_starts_with(other, path) && other[strlen(path)] == '.' &&
            zf_ends_with(other, PARTIAL_SUFFIX) && stat(other, &status) == 0 &&
            is_abandoned(other, path, &status)) {
            if (status.st_size > longest && access(other, W_OK) == 0 && rename(other, own) == 0)
                longest = status.st_size;
            else
                unlink(other);
        }
        free(other);
    }
    if (listing)
        closedir(listing);
    free(folder);
}

/* Git puts "blob SIZE" and a NUL before the bytes that it digests. */
static bool has_digest(const char *path, const char *expected, bool is_git_object) {
    FILE *stream = fopen(path, "rbe");
    struct stat status;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_well = stream && fstat(fileno(stream), &status) == 0 && context &&
                   EVP_DigestInit_ex(
                       context, strlen(expected) == SHA1_DIGITS ? EVP_sha1() : EVP_sha256(), NULL);
    char chunk[CHUNK_BYTES];
    if (is_well && is_git_object) {
        int length = snprintf(chunk, sizeof chunk, "blob %" PRId64, (int64_t)status.st_size);
        is_well = EVP_DigestUpdate(context, chunk, (size_t)length + 1);
    }
    while (is_well && !feof(stream) && !ferror(stream))
        is_well = EVP_DigestUpdate(context, chunk, fread(chunk, 1, sizeof chunk, stream));
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    is_well = is_well && EVP_DigestFinal_ex(context, digest, &length);
    char found[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(found + 2 * i, 3, "%02x", digest[i]);
    EVP_MD_CTX_free(context);
    if (stream)
        fclose(stream);
    return is_well && strcasecmp(found, expected) == 0;
}

/* The hub's ETag is the SHA-256 of a file in LFS, and git's object id of any other: a SHA-1 or, in
 * some repositories, a SHA-256. A plain file server's, which names no commit, tells nothing. */
static bool is_as_described(const char *path, const zf_hub_metadata *metadata) {
    size_t digits = strlen(metadata->etag);
    if ((digits != SHA1_DIGITS && digits != SHA256_DIGITS) ||
        strspn(metadata->etag, "0123456789abcdefABCDEF") != digits ||
        (!*metadata->commit && !metadata->is_linked))
        return true;
    bool is_likely_git = digits == SHA1_DIGITS;
    return has_digest(path, metadata->etag, is_likely_git) ||
           has_digest(path, metadata->etag, !is_likely_git);
}

/* The wrong bytes may be an earlier process's, or a passing fault's, so there is a second try. */
static bool download_checked(zf_hub_client *client, zf_hub_file file,
                             const zf_hub_metadata *metadata, const char *own, zf_console *console,
                             zf_error *error) {
    for (int attempt = 0; attempt < 2; attempt++) {
        if (attempt > 0)
            zf_console_note(console, "%s of %s does not have the hub's digest; fetching it again",
                            file.name, file.repository);
        if (!zf_hub_download(client, file, metadata->size, own, error))
            return false;
        if (is_as_described(own, metadata))
            return true;
        unlink(own);
    }
    return zf_fail(error, ZF_FAILED,
                   "what came for %s of %s is corrupt: its checksum is not the hub's digest %s, so "
                   "it was not kept; check any proxy or mirror (HF_ENDPOINT)",
                   file.name, file.repository, metadata->etag);
}

/* Continues what an ended process left. The file gets the name `path` only once it is whole and has
 * the hub's digest. */
static bool download_blob(zf_hub_client *client, zf_hub_file file, const zf_hub_metadata *metadata,
                          const char *path, zf_console *console, zf_error *error) {
    char *own = own_path(path, PARTIAL_SUFFIX);
    adopt_abandoned(path, own);
    if (!*metadata->etag) /* nothing says that what is there began this same file */
        unlink(own);
    bool named =
        download_checked(client, file, metadata, own, console, error) &&
        (rename(own, path) == 0 || zf_fail(error, ZF_FAILED, "%s: cannot create: %m", path));
    free(own);
    return named;
}

/* A descriptor that holds the blob's lock until it is closed, or -1. The lock only saves a second
 * download: on some file systems it fails, and on others it excludes nobody. */
static int lock_blob(const zf_hub_cache *cache, const char *blob) {
    char *path = zf_format("%s/%s.lock", cache->locks, blob);
    zf_error unlocked;
    int lock =
        zf_make_parent(path, &unlocked) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (lock >= 0)
        flock(lock, LOCK_EX);
    free(path);
    return lock;
}

/* A link is relative, so that the cache can be moved. */
static char *link_target(zf_hub_file file, const char *blob) {
    char *target = zf_copy_text("../..");
    for (const char *slash = file.name; (slash = strchr(slash, '/')); slash++)
        zf_append(&target, "/", "..");
    zf_append(&target, "/", "blobs/%s", blob);
    return target;
}

/* The link is renamed into place: one whose blob was deleted may be there, or another process's.
 * Where a file system has no links, the blob itself is moved, as huggingface_hub does. */
static bool link_blob(const char *path, const char *target, const char *blob_path,
                      zf_error *error) {
    char *fresh = own_path(blob_path, ".link");
    unlink(fresh);
    bool linked = symlink(target, fresh) == 0
                      ? rename(fresh, path) == 0
                      : (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) &&
                            rename(blob_path, path) == 0;
    if (!linked)
        zf_error_set(error, ZF_FAILED, "%s: cannot create a link: %m", path);
    free(fresh);
    return linked;
}

bool zf_hub_cache_add(const zf_hub_cache *cache, zf_hub_client *client, zf_hub_file file,
                      const zf_hub_metadata *metadata, zf_console *console, zf_error *error) {
    char *blob = *metadata->etag
                     ? zf_copy_text(metadata->etag)
                     : zf_format("%s-%s", file.revision, zf_digest_of_text(file.name).text);
    char *blob_path = zf_format("%s/blobs/%s", cache->folder, blob);
    char *path = path_in(cache, "snapshots", file), *target = link_target(file, blob);
    if (metadata->size >= ANNOUNCED_BYTES && !zf_path_exists(blob_path))
        zf_console_note(console, "fetching %s of %s (%s)", file.name, file.repository,
                        zf_show_bytes(metadata->size).text);
    int lock = lock_blob(cache, blob);
    bool added = zf_path_exists(path) ||
                 (zf_make_parent(blob_path, error) &&
                  (zf_path_exists(blob_path) ||
                   download_blob(client, file, metadata, blob_path, console, error)) &&
                  zf_make_parent(path, error) && link_blob(path, target, blob_path, error));
    if (lock >= 0)
        close(lock);
    free(target);
    free(path);
    free(blob_path);
    free(blob);
    return added;
}
