/* zf-plan run: waits for GPUs of this machine, runs a job on them, and gives them back. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "here.h"
#include "launch.h"
#include "plan/local/queue.h"
#include "plan/local/supervisor.h"
#include "plan/placement.h"
#include "plan/program.h"
#include "plan/report.h"
#include "subcommands.h"

// clang-format off
static const zf_option options[] = {
    {"goal", ZF_OPTION_CHOICE, "fewest|fastest", "how many GPUs to wait for (default fewest)", 0, 0},
    {"gpus", ZF_OPTION_INTEGER, "N", "read no prediction: give COMMAND N GPUs", 1, ZF_SET_SIZE},
    ZF_LAUNCH_OPTIONS,
    ZF_HERE_OPTIONS,
};
// clang-format on

enum { LOOK_SECONDS = 1 };

typedef struct {
    zf_launcher launcher;
    zf_here here;
    zf_entry entry;
    zf_choice choices[ZF_MOST_CLAIMS]; /* one for each of the entry's claims; no job with --gpus */
    int64_t pools[ZF_MOST_CLAIMS];
} runner;

static void add_claim(runner *self, int64_t pool, const zf_choice *choice) {
    int64_t at = self->entry.claim_count++;
    self->choices[at] = *choice;
    self->pools[at] = pool;
    self->entry.claims[at] = (zf_ledger_claim){choice->gpus, self->here.cluster.pools[pool].gpus,
                                               choice->gpus * choice->footprint.host_bytes};
}

static bool claim_bare(runner *self, zf_set types, int64_t gpus, zf_error *error) {
    const zf_cluster *cluster = &self->here.cluster;
    for (int64_t i = 0; i < cluster->pool_count && self->entry.claim_count < ZF_MOST_CLAIMS; i++)
        if (types & zf_set_of(cluster->pools[i].type) &&
            zf_set_count(cluster->pools[i].gpus) >= gpus)
            add_claim(self, i, &(zf_choice){.gpus = gpus});
    if (cluster->pool_count == 0)
        return zf_fail(error, ZF_NO_FIT, "no plan: %s has no GPU", cluster->nodes[0].name);
    return self->entry.claim_count > 0 ||
           zf_fail(error, ZF_NO_FIT, "no plan: %s has no %" PRId64 " GPUs of one type",
                   cluster->nodes[0].name, gpus);
}

static bool is_better(const zf_choice *a, const zf_choice *b, bool wants_speed) {
    const zf_wishes wishes = {wants_speed ? ZF_GOAL_FASTEST : ZF_GOAL_FEWEST, INFINITY, INFINITY};
    return zf_ranks_before(&wishes, &(zf_proposal){.choice = *a, .price_per_hour = NAN},
                           &(zf_proposal){.choice = *b, .price_per_hour = NAN});
}

/* Each type's best offer, best first. In a cluster of one node, a type's pool has its number. */
static void claim_offers(runner *self, zf_set types) {
    const zf_offers *offers = &self->launcher.offers;
    while (self->entry.claim_count < ZF_MOST_CLAIMS) {
        int64_t best = -1;
        for (int64_t i = 0; i < offers->count; i++)
            if (offers->options[i].types & types &&
                (best < 0 || is_better(&offers->choices[i], &offers->choices[best],
                                       self->launcher.chooser.wants_speed)))
                best = i;
        if (best < 0)
            return;
        add_claim(self, zf_set_first(offers->options[best].types), &offers->choices[best]);
        types &= ~offers->options[best].types;
    }
}

static bool claim_cpu(runner *self, zf_error *error) {
    const zf_job *job = &self->launcher.job;
    const zf_cluster_node *node = &self->here.cluster.nodes[0];
    if (job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_NO_FIT, "no plan: %s has no GPU for a job of %s", node->name,
                       zf_engine_name(job->engine));
    zf_choice *choice = &self->choices[0];
    if (!zf_choice_on_cpu(job, node->host_bytes, choice, error))
        return false;
    self->entry.claims[self->entry.claim_count++] = (zf_ledger_claim){
        .host_bytes = choice->footprint.device_bytes + choice->footprint.host_bytes};
    return true;
}

/* The foreign GPUs that are of no use to a choice. A bare command may need all of a card. */
static zf_set crowded_for(const zf_here *here, const zf_choice *choice, bool may_share) {
    zf_set crowded = here->foreign;
    for (zf_set rest = crowded; may_share && choice->job && rest; rest &= rest - 1)
        if (choice->footprint.device_bytes <= here->left_bytes[zf_set_first(rest)])
            crowded &= ~zf_set_of(zf_set_first(rest));
    return crowded;
}

/* Keeps the claims that can do without crowded GPUs. If none can, it changes nothing. */
static bool keep_uncrowded(runner *self, bool may_share) {
    zf_entry *entry = &self->entry;
    int64_t kept = 0;
    for (int64_t i = 0; i < entry->claim_count; i++) {
        zf_ledger_claim claim = entry->claims[i];
        claim.among &= ~crowded_for(&self->here, &self->choices[i], may_share);
        if (zf_set_count(claim.among) < claim.gpus)
            continue;
        self->choices[kept] = self->choices[i];
        self->pools[kept] = self->pools[i];
        entry->claims[kept++] = claim;
    }
    if (kept > 0)
        entry->claim_count = kept;
    return kept > 0;
}

