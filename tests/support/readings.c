#include "readings.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/yaml.h"
#include "data/dataset.h"

static void write_records(FILE *out, const zf_dataset *dataset) {
    const json_t *classes = zf_dataset_classes(dataset);
    int64_t tokens = 0;
    for (int64_t i = 0; i < zf_dataset_records(dataset); i++) {
        zf_record record = zf_dataset_record(dataset, i);
        tokens += record.length;
        for (int64_t j = 0, was_trained = 0; j <= record.length; j++) {
            bool is_trained = !classes && j < record.length && record.labels[j] != ZF_NO_LABEL;
            if (is_trained != was_trained)
                fputc(is_trained ? '<' : '>', out);
            if (j < record.length)
                fputc(record.ids[j], out);
            was_trained = is_trained;
        }
        if (classes)
            fprintf(out, "=%d", record.class_index);
        fputc('|', out);
    }
    assert_int_equal(zf_dataset_tokens(dataset), tokens);
}

static zf_model make_model(const reading_case *given) {
    zf_model model = {.shape.vocab = 256};
    if (given->tokenizer) {
        scratch_text("tokenized/tokenizer.json", given->tokenizer);
        scratch_text("tokenized/tokenizer_config.json", given->settings);
        scratch_text("tokenized/generation_config.json",
                     given->generation ? given->generation : "{}");
        model.folder = (char *)scratch_path("tokenized");
    } else if (given->settings) {
        scratch_text("model/tokenizer_config.json", given->settings);
        model.folder = (char *)scratch_path("model");
    }
    return model;
}

static zf_dataset *read_files(const reading_case *given, const zf_read_options *reading,
                              zf_console *console, zf_error *error) {
    char *second = zf_format("then-%s", given->name);
    json_t *sources = json_pack("[s, s*]", scratch_text(given->name, given->content),
                                given->second ? scratch_text(second, given->second) : NULL);
    zf_data_files files = {0};
    zf_dataset *dataset =
        zf_find_training_files(sources, &(zf_data_files){0}, console, &files, error)
            ? zf_dataset_read_files(&files, reading, console, error)
            : NULL;
    zf_data_files_free(&files);
    json_decref(sources);
    free(second);
    return dataset;
}

/* Frees the dataset. */
static bool write_split(FILE *out, zf_dataset *dataset, double fraction, zf_error *error) {
    zf_dataset *held = fraction > 0 ? zf_dataset_hold_out(dataset, fraction, error) : NULL;
    bool is_split = held || fraction == 0;
    if (is_split)
        write_records(out, dataset);
    zf_dataset_free(dataset);
    if (held) {
        fputc('/', out);
        write_records(out, held);
    }
    zf_dataset_free(held);
    return is_split;
}

void check_case(const reading_case *given, bool classify, const json_t *classes) {
    char found[2200] = "", notes[4096] = "";
    zf_error error;
    zf_model model = make_model(given);
    json_t *keys = zf_yaml_parse(given->keys ? given->keys : "", &error);
    zf_read_options reading = {&model, 160, classify, .classes = classes, .keys = keys};
    zf_console console = {.stream = fmemopen(notes, sizeof notes, "w"), .program = "test"};
    zf_dataset *dataset = read_files(given, &reading, &console, &error);
    FILE *out = fmemopen(found, sizeof found, "w");
    bool read = dataset && write_split(out, dataset, given->held_out, &error);
    if (!read)
        fputs(error.message, out);
    fclose(out);
    fclose(console.stream);
    json_decref(keys);
    bool is_right = *given->expected == '!' ? !read && error.status == ZF_BAD_INPUT &&
                                                  strstr(found, given->expected + 1)
                                            : strcmp(found, given->expected) == 0;
    if (!is_right || (given->noted && !strstr(notes, given->noted)))
        fail_msg("%s\ngave %s\n%s", given->content, found, notes);
}
