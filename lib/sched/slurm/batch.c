#include "sched/slurm/batch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "sched/label.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"
#define LOG_NAME(id) "zf-" id ".log"

enum { WARNING_SECONDS = 600, LONGEST_WARNING_SECONDS = 65535 }; /* the second is Slurm's limit */
enum { STRAGGLER_SECONDS = 25 }; /* a little over the silence that ranks allow each other */

static bool is_plain(const char *text) {
    return *text && text[strspn(text, PLAIN)] == '\0';
}

/* sbatch reads the whole script for other schedulers' directives, and refuses "\r\n". So a line's
 * end is followed by '', which the shell drops. */
static void print_for_shell(FILE *script, const char *text) {
    if (is_plain(text)) {
        fputs(text, script);
        return;
    }
    fputc('\'', script);
    for (; *text; text++) {
        fputc(*text, script);
        fputs(*text == '\'' ? "\\''" : strchr("\r\n", *text) ? "''" : "", script);
    }
    fputc('\'', script);
}

/* In a directive, sbatch has quotes and backslashes of its own, and expands nothing. */
static void print_for_sbatch(FILE *script, const char *text) {
    const char *quote = is_plain(text) ? "" : "\"";
    fputs(quote, script);
    for (; *text; text++)
        fprintf(script, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    fputs(quote, script);
}

/* Slurm expands % and \ even in a log's folder name, so there the script opens the log itself. */
static bool slurm_can_log_in(const char *folder) {
    return !strpbrk(folder, "%\\");
}

bool zf_sbatch_check_folder(const char *folder, zf_error *error) {
    return access(folder, W_OK | X_OK) == 0 ||
           zf_refuse(error, "cannot write the job's log in %s: %m; submit from elsewhere", folder);
}

static void set_label(json_t *options, const char *name, const char *text) {
    if (text && *text)
        zf_set_text(options, name, zf_label_of(text).text);
}

static json_t *describe_limit(double seconds) {
    int64_t minutes = (int64_t)fmin(ceil(seconds / 60), INT32_MAX);
    return json_sprintf("%" PRId64 "-%02d:%02d:00", minutes / 1440, (int)(minutes / 60 % 24),
                        (int)(minutes % 60));
}

static int64_t tasks_a_node(const zf_slurm_request *request, const zf_sbatch_job *job) {
    return job->is_trainer && request->plan->nodes > 1 ? request->gpus : 1;
}

static void ask_for_nodes(json_t *options, const zf_site *site, const zf_slurm_request *request,
                          int64_t tasks) {
    const char *type = request->type->name;
    zf_set_members(options, "{s:o, s:o, s:o, s:o}", "nodes",
                   json_sprintf("%" PRId64, request->plan->nodes), "ntasks-per-node",
                   json_sprintf("%" PRId64, tasks), "gres",
                   json_sprintf("gpu:%s%s%" PRId64, type, *type ? ":" : "", request->gpus),
                   "cpus-per-task", json_sprintf("%" PRId64, request->cpus / tasks));
    if (request->host_bytes > 0)
        json_object_set_new(options, "mem",
                            json_sprintf("%" PRId64 "M", request->host_bytes >> 20));
    if (isfinite(request->limit_seconds))
        json_object_set_new(options, "time", describe_limit(request->limit_seconds));
    char *lookalikes = zf_site_lookalikes(site, request->partition, request->type);
    if (lookalikes)
        zf_set_text(options, "exclude", lookalikes);
    free(lookalikes);
}

/* Asks for SIGUSR1 ahead of the time limit. Slurm may send it up to a minute early. */
static void ask_for_warning(json_t *options, const zf_slurm_request *request) {
    double wanted =
        fmin(fmax(WARNING_SECONDS, zf_stopping_seconds(request->plan)), LONGEST_WARNING_SECONDS);
    int lead = (int)fmin(wanted, 60 * ceil(request->limit_seconds / 60) / 4);
    zf_set_members(options, "{s:b, s:s, s:o}", "requeue", true, "open-mode", "append", "signal",
                   json_sprintf("B:USR1@%d", lead));
}

/* Slurm holds a job for ever if its reservation ends while it waits. With this it drops the job. */
static void ask_for_deadline(json_t *options, const zf_site *site,
                             const zf_slurm_request *request) {
    double minutes = ceil((site->reserved_until_seconds + request->limit_seconds) / 60);
    if (!site->reservation_recurs && minutes < INT32_MAX / 60)
        json_object_set_new(options, "deadline", json_sprintf("now+%.0fminutes", minutes));
}

static json_t *list_options(const zf_site *site, const zf_slurm_request *request,
                            const zf_sbatch_job *job) {
    json_t *options = json_object();
    set_label(options, "job-name", job->name);
    set_label(options, "partition", request->partition->name);
    set_label(options, "account", job->account);
    set_label(options, "qos", job->qos);
    set_label(options, "reservation", job->reservation);
    set_label(options, "constraint", job->constraint);
    if (job->nice > 0)
        json_object_set_new(options, "nice", json_sprintf("%" PRId64, job->nice));
    ask_for_nodes(options, site, request, tasks_a_node(request, job));
    ask_for_deadline(options, site, request);
    set_label(options, "output", slurm_can_log_in(job->folder) ? LOG_NAME("%j") : "/dev/null");
    set_label(options, "comment", job->comment);
    if (job->requeues)
        ask_for_warning(options, request);
    return options;
}

static void print_directives(FILE *script, json_t *options) {
    ZF_FOR_EACH_MEMBER (name, value, options) {
        fprintf(script, "#SBATCH --%s%s", name, json_is_string(value) ? "=" : "");
        if (json_is_string(value))
            print_for_sbatch(script, json_string_value(value));
        fputc('\n', script);
    }
}

static void print_setting(FILE *script, const zf_sbatch_job *job) {
    fputs("\ncd ", script);
    print_for_shell(script, job->folder);
    fputs(" || exit\n", script);
    if (!slurm_can_log_in(job->folder))
        fputs("exec >>\"" LOG_NAME("$SLURM_JOB_ID") "\" 2>&1\n", script);
    ZF_FOR_EACH_MEMBER (name, value, job->variables) {
        fprintf(script, "export %s=", name);
        print_for_shell(script, json_string_value(value));
        fputc('\n', script);
    }
}

/* srun runs in the background, since a shell delays traps during a foreground command; and a trap
 * interrupts `wait`, hence the loop. srun passes SIGUSR1 on, but on SIGTERM it kills.
 *
 * The job requeues itself after Slurm's warning, and after the SIGTERM that opens a pre-emption's
 * grace time, which only steps get. One that reaches this shell is a cancellation, or else Slurm
 * requeues the job itself. */
static void print_requeuing(FILE *script) {
    fprintf(
        script,
        "trainer=$! warned= ended=\n"
        "trap 'warned=yes woken=yes; kill -USR1 $trainer' USR1\n"
        "trap 'ended=yes woken=yes; kill -USR1 $trainer' TERM\n"
        "while woken=; wait $trainer; status=$?; [ $woken ] && [ $status -gt 128 ]; do :; done\n"
        "is_preempted() {\n"
        "    SLURM_TIME_FORMAT=%%s scontrol show job \"$SLURM_JOB_ID\" | grep -q ' "
        "PreemptTime=[0-9]'\n"
        "}\n"
        "[ $status = %d ] && { [ $warned ] || is_preempted; } && [ ! $ended ] &&\n"
        "    scontrol requeue \"$SLURM_JOB_ID\"\n"
        "exit $status\n",
        ZF_STOPPED);
}

/* srun reads its options from variables too. These are left over from a job in which the user
 * submitted, and would contradict this one's; and under SBATCH_EXPORT=NONE a step would get nothing
 * of this script's environment. */
static void print_setting_for_srun(FILE *script) {
    fputs("unset SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU SLURM_MEM_PER_NODE SLURM_CPUS_PER_GPU\n"
          "unset SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_GPUS_PER_SOCKET SLURM_GPUS_PER_TASK\n"
          "unset SLURM_GRES SLURM_TRES_PER_TASK SLURM_NTASKS_PER_GPU SLURM_CPU_BIND "
          "SRUN_EXPORT_ENV\n"
          "export SLURM_EXPORT_ENV=ALL\n",
          script);
}

/* The trainer is a step even on one node, where it starts its own ranks. The ranks share out each
 * node's cores by where their cards are, and notice a death themselves. --kill-on-bad-exit would
 * take a stop for a failure, and its SIGKILL would hide the status. */
static void print_srun_of_trainer(FILE *script, const zf_slurm_request *request, int64_t tasks) {
    fprintf(script,
            " srun --mpi=%s --ntasks=%" PRId64 " --cpus-per-task=%" PRId64
            " --cpu-bind=none --input=0 --kill-on-bad-exit=0 --wait=%d --",
            request->plan->nodes > 1 ? "\"${SLURM_MPI_TYPE:-pmix}\"" : "none",
            tasks * request->plan->nodes, request->cpus / tasks, STRAGGLER_SECONDS);
}

static void print_command(FILE *script, const zf_slurm_request *request, const zf_sbatch_job *job) {
    const json_t *words = job->words;
    bool spans_nodes = request->plan->nodes > 1;
    if (spans_nodes && !job->is_trainer)
        fputs("export MASTER_ADDR=\"$(hostname)\"\n", script);
    if (spans_nodes || job->is_trainer)
        print_setting_for_srun(script);
    fputs("exec", script);
    if (job->is_trainer)
        print_srun_of_trainer(script, request, tasks_a_node(request, job));
    else if (spans_nodes && strcmp(basename(zf_string_in(words, 0)), "srun") != 0)
        fprintf(script, " srun --cpus-per-task=%" PRId64 " --kill-on-bad-exit=1 --", request->cpus);
    ZF_FOR_EACH_TEXT (word, words) {
        fputc(' ', script);
        print_for_shell(script, word);
    }
    /* Resume only after a requeue: at the first start, any checkpoint there is another run's. */
    if (job->is_trainer)
        fputs(" ${SLURM_RESTART_COUNT:+--resume}", script);
    fprintf(script, " <<END%s\n$ZF_PLAN\nEND\n", job->requeues ? " &" : "");
    if (job->requeues)
        print_requeuing(script);
}

zf_sbatch zf_sbatch_write(const zf_site *site, const zf_slurm_request *request,
                          const zf_sbatch_job *job) {
    zf_sbatch batch = {.options = list_options(site, request, job)};
    size_t size;
    FILE *script = open_memstream(&batch.script, &size);
    ZF_REQUIRE(script);
    fputs("#!/bin/sh\n", script);
    print_directives(script, batch.options);
    print_setting(script, job);
    print_command(script, request, job);
    fclose(script);
    return batch;
}

void zf_sbatch_free(zf_sbatch *batch) {
    json_decref(batch->options);
    free(batch->script);
    *batch = (zf_sbatch){0};
}

char *zf_sbatch_log(const char *folder, int64_t id) {
    char name[64];
    snprintf(name, sizeof name, LOG_NAME("%" PRId64), id);
    return zf_path_absolute(folder, name);
}
