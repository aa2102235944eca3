#include "sched/slurm/sbatch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "sched/slurm/command.h"
#include "sched/slurm/syntax.h"

/* The reasons for pending that only an administrator could remove. InvalidAccount is not here:
 * sbatch refuses a wrong account, and a site with no accounting shows it for jobs that then run. */
static const char *const FOR_EVER[] = {
    "PartitionConfig", "Partition*Limit", "BadConstraints", "MaxMemPerLimit", "*NotAllowed",
    "Job's?account*",  "Job's?QOS*",      "QOSMin*",        "*Max*PerJob*",   "*Max*PerNode",
};

static const char *const OVER_TIME[] = {"*MaxWall*", "*MinutesPerJob*", "*PartitionTimeLimit*",
                                        "*time limit is invalid*"};

typedef bool runner(const char *const *words, const char *input, zf_program_output *result,
                    zf_error *error);

/* The options are given again as words, which unlike directives win over SBATCH_* variables. */
static bool call_sbatch(const zf_sbatch *batch, runner *run, const char *mode,
                        zf_program_output *result, zf_error *error) {
    char **words = ZF_NEW(char *, (int64_t)json_object_size(batch->options) + 3), **next = words;
    *next++ = zf_copy_text("sbatch");
    *next++ = zf_copy_text(mode);
    ZF_FOR_EACH_MEMBER (name, value, batch->options)
        *next++ = json_is_string(value) ? zf_format("--%s=%s", name, json_string_value(value))
                                        : zf_format("--%s", name);
    bool answered = run((const char *const *)words, batch->script, result, error);
    while (next > words)
        free(*--next);
    free(words);
    return answered;
}

bool zf_sbatch_check(const zf_sbatch *batch, double *start_seconds, zf_error *error) {
    static const char LEAD[] = " to start at ";
    zf_program_output result;
    bool accepted = call_sbatch(batch, zf_slurm_ask, "--test-only", &result, error);
    const char *estimate = accepted ? strstr(result.errors, LEAD) : NULL;
    *start_seconds = estimate ? zf_slurm_seconds_until(estimate + strlen(LEAD)) : NAN;
    zf_program_output_free(&result);
    return accepted;
}

bool zf_sbatch_blames_time(const zf_error *refusal) {
    return zf_slurm_matches(refusal->message, OVER_TIME, ZF_COUNT(OVER_TIME));
}

/* A site's wrapper may print a banner before the id. */
static bool read_id(const char *output, int64_t *id, zf_error *error) {
    const char *line_end = strrchr(output, '\n');
    *id = strtoll(line_end ? line_end + 1 : output, NULL, 10);
    return *id > 0 ||
           zf_fail(error, ZF_FAILED,
                   "sbatch gave no job id, but \"%s\"; see squeue before trying again", output);
}

bool zf_sbatch_submit(const zf_sbatch *batch, zf_console *console, int64_t *id, zf_error *error) {
    unsetenv("SLURM_RESTART_COUNT"); /* of a job that submits this one, it would mean --resume */
    zf_program_output result;
    bool submitted = call_sbatch(batch, zf_program_run, "--parsable", &result, error) &&
                     read_id(result.output, id, error);
    if (submitted && *result.errors)
        zf_console_note(console, "%s", result.errors);
    zf_program_output_free(&result);
    return submitted;
}

static bool cancel(const char *id, const char *reason, zf_error *error) {
    zf_program_output result;
    bool cancelled = zf_program_run((const char *[]){"scancel", id, NULL}, "", &result, error);
    zf_program_output_free(&result);
    if (!cancelled)
        return zf_fail_in(error, "job %s is queued but will never start (%s)", id, reason);
    return zf_fail(error, ZF_NO_FIT, "job %s would never start, and is cancelled: %s", id, reason);
}

/* Slurm judges the partition's rules as it queues a job, so one look is enough. */
bool zf_sbatch_withdraw_if_stuck(int64_t id, zf_console *console, zf_error *error) {
    char *name = zf_format("%" PRId64, id);
    const char *words[] = {"squeue",           "--noheader", "--all", "--states=PENDING",
                           "--Format=Reason:", "--jobs",     name,    NULL};
    zf_program_output result;
    bool stays = true;
    if (!zf_slurm_ask(words, "", &result, error))
        zf_console_note(console, "see in squeue that job %s can start: %s", name, error->message);
    else if (zf_slurm_matches(result.output, FOR_EVER, ZF_COUNT(FOR_EVER)))
        stays = cancel(name, result.output, error);
    zf_program_output_free(&result);
    free(name);
    return stays;
}

static bool has_word(char *text, const char *word) {
    while (text)
        if (strcmp(strsep(&text, " \t\n,"), word) == 0)
            return true;
    return false;
}

/* Versions before 22.05 print the list on standard error. */
bool zf_srun_check_mpi(zf_error *error) {
    const char *plugin = zf_getenv("SLURM_MPI_TYPE", "pmix");
    zf_program_output result;
    bool has = zf_slurm_ask((const char *[]){"srun", "--mpi=list", NULL}, "", &result, error) &&
               (has_word(result.output, plugin) || has_word(result.errors, plugin) ||
                zf_fail(error, ZF_NO_FIT,
                        "srun has no %s plugin, which zf-train needs on several nodes; name one "
                        "of `srun --mpi=list` in SLURM_MPI_TYPE",
                        plugin));
    zf_program_output_free(&result);
    return has;
}
