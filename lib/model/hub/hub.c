#include "model/hub/hub.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/folder.h"
#include "model/hub/cache.h"

enum { LONGEST_NAME_PART = 96, COMMIT_DIGITS = 40 };

struct zf_hub_repository {
    char *name; /* as a zf_hub_file has it */
    bool is_dataset;
    char *revision;
    char *commit;       /* NULL until the hub or the cache has told it */
    bool is_commit_new; /* to the cache */
    zf_hub_environment environment;
    zf_hub_cache cache;
    zf_hub_client *client;
    zf_console *console;
};

typedef zf_hub_repository repository;

/* What came of trying to fetch a file. Where the hub was needed and gave none, the error says why.
 */
typedef enum {
    PRESENT,
    ABSENT,
    FORBIDDEN, /* a bare 403, which is some mirrors' word for absent */
    UNKNOWN,   /* the hub may not be asked, is out of reach or failing, or refuses this user */
    BROKEN,    /* it has the file, but zf could not get it */
} outcome;

static bool is_name_part(const char *part, size_t length) {
    if (length == 0 || length > LONGEST_NAME_PART || strchr(".-", part[0]) ||
        strchr(".-", part[length - 1]))
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)part[i]) && !strchr("._-", part[i]))
            return false;
    return true;
}

bool zf_hub_is_name(const char *name) {
    size_t first = strcspn(name, "/");
    return !strstr(name, "--") && !strstr(name, "..") && is_name_part(name, first) &&
           (!name[first] || is_name_part(name + first + 1, strlen(name + first + 1)));
}

/* Whether this leads to a place below any folder that it is put after. */
static bool is_inner_path(const char *path) {
    for (const char *part = path;; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        if (!part[length])
            return true;
    }
}

static bool is_commit(const char *revision) {
    return strlen(revision) == COMMIT_DIGITS &&
           strspn(revision, "0123456789abcdef") == COMMIT_DIGITS;
}

static repository *open_repository(const char *name, bool is_dataset, const char *revision,
                                   zf_console *console) {
    repository *self = ZF_NEW(repository, 1);
    *self = (repository){.name = zf_format("%s%s", is_dataset ? ZF_HUB_DATASETS : "", name),
                         .is_dataset = is_dataset,
                         .revision = zf_copy_text(revision ? revision : "main"),
                         .environment = zf_hub_environment_read(),
                         .console = console};
    self->cache = zf_hub_cache_of(self->environment.cache, name, is_dataset);
    self->client = zf_hub_client_new(&self->environment, console);
    if (is_commit(self->revision))
        self->commit = zf_copy_text(self->revision);
    else if (is_inner_path(self->revision))
        self->commit = zf_hub_cache_commit(&self->cache, self->revision);
    return self;
}

zf_hub_repository *zf_hub_dataset(const char *name, const char *revision, zf_console *console) {
    return open_repository(name, true, revision, console);
}

void zf_hub_close(zf_hub_repository *self) {
    if (!self)
        return;
    zf_hub_client_free(self->client);
    zf_hub_cache_free(&self->cache);
    zf_hub_environment_free(&self->environment);
    free(self->name);
    free(self->revision);
    free(self->commit);
    free(self);
}

static zf_hub_file file_of(const repository *self, const char *name) {
    return (zf_hub_file){self->name, self->commit ? self->commit : self->revision, name,
                         self->is_dataset};
}

/* The hub gives a reason for each refusal; mirrors may give none. */
static outcome judge_refusal(const zf_hub_metadata *metadata) {
    bool about_the_file =
        !*metadata->error_code || strcmp(metadata->error_code, "EntryNotFound") == 0;
    if (metadata->status == 404)
        return about_the_file ? ABSENT : UNKNOWN;
    if (metadata->status == 403)
        return about_the_file ? FORBIDDEN : UNKNOWN;
    return UNKNOWN;
}

