/* zf-plan submit: hands a job to Slurm, on the GPUs where it ends soonest. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/page.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "launch.h"
#include "plan/shortlist.h"
#include "sched/slurm/batch.h"
#include "subcommands.h"
#include "train/preflight.h"

// clang-format off
static const zf_option options[] = {
    {"slurm", ZF_OPTION_FLAG, NULL, "submit to Slurm, the one scheduler that zf knows", 0, 0},
    {"dry-run", ZF_OPTION_FLAG, NULL, "print the batch script, and queue nothing", 0, 0},
    {"partition", ZF_OPTION_TEXT, "P", "one, or several with commas (default: all)", 0, 0},
    {"account", ZF_OPTION_TEXT, "A", "the account to charge", 0, 0},
    {"qos", ZF_OPTION_TEXT, "Q", "the quality of service", 0, 0},
    {"time", ZF_OPTION_SECONDS, "TIME", "the time limit, such as 36h (default: modelled)", 0, 0},
    {"nodes", ZF_OPTION_INTEGER, "N", "allow up to N nodes (default: the fewest)", 1, ZF_MOST_NODES},
    {"gpu-map", ZF_OPTION_TEXT, "FILE", "which card each of Slurm's GPU types is", 0, 0},
    ZF_LAUNCH_OPTIONS,
    ZF_OUTPUT_OPTIONS,
};
// clang-format on

typedef struct {
    zf_launcher launcher;
    zf_site site;
    zf_slurm_requests requests;
    char *folder;
    char claim[32]; /* the job's comment, which stands for its output folder; or empty */

    /* Of the request that is being tried, and at last of the one that Slurm would take. */
    const zf_slurm_request *request;
    json_t *document;
    zf_sbatch batch;
} submission;

static bool read_site(submission *self, zf_error *error) {
    const zf_arguments *arguments = self->launcher.arguments;
    const zf_site_options request = {&self->launcher.catalog, zf_option_text(arguments, "gpu-map"),
                                     zf_option_text(arguments, "partition")};
    return zf_site_read(&request, self->launcher.console, &self->site, error);
}

/* Of two queued jobs with one output folder, the second would wait its turn only to be refused. */
static bool claim_output(submission *self, zf_error *error) {
    const char *output = self->launcher.job.output;
    snprintf(self->claim, sizeof self->claim, "zf-output-%.16s", zf_digest_of_text(output).text);
    const char *other_job = zf_string_at(self->site.comments, self->claim);
    if (other_job)
        return zf_refuse(error, "output: job %s will write to %s; give this job another `output`",
                         other_job, output);
    return strcmp(output, self->folder) != 0 ||
           zf_refuse(error,
                     "output: %s must stay empty, and the log goes there; submit from elsewhere",
                     output);
}

/* A command of the user's may well bring its own data and weights. For it, a built-in name is only
 * a size. */
static bool prepare(submission *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    bool fetches = !zf_option_given(launcher->arguments, "dry-run");
    if (!launcher->arguments->command)
        return claim_output(self, error) &&
               zf_launcher_preflight(launcher, fetches || !launcher->job.model.hub_name, error);
    if (fetches && !launcher->job.model.builtin_name &&
        !zf_model_fetch(&launcher->job.model, true, launcher->console, error))
        zf_console_note(launcher->console, "the command must fetch the model: %s", error->message);
    return true;
}

/* The job is fitted before anything large is fetched, and timed once its data is known. */
static bool list_bookings(submission *self, zf_error *error) {
    zf_launcher *launcher = &self->launcher;
    zf_slurm_terms terms = {.most_nodes = zf_option_integer(launcher->arguments, "nodes", 0),
                            .limit_seconds = zf_option_real(launcher->arguments, "time", 0),
                            .saves = zf_launcher_saves(launcher)};
    return zf_launcher_types(launcher, &self->site.cluster, &terms.types, error) &&
           zf_launcher_find_plans(launcher, &self->site.cluster, terms.types, error) &&
           prepare(self, error) &&
           zf_launcher_find_plans(launcher, &self->site.cluster, terms.types, error) &&
           zf_slurm_requests_list(&self->site, &launcher->fitting, &terms, &self->requests, error);
}

