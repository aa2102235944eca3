/* zf-plan run: waits for GPUs of this machine, runs a job on them, and gives them back. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "launch.h"
#include "local.h"
#include "plan/placement.h"
#include "plan/shortlist.h"
#include "sched/local/queue.h"
#include "sched/local/request.h"
#include "sched/local/supervisor.h"
#include "sched/program.h"
#include "subcommands.h"

// clang-format off
static const zf_option options[] = {
    {"goal", ZF_OPTION_CHOICE, "fewest|fastest", "how many GPUs to wait for (default fewest)", 0, 0},
    {"gpus", ZF_OPTION_INTEGER, "N", "read no prediction: give COMMAND N GPUs", 1, ZF_SET_SIZE},
    ZF_LAUNCH_OPTIONS,
    ZF_LOCAL_OPTIONS,
};
// clang-format on

typedef struct {
    zf_launcher launcher;
    zf_local_node local;
    zf_gpu_request request;
} runner;

static bool make_claims(runner *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    const zf_cluster *cluster = &self->local.cluster;
    const char *goal = zf_option_text(launcher->arguments, "goal");
    launcher->planner.wants_speed = goal && strcmp(goal, "fastest") == 0;
    int64_t gpus = zf_option_integer(launcher->arguments, "gpus", 0);
    zf_set types;
    if (!zf_launcher_types(launcher, cluster, &types, error))
        return false;
    if (gpus > 0)
        return zf_request_any(&self->request, types, gpus, error);
    if (cluster->pool_count == 0)
        return zf_request_cpu(&self->request, &launcher->job, error);
    if (!zf_launcher_find_plans(launcher, cluster, types, error))
        return false;
    zf_request_plans(&self->request, &launcher->fitting, types, launcher->planner.wants_speed);
    return true;
}

static bool read_request(zf_launcher *launcher, zf_error *error) {
    const zf_arguments *arguments = launcher->arguments;
    if (arguments->command && !zf_program_check(arguments->command[0], error))
        return false;
    if (!zf_option_given(arguments, "gpus"))
        return zf_launcher_read_job(launcher, error);
    if (!arguments->command || json_array_size(arguments->operands) > 0 ||
        zf_option_given(arguments, "config") || zf_option_given(arguments, "write-config") ||
        zf_option_given(arguments, "goal"))
        return zf_refuse(error,
                         "--gpus is for a command after --, with no prediction, config or goal; "
                         "a job sets its own number with the key `gpus`");
    return true;
}

/* Tells the job, through the environment, what it was given. */
static void brief(const runner *self, int64_t claim) {
    const zf_plan *plan = &self->request.plans[claim];
    const zf_cluster *cluster = &self->local.cluster;
    const zf_allocation allocation = {self->request.pools[claim],
                                      self->request.entry.claims[0].among};
    json_t *document = plan->job ? zf_plan_document(plan) : NULL;
    if (document && allocation.gpus)
        json_object_set_new(json_object_get(document, "plan"), "placement",
                            zf_allocations_describe(cluster, &allocation, 1));
    json_t *variables = zf_plan_variables(document, zf_set_count(allocation.gpus), 1);
    unsetenv("ZF_PLAN");
    ZF_FOR_EACH_MEMBER (name, value, variables) {
        setenv(name, json_string_value(value), true);
    }
    json_decref(variables);
    json_decref(document);
    zf_set_visible_gpus(&self->local, allocation.gpus);
    if (allocation.gpus)
        zf_console_note(self->launcher.console, "running on GPU %s (%s)%s",
                        zf_show_set(allocation.gpus).text,
                        zf_type_name(&cluster->types[cluster->pools[allocation.pool].type]),
                        allocation.gpus & self->local.foreign ? ", beside another program" : "");
}

/* A shell's loop stops at an interrupt only if the command dies of it. */
static bool end_as_job_did(int status, zf_error *error) {
    if (status == 128 + SIGINT) {
        sigset_t interrupt;
        sigemptyset(&interrupt);
        sigaddset(&interrupt, SIGINT);
        pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
        raise(SIGINT);
    }
    *error = (zf_error){.status = (zf_status)status};
    return status == 0;
}

static bool launch(runner *self, zf_error *error) {
    const zf_arguments *arguments = self->launcher.arguments;
    json_t *listed = zf_launcher_words(&self->launcher);
    const char **words = ZF_NEW(const char *, zf_json_length(listed) + 1);
    for (size_t i = 0; i < json_array_size(listed); i++)
        words[i] = zf_string_in(listed, i);
    const char *operand = zf_input_operand(arguments);
    bool reads_plan = !arguments->command || (operand && strcmp(operand, "-") == 0);
    const zf_launch job = {(char *const *)words, reads_plan ? getenv("ZF_PLAN") : NULL};
    int status;
    bool ran = zf_supervise(&self->local.ledger, &self->request.entry, &job, self->launcher.console,
                            &status, error);
    free(words);
    json_decref(listed);
    return ran && end_as_job_did(status, error);
}

static bool queue_and_launch(runner *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    char **command = launcher->arguments->command;
    int64_t claim;
    if (!zf_launcher_try_config(launcher, &self->request.plans[0], error) ||
        (!command && !zf_launcher_preflight(launcher, true, error)) ||
        !zf_request_avoid_foreign(&self->request, launcher->console, error))
        return false;
    self->request.entry.name = zf_label_of(launcher->job.name ? launcher->job.name
                                           : command          ? basename(command[0])
                                                              : "zf-train");
    if (!zf_ledger_wait(&self->local.ledger, &self->request.entry,
                        self->local.cluster.nodes[0].host_bytes, launcher->console, &claim,
                        error) ||
        !zf_launcher_write_config(launcher, &self->request.plans[claim], error))
        return false;
    if (self->request.plans[claim].job)
        zf_launcher_announce(launcher, &self->request.plans[claim]);
    brief(self, claim);
    return launch(self, error);
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    runner self = {.launcher = {arguments, console}, .request.local = &self.local};
    bool done = zf_launcher_open_catalog(&self.launcher, error) &&
                read_request(&self.launcher, error) &&
                zf_local_node_open(&self.local, zf_local_sources_of(arguments),
                                   &self.launcher.catalog, true, console, error) &&
                make_claims(&self, error) && queue_and_launch(&self, error);
    zf_local_node_close(&self.local);
    zf_launcher_close(&self.launcher);
    return done;
}

const zf_subcommand zf_run_subcommand = {
    .name = "run",
    .help = "wait for GPUs of this machine, and run the job on them",
    .command = {.program = "zf-plan run",
                .manual = "zf-plan-run",
                .synopsis = "[OPTION]... [PREDICTION] [-- COMMAND...]",
                .summary = "Queues for this machine's GPUs, and runs zf-train or COMMAND on them:\n"
                           "  zf-predict model.yaml | zf-plan run",
                .options = options,
                .option_count = ZF_COUNT(options),
                .most_operands = 1,
                .takes_command = true},
    .run = run,
};
