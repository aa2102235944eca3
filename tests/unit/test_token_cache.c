#include "../support/scratch.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "data/cache.h"

enum { LARGE_BYTES = 4 << 20, LENGTH = 1001, FEW = 3, MANY = 3000 /* more than is buffered */ };

static zf_model model = {.shape.vocab = 256};
static zf_read_options reading;
static const char *data, *folder;
static const char *follower; /* is read after the file that is asked for; or NULL */
static char notes[4096];
static int fills, records;
static void (*while_filling)(void);

/* Record i counts up from i, has the class i, and if i is odd, labels one above its ids. */
static bool fill(void *context, zf_dataset *dataset, zf_error *error) {
    const zf_read_options *how = context;
    static int32_t numbers[MANY + LENGTH];
    for (int32_t i = 0; i < MANY + LENGTH; i++)
        numbers[i] = i;
    fills++;
    dataset->about =
        json_pack("{s:[s], s:s}", "classes", "kept", "date", how->date ? how->date : "2026-01-01");
    for (int i = 0; i < records; i++)
        if (!zf_dataset_append(dataset, numbers + i, i % 2 ? numbers + i + 1 : NULL, LENGTH, i,
                               error))
            return false;
    if (while_filling)
        while_filling();
    return records > 0 || zf_fail(error, ZF_BAD_INPUT, "no records");
}

static zf_dataset *read_through_cache(const char *path, zf_console *console, zf_error *error) {
    zf_data_files files = {strdup(path), json_pack("[o, s*]", json_string_nocheck(path), follower)};
    zf_dataset *dataset =
        zf_cache_read(&files, &reading, (zf_filler){fill, &reading}, console, error);
    zf_data_files_free(&files);
    return dataset;
}

static zf_dataset *read_noting(const char *path, zf_error *error) {
    notes[0] = '\0';
    zf_console console = {.stream = fmemopen(notes, sizeof notes, "w"), .program = "test"};
    zf_dataset *dataset = read_through_cache(path, &console, error);
    fclose(console.stream);
    return dataset;
}

static void assert_whole(const zf_dataset *dataset) {
    assert_non_null(dataset);
    assert_int_equal(zf_dataset_records(dataset), records);
    assert_int_equal(zf_dataset_tokens(dataset), records * LENGTH);
    assert_string_equal(json_string_value(json_array_get(zf_dataset_classes(dataset), 0)), "kept");
    zf_dataset_unload(dataset, 0, records - 1); /* which loses none, wherever they lie */
    for (int i = 0; i < records; i++) {
        zf_record record = zf_dataset_record(dataset, i);
        assert_int_equal(record.ids[0], i);
        assert_int_equal(record.labels[record.length - 1], i + i % 2 + LENGTH - 1);
        assert_int_equal(dataset->index[i].class_seen, i);
    }
}

/* Reads a file, checks its records, and returns whether they came from the cache. */
static bool hits(const char *path) {
    int before = fills;
    zf_error error;
    zf_dataset *dataset = read_noting(path, &error);
    assert_whole(dataset);
    zf_dataset_free(dataset);
    return fills == before;
}

static const char *large_file(const char *name) {
    const char *path = scratch_text(name, "");
    assert_int_equal(truncate(path, LARGE_BYTES), 0);
    return path;
}

static char last_file[1024];