static void drop_batch(submission *self) {
    zf_sbatch_free(&self->batch);
    json_decref(self->document);
    self->document = NULL;
}

static void write_batch(submission *self, const zf_slurm_request *request) {
    const zf_launcher *launcher = &self->launcher;
    drop_batch(self);
    self->request = request;
    self->document = zf_plan_document(request->plan);
    json_t *words = zf_launcher_words(launcher);
    json_t *variables = zf_plan_variables(self->document, request->gpus, request->plan->nodes);
    bool trains = !launcher->arguments->command;
    if (trains)
        json_array_append_new(words, json_sprintf("--threads=%" PRId64, request->cores));
    const zf_sbatch_job job = {.name = launcher->job.name ? launcher->job.name : "zf",
                               .folder = self->folder,
                               .account = zf_option_text(launcher->arguments, "account"),
                               .qos = zf_option_text(launcher->arguments, "qos"),
                               .comment = self->claim,
                               .words = words,
                               .variables = variables,
                               .is_trainer = trains,
                               .requeues = zf_launcher_saves(launcher)};
    self->batch = zf_sbatch_write(&self->site, request, &job);
    json_decref(words);
    json_decref(variables);
}

static const char *option_of(const submission *self, const char *name) {
    return zf_string_at(self->batch.options, name);
}

/* What Slurm refused, it would refuse again with more GPUs. */
static bool follows_refusal(const zf_slurm_requests *requests, const zf_slurm_request *request) {
    for (const zf_slurm_request *tried = requests->items; tried < request; tried++)
        if (tried->partition == request->partition && tried->type == request->type &&
            tried->plan->gpus <= request->plan->gpus)
            return true;
    return false;
}

static bool find_accepted(submission *self, zf_error *error) {
    const zf_slurm_requests *list = &self->requests;
    for (const zf_slurm_request *request = list->items; request < list->items + list->count;
         request++) {
        if (follows_refusal(list, request))
            continue;
        write_batch(self, request);
        if (zf_sbatch_check(&self->batch, error))
            return true;
        zf_console_note(self->launcher.console, "not %s in %s: %s", option_of(self, "gres"),
                        request->partition->name, error->message);
    }
    return zf_fail(error, ZF_NO_FIT,
                   "no plan: Slurm refuses each; see that --account, --qos and --time suit it");
}

static json_t *describe(const submission *self, int64_t id, const char *log) {
    const zf_slurm_request *request = self->request;
    json_t *document = zf_document_new("submission");
    zf_set_members(
        document, "{s:I, s:o?, s:s, s:s, s:I, s:I, s:I, s:o, s:o, s:o, s:O, s:O}", "job_id",
        (json_int_t)id, "log", json_string(log), "partition", request->partition->name, "gres",
        option_of(self, "gres"), "nodes", (json_int_t)request->plan->nodes, "cpus",
        (json_int_t)request->cpus, "host_bytes", (json_int_t)request->host_bytes, "start_seconds",
        zf_json_number(request->start_seconds), "run_seconds",
        zf_json_number(request->has_length ? ceil(request->run_seconds) : NAN), "limit_seconds",
        zf_json_number(60 * ceil(request->limit_seconds / 60)), "job",
        json_object_get(self->document, "job"), "plan", json_object_get(self->document, "plan"));
    return document;
}

