#include "data/files/splits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/files/format.h"

enum { SHOWN_FILES = 3, LONGEST_WORD = 16 };

/* The words that the datasets package knows, and a few more. */
static const char *const SPLIT_WORDS[] = {
    [ZF_TRAIN_SPLIT] = "train|training|trainset",
    [ZF_VALIDATION_SPLIT] = "validation|valid|val|dev|devset|valset|holdout|heldout",
    [ZF_TEST_SPLIT] = "test|testing|testset|eval|evaluation",
};

/* Files about the data, and about the code that came with it. Letter case does not count. */
static const char *const METADATA[] = {
    "@(readme|licen[cs]e|copying|citation|changelog|datasheet)?([-_.]*).@(md|txt|text)",
    "@(readme|licen[cs]e|copying|notice|authors|checksums|md5sums|sha256sums)?(.txt)",
    "@(dataset_info|dataset_infos|dataset_dict|dataset-metadata|state|config|info).json",
    "metadata.@(json|jsonl|csv)",
    "@(croissant|manifest|schema|stats|statistics|label2id|id2label|ds|ds_config).json",
    "@(requirements|labels|classes|vocab|merges).txt",
    "sample?(_)submission.csv",
};

typedef struct {
    const char *path;
    const char *format; /* as its extension has it, or NULL */
    zf_split split;
    int subset_bytes; /* of the folders above the name that has its split */
    bool is_metadata, is_taken;
} file;

typedef struct {
    file *items, *end;
} file_list;

/* "myTest2" has the words "my" and "Test". */
static size_t word_length(const char *text) {
    size_t length = 0;
    while ((isalpha((unsigned char)text[length]) || text[length] & 0x80) &&
           !(length > 0 && isupper((unsigned char)text[length]) &&
             islower((unsigned char)text[length - 1])))
        length++;
    return length;
}

/* Sets `place` to the word's. */
static zf_split find_split(const char *path, const char **place) {
    zf_split found = ZF_NO_SPLIT;
    const char *name = path;
    for (size_t length; *name; name += length ? length : 1) {
        char word[LONGEST_WORD];
        length = word_length(name);
        snprintf(word, sizeof word, "%.*s", (int)length, name);
        for (zf_split split = ZF_TRAIN_SPLIT; length > 0 && split <= ZF_TEST_SPLIT; split++)
            if (zf_is_named(word, SPLIT_WORDS[split])) {
                found = split;
                *place = name;
            }
        if (found && *place == name && name[length] == '/' && (name == path || name[-1] == '/'))
            break;
    }
    return found;
}

zf_split zf_split_of(const char *name) {
    return find_split(name, &name);
}

static file describe(const char *path) {
    const char *word = path;
    file described = {path, zf_format_name(path), find_split(path, &word), .is_taken = true};
    const char *slash = memrchr(path, '/', (size_t)(word - path));
    described.subset_bytes = slash ? (int)(slash - path) : 0;
    for (int64_t i = 0; i < ZF_COUNT(METADATA); i++)
        described.is_metadata |=
            fnmatch(METADATA[i], basename(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    return described;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const file *)a)->path, ((const file *)b)->path);
}

static bool is_data(const file *one) {
    return !one->is_metadata;
}

static bool has_format(const file *one) {
    return one->format != NULL;
}

static bool is_no_markdown(const file *one) {
    return !zf_ends_with(one->path, ".md");
}

static bool holds_records(const file *one) {
    return one->format && one->format != zf_file_formats[ZF_PLAIN_TEXT].name;
}

static bool is_not_held_out(const file *one) {
    return one->split <= ZF_TRAIN_SPLIT;
}

static bool is_not_for_training(const file *one) {
    return one->split != ZF_TRAIN_SPLIT;
}

static bool has_split(const file *one) {
    return one->split != ZF_NO_SPLIT;
}

static bool is_for_validation(const file *one) {
    return one->split == ZF_VALIDATION_SPLIT;
}

static const file *first_taken(file_list files, bool (*is_wanted)(const file *)) {
    for (const file *one = files.items; one < files.end; one++)
        if (one->is_taken && is_wanted(one))
            return one;
    return NULL;
}

/* Keeps only the wanted files, unless there are none. Says whether there are any. */
static bool prefer(file_list files, bool (*is_wanted)(const file *)) {
    bool has_any = first_taken(files, is_wanted);
    for (file *one = files.items; has_any && one < files.end; one++)
        one->is_taken = one->is_taken && is_wanted(one);
    return has_any;
}

