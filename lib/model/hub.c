#include "model/hub.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "model/folder.h"
#include "model/hub_cache.h"

enum { LONGEST_NAME_PART = 96 };

typedef struct {
    const char *model;
    char *commit;
    zf_hub_environment environment;
    zf_hub_cache cache;
    zf_hub_client *client;
    zf_console *console;
} repository;

/* What came of wanting a file. Where the hub was needed and gave none, the error says why. */
typedef enum {
    PRESENT,
    ABSENT,
    WITHHELD, /* a bare 403, which is some mirrors' word for absent */
    UNKNOWN,  /* the hub is out of bounds or out of reach, or will not tell this user */
    BROKEN,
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

static void enter(repository *self, const char *model, zf_console *console) {
    *self =
        (repository){.model = model, .environment = zf_hub_environment_read(), .console = console};
    self->cache = zf_hub_cache_of(self->environment.cache, model);
    self->client = zf_hub_client_new(&self->environment, console);
}

static void leave(repository *self) {
    zf_hub_client_free(self->client);
    zf_hub_cache_free(&self->cache);
    zf_hub_environment_free(&self->environment);
    free(self->commit);
}

static zf_hub_file file_of(const repository *self, const char *name) {
    return (zf_hub_file){self->model, self->commit ? self->commit : "main", name};
}

/* The hub gives a reason for each refusal; mirrors may give none. */
static outcome judge_refusal(const zf_hub_answer *answer) {
    bool about_the_file = !*answer->error_code || strcmp(answer->error_code, "EntryNotFound") == 0;
    if (answer->status == 404)
        return about_the_file ? ABSENT : UNKNOWN;
    if (answer->status == 403)
        return about_the_file ? WITHHELD : UNKNOWN;
    return answer->status == 401 ? UNKNOWN : BROKEN;
}

static outcome ask(repository *self, zf_hub_file file, zf_hub_answer *answer, zf_error *error) {
    const zf_hub_environment *environment = &self->environment;
    if (environment->offline_variable) {
        zf_error_set(error, ZF_BAD_INPUT,
                     "%s of %s is not in the cache %s; unset %s to download it", file.name,
                     file.model, environment->cache, environment->offline_variable);
        return UNKNOWN;
    }
    if (!zf_hub_ask(self->client, file, answer, error))
        return UNKNOWN;
    if (answer->status != 200) {
        zf_hub_explain(self->client, file, answer, error);
        return judge_refusal(answer);
    }
    if (answer->size >= 0)
        return PRESENT;
    zf_error_set(error, ZF_FAILED, "%s gives no size for %s of %s; check HF_ENDPOINT",
                 environment->shown_endpoint, file.name, file.model);
    return BROKEN;
}

static bool add(repository *self, const char *name, const zf_hub_answer *answer, zf_error *error) {
    return zf_hub_cache_add(&self->cache, self->client, file_of(self, name), answer, self->console,
                            error);
}

static outcome fetch(repository *self, const char *name, zf_error *error) {
    zf_hub_file file = file_of(self, name);
    if (zf_hub_cache_has(&self->cache, file))
        return PRESENT;
    zf_hub_answer answer;
    outcome result = ask(self, file, &answer, error);
    return result == PRESENT && !add(self, name, &answer, error) ? BROKEN : result;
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

/* A plain file server knows no commits, so its one snapshot is called "main". */
static bool fetch_first_config(repository *self, zf_error *error) {
    zf_hub_answer answer;
    if (ask(self, file_of(self, ZF_CONFIG_FILE), &answer, error) != PRESENT)
        return false;
    self->commit = zf_copy_text(*answer.commit ? answer.commit : "main");
    return add(self, ZF_CONFIG_FILE, &answer, error) &&
           zf_hub_cache_set_commit(&self->cache, self->commit, error);
}

char *zf_hub_open(const char *name, zf_console *console, zf_error *error) {
    repository self;
    enter(&self, name, console);
    self.commit = zf_hub_cache_commit(&self.cache);
    bool found = self.commit ? fetch(&self, ZF_CONFIG_FILE, error) == PRESENT
                             : fetch_first_config(&self, error);
    char *snapshot = found ? zf_hub_cache_snapshot(&self.cache, self.commit) : NULL;
    leave(&self);
    return snapshot;
}

/* Another program may have filled the cache without asking about every file that zf would take.
 * With the tokenizer settled, such a model must work where the hub does not. */
static bool fetch_companions(repository *self, zf_error *error) {
    if (self->environment.offline_variable)
        return true;
    zf_hub_file tokenizer = file_of(self, ZF_TOKENIZER_FILE);
    bool usable = zf_hub_cache_has(&self->cache, tokenizer) ||
                  zf_hub_cache_knows_absent(&self->cache, tokenizer);
    for (const char *const *name = zf_companion_files; *name; name++) {
        outcome result = fetch_optional(self, *name, error);
        if (result == UNKNOWN && usable) {
            zf_console_note(self->console, "using %s as it is cached: %s", self->model,
                            error->message);
            return true;
        }
        if (result == UNKNOWN || result == BROKEN)
            return false;
    }
    return true;
}

static bool fetch_shards(repository *self, const char *snapshot, zf_error *error) {
    json_t *shards = zf_folder_weight_files(snapshot, error);
    bool fetched = shards != NULL;
    for (size_t i = 0; fetched && i < json_array_size(shards); i++)
        fetched = fetch(self, json_string_value(json_array_get(shards, i)), error) == PRESENT;
    json_decref(shards);
    return fetched;
}

static bool refuse_weightless(repository *self, zf_error *error) {
    zf_hub_answer answer;
    bool pickled =
        ask(self, file_of(self, "pytorch_model.bin"), &answer, error) == PRESENT ||
        ask(self, file_of(self, "pytorch_model.bin.index.json"), &answer, error) == PRESENT;
    return zf_folder_refuse_weightless(self->model, pickled, error);
}

static bool fetch_weights(repository *self, const char *snapshot, zf_error *error) {
    outcome result = PRESENT;
    if (!zf_folder_has(snapshot, ZF_SHARD_INDEX_FILE))
        result = fetch(self, ZF_WEIGHTS_FILE, error);
    if (result == ABSENT || result == WITHHELD)
        result = fetch(self, ZF_SHARD_INDEX_FILE, error);
    if (result == ABSENT || result == WITHHELD)
        return refuse_weightless(self, error);
    return result == PRESENT && fetch_shards(self, snapshot, error);
}

bool zf_hub_complete(const char *name, const char *snapshot, bool with_weights, zf_console *console,
                     zf_error *error) {
    repository self;
    enter(&self, name, console);
    self.commit = zf_copy_text(strrchr(snapshot, '/') + 1);
    bool complete =
        fetch_companions(&self, error) && (!with_weights || fetch_weights(&self, snapshot, error));
    leave(&self);
    return complete;
}