static void print(const submission *self, int64_t id, const char *log) {
    const zf_slurm_request *request = self->request;
    zf_page page;
    FILE *stream = zf_page_open(&page, stdout);
    fprintf(stream, "job    %" PRId64 ", in partition %s\n", id, request->partition->name);
    fprintf(stream, "gpus   %" PRId64 " x %s", request->plan->gpus, zf_type_name(request->type));
    if (request->plan->nodes > 1)
        fprintf(stream, ", on %" PRId64 " nodes", request->plan->nodes);
    if (request->start_seconds > 0 && isfinite(request->start_seconds))
        fprintf(stream, "\nstart  in about %s\n", zf_show_seconds(request->start_seconds).text);
    else
        fprintf(stream, "\nstart  %s\n",
                request->start_seconds > 0 ? "when GPUs come free" : "now");
    if (request->has_length)
        fprintf(stream, "run    about %s, modelled\n", zf_show_seconds(request->run_seconds).text);
    if (option_of(self, "time"))
        fprintf(stream, "limit  %s\n", option_of(self, "time"));
    fprintf(stream, "log    %s\n", log);
    zf_page_close(&page);
}

/* Only a note: there may be room by the time that the job starts. */
static void note_short_disk(const submission *self) {
    const zf_plan *plan = self->request->plan;
    zf_job job = *plan->job;
    job.strategy = plan->candidate.strategy;
    zf_error shortage;
    if (zf_launcher_saves(&self->launcher) && !zf_check_checkpoint_room(&job, &shortage))
        zf_console_note(self->launcher.console, "as the disk is now, zf-train will refuse: %s",
                        shortage.message);
}

static bool hand_over(const submission *self, zf_error *error) {
    const zf_arguments *arguments = self->launcher.arguments;
    zf_launcher_announce(&self->launcher, self->request->plan);
    note_short_disk(self);
    if (!self->request->has_length && !zf_option_given(arguments, "time"))
        zf_console_note(self->launcher.console,
                        "the run's length is unknown, so its time limit is the partition's; give "
                        "the job `steps`, or give --time");
    if (zf_option_given(arguments, "dry-run")) {
        fputs(self->batch.script, stdout);
        return true;
    }
    int64_t id;
    if (!zf_sbatch_submit(&self->batch, self->launcher.console, &id, error))
        return false;
    char *log = zf_sbatch_log(self->folder, id);
    bool printed = true;
    if (zf_wants_table(arguments))
        print(self, id, log);
    else
        printed = zf_print_result(describe(self, id, log), error);
    free(log);
    return (printed && zf_flush_output(error)) ||
           zf_fail_in(error, "job %" PRId64 " is queued", id);
}

static bool submit(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    if (!zf_option_given(arguments, "slurm"))
        return zf_refuse(error,
                         "name the scheduler with --slurm; for this machine, use zf-plan run");
    submission self = {.launcher = {arguments, console}, .folder = zf_path_absolute(NULL, ".")};
    bool done = zf_launcher_open_catalog(&self.launcher, error) &&
                zf_launcher_read_job(&self.launcher, error) &&
                zf_sbatch_check_folder(self.folder, error) && read_site(&self, error) &&
                list_bookings(&self, error) && find_accepted(&self, error) &&
                zf_launcher_write_config(&self.launcher, self.request->plan, error) &&
                hand_over(&self, error);
    drop_batch(&self);
    free(self.requests.items);
    free(self.folder);
    zf_site_free(&self.site);
    zf_launcher_close(&self.launcher);
    return done;
}

const zf_subcommand zf_submit_subcommand = {
    .name = "submit",
    .help = "hand the job to Slurm, on the GPUs where it ends soonest",
    .command = {.program = "zf-plan submit",
                .manual = "zf-plan-run",
                .synopsis = "--slurm [OPTION]... [PREDICTION] [-- COMMAND...]",
                .summary = "Checks a job, fetches its model, and submits zf-train or COMMAND:\n"
                           "  zf-predict model.yaml | zf-plan submit --slurm",
                .options = options,
                .option_count = ZF_COUNT(options),
                .most_operands = 1,
                .takes_command = true},
    .run = submit,
};
