/* The guards of checkpoints that a tiny run cannot reach. tests/cli has the rest. */
#include "base/path.h"
#include "resolving.h"
#include "train/checkpoint/arrays.h"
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

static void a_manifest_may_list_no_file_outside_its_folder(void **state) {
    (void)state;
    json_t *files = json_pack("{s:{}}", "../step-1/master.safetensors");
    zf_error error;
    assert_false(zf_arrays_verify("step-2", files, NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "outside its folder");
    json_decref(files);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_disk_with_room_for_the_model_alone_is_refused),
        cmocka_unit_test(a_manifest_may_list_no_file_outside_its_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