static bool check_may_ask(const repository *self, const char *what, zf_error *error) {
    const zf_hub_environment *environment = &self->environment;
    if (!is_inner_path(self->revision))
        return zf_refuse(error, "revision: found \"%s\"; expected a branch, a tag or a commit",
                         self->revision);
    return !environment->offline_variable ||
           zf_refuse(error, "%s of %s is not in the cache %s; unset %s to download it", what,
                     self->name, environment->cache, environment->offline_variable);
}

/* A plain file server knows no commits, so its snapshot is called after the revision. */
static bool settle_commit(repository *self, const zf_hub_metadata *metadata, zf_error *error) {
    if (!*metadata->commit && strchr(self->revision, '/'))
        return zf_fail(error, ZF_FAILED, "%s gives no commit for %s of %s; check HF_ENDPOINT",
                       self->environment.shown_endpoint, self->revision, self->name);
    self->commit = zf_copy_text(*metadata->commit ? metadata->commit : self->revision);
    self->is_commit_new = true;
    return true;
}

static outcome get_metadata(repository *self, const char *name, zf_hub_metadata *metadata,
                            zf_error *error) {
    zf_hub_file file = file_of(self, name);
    if (!check_may_ask(self, name, error) ||
        !zf_hub_get_metadata(self->client, file, metadata, error))
        return UNKNOWN;
    if (metadata->status == ZF_HTTP_OK)
        return self->commit || settle_commit(self, metadata, error) ? PRESENT : BROKEN;
    zf_hub_explain(self->client, file, metadata, error);
    return judge_refusal(metadata);
}

static bool has(const repository *self, const char *name) {
    return self->commit && zf_hub_cache_has(&self->cache, file_of(self, name));
}

/* refs/REVISION is written only once its snapshot has a file: huggingface_hub takes a reference to
 * a missing snapshot for damage. */
static outcome save_reference(repository *self, zf_error *error) {
    bool is_noted = !self->is_commit_new ||
                    zf_hub_cache_set_commit(&self->cache, self->revision, self->commit, error);
    self->is_commit_new = false;
    return is_noted ? PRESENT : BROKEN;
}

static outcome fetch(repository *self, const char *name, zf_error *error) {
    if (has(self, name))
        return save_reference(self, error);
    zf_hub_metadata metadata;
    outcome result = get_metadata(self, name, &metadata, error);
    if (result != PRESENT)
        return result;
    bool added = zf_hub_cache_add(&self->cache, self->client, file_of(self, name), &metadata,
                                  self->console, error);
    return added ? save_reference(self, error) : BROKEN;
}

