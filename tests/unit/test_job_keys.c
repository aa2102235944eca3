/* Holds the table of job keys to the manual, and to what a resumed run checks. */
#include "base/memory.h"
#include "job/keys.h"
#include "resolving.h"
#include "train/checkpoint/identity.h"

/* The lines of a page, each as an array of its words. Tests run in the project's top folder. */
static json_t *read_page(const char *path) {
    FILE *page = fopen(path, "r");
    assert_non_null(page);
    json_t *lines = json_array();
    for (char line[512]; fgets(line, sizeof line, page);) {
        line[strcspn(line, "\n")] = '\0';
        json_array_append_new(lines, zf_split_words(line));
    }
    fclose(page);
    return lines;
}

static const char *word(const json_t *line, size_t index) {
    const char *text = json_string_value(json_array_get(line, index));
    return text ? text : "";
}

static bool shows_as_key(const json_t *page, const char *name) {
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *line = json_array_get(page, i);
        if (zf_value_names(line, "Ic|.Ic") && zf_value_names(line, name))
            return true;
    }
    return false;
}

static void the_manual_has_every_key_of_the_table(void **state) {
    (void)state;
    json_t *job = read_page("man/zf-job.5"), *config = read_page("man/zf-config.5");
    for (const zf_job_key *key = ZF_JOB_KEYS; key->name; key++) {
        if (!key->config_only && !shows_as_key(job, key->name))
            fail_msg("zf-job(5) lacks %s", key->name);
        const char *dot = key->ds_path ? strrchr(key->ds_path, '.') : NULL;
        if (key->ds_path && !shows_as_key(config, dot ? dot + 1 : key->ds_path))
            fail_msg("zf-config(5) lacks %s", key->ds_path);
    }
    json_decref(job);
    json_decref(config);
}

/* A row of the page reads ".It Ic NAME , NAME Ta DEFAULT Ta MEANING". */
static void check_row(const json_t *row) {
    size_t end = 2;
    while (*word(row, end) && strcmp(word(row, end), "Ta") != 0)
        end++;
    const char *shown = word(row, end + 1);
    for (size_t i = 2; i < end; i++) {
        const zf_job_key *key = zf_job_key_named(word(row, i));
        if (!key || key->config_only)
            fail_msg("zf-job(5) lists %s, which is no key of a job", word(row, i));
        else if (key->usual && strcmp(shown, key->usual) != 0 && strcmp(shown, "open") != 0)
            fail_msg("the default of %s is %s, and %s in zf-job(5)", key->name, key->usual, shown);
    }
}

static void the_table_has_every_key_of_the_manual_with_its_default(void **state) {
    (void)state;
    json_t *page = read_page("man/zf-job.5");
    int rows = 0;
    bool is_in_keys = false;
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *line = json_array_get(page, i);
        if (strcmp(word(line, 0), ".Sh") == 0)
            is_in_keys = strcmp(word(line, 1), "KEYS") == 0;
        if (is_in_keys && strcmp(word(line, 0), ".It") == 0 && strcmp(word(line, 1), "Ic") == 0) {
            check_row(line);
            rows++;
        }
    }
    assert_true(rows > 30);
    json_decref(page);
}

/* A config in which every key has an effect. */
#define FULL_CONFIG                                                                                \
    "{fp16: {enabled: true}, zero_optimization: {stage: 2, offload_optimizer: {device: cpu}, "     \
    "zenflow: {select_strategy: step, select_interval: 8}}}"

static void put_at_path(json_t *object, const char *path, json_t *value) {
    size_t size = strcspn(path, ".");
    if (!json_object_getn(object, path, size) || !path[size])
        json_object_setn_new(object, path, size, path[size] ? json_object() : json_incref(value));
    if (path[size])
        put_at_path(json_object_getn(object, path, size), path + size + 1, value);
}