/* The ledger will never say when another program's GPU comes free, so that wait comes first. */
static bool avoid_foreign(runner *self, zf_error *error) {
    zf_here *here = &self->here;
    if (!here->machine)
        return keep_uncrowded(self, false) ||
               zf_fail(error, ZF_NO_FIT,
                       "no plan: the cluster file calls GPU %s busy, and the rest are too few",
                       zf_show_set(here->foreign).text);
    for (bool has_told = false;; has_told = true) {
        if (here->machine->gpu_count > 0 && !zf_here_look_again(here, error))
            return false;
        if (keep_uncrowded(self, false) || keep_uncrowded(self, true))
            return true;
        if (!has_told)
            zf_console_note(self->launcher.console,
                            "waiting for programs outside the ledger, which use GPU %s",
                            zf_show_set(here->foreign).text);
        sleep(LOOK_SECONDS);
    }
}

static bool make_claims(runner *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    const zf_cluster *cluster = &self->here.cluster;
    const char *goal = zf_option_text(launcher->arguments, "goal");
    launcher->chooser.wants_speed = goal && strcmp(goal, "fastest") == 0;
    int64_t gpus = zf_option_integer(launcher->arguments, "gpus", 0);
    zf_set types;
    if (!zf_launcher_types(launcher, cluster, &types, error))
        return false;
    if (gpus > 0)
        return claim_bare(self, types, gpus, error);
    if (cluster->pool_count == 0)
        return claim_cpu(self, error);
    if (!zf_launcher_find_offers(launcher, cluster, types, error))
        return false;
    claim_offers(self, types);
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
        return zf_fail(error, ZF_BAD_INPUT,
                       "--gpus is for a command after --, with no prediction, config or goal; "
                       "a job sets its own number with the key `gpus`");
    return true;
}

/* Tells the job, through the environment, what it was given. */
static void brief(const runner *self, int64_t claim) {
    const zf_choice *choice = &self->choices[claim];
    const zf_cluster *cluster = &self->here.cluster;
    const zf_share share = {self->pools[claim], self->entry.claims[0].among};
    json_t *plan = choice->job ? zf_choice_document(choice) : NULL;
    if (plan && share.gpus)
        json_object_set_new(json_object_get(plan, "plan"), "placement",
                            zf_shares_describe(cluster, &share, 1));
    json_t *variables = zf_plan_variables(plan, zf_set_count(share.gpus), 1), *value;
    const char *name;
    unsetenv("ZF_PLAN");
    json_object_foreach(variables, name, value) {
        setenv(name, json_string_value(value), true);
    }
    json_decref(variables);
    json_decref(plan);
    zf_here_expose(&self->here, share.gpus);
    if (share.gpus)
        zf_console_note(self->launcher.console, "running on GPU %s (%s)%s",
                        zf_show_set(share.gpus).text,
                        zf_type_name(&cluster->types[cluster->pools[share.pool].type]),
                        share.gpus & self->here.foreign ? ", beside another program" : "");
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
    const char **words = ZF_NEW(const char *, (int64_t)json_array_size(listed) + 1);
    for (size_t i = 0; i < json_array_size(listed); i++)
        words[i] = json_string_value(json_array_get(listed, i));
    const char *operand = zf_input_operand(arguments);
    bool reads_plan = !arguments->command || (operand && strcmp(operand, "-") == 0);
    const zf_launch job = {(char *const *)words, reads_plan ? getenv("ZF_PLAN") : NULL};
    int status;
    bool ran = zf_supervise(&self->here.ledger, &self->entry, &job, self->launcher.console, &status,
                            error);
    free(words);
    json_decref(listed);
    return ran && end_as_job_did(status, error);
}

static bool queue_and_launch(runner *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    char **command = launcher->arguments->command;
    int64_t claim;
    if (!zf_launcher_try_config(launcher, &self->choices[0], error) ||
        (!command && !zf_launcher_preflight(launcher, true, error)) || !avoid_foreign(self, error))
        return false;
    self->entry.name = zf_label_of(launcher->job.name ? launcher->job.name
                                   : command          ? basename(command[0])
                                                      : "zf-train");
    if (!zf_ledger_wait(&self->here.ledger, &self->entry, self->here.cluster.nodes[0].host_bytes,
                        launcher->console, &claim, error) ||
        !zf_launcher_write_config(launcher, &self->choices[claim], error))
        return false;
    if (self->choices[claim].job)
        zf_launcher_announce(launcher, &self->choices[claim]);
    brief(self, claim);
    return launch(self, error);
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    runner self = {.launcher = {arguments, console}};
    bool done = zf_launcher_open_catalog(&self.launcher, error) &&
                read_request(&self.launcher, error) &&
                zf_here_open(&self.here, arguments, &self.launcher.catalog, true, console, error) &&
                make_claims(&self, error) && queue_and_launch(&self, error);
    zf_here_close(&self.here);
    zf_launcher_close(&self.launcher);
    return done;
}

const zf_subcommand zf_run_subcommand = {
    .name = "run",
    .help = "wait for GPUs of this machine, and run the job on them",
    .command = {.program = "zf-plan run",
                .synopsis = "[OPTION]... [PREDICTION] [-- COMMAND...]",
                .summary = "Queues for this machine's GPUs, and runs zf-train or COMMAND on them:\n"
                           "  zf-predict model.yaml | zf-plan run",
                .options = options,
                .option_count = ZF_COUNT(options),
                .most_operands = 1,
                .takes_command = true},
    .run = run,
};
