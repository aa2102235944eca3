/* records FOLDER VOCAB SEQ_LEN FILE [KEYS]: prints the ids and labels of a data file's records,
 * one record a line, as read with the tokenizer in FOLDER. KEYS is a JSON object of job keys. */
#include <stdlib.h>

#include "../support/dataset.h"
#include "job/rule.h"

static void print_list(const char *before, const int32_t *items, int64_t count) {
    fputs(before, stdout);
    for (int64_t i = 0; i < count; i++)
        printf(i ? ",%d" : "%d", items[i]);
}

int main(int argc, char **argv) {
    ZF_REQUIRE(argc == 5 || argc == 6);
    zf_model model = {.folder = argv[1], .shape.vocab = strtoll(argv[2], NULL, 10)};
    zf_console console = zf_console_on(stderr, "records");
    zf_error error;
    json_t *keys = argc == 6 ? json_loads(argv[5], 0, NULL) : NULL;
    zf_read_options reading = {.model = &model,
                               .seq_len = strtoll(argv[3], NULL, 10),
                               .keys = keys,
                               .classify = zf_value_is(json_object_get(keys, "task"), "classify")};
    zf_dataset *dataset = dataset_of(argv[4], &reading, &console, &error);
    json_decref(keys);
    if (!dataset) {
        zf_console_note(&console, "%s", error.message);
        return (int)error.status;
    }
    for (int64_t i = 0; i < zf_dataset_records(dataset); i++) {
        zf_record record = zf_dataset_record(dataset, i);
        print_list("{\"input_ids\":[", record.ids, record.length);
        if (reading.classify) {
            printf("],\"labels\":%d}\n", record.class_index);
        } else {
            print_list("],\"labels\":[", record.labels, record.length);
            puts("]}");
        }
    }
    zf_dataset_free(dataset);
    return 0;
}
