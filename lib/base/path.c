#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/text.h"

char *zf_path_absolute(const char *folder, const char *path) {
    const char *home = getenv("HOME");
    if (home && zf_starts_with(path, "~/"))
        return zf_format("%s%s", home, path + 1);
    if (path[0] == '/')
        return zf_copy_text(path);
    while (zf_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    char *base = folder ? zf_path_absolute(NULL, folder) : getcwd(NULL, 0);
    if (!base)
        return zf_copy_text(path); /* the working directory is gone; opening the file will say so */
    if (path[0] == '\0' || strcmp(path, ".") == 0)
        return base;
    char *joined = zf_format("%s%s%s", base, zf_ends_with(base, "/") ? "" : "/", path);
    free(base);
    return joined;
}

char *zf_path_folder(const char *path) {
    char *copy = zf_copy_text(path);
    char *folder = zf_copy_text(dirname(copy));
    free(copy);
    return folder;
}

const char *zf_path_shown(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

char *zf_path_nearest(const char *path) {
    char *found = zf_copy_text(path);
    struct stat status; /* of the name itself: a link that leads nowhere is in the way too */
    while (lstat(found, &status) != 0 && strlen(found) > 1) {
        char *parent = zf_path_folder(found);
        free(found);
        found = parent;
    }
    return found;
}

bool zf_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool zf_path_is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool zf_path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool zf_path_is_stream(const char *path) {
    struct stat status;
    return strcmp(path, "-") == 0 ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

static bool stat_input(const char *path, struct stat *status) {
    return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, status) : stat(path, status)) == 0;
}

bool zf_path_is_pipe(const char *path) {
    struct stat status;
    return stat_input(path, &status) && S_ISFIFO(status.st_mode);
}

bool zf_path_is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat_input(path, &a) && stat_input(other, &b) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool zf_make_folders(const char *path, zf_error *error) {
    if (zf_path_is_folder(path))
        return true;
    char *parent = zf_path_folder(path);
    bool has_parent = strcmp(parent, path) == 0 || zf_make_folders(parent, error);
    free(parent);
    if (!has_parent)
        return false;
    int cause = mkdir(path, 0777) == 0 ? 0 : errno;
    if (cause == 0 || zf_path_is_folder(path))
        return true;
    return zf_refuse(error, "%s: cannot create the folder: %s", path, strerror(cause));
}

bool zf_make_parent(const char *path, zf_error *error) {
    char *parent = zf_path_folder(path);
    bool made = zf_make_folders(parent, error);
    free(parent);
    return made;
}

/* Some network file systems cannot sync a folder, and need not. */
bool zf_sync_folder(const char *path, zf_error *error) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
                  zf_fail(error, ZF_FAILED, "%s: cannot sync: %m", path);
    if (descriptor >= 0)
        close(descriptor);
    return synced;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void zf_remove_tree(const char *path) {
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int64_t zf_path_free_bytes(const char *folder) {
    char *place = zf_path_nearest(folder);
    struct statvfs disk;
    bool tells = statvfs(place, &disk) == 0 && disk.f_blocks > 0; /* some network ones do not */
    free(place);
    return tells ? zf_multiply((int64_t)disk.f_bavail, (int64_t)disk.f_frsize) : INT64_MAX;
}

json_t *zf_path_json(const char *path, zf_error *error) {
    json_t *text = json_string(path);
    if (!text)
        zf_refuse(error, "the path %s is not UTF-8; rename its folder", path);
    return text;
}
