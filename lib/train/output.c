#include "train/output.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "model/folder.h"

const char *zf_output_folder(const zf_output *output) {
    return output->held ? output->held->path : output->name;
}

char *zf_output_name(const zf_output *output) {
    return output->held ? zf_held_folder_name(output->held) : zf_copy_text(output->name);
}

static bool refuse_taken(const char *folder, bool can_resume, zf_error *error) {
    return zf_refuse(error,
                     "%s: the output folder is not empty, and zf overwrites nothing; remove it, or "
                     "choose another with --output%s",
                     folder, can_resume ? ", or go on with --resume" : "");
}

/* A run makes its events, empty, and then run.json, before it writes anything else. */
static bool precedes_run_file(DIR *listing, const char *name) {
    struct stat status;
    if (strcmp(name, ZF_EVENTS_FILE) == 0)
        return fstatat(dirfd(listing), name, &status, 0) == 0 && status.st_size == 0;
    return fnmatch(ZF_RUN_FILE ".*.partial", name, 0) == 0;
}

/* The name of an entry of the folder, or NULL if it has none. The caller frees it. */
static char *any_entry(const char *folder, bool skips_early_files) {
    DIR *listing = opendir(folder);
    char *name = NULL;
    for (const struct dirent *entry; listing && !name && (entry = readdir(listing));)
        if (!zf_is_one_of(entry->d_name, ".|..") &&
            !(skips_early_files && precedes_run_file(listing, entry->d_name)))
            name = zf_copy_text(entry->d_name);
    if (listing)
        closedir(listing);
    return name;
}

bool zf_output_check_unused(const char *folder, zf_error *error) {
    char *name = any_entry(folder, true);
    bool is_unused =
        !name || zf_refuse(error,
                           "%s holds %s and nothing to resume, and zf overwrites nothing; choose "
                           "another --output",
                           folder, name);
    free(name);
    return is_unused;
}

static bool check_place(const char *place, int64_t bytes, zf_error *error) {
    if (!zf_path_is_folder(place))
        return zf_refuse(error, "%s is not a folder", place);
    if (access(place, R_OK | W_OK | X_OK) != 0)
        return zf_refuse(error, "cannot write in %s: %m", place);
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

static bool check_empty(const char *folder, bool can_resume, int64_t bytes, zf_error *error) {
    char *name = any_entry(folder, false);
    bool is_taken = name != NULL;
    free(name);
    if (is_taken)
        return refuse_taken(folder, can_resume, error);
    return zf_output_check_room(folder, bytes, error) || zf_fail_in(error, "output %s", folder);
}

bool zf_output_check(const char *folder, int64_t bytes, zf_error *error) {
    return check_empty(folder, zf_folder_has(folder, ZF_EVENTS_FILE), bytes, error);
}

bool zf_output_check_new(const char *folder, int64_t bytes, zf_error *error) {
    return check_empty(folder, false, bytes, error);
}

static FILE *open_events(const char *folder, const char *mode, zf_error *error) {
    char *path = zf_path_absolute(folder, ZF_EVENTS_FILE);
    FILE *events = fopen(path, mode);
    if (!events && errno == EEXIST)
        refuse_taken(folder, true, error);
    else if (!events)
        zf_refuse(error, "%s: cannot write: %m", path);
    free(path);
    return events;
}

/* A file system that has no locks is no reason to refuse a run. */
static bool take_lock(zf_output *output, const char *mode, zf_error *error) {
    output->lock = open_events(output->held->path, mode, error);
    return output->lock &&
           (flock(fileno(output->lock), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
            zf_refuse(error,
                      "%s: another run is writing to this folder; let it end, or choose "
                      "another with --output",
                      output->name));
}

bool zf_output_hold(zf_output *output, int64_t bytes, zf_error *error) {
    const char *name = output->name;
    bool has_events = zf_folder_has(name, ZF_EVENTS_FILE);
    if (!has_events && !zf_folder_has(name, ZF_CHECKPOINTS_FOLDER))
        return zf_output_check(name, bytes, error);
    output->held = zf_folder_hold(name, error);
    return output->held && (!has_events || take_lock(output, "r+e", error)) &&
           (zf_output_check_room(name, 0, error) || zf_fail_in(error, "output %s", name));
}

FILE *zf_output_lock(zf_output *output, zf_error *error) {
    /* Minutes of loading may have passed since the folder was found empty. */
    if (!output->held && zf_output_check(output->name, 0, error))
        output->held = zf_folder_hold(output->name, error);
    bool is_locked = output->held && (output->lock || take_lock(output, "w+xe", error));
    return is_locked ? open_events(output->held->path, "ae", error) : NULL;
}

/* The time tells two runs apart even where both have one process id, as in containers. */
bool zf_output_make_temporary(zf_output *output, zf_error *error) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    output->temporary = zf_format("%s/model.%lld%09ld.partial", output->held->path,
                                  (long long)now.tv_sec, now.tv_nsec);
    return zf_make_folders(output->temporary, error);
}

/* It must be surely gone: a network file system may fail to answer for a while. */
bool zf_output_check_ours(const zf_output *output, zf_error *error) {
    return !output->temporary || access(output->temporary, F_OK) == 0 ||
           (errno != ENOENT && errno != ESTALE) ||
           zf_fail(error, ZF_FAILED,
                   "%s was removed, emptied or taken by another run (%s is gone), so this run has "
                   "nowhere to save",
                   output->name, basename(output->temporary));
}

static bool move_entries(const char *from, const char *to, zf_error *error);

static bool move_entry(const char *name, const char *from, const char *to, zf_error *error) {
    char *source = zf_path_absolute(from, name), *target = zf_path_absolute(to, name);
    bool moved = zf_path_is_folder(source)
                     ? zf_make_folders(target, error) && move_entries(source, target, error)
                     : rename(source, target) == 0 ||
                           zf_fail(error, ZF_FAILED, "%s: cannot write: %m", target);
    free(source);
    free(target);
    return moved;
}

/* All but the weights. */
static bool move_entries(const char *from, const char *to, zf_error *error) {
    DIR *listing = opendir(from);
    if (!listing)
        return zf_fail(error, ZF_FAILED, "%s: cannot list: %m", from);
    bool moved = true;
    for (const struct dirent *entry; moved && (entry = readdir(listing));)
        moved = zf_is_one_of(entry->d_name, ".|..|" ZF_WEIGHTS_FILE "|" ZF_ADAPTER_WEIGHTS_FILE) ||
                move_entry(entry->d_name, from, to, error);
    closedir(listing);
    return moved;
}

bool zf_output_publish(const zf_output *output, zf_error *error) {
    const char *folder = output->held->path;
    const char *weights = zf_folder_has(output->temporary, ZF_WEIGHTS_FILE)
                              ? ZF_WEIGHTS_FILE
                              : ZF_ADAPTER_WEIGHTS_FILE;
    return move_entries(output->temporary, folder, error) &&
           move_entry(weights, output->temporary, folder, error) && zf_sync_folder(folder, error);
}

void zf_output_close(zf_output *output) {
    if (output->temporary)
        zf_remove_tree(output->temporary);
    free(output->temporary);
    if (output->lock)
        fclose(output->lock);
    zf_held_folder_close(output->held);
}
