#include "data/cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bounds.h"
#include "base/digest.h"
#include "base/options.h"
#include "base/path.h"
#include "base/text.h"
#include "data/cache_folder.h"
#include "data/tokenizer.h"
#include "model/folder.h"

/* Less is read in about the time that a tokenizer takes to load. */
enum { LEAST_CACHED_BYTES = 4 << 20 };

static json_t *digest_of_file(const char *folder, const char *name, int64_t most_bytes) {
    char *path = zf_path_absolute(folder, name);
    zf_digest digest;
    zf_error ignored;
    bool read = zf_digest_of_file(path, most_bytes, &(int64_t){0}, &digest, &ignored);
    free(path);
    return read ? json_string(digest.text) : json_null();
}

static json_t *digest_of_text(const char *text) {
    return text ? json_string(zf_digest_of_text(text).text) : json_null();
}

static json_t *digest_of_value(const json_t *value) {
    char *text = json_dumps(value, JSON_SORT_KEYS | JSON_ENCODE_ANY);
    json_t *digest = digest_of_text(text);
    free(text);
    return digest;
}

/* A file's own name has a say in its format. A path need not be UTF-8, as JSON must. */
static void describe_name(const char *path, zf_digester *digester) {
    char *real_path = realpath(path, NULL);
    const char *names[] = {real_path ? real_path : path, basename(path)};
    for (int64_t i = 0; i < ZF_COUNT(names); i++)
        zf_digest_add(digester, names[i], (int64_t)strlen(names[i]) + 1);
    free(real_path);
}

/* Unlike the other time, ctime cannot be set back. */
static void describe_state(const char *path, zf_digester *digester) {
    struct stat file;
    if (stat(path, &file) != 0)
        return;
    zf_digest_add(digester, &file.st_size, sizeof file.st_size);
    zf_digest_add(digester, &file.st_ino, sizeof file.st_ino);
    zf_digest_add(digester, &file.st_mtim, sizeof file.st_mtim);
    zf_digest_add(digester, &file.st_ctim, sizeof file.st_ctim);
}

static json_t *digest_of_each(const zf_data_files *files,
                              void (*describe)(const char *path, zf_digester *digester)) {
    zf_digester *digester = zf_digest_start();
    for (size_t i = 0; i < json_array_size(files->paths); i++)
        describe(zf_data_file(files, i), digester);
    return json_string(zf_digest_finish(digester).text);
}

/* The model's small files, and a template that the job names by its path. */
static json_t *describe_tokenizing(const zf_reading *reading) {
    const char *folder = reading->model->folder;
    json_t *files = json_object(), *names = zf_folder_auxiliary_files(folder);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_object_set_new(files, name, digest_of_file(folder, name, ZF_LARGEST_FILE));
    }
    json_decref(names);
    const char *template = json_string_value(json_object_get(reading->keys, "template"));
    if (template && template[0] == '/' && zf_path_is_file(template))
        json_object_set_new(files, "template", digest_of_file(NULL, template, ZF_LARGEST_FILE));
    return files;
}

/* Which files are read, and how. This names the entry. */
static json_t *describe_reading(const zf_data_files *files, const zf_reading *reading) {
    const zf_model *model = reading->model;
    return json_pack(
        "{s:o, s:o, s:o, s:I, s:b, s:I, s:b, s:o, s:o, s:b, s:i, s:o}", "paths",
        digest_of_each(files, describe_name), "files", describe_tokenizing(reading), "config",
        digest_of_value(model->config), "vocab", (json_int_t)model->shape.vocab, "pretrained",
        model->pretrained, "seq_len", (json_int_t)reading->seq_len, "classify", reading->classify,
        "classes", digest_of_value(reading->classes), "label_names",
        digest_of_value(reading->label_names), "held_out", reading->is_held_out, "completion_form",
        (int)reading->completion_form, "keys", digest_of_value(reading->keys));
}

/* A template that comes through a pipe cannot be read for its digest too. */
static bool is_cacheable(const zf_data_files *files, const zf_reading *reading) {
    const char *template = json_string_value(json_object_get(reading->keys, "template"));
    return zf_data_files_bytes(files) >= LEAST_CACHED_BYTES &&
           !(template && template[0] == '/' && zf_path_is_stream(template));
}

