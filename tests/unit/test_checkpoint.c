/* The guards of checkpoints that a tiny run cannot reach. tests/cli has the rest. */
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "resolving.h"
#include "train/checkpoint/array_file.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/bulk_io.h"
#include "train/checkpoint/directory.h"
#include "train/checkpoint/run_file.h"
#include "train/output.h"
#include "train/preflight.h"

static void a_disk_with_room_for_the_model_alone_is_refused(void **state) {
    (void)state;
    outcome result = resolve((written){.job = "precision: bf16"});
    assert_true(result.resolved);
    zf_job *job = &result.job;
    /* The model takes a quarter of the room, and each checkpoint six times as much. */
    job->model.shape.vocab = zf_path_free_bytes(job->output) / 8 / job->model.shape.hidden;
    assert_true(zf_output_check_room(job->output, zf_saved_model_bytes(job), &result.error));
    assert_false(zf_check_checkpoint_room(job, &result.error));
    assert_error(&result.error, ZF_NO_FIT, "the model and two checkpoints need");
    zf_job_free(job);
}

static void only_the_files_of_checkpoints_count_as_room_to_be_had_again(void **state) {
    (void)state;
    scratch_text("checkpoints/step-1/manifest.json", "1");
    scratch_text("checkpoints/step-2.partial/master.safetensors", "22");
    scratch_text("checkpoints/step-3.damaged/master.safetensors", "4444");
    scratch_text("checkpoints/step-1/nested/notes.txt", "88888888");
    scratch_text("checkpoints/notes.txt", "88888888");
    assert_int_equal(zf_checkpoint_dir_bytes(scratch_path("checkpoints")), 3);
    assert_int_equal(zf_checkpoint_dir_bytes(scratch_path("absent")), 0);
}

static void a_manifest_may_list_no_file_outside_its_folder(void **state) {
    (void)state;
    json_t *files = json_pack("{s:{}}", "../step-1/master.safetensors");
    zf_error error;
    assert_false(zf_arrays_verify("step-2", files, NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "outside its folder");
    json_decref(files);
}

static void a_file_that_the_manifest_does_not_list_is_not_read(void **state) {
    (void)state;
    json_t *manifest = json_pack("{s:{s:{}}}", "files", "master.safetensors");
    zf_error error;
    assert_null(zf_array_file_open("step-2", manifest, (zf_array){.name = "headers"}, &error));
    assert_error(&error, ZF_BAD_INPUT, "manifest.json does not list it");
    json_decref(manifest);
}

/* It is longer than all the buffers together, and ends inside a block. */
static void a_bulk_file_comes_back_in_any_order_and_is_missed_when_cut_off(void **state) {
    (void)state;
    enum { COUNT = 2750001, PART = 250001 };
    const int64_t word = sizeof(int32_t);
    int32_t *numbers = ZF_NEW(int32_t, COUNT), *found = ZF_NEW(int32_t, PART);
    for (int32_t i = 0; i < COUNT; i++)
        numbers[i] = i;
    zf_error error;
    zf_bulk_writer *writer = zf_bulk_writer_open(scratch_path("bulk"), COUNT * word, &error);
    for (int64_t at = 0; at < COUNT; at += PART)
        assert_true(zf_bulk_write(writer, numbers + at, zf_min(PART, COUNT - at) * word, &error));
    assert_false(zf_path_exists(scratch_path("bulk")));
    assert_true(zf_bulk_writer_commit(writer, &error));
    zf_bulk_writer_close(writer);

    zf_bulk_reader *reader = zf_bulk_reader_open(scratch_path("bulk"), &error);
    assert_int_equal(zf_bulk_reader_bytes(reader), COUNT * word);
    for (int64_t turn = 0; turn <= 10; turn++) {
        int64_t at = turn * 7 % 11 * (COUNT - PART) / 10;
        assert_true(zf_bulk_read(reader, at * word, found, PART * word, &error));
        assert_memory_equal(found, numbers + at, (size_t)(PART * word));
    }
    assert_false(zf_bulk_read(reader, (COUNT - 1) * word, found, 2 * word, &error));
    assert_int_equal(truncate(scratch_path("bulk"), 100), 0);
    assert_false(zf_bulk_read(reader, 0, found, PART * word, &error));
    assert_error(&error, ZF_FAILED, "cut off while in use");
    zf_bulk_reader_close(reader);
    free(numbers);
    free(found);
}

/* The digest is the one in tests/fixtures/checkpoint-1, whose weights were random. */
static void a_built_in_name_keeps_the_random_weights_that_it_once_meant(void **state) {
    (void)state;
    static const struct {
        const char *run;
        bool pretrained;
    } cases[] = {
        {"{\"weights_xxh128\": \"99aa06d3014798d86001c324468d497f\"}", false},
        {"{\"weights_xxh128\": \"99aa06d3014798d86001c324468d497f\", \"from_scratch\": true}",
         true},
        {"{\"weights_xxh128\": \"4f17d0871ea1e5c78d4729ec946aee25\"}", true},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        outcome result = resolve((written){.flags = "model: smollm2-135m"});
        assert_true(result.resolved);
        json_t *earlier = json_loads(cases[i].run, 0, NULL);
        zf_keep_earlier_defaults(earlier, &result.job);
        assert_int_equal(result.job.model.pretrained, cases[i].pretrained);
        assert_int_equal(result.job.model.hub_name != NULL, cases[i].pretrained);
        json_decref(earlier);
        zf_job_free(&result.job);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_disk_with_room_for_the_model_alone_is_refused),
        cmocka_unit_test(only_the_files_of_checkpoints_count_as_room_to_be_had_again),
        cmocka_unit_test(a_manifest_may_list_no_file_outside_its_folder),
        cmocka_unit_test(a_file_that_the_manifest_does_not_list_is_not_read),
        cmocka_unit_test(a_bulk_file_comes_back_in_any_order_and_is_missed_when_cut_off),
        cmocka_unit_test(a_built_in_name_keeps_the_random_weights_that_it_once_meant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