static size_t count_files(void) {
    char *pattern = zf_format("%s/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    snprintf(last_file, sizeof last_file, "%s", count > 0 ? found.gl_pathv[count - 1] : "");
    globfree(&found);
    free(pattern);
    return count;
}

static const char *only_file(void) {
    assert_int_equal(count_files(), 1);
    return last_file;
}

static int start_afresh(void **state) {
    (void)state;
    static int tests;
    char name[32];
    snprintf(name, sizeof name, "cache%d", tests++);
    folder = scratch_path(name);
    data = large_file("data.txt");
    reading = (zf_read_options){.model = &model, .seq_len = LENGTH};
    records = FEW;
    fills = 0;
    follower = NULL;
    while_filling = NULL;
    return setenv("ZF_TOKEN_CACHE", folder, 1) || unsetenv("ZF_TOKEN_CACHE_LIMIT");
}

#define assert_noted(words) assert_non_null(strstr(notes, words))

static void a_large_file_is_read_once(void **state) {
    (void)state;
    records = MANY;
    assert_false(hits(data));
    assert_true(hits(data));
    assert_noted(only_file());
}

static void nothing_is_kept_of_a_small_file_or_with_a_limit_of_zero(void **state) {
    (void)state;
    assert_false(hits(scratch_text("small.txt", "abc")));
    setenv("ZF_TOKEN_CACHE_LIMIT", "0", 1);
    assert_false(hits(data));
    assert_false(zf_path_exists(folder));
    setenv("ZF_TOKEN_CACHE_LIMIT", "much", 1);
    zf_error error;
    assert_null(read_noting(data, &error));
    assert_error(&error, ZF_BAD_INPUT, "ZF_TOKEN_CACHE_LIMIT");
}

static void each_thing_that_decides_tokens_is_in_the_key(void **state) {
    (void)state;
    json_t *value = json_pack("{s:s}", "a", "b");
    zf_model other = model;
    reading.model = &other;
    assert_false(hits(data));
    reading.seq_len++;
    assert_false(hits(data));
    reading.classify = true;
    assert_false(hits(data));
    reading.classes = value;
    assert_false(hits(data));
    reading.label_names = value;
    assert_false(hits(data));
    reading.is_held_out = true;
    assert_false(hits(data));
    reading.keys = value;
    assert_false(hits(data));
    other.config = value;
    assert_false(hits(data));
    other.shape.vocab++;
    assert_false(hits(data));
    other.folder = (char *)scratch_path("model");
    static const char *const FILES[] = {"model/tokenizer.json", "model/merges.txt",
                                        "model/tokenizer_config.json", "model/chat_template.jinja"};
    for (int64_t i = 0; i < 2 * ZF_COUNT(FILES); i++) {
        scratch_text(FILES[i / 2], i % 2 ? "a" : "b");
        assert_false(hits(data));
    }
    for (int i = 0; i < 2; i++) {
        json_object_set_new(value, "template", json_string(scratch_text("t.jinja", i ? "a" : "b")));
        assert_false(hits(data));
    }
    assert_true(hits(data));
    json_decref(value);
}

static void each_of_several_files_is_in_the_key(void **state) {
    (void)state;
    assert_false(hits(data));
    follower = scratch_text("second.txt", "a");
    assert_false(hits(data));
    assert_true(hits(data));
    scratch_text("second.txt", "ab");
    assert_false(hits(data));
    follower = data; /* and in this order */
    assert_false(hits(scratch_path("second.txt")));
    assert_true(hits(scratch_path("second.txt")));
    follower = "/dev/null";
    assert_false(hits(data) || hits(data));
}

static void tokens_with_a_date_serve_unless_another_is_wanted(void **state) {
    (void)state;
    assert_false(hits(data));
    reading.date = "2026-01-01";
    assert_true(hits(data));
    reading.date = "2026-01-02";
    assert_false(hits(data));
    reading.date = NULL;
    assert_true(hits(data));
}

static void append_to_the_data(void) {
    assert_int_equal(truncate(data, LARGE_BYTES + fills), 0);
}

static void the_tokens_of_a_changed_file_replace_the_old_ones(void **state) {
    (void)state;
    assert_false(hits(data));
    struct stat before;
    stat(data, &before);
    rename(large_file("edited.txt"), data);
    utimensat(AT_FDCWD, data, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    assert_false(hits(data));
    append_to_the_data();
    assert_false(hits(data));
    assert_int_equal(count_files(), 1);
}

static void a_file_that_changes_while_it_is_read_is_not_kept(void **state) {
    (void)state;
    while_filling = append_to_the_data;
    assert_false(hits(data));
    assert_noted("changed while it was read");
    assert_int_equal(count_files(), 0);
}

static void an_entry_of_the_wrong_size_or_version_is_made_again(void **state) {
    (void)state;
    assert_false(hits(data));
    struct stat whole;
    stat(only_file(), &whole);
    const off_t sizes[] = {0, 7, whole.st_size / 2, whole.st_size - 1, whole.st_size + 8};
    for (int64_t i = 0; i < ZF_COUNT(sizes); i++) {
        assert_int_equal(truncate(only_file(), sizes[i]), 0);
        assert_false(hits(data));
    }
    for (off_t field = 1; field <= 6; field++) { /* those of the trailer */
        int file = open(only_file(), O_WRONLY | O_CLOEXEC);
        assert_int_equal(pwrite(file, &(int64_t){INT64_MAX}, 8, whole.st_size - 8 * field), 8);
        close(file);
        assert_false(hits(data));
    }
    assert_true(hits(data));
}

static void die(void) {
    _exit(0);
}

static void a_failed_or_killed_run_leaves_nothing_for_long(void **state) {
    (void)state;
    zf_error error;
    records = 0;
    assert_null(read_noting(data, &error));
    assert_int_equal(count_files(), 0);
    records = FEW;
    pid_t child = fork();
    if (child == 0) {
        while_filling = die;
        read_noting(data, &error);
    }
    waitpid(child, NULL, 0);
    assert_int_equal(count_files(), 2);
    assert_false(hits(large_file("other.txt")));
    assert_true(zf_ends_with(only_file(), ".zf-tokens"));
}

static pthread_t rival;
static int rival_notes[2];

static void *read_as_rival(void *unused) {
    (void)unused;
    zf_console console = {.stream = fdopen(rival_notes[1], "w"), .program = "rival"};
    zf_error error;
    zf_dataset *dataset = read_through_cache(data, &console, &error);
    fclose(console.stream);
    return dataset;
}

static void let_a_rival_arrive(void) {
    while_filling = NULL;
    assert_int_equal(pipe(rival_notes), 0);
    pthread_create(&rival, NULL, read_as_rival, NULL);
    char note[1024] = "";
    assert_true(read(rival_notes[0], note, sizeof note - 1) > 0);
    assert_non_null(strstr(note, "waiting for another run"));
}

static void a_second_run_waits_for_the_first_and_uses_its_tokens(void **state) {
    (void)state;
    while_filling = let_a_rival_arrive;
    assert_false(hits(data));
    void *dataset;
    pthread_join(rival, &dataset);
    close(rival_notes[0]);
    assert_whole(dataset);
    zf_dataset_free(dataset);
    assert_int_equal(fills, 1);
    assert_int_equal(count_files(), 1);
}

static void a_folder_that_cannot_be_made_costs_only_a_note(void **state) {
    (void)state;
    records = MANY;
    scratch_text("plain", "");
    setenv("ZF_TOKEN_CACHE", scratch_path("plain/cache"), 1);
    assert_false(hits(data));
    assert_noted("will not be cached");
}

static void with_no_room_on_any_disk_the_tokens_stay_in_memory(void **state) {
    (void)state;
    records = MANY;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){9 << 20, usual.rlim_max});
    zf_error error;
    zf_dataset *dataset = read_noting(data, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_whole(dataset);
    zf_dataset_free(dataset);
    assert_noted("will not be cached");
    assert_noted("stay in memory");
    assert_int_equal(count_files(), 0);
}

static void from_a_full_disk_the_bytes_move_to_the_temporary_folder(void **state) {
    (void)state;
    zf_spool spool = zf_spool_new("/dev", open("/dev/full", O_RDWR | O_CLOEXEC), NULL);
    zf_error error;
    for (int32_t i = 0; i < MANY; i++)
        assert_true(zf_spool_add(&spool, (int32_t[LENGTH]){i}, sizeof(int32_t[LENGTH]), &error));
    zf_blob *blob = zf_spool_finish(&spool, &error);
    assert_int_equal(spool.location, ZF_IN_TEMPORARY_FOLDER);
    zf_spool_free(&spool);
    for (int64_t i = 0; i < MANY; i++)
        assert_int_equal(((const int32_t *)blob->data)[i * LENGTH], i);
    zf_blob_release(blob);
}

/* Makes all entries look as many days older. */
static void let_days_pass(int days) {
    char *pattern = zf_format("%s/*", folder);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat file;
        stat(found.gl_pathv[i], &file);
        file.st_mtim.tv_sec -= (time_t)days * 24 * 3600;
        utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[]){file.st_atim, file.st_mtim}, 0);
    }
    globfree(&found);
    free(pattern);
}