char *zf_hub_fetch(zf_hub_repository *self, const char *file, zf_error *error) {
    if (!is_inner_path(file)) {
        zf_refuse(error, "\"%s\" is no path within %s", file, self->name);
        return NULL;
    }
    if (fetch(self, file, error) != PRESENT)
        return NULL;
    char *snapshot = zf_hub_cache_snapshot(&self->cache, self->commit);
    char *path = zf_format("%s/%s", snapshot, file);
    free(snapshot);
    return path;
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* Frees `paths`. Those that could lead out of the snapshot are left out. */
static json_t *in_order(json_t *paths) {
    const char **texts = ZF_NEW(const char *, zf_json_length(paths));
    size_t count = 0;
    ZF_FOR_EACH_TEXT (text, paths)
        if (text && is_inner_path(text))
            texts[count++] = text;
    qsort((void *)texts, count, sizeof *texts, compare_paths);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        zf_add_text(sorted, texts[i]);
    free((void *)texts);
    json_decref(paths);
    return sorted;
}

/* All of the repository's paths, or NULL. A listing does not name its commit, but any file does. */
static json_t *list_all(repository *self, zf_error *error) {
    json_t *paths = self->commit ? zf_hub_cache_paths(&self->cache, self->commit) : NULL;
    if (paths)
        return in_order(paths);
    if (check_may_ask(self, "the list of files", error))
        paths = zf_hub_get_paths(self->client, file_of(self, ""), error);
    if (!paths)
        return NULL;
    paths = in_order(paths);
    zf_hub_metadata metadata;
    if (!self->commit && json_array_size(paths) > 0)
        get_metadata(self, zf_string_in(paths, 0), &metadata, error);
    if (self->commit)
        zf_hub_cache_keep_paths(&self->cache, self->commit, paths);
    return paths;
}

json_t *zf_hub_list(zf_hub_repository *self, zf_error *error) {
    json_t *paths = list_all(self, error);
    if (paths || !self->commit || !self->environment.offline_variable)
        return paths;
    zf_console_note(self->console, "%s is set, so %s has only the files that are cached",
                    self->environment.offline_variable, self->name);
    return in_order(zf_hub_cache_present(&self->cache, self->commit));
}

/* Remembers what a model does without, so that the next run need not ask. */
static outcome fetch_optional(repository *self, const char *name, zf_error *error) {
    if (zf_hub_cache_knows_absent(&self->cache, file_of(self, name)))
        return ABSENT;
    outcome result = fetch(self, name, error);
    if (result == ABSENT)
        zf_hub_cache_mark_absent(&self->cache, file_of(self, name));
    return result;
}

/* An adapter's repository needs no config.json. */
static outcome fetch_config(repository *self, zf_error *error) {
    if (has(self, ZF_ADAPTER_CONFIG_FILE))
        return PRESENT;
    outcome result = fetch(self, ZF_CONFIG_FILE, error);
    zf_error no_adapter;
    bool is_adapter = (result == ABSENT || result == FORBIDDEN) &&
                      fetch(self, ZF_ADAPTER_CONFIG_FILE, &no_adapter) == PRESENT;
    return is_adapter ? PRESENT : result;
}

char *zf_hub_open(const char *name, const char *revision, zf_console *console, zf_error *error) {
    repository *self = open_repository(name, false, revision, console);
    outcome result = fetch_config(self, error);
    char *snapshot = result == PRESENT ? zf_hub_cache_snapshot(&self->cache, self->commit) : NULL;
    zf_hub_close(self);
    return snapshot;
}

char *zf_hub_cached(const char *name, const char *revision, const char *file) {
    repository *self = open_repository(name, false, revision, NULL);
    char *snapshot = has(self, file) ? zf_hub_cache_snapshot(&self->cache, self->commit) : NULL;
    zf_hub_close(self);
    return snapshot;
}

static bool is_settled(outcome result) {
    return result != UNKNOWN && result != BROKEN;
}

/* Only a listing tells the names of these templates. Where a mirror gives none, the one that
 * transformers chooses by itself is asked for. */
static outcome fetch_named_templates(repository *self, zf_error *error) {
    const char *usual = ZF_TEMPLATES_FOLDER "/tool_use.jinja";
    if (zf_hub_cache_knows_absent(&self->cache, file_of(self, usual)))
        return ABSENT;
    json_t *paths = list_all(self, error);
    outcome result = paths ? ABSENT : fetch_optional(self, usual, error);
    for (size_t i = 0; is_settled(result) && i < json_array_size(paths); i++) {
        const char *path = zf_string_in(paths, i);
        if (zf_starts_with(path, ZF_TEMPLATES_FOLDER "/") && zf_ends_with(path, ".jinja"))
            result = fetch(self, path, error);
    }
    json_decref(paths);
    return result;
}

static bool is_known(const repository *self, const char *name) {
    return has(self, name) || zf_hub_cache_knows_absent(&self->cache, file_of(self, name));
}

static bool knows_auxiliary_files(const repository *self) {
    const char *const *name = zf_auxiliary_files;
    while (*name && is_known(self, *name))
        name++;
    return !*name;
}

/* Another program may have filled the cache without asking about every file that zf would take. If
 * it has the tokenizer, or knows that there is none, such a model must work where the hub cannot be
 * reached. zf fetches the tokenizer last, so its own unfinished fetch never looks like that.
 *
 * An adapter and named templates are rare. If only they could be missing, the hub gets one short
 * try, so that a machine with no network is not kept waiting. */
static bool fetch_auxiliary_files(repository *self, zf_error *error) {
    if (self->environment.offline_variable)
        return true;
    bool usable = is_known(self, ZF_TOKENIZER_FILE);
    if (knows_auxiliary_files(self))
        zf_hub_client_fail_fast(self->client);
    outcome result = fetch_optional(self, ZF_ADAPTER_CONFIG_FILE, error);
    if (is_settled(result))
        result = fetch_named_templates(self, error);
    for (const char *const *name = zf_auxiliary_files; is_settled(result) && *name; name++)
        result = fetch_optional(self, *name, error);
    if (result != UNKNOWN || !usable)
        return is_settled(result);
    zf_console_note(self->console, "using %s as it is cached: %s", self->name, error->message);
    return true;
}

static bool fetch_shards(repository *self, const char *snapshot, zf_error *error) {
    json_t *shards = zf_folder_weight_files(snapshot, error);
    bool fetched = shards != NULL;
    for (size_t i = 0; fetched && i < json_array_size(shards); i++)
        fetched = fetch(self, zf_string_in(shards, i), error) == PRESENT;
    json_decref(shards);
    return fetched;
}

static bool refuse_weightless(repository *self, zf_error *error) {
    zf_hub_metadata metadata;
    bool pickled = get_metadata(self, "pytorch_model.bin", &metadata, error) == PRESENT ||
                   get_metadata(self, "pytorch_model.bin.index.json", &metadata, error) == PRESENT;
    return zf_folder_refuse_weightless(self->name, pickled ? "pytorch_model.bin" : NULL, error);
}

static bool fetch_weights(repository *self, const char *snapshot, zf_error *error) {
    outcome result = PRESENT;
    if (!zf_folder_has(snapshot, ZF_SHARD_INDEX_FILE))
        result = fetch(self, ZF_WEIGHTS_FILE, error);
    if (result == ABSENT || result == FORBIDDEN)
        result = fetch(self, ZF_SHARD_INDEX_FILE, error);
    if (result == ABSENT || result == FORBIDDEN)
        return refuse_weightless(self, error);
    return result == PRESENT && fetch_shards(self, snapshot, error);
}

static repository *open_snapshot(const char *name, const char *snapshot, zf_console *console) {
    repository *self = open_repository(name, false, strrchr(snapshot, '/') + 1, console);
    free(self->commit);
    self->commit = zf_copy_text(self->revision);
    return self;
}

/* Text can be trained without these, so a model that is cached otherwise does not wait for them. */
bool zf_hub_add_processor(const char *name, const char *snapshot, zf_console *console,
                          zf_error *error) {
    repository *self = open_snapshot(name, snapshot, console);
    bool usable = is_known(self, ZF_TOKENIZER_FILE);
    if (usable)
        zf_hub_client_fail_fast(self->client);
    outcome result = ABSENT;
    for (const char *const *file = zf_processor_files;
         !self->environment.offline_variable && is_settled(result) && *file; file++)
        result = fetch_optional(self, *file, error);
    zf_hub_close(self);
    if (result != UNKNOWN || !usable)
        return is_settled(result);
    zf_console_note(console, "the saved folder may lack a file of the processor of %s: %s", name,
                    error->message);
    return true;
}

bool zf_hub_add_auxiliary_files(const char *name, const char *snapshot, zf_console *console,
                                zf_error *error) {
    repository *self = open_snapshot(name, snapshot, console);
    bool added = fetch_auxiliary_files(self, error);
    zf_hub_close(self);
    return added;
}

bool zf_hub_add_weights(const char *name, const char *snapshot, zf_console *console,
                        zf_error *error) {
    repository *self = open_snapshot(name, snapshot, console);
    bool added = fetch_weights(self, snapshot, error);
    zf_hub_close(self);
    return added;
}

bool zf_hub_add_adapter(const char *name, const char *snapshot, zf_console *console,
                        zf_error *error) {
    repository *self = open_snapshot(name, snapshot, console);
    bool added = fetch(self, ZF_ADAPTER_WEIGHTS_FILE, error) == PRESENT &&
                 (self->environment.offline_variable ||
                  is_settled(fetch_optional(self, ZF_ADAPTER_NOTES_FILE, error))) &&
                 fetch_auxiliary_files(self, error);
    zf_hub_close(self);
    return added;
}