/* A change to a file or to zf keeps the entry's name, so the new tokens replace the old. */
static json_t *make_key(const zf_data_files *files, const zf_reading *reading) {
    return json_pack("{s:o, s:o, s:s, s:o, s:o}", "reading", describe_reading(files, reading),
                     "state", digest_of_each(files, describe_state), "version", ZF_VERSION,
                     "program", digest_of_file(NULL, "/proc/self/exe", INT64_MAX), "unicode",
                     zf_tokenizer_libraries());
}

typedef struct {
    const zf_data_files *files;
    const zf_reading *reading;
    zf_filler filler;
    zf_console *console;
    json_t *key;
    zf_cache_entry entry;
} request;

static zf_dataset *fill_spool(const request *asked, zf_spool spool, zf_spool_home *home,
                              zf_error *error) {
    zf_dataset *dataset = zf_dataset_begin(spool);
    if (asked->filler.fill(asked->filler.context, dataset, error) &&
        zf_dataset_seal(dataset, asked->key, home, error))
        return dataset;
    zf_dataset_free(dataset);
    return NULL;
}

static zf_dataset *fill_uncached(const request *asked, zf_error *error) {
    zf_spool_home home;
    return fill_spool(asked, zf_spool_new(NULL, -1, asked->console), &home, error);
}

static void note_trouble(const request *asked, const zf_error *trouble) {
    zf_console_note(asked->console,
                    "%s; the tokens will not be cached (ZF_TOKEN_CACHE names another folder)",
                    trouble->message);
}

static bool is_unchanged(const request *asked) {
    json_t *key = make_key(asked->files, asked->reading);
    bool is_same = json_equal(key, asked->key);
    json_decref(key);
    if (!is_same)
        zf_console_note(asked->console, "%s: changed while it was read, so it is not cached",
                        asked->files->name);
    return is_same;
}

static zf_dataset *fill_entry(request *asked, zf_error *error) {
    zf_error trouble;
    int file = zf_cache_entry_create(&asked->entry, &trouble);
    if (file < 0) {
        note_trouble(asked, &trouble);
        return fill_uncached(asked, error);
    }
    zf_console_note(asked->console, "%s: tokenizing into %s", asked->files->name,
                    asked->entry.path);
    zf_spool_home home;
    zf_dataset *dataset =
        fill_spool(asked, zf_spool_new(asked->entry.folder, file, asked->console), &home, error);
    if (dataset && home == ZF_IN_FOLDER && is_unchanged(asked) &&
        !zf_cache_entry_commit(&asked->entry, &trouble))
        note_trouble(asked, &trouble);
    return dataset;
}

/* The date is not in the key, or every day would begin with tokenizing. */
static bool is_of_another_day(const zf_dataset *dataset, const char *wanted) {
    return wanted && zf_dataset_date(dataset) && strcmp(zf_dataset_date(dataset), wanted) != 0;
}

static zf_dataset *find(const request *asked) {
    zf_image *image = zf_cache_entry_map(&asked->entry);
    zf_dataset *dataset = image ? zf_dataset_of_image(image, asked->key) : NULL;
    if (dataset && is_of_another_day(dataset, asked->reading->date)) {
        zf_dataset_free(dataset);
        return NULL;
    }
    if (dataset)
        zf_console_note(asked->console, "%s: using the tokens in %s", asked->files->name,
                        asked->entry.path);
    return dataset;
}

static zf_dataset *find_or_fill(request *asked, zf_error *error) {
    if (asked->entry.limit_bytes == 0)
        return fill_uncached(asked, error);
    zf_dataset *dataset = find(asked);
    if (dataset)
        return dataset;
    zf_cache_entry_take_turn(&asked->entry, asked->console);
    dataset = find(asked);
    return dataset ? dataset : fill_entry(asked, error);
}

zf_dataset *zf_cache_read(const zf_data_files *files, const zf_reading *reading, zf_filler filler,
                          zf_console *console, zf_error *error) {
    request asked = {files, reading, filler, .console = console};
    if (!is_cacheable(files, reading))
        return fill_uncached(&asked, error);
    asked.key = make_key(files, reading);
    json_t *name = digest_of_value(json_object_get(asked.key, "reading"));
    zf_dataset *dataset = NULL;
    if (zf_cache_entry_open(&asked.entry, json_string_value(name), error))
        dataset = find_or_fill(&asked, error);
    zf_cache_entry_close(&asked.entry);
    json_decref(name);
    json_decref(asked.key);
    return dataset;
}
