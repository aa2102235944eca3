#include "data/files/sources.h"

#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bounds.h"
#include "base/path.h"
#include "base/text.h"
#include "data/files/format.h"
#include "data/files/splits.h"
#include "model/hub/hub.h"

#define WILDCARDS "*?["
#define HUB_PREFIX "hf://datasets/"
#define ALL_HELD_OUT "each of its files is evaluation data too"

enum { MOST_FILES = 1000000 };

typedef struct {
    bool is_held_out;
    json_t *excluded; /* an object whose keys are the real paths of files that are held out */
    zf_console *console;
    zf_data_files *files;
} search;

/* Skips hidden files, and tools' folders: .cache, __MACOSX, _delta_log. */
static bool is_hidden(const char *name, bool is_folder) {
    return name[0] == '.' || (is_folder && name[0] == '_');
}

static const char *after_name(const char *path) {
    path = strchrnul(path, '/');
    return path + strspn(path, "/");
}

static bool name_matches(const char *pattern, const char *path) {
    char *wanted = zf_format("%.*s", (int)strcspn(pattern, "/"), pattern);
    char *name = zf_format("%.*s", (int)strcspn(path, "/"), path);
    bool is_match = strcmp(wanted, name) == 0 || fnmatch(wanted, name, FNM_PERIOD) == 0;
    free(wanted);
    free(name);
    return is_match;
}

/* "**" stands for any number of folders, and a pattern that ends at a folder takes all that is in
 * it. A folder's `path` ends in a slash, and matches if a file in it could. */
static bool matches(const char *pattern, const char *path, bool is_folder) {
    if (!*path)
        return is_folder || !*pattern;
    bool is_any = zf_starts_with(pattern, "**") && strchr("/", pattern[2]);
    if (is_any && matches(after_name(pattern), path, is_folder))
        return true;
    if (is_any || !*pattern)
        return !is_hidden(path, strchr(path, '/')) && matches(pattern, after_name(path), is_folder);
    return name_matches(pattern, path) && matches(after_name(pattern), after_name(path), is_folder);
}

static bool is_excluded(const search *self, const char *path) {
    char *real_path = json_object_size(self->excluded) > 0 ? realpath(path, NULL) : NULL;
    bool is_found = real_path && json_object_get(self->excluded, real_path);
    free(real_path);
    return is_found;
}