static void the_least_recently_used_entry_makes_room(void **state) {
    (void)state;
    setenv("ZF_TOKEN_CACHE_LIMIT", "40KiB", 1); /* two entries */
    const char *first = large_file("1.txt"), *second = large_file("2.txt");
    assert_false(hits(first));
    let_days_pass(1);
    assert_false(hits(second));
    let_days_pass(1);
    assert_true(hits(first));
    assert_false(hits(data));
    assert_int_equal(count_files(), 2);
    assert_true(hits(first));
}

static void old_entries_go_but_not_those_in_use_nor_other_files(void **state) {
    (void)state;
    zf_error error;
    const char *used = large_file("1.txt"), *unused = large_file("2.txt");
    zf_dataset *in_use = read_noting(used, &error);
    assert_false(hits(unused));
    char *foreign = zf_format("%s/notes.txt", folder);
    close(creat(foreign, 0600));
    let_days_pass(31);
    assert_false(hits(data));
    assert_true(zf_path_exists(foreign));
    assert_true(hits(used));
    assert_false(hits(unused));
    zf_dataset_free(in_use);
    free(foreign);
}

#define TEST(name) cmocka_unit_test_setup(name, start_afresh)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_large_file_is_read_once),
        TEST(nothing_is_kept_of_a_small_file_or_with_a_limit_of_zero),
        TEST(each_thing_that_decides_tokens_is_in_the_key),
        TEST(each_of_several_files_is_in_the_key),
        TEST(tokens_with_a_date_serve_unless_another_is_wanted),
        TEST(the_tokens_of_a_changed_file_replace_the_old_ones),
        TEST(a_file_that_changes_while_it_is_read_is_not_kept),
        TEST(an_entry_of_the_wrong_size_or_version_is_made_again),
        TEST(a_failed_or_killed_run_leaves_nothing_for_long),
        TEST(a_second_run_waits_for_the_first_and_uses_its_tokens),
        TEST(a_folder_that_cannot_be_made_costs_only_a_note),
        TEST(with_no_room_on_any_disk_the_tokens_stay_in_memory),
        TEST(from_a_full_disk_the_bytes_move_to_the_temporary_folder),
        TEST(the_least_recently_used_entry_makes_room),
        TEST(old_entries_go_but_not_those_in_use_nor_other_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
