/* Keeps what an input names away from the machine. The linker's --wrap sends the library's calls
 * here (see rules.mk). */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "fuzz.h"
#include "sched/program.h"

#define WRAPS(name) __asm__("__wrap_" #name)

char *any_path(const char *folder, const char *path) __asm__("__real_zf_path_absolute");
char *confined_path(const char *folder, const char *path) WRAPS(zf_path_absolute);
void no_transfer(void) WRAPS(curl_easy_perform);
void no_child(void) WRAPS(fork);
void no_program(void) WRAPS(posix_spawnp);
bool has_program(const char *name, zf_error *error) WRAPS(zf_program_check);
bool answer_from_file(const char *const *words, const char *input, zf_program_output *answer,
                      zf_error *error) WRAPS(zf_program_run);

static char *inside; /* the working directory */

void fuzz_confine(void) {
    inside = getcwd(NULL, 0);
    bool gives_verdicts = getenv("ZF_FUZZ_VERDICTS");
    ZF_REQUIRE(freopen("/dev/null", "r", stdin) && clearenv() == 0);
    setenv("HOME", inside, 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("ZF_TOKEN_CACHE_LIMIT", "0", 1);
    if (gives_verdicts)
        setenv("ZF_FUZZ_VERDICTS", "1", 1);
}

char *confined_path(const char *folder, const char *path) {
    char *named = any_path(folder, path);
    if (zf_starts_with(named, inside) && strchr("/", named[strlen(inside)]) &&
        !strstr(named, "/.."))
        return named;
    free(named);
    return zf_format("%s/elsewhere", inside);
}

/* The hub is turned off, so to ask it is a finding. */
void no_transfer(void) {
    abort();
}

/* So is starting a process. */
void no_child(void) {
    abort();
}

void no_program(void) {
    abort();
}

bool has_program(const char *name, zf_error *error) {
    (void)name, (void)error;
    return true;
}

/* `scontrol ... show nodes` prints the file "nodes", and squeue the file "squeue". */
bool answer_from_file(const char *const *words, const char *input, zf_program_output *answer,
                      zf_error *error) {
    (void)input, (void)error;
    const char *name = words[0];
    for (bool shows = strcmp(name, "scontrol") == 0; shows && *words; words++)
        name = *words;
    *answer = (zf_program_output){fuzz_file(name).data, zf_copy_text("")};
    return true;
}