/* A link that leads nowhere is taken for a file, so that reading it says what is wrong. */
static bool visit(FTS *walk, FTSENT *entry, const char *relative, const char *pattern,
                  json_t *found, zf_error *error) {
    if (entry->fts_info == FTS_F || entry->fts_info == FTS_SLNONE) {
        if (matches(pattern, relative, false))
            json_array_append_new(found, json_string_nocheck(relative));
        return json_array_size(found) <= MOST_FILES ||
               zf_refuse(error, "it has " ZF_OVER_LIMIT("%d files"), MOST_FILES);
    }
    char *folder = zf_format("%s%s", relative, *relative ? "/" : "");
    bool is_wanted = matches(pattern, folder, true);
    free(folder);
    if (!is_wanted)
        fts_set(walk, entry, FTS_SKIP);
    return !is_wanted || entry->fts_errno == 0 ||
           zf_refuse(error, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
}

/* Adds the paths below `root`, which is empty or ends in a slash, that match. */
static bool list_folder(const char *root, const char *pattern, json_t *found, zf_error *error) {
    char *start = zf_format("%s.", root);
    FTS *walk = fts_open((char *[]){start, NULL}, FTS_LOGICAL, NULL);
    bool listed = walk || zf_refuse(error, "cannot read: %m");
    for (FTSENT *entry; listed && (entry = fts_read(walk));)
        listed =
            visit(walk, entry, after_name(entry->fts_path + strlen(root)), pattern, found, error);
    if (walk)
        fts_close(walk);
    free(start);
    return listed;
}

/* Where the glob starts: leading folders that exist are taken literally, even with * or [ in
 * them. */
static const char *start_of_pattern(const char *source) {
    for (const char *rest = source;; rest = after_name(rest)) {
        char *folder = zf_format("%.*s", (int)(after_name(rest) - source), source);
        bool is_folder = *rest && zf_path_is_folder(folder);
        free(folder);
        if (!is_folder)
            return rest;
    }
}

/* The text up to `end`, which is then empty or ends in a slash. The caller frees it. */
static char *folder_name(const char *text, const char *end) {
    return zf_format("%.*s%s", (int)(end - text), text, end > text && end[-1] != '/' ? "/" : "");
}

static void add_path(const search *self, const char *path) {
    json_array_append_new(self->files->paths, json_string_nocheck(path));
}

/* Takes the files to read out of those that `source` was found to hold. */
static json_t *choose(const search *self, const char *source, const json_t *found, bool is_pattern,
                      zf_error *error) {
    zf_file_choice choice = {.is_pattern = is_pattern, .is_held_out = self->is_held_out};
    char *note = NULL;
    json_t *chosen = zf_choose_files(found, choice, &note, error);
    if (note)
        zf_console_note(self->console, "%s: %s", source, note);
    free(note);
    return chosen;
}

static bool drop_excluded(const search *self, const char *root, json_t *found, zf_error *error) {
    size_t count = json_array_size(found);
    for (size_t i = count; i-- > 0;) {
        char *path = zf_format("%s%s", root, zf_string_in(found, i));
        if (is_excluded(self, path))
            json_array_remove(found, i);
        free(path);
    }
    return count == 0 || json_array_size(found) > 0 || zf_refuse(error, ALL_HELD_OUT);
}

static bool add_local(const search *self, const char *source, zf_error *error) {
    bool is_folder = strcmp(source, "-") != 0 && zf_path_is_folder(source);
    const char *pattern = start_of_pattern(source);
    if (!is_folder && (zf_path_exists(source) || !strpbrk(pattern, WILDCARDS))) {
        add_path(self, source);
        return true;
    }
    char *root = folder_name(source, pattern);
    json_t *found = json_array(), *chosen = NULL;
    if (list_folder(root, pattern, found, error) && drop_excluded(self, root, found, error))
        chosen = choose(self, source, found, !is_folder, error);
    ZF_FOR_EACH_TEXT (chosen_file, chosen) {
        char *path = zf_format("%s%s", root, chosen_file);
        add_path(self, path);
        free(path);
    }
    bool added = chosen != NULL;
    json_decref(chosen);
    json_decref(found);
    free(root);
    return added;
}

bool zf_source_is_on_hub(const char *source) {
    return zf_starts_with(source, "hf://");
}

/* The parts of hf://datasets/NAME[@REVISION]/PATH. */
typedef struct {
    char *name, *revision;
    const char *path; /* the rest */
} hub_address;

/* A revision's slashes are written %2F, but the hub's own references may also have them bare. */
static const char *take_revision(const char *at, char **revision) {
    const char *last = zf_starts_with(at, "refs/") ? after_name(after_name(at)) : at;
    const char *end = strchrnul(last, '/');
    *revision = zf_starts_with(at, "~parquet") ? zf_copy_text("refs/convert/parquet")
                                               : zf_format("%.*s", (int)(end - at), at);
    for (char *slash; (slash = strcasestr(*revision, "%2F"));) {
        memmove(slash + 1, slash + strlen("%2F"), strlen(slash + strlen("%2F")) + 1);
        *slash = '/';
    }
    return end;
}

static bool parse_address(const char *source, hub_address *address, zf_error *error) {
    const char *name = zf_starts_with(source, HUB_PREFIX) ? source + strlen(HUB_PREFIX) : "";
    const char *end = name + strcspn(name, "/@");
    if (*end == '/' && end[1])
        end += 1 + strcspn(end + 1, "/@");
    address->name = zf_format("%.*s", (int)(end - name), name);
    if (*end == '@')
        end = take_revision(end + 1, &address->revision);
    address->path = end + strspn(end, "/");
    return zf_hub_is_name(address->name) ||
           zf_refuse(error, "expected " HUB_PREFIX "OWNER/NAME[@REVISION]/PATH");
}

static bool fetch(const search *self, zf_hub_repository *repository, const char *file,
                  bool may_exclude, zf_error *error) {
    char *path = zf_hub_fetch(repository, file, error);
    bool fetched = path != NULL;
    if (fetched && !(may_exclude && is_excluded(self, path)))
        add_path(self, path);
    free(path);
    return fetched;
}

/* As on disk, files are chosen by their paths below the last folder that the source names. */
static bool fetch_chosen(const search *self, const char *source, zf_hub_repository *repository,
                         const char *path, const json_t *listed, zf_error *error) {
    const char *wildcard = strpbrk(path, WILDCARDS), *pattern = path;
    while (*pattern && (!wildcard || after_name(pattern) <= wildcard))
        pattern = after_name(pattern);
    char *root = folder_name(path, pattern);
    json_t *found = json_array();
    ZF_FOR_EACH_TEXT (file, listed)
        if (zf_starts_with(file, root) && matches(pattern, file + strlen(root), false))
            zf_add_text(found, file + strlen(root));
    json_t *chosen = choose(self, source, found, wildcard, error);
    bool fetched = chosen != NULL;
    for (size_t i = 0; fetched && i < json_array_size(chosen); i++) {
        char *file = zf_format("%s%s", root, zf_string_in(chosen, i));
        fetched = fetch(self, repository, file, true, error);
        free(file);
    }
    json_decref(chosen);
    json_decref(found);
    free(root);
    return fetched;
}

/* A mirror may be unable to list files, so a path that is plainly a file is fetched without
 * that. */
static bool fetch_all(const search *self, const char *source, zf_hub_repository *repository,
                      const char *path, zf_error *error) {
    bool is_file = !strpbrk(path, WILDCARDS) && zf_format_name(path);
    json_t *listed = is_file ? NULL : zf_hub_list(repository, error);
    for (size_t i = 0; !is_file && i < json_array_size(listed); i++)
        is_file = strcmp(zf_string_in(listed, i), path) == 0;
    bool fetched = is_file ? fetch(self, repository, path, false, error)
                           : listed && fetch_chosen(self, source, repository, path, listed, error);
    json_decref(listed);
    return fetched;
}

static bool add_from_hub(const search *self, const char *source, zf_error *error) {
    hub_address address = {0};
    bool added = parse_address(source, &address, error);
    if (added) {
        zf_hub_repository *repository =
            zf_hub_dataset(address.name, address.revision, self->console);
        added = fetch_all(self, source, repository, address.path, error);
        zf_hub_close(repository);
    }
    free(address.name);
    free(address.revision);
    return added;
}

static bool find(const search *self, const json_t *sources, zf_error *error) {
    size_t count = json_array_size(sources);
    const char *first = zf_path_shown(zf_string_in(sources, 0));
    *self->files = (zf_data_files){count > 1 ? zf_format("%s and %zu more", first, count - 1)
                                             : zf_copy_text(first),
                                   json_array()};
    for (size_t i = 0; i < count; i++) {
        const char *source = zf_string_in(sources, i);
        if (!(zf_source_is_on_hub(source) ? add_from_hub : add_local)(self, source, error))
            return zf_fail_in(error, "%s", source);
    }
    return json_array_size(self->files->paths) > 0 ||
           zf_refuse(error, "%s: " ALL_HELD_OUT, self->files->name);
}

bool zf_find_held_out_files(const json_t *sources, zf_console *console, zf_data_files *files,
                            zf_error *error) {
    return find(&(search){.is_held_out = true, .console = console, .files = files}, sources, error);
}

bool zf_find_training_files(const json_t *sources, const zf_data_files *held_out,
                            zf_console *console, zf_data_files *files, zf_error *error) {
    search self = {.excluded = json_object(), .console = console, .files = files};
    for (size_t i = 0; held_out && i < json_array_size(held_out->paths); i++) {
        char *real_path = realpath(zf_data_file(held_out, i), NULL);
        if (real_path)
            json_object_set_new_nocheck(self.excluded, real_path, json_true());
        free(real_path);
    }
    bool found = find(&self, sources, error);
    json_decref(self.excluded);
    return found;
}

void zf_data_files_free(zf_data_files *files) {
    free(files->name);
    json_decref(files->paths);
    *files = (zf_data_files){0};
}

int64_t zf_data_files_bytes(const zf_data_files *files) {
    int64_t bytes = 0;
    for (size_t i = 0; i < json_array_size(files->paths); i++) {
        const char *path = zf_data_file(files, i);
        struct stat file;
        if (zf_path_is_stream(path) || stat(path, &file) != 0)
            return -1;
        bytes += file.st_size;
    }
    return bytes;
}
