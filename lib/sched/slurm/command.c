#include "sched/slurm/command.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

static const struct {
    const char *name, *value; /* NULL to unset it */
} SETTINGS[] = {{"SLURM_TIME_FORMAT", "%s"}, {"SQUEUE_ACCOUNT", NULL}, {"SQUEUE_NAMES", NULL},
                {"SQUEUE_PARTITION", NULL},  {"SQUEUE_QOS", NULL},     {"SQUEUE_USERS", NULL}};

static void set_variable(const char *name, const char *value) {
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

bool zf_slurm_ask(const char *const *words, const char *input, zf_program_output *result,
                  zf_error *error) {
    char *saved[ZF_COUNT(SETTINGS)];
    for (int64_t i = 0; i < ZF_COUNT(SETTINGS); i++) {
        saved[i] = zf_copy_text(getenv(SETTINGS[i].name));
        set_variable(SETTINGS[i].name, SETTINGS[i].value);
    }
    bool answered = zf_program_run(words, input, result, error);
    for (int64_t i = 0; i < ZF_COUNT(SETTINGS); i++) {
        set_variable(SETTINGS[i].name, saved[i]);
        free(saved[i]);
    }
    return answered;
}