/* The identity of that job with one key set, if `key` is not NULL. NULL if it is refused. */
static json_t *identity_with(const zf_job_key *key, const char *text) {
    json_t *config = yaml(FULL_CONFIG), *value = yaml(text);
    json_t *flags = json_pack("{s:s, s:o}", "model", "zf-demo", "config", config);
    if (key)
        put_at_path(key->config_only ? config : flags, key->config_only ? key->ds_path : key->name,
                    value);
    outcome result = resolve_sources(&(zf_job_sources){.flags = flags});
    json_t *identity = result.resolved
                           ? json_pack("{s:o}", "settings", zf_job_describe_recorded(&result.job))
                           : NULL;
    zf_job_free(&result.job);
    json_decref(flags);
    json_decref(value);
    return identity;
}

/* Tries values of every type on the key, and counts those that the job takes and a resume refuses.
 */
static int count_refusals(const zf_job_key *key, json_t *saved) {
    static const char *const VALUES[] = {"4",    "0.5",       "true",  "false",  "classify",
                                         "fp32", "optimizer", "epoch", "compact"};
    const char *dot = strchr(key->name, '.');
    char *expected = zf_format("it has other settings: %s was", dot ? dot + 1 : key->name);
    int refusals = 0;
    for (int64_t i = 0; i < ZF_COUNT(VALUES); i++) {
        zf_error error;
        json_t *changed = identity_with(key, VALUES[i]);
        if (changed && !zf_identity_match(saved, changed, &error)) {
            assert_error(&error, ZF_BAD_INPUT, expected);
            refusals++;
        }
        json_decref(changed);
    }
    free(expected);
    return refusals;
}

static void each_binding_key_stops_a_resume_when_it_changes_and_no_other_does(void **state) {
    (void)state;
    json_t *saved = identity_with(NULL, NULL);
    assert_non_null(saved);
    for (const zf_job_key *key = ZF_JOB_KEYS; key->name; key++) {
        /* The zf engine has one optimizer, and the others would name another model. */
        if (zf_is_one_of(key->name, "optimizer|lora|model|config"))
            continue;
        if ((count_refusals(key, saved) > 0) != (key->on_resume == ZF_KEY_BINDS))
            fail_msg("a resume does not treat %s as its row says", key->name);
    }
    json_decref(saved);
}

static void a_key_that_a_checkpoint_lacks_is_not_held_against_it(void **state) {
    (void)state;
    zf_error error;
    json_t *saved = identity_with(NULL, NULL), *now = identity_with(zf_job_key_named("seed"), "4");
    assert_false(zf_identity_match(saved, now, &error));
    json_object_del(json_object_get(saved, "settings"), "seed");
    assert_true(zf_identity_match(saved, now, &error));
    json_decref(saved);
    json_decref(now);
}

/* Rows may be added, but those of version 1 must go on doing what they did. */
static void the_keys_of_version_1_keep_their_effect_on_a_resume(void **state) {
    (void)state;
    static const char *const NAMES[] = {
        [ZF_KEY_BINDS] = "task seed shuffle seq_len global_batch precision offload optimizer "
                         "topk_ratio update_interval look_ahead "
                         "fp16.loss_scale fp16.initial_scale_power fp16.loss_scale_window "
                         "fp16.hysteresis fp16.consecutive_hysteresis fp16.min_loss_scale "
                         "zenflow.select_strategy zenflow.select_interval "
                         "zenflow.full_warm_up_rounds zenflow.overlap_step",
        [ZF_KEY_STEERS] = "lr betas eps weight_decay gradient_clipping scheduler schedule warmup",
        [ZF_KEY_NOTED] = "micro_batch passes",
    };
    json_t *identity = identity_with(NULL, NULL);
    for (int64_t effect = 0; effect < ZF_COUNT(NAMES); effect++) {
        json_t *names = zf_split_words(NAMES[effect]);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const zf_job_key *key = zf_job_key_named(word(names, i));
            assert_int_equal(key->on_resume, effect);
            assert_non_null(zf_job_key_value(key, json_object_get(identity, "settings")));
        }
        json_decref(names);
    }
    json_decref(identity);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_manual_has_every_key_of_the_table),
        cmocka_unit_test(the_table_has_every_key_of_the_manual_with_its_default),
        cmocka_unit_test(each_binding_key_stops_a_resume_when_it_changes_and_no_other_does),
        cmocka_unit_test(a_key_that_a_checkpoint_lacks_is_not_held_against_it),
        cmocka_unit_test(the_keys_of_version_1_keep_their_effect_on_a_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
