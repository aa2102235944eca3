#include "train/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "model/folder.h"

#define EVENTS_FILE "events.jsonl"

static bool refuse_taken(const char *folder, zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT,
                   "%s: the output folder is not empty, and zf overwrites nothing; remove it, or "
                   "choose another with --output%s",
                   folder, zf_folder_has(folder, EVENTS_FILE) ? ", or go on with --resume" : "");
}

static bool holds_anything(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    const struct dirent *entry = readdir(listing);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0))
        entry = readdir(listing);
    bool found = entry != NULL;
    closedir(listing);
    return found;
}

/* A run makes its events, empty, and then run.json, before it writes anything else. */
static bool precedes_run_file(DIR *listing, const char *name) {
    struct stat status;
    if (strcmp(name, EVENTS_FILE) == 0)
        return fstatat(dirfd(listing), name, &status, 0) == 0 && status.st_size == 0;
    return zf_is_one_of(name, ".|..") || fnmatch(ZF_RUN_FILE ".*.partial", name, 0) == 0;
}

bool zf_output_check_unused(const char *folder, zf_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return true;
    const struct dirent *entry = readdir(listing);
    while (entry && precedes_run_file(listing, entry->d_name))
        entry = readdir(listing);
    bool is_unused =
        !entry || zf_fail(error, ZF_BAD_INPUT,
                          "%s holds %s and nothing to resume, and zf overwrites nothing; choose "
                          "another --output",
                          folder, entry->d_name);
    closedir(listing);
    return is_unused;
}

static bool check_place(const char *place, int64_t bytes, zf_error *error) {
    if (!zf_path_is_folder(place))
        return zf_fail(error, ZF_BAD_INPUT, "%s is not a folder", place);
    if (access(place, R_OK | W_OK | X_OK) != 0)
        return zf_fail(error, ZF_BAD_INPUT, "cannot write in %s: %s", place, strerror(errno));
    int64_t free_bytes = zf_path_free_bytes(place);
    if (free_bytes < bytes)
        return zf_fail(error, ZF_NO_FIT, "the model needs %s of disk, and %s has %s free",
                       zf_show_bytes(bytes).text, place, zf_show_bytes(free_bytes).text);
    return true;
}

bool zf_output_check_room(const char *folder, int64_t bytes, zf_error *error) {
    char *place = zf_path_nearest(folder);
    bool usable = check_place(place, bytes, error);
    free(place);
    return usable;
}

bool zf_output_check(const char *folder, int64_t bytes, zf_error *error) {
    if (holds_anything(folder))
        return refuse_taken(folder, error);
    return zf_output_check_room(folder, bytes, error) || zf_fail_in(error, "output %s", folder);
}

static FILE *open_events(const char *folder, const char *mode, zf_error *error) {
    char *path = zf_path_absolute(folder, EVENTS_FILE);
    FILE *events = fopen(path, mode);
    if (!events && errno == EEXIST)
        refuse_taken(folder, error);
    else if (!events)
        zf_error_set(error, ZF_BAD_INPUT, "%s: cannot write: %s", path, strerror(errno));
    free(path);
    return events;
}

/* A file system that has no locks is no reason to refuse a run. */
static bool take_lock(const char *folder, const char *mode, FILE **lock, zf_error *error) {
    *lock = open_events(folder, mode, error);
    return *lock && (flock(fileno(*lock), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
                     zf_fail(error, ZF_BAD_INPUT,
                             "%s: another run is writing to this folder; let it end, or choose "
                             "another with --output",
                             folder));
}

bool zf_output_hold(const char *folder, int64_t bytes, FILE **lock, zf_error *error) {
    bool has_events = zf_folder_has(folder, EVENTS_FILE);
    if (!has_events && !zf_folder_has(folder, ZF_CHECKPOINTS_FOLDER))
        return zf_output_check(folder, bytes, error);
    return (!has_events || take_lock(folder, "r+e", lock, error)) &&
           (zf_output_check_room(folder, bytes, error) || zf_fail_in(error, "output %s", folder));
}

FILE *zf_output_claim(const char *folder, FILE **lock, zf_error *error) {
    bool is_held =
        *lock || (zf_make_folders(folder, error) && take_lock(folder, "w+xe", lock, error));
    return is_held ? open_events(folder, "ae", error) : NULL;
}
