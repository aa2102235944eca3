/* libFuzzer's entry points. ZF_FUZZ names the target, and ZF_FUZZ_FOLDER an empty folder for it.
 * With ZF_FUZZ_VERDICTS set, each input's verdict is printed. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

zf_console *fuzz_console;
FILE *fuzz_sink;

static const fuzz_target *target;
static char *repository;

void fuzz_print(json_t *document) {
    zf_error error;
    ZF_REQUIRE(document && zf_json_print(fuzz_sink, document, false, &error));
    json_decref(document);
}

zf_bytes fuzz_file(const char *name) {
    zf_bytes bytes;
    zf_error absent;
    return zf_file_read(name, &bytes, &absent) ? bytes : (zf_bytes){zf_copy_text(""), 0};
}

void fuzz_write(const char *name, const void *data, int64_t size) {
    FILE *file = fopen(name, "wbe");
    ZF_REQUIRE(file && fwrite(data, 1, (size_t)size, file) == (size_t)size && fclose(file) == 0);
}

char *fuzz_source_path(const char *path) {
    return zf_format("%s/%s", repository, path);
}

static const fuzz_target *find_target(const char *name) {
    const fuzz_target *const lists[] = {job_targets, model_targets, hardware_targets, event_targets,
                                        checkpoint_targets};
    for (int64_t i = 0; i < ZF_COUNT(lists); i++)
        for (const fuzz_target *row = lists[i]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    return NULL;
}

/* At the limit of CPU time, libFuzzer is asked to end after the input at hand. */
static void ask_to_end(int signal_number) {
    (void)signal_number;
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    (void)argc, (void)argv;
    static zf_console console;
    target = find_target(zf_getenv("ZF_FUZZ", ""));
    repository = getcwd(NULL, 0);
    ZF_REQUIRE(target && chdir(zf_getenv("ZF_FUZZ_FOLDER", "")) == 0);
    fuzz_sink = fopen("/dev/null", "we");
    console = zf_console_on(fuzz_sink, "fuzz");
    fuzz_console = &console;
    fuzz_confine();
    signal(SIGXCPU, ask_to_end);
    return 0;
}

/* Writes the file that starts at `start`, which ends at the next heading. */
static void write_part(const char *name, const char *start, const char *end) {
    const char *next = memmem(start, (size_t)(end - start), "\n==> ", strlen("\n==> "));
    fuzz_write(name, start, (next ? next : end) - start);
}

static void unpack(const char *input, size_t size) {
    for (int64_t i = 0; i < MOST_FILES && target->files[i]; i++) {
        char *heading = zf_format("==> %s <==\n", target->files[i]);
        const char *found = memmem(input, size, heading, strlen(heading));
        if (found)
            write_part(target->files[i], found + strlen(heading), input + size);
        else if (i == 0 && !(size >= 4 && memcmp(input, "==> ", 4) == 0))
            write_part(target->files[i], input, input + size);
        else
            unlink(target->files[i]);
        free(heading);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    unpack((const char *)data, size);
    zf_error error = {0};
    bool accepted = target->read(&error);
    ZF_REQUIRE(accepted || (error.status != ZF_OK && error.message[0] != '\0'));
    if (getenv("ZF_FUZZ_VERDICTS"))
        printf("%s%s\n", accepted ? "accepted" : "refused: ", accepted ? "" : error.message);
    return 0;
}