/* As "a.csv, b.csv, c.csv and 4 more"; NULL if there is none. The caller frees it. */
static char *list_paths(file_list files, bool are_taken) {
    char *list = NULL;
    int64_t count = 0;
    for (const file *one = files.items; one < files.end; one++)
        if (one->is_taken == are_taken && count++ < SHOWN_FILES)
            zf_append(&list, ", ", "%s", one->path);
    if (count > SHOWN_FILES)
        zf_append(&list, " ", "and %" PRId64 " more", count - SHOWN_FILES);
    return list;
}

static bool refuse(file_list files, const char *fault, const char *advice, zf_error *error) {
    char *list = list_paths(files, true);
    zf_refuse(error, "%s (%s); %s", fault, list, advice);
    free(list);
    return false;
}

/* In a folder of many documents, "spring training.txt" is no split. */
static bool check_splits_are_meant(file_list files, zf_error *error) {
    const file *named = first_taken(files, has_split);
    int64_t lead = 0;
    for (const file *one = files.items; named && one < files.end; one++)
        if (one->is_taken && one->format == named->format)
            lead += has_split(one) ? 1 : -1;
    return lead >= 0 || zf_refuse(error,
                                  "%s is named as a split, but most files are not; name the files "
                                  "to read, or give a pattern for them",
                                  named->path);
}

/* A data set may come in several languages, sizes or versions, a folder for each. */
static bool check_one_subset(file_list files, zf_error *error) {
    const file *first = first_taken(files, has_split);
    for (const file *one = first; first && one < files.end; one++)
        if (one->is_taken && (one->subset_bytes != first->subset_bytes ||
                              strncmp(one->path, first->path, (size_t)one->subset_bytes) != 0))
            return zf_refuse(
                error,
                "it has several subsets, as %s and %s; name the folder of one, or give "
                "a pattern for all that are meant",
                first->path, one->path);
    return true;
}

/* One file in two forms, as unpacking or converting leaves it, would be trained on twice. */
static bool check_no_twins(file_list files, zf_error *error) {
    json_t *seen = json_object();
    const char *twin = NULL;
    for (const file *one = files.items; !twin && one < files.end; one++) {
        size_t length;
        zf_format_by_extension(one->path, &length);
        if (!one->is_taken)
            continue;
        twin = json_string_value(json_object_getn(seen, one->path, length));
        if (twin)
            zf_refuse(error, "%s and %s may hold the same records; name one, or list both", twin,
                      one->path);
        else
            json_object_setn_new_nocheck(seen, one->path, length, json_string_nocheck(one->path));
    }
    json_decref(seen);
    return !twin;
}

static bool is_of_the_split(file_list files, bool is_held_out) {
    return prefer(files, is_held_out ? is_not_for_training : is_not_held_out);
}

static bool choose_in_folder(file_list files, bool is_held_out, zf_error *error) {
    if (!prefer(files, is_data) || !prefer(files, has_format))
        return refuse(files, "no file has the name of a data file",
                      "name the files, or give a pattern for them", error);
    if (first_taken(files, holds_records))
        prefer(files, is_no_markdown);
    if (!check_splits_are_meant(files, error))
        return false;
    if (!is_of_the_split(files, is_held_out))
        return refuse(files,
                      is_held_out ? "it has only a training split" : "it has only held-out splits",
                      "name the files if they are meant", error);
    prefer(files, has_split);
    prefer(files, is_for_validation);
    return check_one_subset(files, error) && check_no_twins(files, error);
}

static bool choose(file_list files, zf_file_choice choice, zf_error *error) {
    if (files.items == files.end)
        return zf_refuse(error, "%s",
                         choice.is_pattern ? "no file matches" : "there is no file in it");
    if (!choice.is_pattern)
        return choose_in_folder(files, choice.is_held_out, error);
    prefer(files, is_data);
    prefer(files, has_format);
    is_of_the_split(files, choice.is_held_out);
    return check_no_twins(files, error);
}

static char *describe_choice(file_list files) {
    char *taken = list_paths(files, true), *left = list_paths(files, false);
    char *note = zf_format("reading %s%s%s", taken, left ? ", and not " : "", left ? left : "");
    free(taken);
    free(left);
    return note;
}

json_t *zf_choose_files(const json_t *found, zf_file_choice choice, char **note, zf_error *error) {
    size_t count = json_array_size(found);
    file *items = ZF_NEW(file, (int64_t)count);
    file_list files = {items, items + count};
    for (size_t i = 0; i < count; i++)
        items[i] = describe(zf_string_in(found, i));
    qsort(items, count, sizeof *items, compare_paths);
    json_t *chosen = choose(files, choice, error) ? json_array() : NULL;
    for (const file *one = items; chosen && one < files.end; one++)
        if (one->is_taken)
            json_array_append_new(chosen, json_string_nocheck(one->path));
    *note = chosen ? describe_choice(files) : NULL;
    free(items);
    return chosen;
}
