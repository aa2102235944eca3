#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/comparison.h"
#include "predict/report.h"

static const double busy_stall_fraction = 0.05; /* a device that waits for less is kept busy */

static double stall_fraction(const zf_trial *trial) {
    return trial->stall_seconds / trial->step_seconds;
}

static double tokens_per_second(const zf_job *job, const zf_trial *trial) {
    return (double)job->global_batch * (double)job->seq_len / trial->step_seconds;
}

static zf_stall_cause chief_cause(const zf_trial *trial) {
    zf_stall_cause chief = 0;
    for (zf_stall_cause cause = 0; cause < ZF_STALL_CAUSES; cause++)
        if (trial->cause_seconds[cause] > trial->cause_seconds[chief])
            chief = cause;
    return chief;
}

/* Only work that overlaps the next step can be hidden, by a faster host or a longer step. */
static char *remedy_for(const zf_job *job, zf_offload_mode mode, const zf_trial *trial) {
    double shortfall = 1 / (1 - stall_fraction(trial));
    if (mode == ZF_OFFLOAD_ZENFLOW && !job->zenflow.overlap)
        return zf_copy_text(
            "Set overlap_step to true, so that the host works during the next step.");
    if (mode != ZF_OFFLOAD_ZENFLOW || chief_cause(trial) != ZF_STALL_HOST_UPDATE)
        return zf_copy_text("A larger global batch would make that a smaller share.");
    return zf_format(
        "It would take a host at least %.1f times as fast, or a global batch of at least %.0f.",
        shortfall, ceil(shortfall * (double)job->global_batch));
}

char *zf_comparison_verdict(const zf_comparison *comparison) {
    const zf_compared_mode *modes = comparison->modes;
    zf_offload_mode mode =
        modes[ZF_OFFLOAD_ZENFLOW].fits ? ZF_OFFLOAD_ZENFLOW : ZF_OFFLOAD_OPTIMIZER;
    if (modes[ZF_OFFLOAD_ZENFLOW].is_skipped || modes[mode].is_skipped)
        return zf_format("This host has too little memory for %s, whatever its speed.",
                         modes[ZF_OFFLOAD_ZENFLOW].is_skipped ? "ZenFlow" : "plain offload");
    if (!modes[mode].fits)
        return zf_copy_text("The job fits only without offload, which asks nothing of the host.");
    if (strcmp(comparison->device, "cpu") == 0)
        return zf_copy_text("The CPU device shares its cores with the host optimizer, so offload "
                            "hides nothing here. To ask about a GPU, add --gpu NAME.");
    const zf_trial *trial = &modes[mode].trial;
    const char *name = mode == ZF_OFFLOAD_ZENFLOW ? "ZenFlow" : "plain offload";
    const char *waits = comparison->is_modelled ? "is modelled to wait" : "waits";
    double percent = 100 * stall_fraction(trial);
    if (stall_fraction(trial) <= busy_stall_fraction)
        return zf_format("This host can keep the %s busy: with %s it %s for %.1f%% of a step.",
                         comparison->device, name, waits, percent);
    char *remedy = remedy_for(&comparison->job, mode, trial);
    char *verdict = zf_format("This host cannot keep the %s busy: with %s it %s for %.1f%% of a "
                              "step, mostly for %s. %s",
                              comparison->device, name, waits, percent,
                              zf_stall_names[chief_cause(trial)].words, remedy);
    free(remedy);
    return verdict;
}

static json_t *describe_mode(const zf_job *job, const zf_compared_mode *mode) {
    if (!mode->fits)
        return json_pack("{s:b, s:b, s:s}", "fits", false, "skipped", mode->is_skipped, "reason",
                         mode->obstacle.message);
    const zf_trial *trial = &mode->trial;
    json_t *by_cause = json_object();
    for (zf_stall_cause cause = 0; cause < ZF_STALL_CAUSES; cause++)
        json_object_set_new(by_cause, zf_stall_names[cause].key,
                            json_real(trial->cause_seconds[cause]));
    return json_pack("{s:b, s:o, s:I, s:f, s:f, s:o, s:I, s:f}", "fits", true, "strategy",
                     zf_strategy_describe(job->engine, &mode->strategy), "steps",
                     (json_int_t)trial->steps, "step_seconds", trial->step_seconds, "stall_seconds",
                     trial->stall_seconds, "causes", by_cause, "link_bytes",
                     (json_int_t)trial->link_bytes, "tokens_per_second",
                     tokens_per_second(job, trial));
}

json_t *zf_comparison_describe(const zf_comparison *comparison) {
    const zf_job *job = &comparison->job;
    json_t *document = zf_document_new("comparison"), *modes = json_object();
    for (zf_offload_mode mode = 0; mode <= ZF_OFFLOAD_ZENFLOW; mode++)
        json_object_set_new(modes, zf_offload_mode_name(mode),
                            describe_mode(job, &comparison->modes[mode]));
    char *verdict = zf_comparison_verdict(comparison);
    zf_set_members(document, "{s:b, s:s, s:I, s:O, s:I, s:s, s:o, s:s}", "modelled",
                   comparison->is_modelled, "device", comparison->device, "threads",
                   (json_int_t)comparison->threads, "job", job->stated, "layers",
                   (json_int_t)job->model.shape.layers, "precision", zf_dtype_name(job->precision),
                   "modes", modes, "verdict", verdict);
    free(verdict);
    return document;
}

static void print_mode(FILE *stream, const zf_job *job, zf_offload_mode which,
                       const zf_compared_mode *mode) {
    const zf_trial *trial = &mode->trial;
    fprintf(stream, "%-9s", zf_offload_mode_name(which));
    if (!mode->fits) {
        fprintf(stream, ZF_REMARK " %s\n", mode->obstacle.message);
        return;
    }
    fprintf(stream, ZF_COLUMN "%11" PRId64 ZF_COLUMN "%10s" ZF_COLUMN "%7" PRId64,
            mode->strategy.micro_batch, zf_recompute_name(mode->strategy.recompute),
            mode->strategy.passes);
    fprintf(stream,
            ZF_COLUMN "%9s" ZF_COLUMN "%9s" ZF_COLUMN "%6.1f%%" ZF_COLUMN "%11s" ZF_COLUMN
                      "%9.0f\n",
            zf_show_seconds(trial->step_seconds).text, zf_show_seconds(trial->stall_seconds).text,
            100 * stall_fraction(trial), zf_show_bytes(trial->link_bytes).text,
            tokens_per_second(job, trial));
}

void zf_comparison_print(FILE *destination, const zf_comparison *comparison) {
    zf_page page;
    FILE *stream = zf_page_open(&page, destination);
    const char *plural = zf_plural(comparison->threads);
    if (comparison->is_modelled)
        fprintf(stream,
                "MODELLED: no %s ran; only the host's work, on %" PRId64 " thread%s, is real\n",
                comparison->device, comparison->threads, plural);
    else
        fprintf(stream, "Measured on the %s, with %" PRId64 " thread%s\n", comparison->device,
                comparison->threads, plural);
    zf_job_print_title(stream, &comparison->job);
    fprintf(stream, "%-9s" ZF_MINOR_COLUMN "%11s" ZF_MINOR_COLUMN "%10s" ZF_MINOR_COLUMN "%7s",
            "offload", "micro-batch", "recompute", "passes");
    fprintf(stream,
            ZF_COLUMN "%9s" ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%7s" ZF_MINOR_COLUMN "%11s" ZF_COLUMN
                      "%9s\n",
            "step", "stall", "share", "link", "tokens/s");
    for (zf_offload_mode mode = 0; mode <= ZF_OFFLOAD_ZENFLOW; mode++)
        print_mode(stream, &comparison->job, mode, &comparison->modes[mode]);
    char *verdict = zf_comparison_verdict(comparison);
    fprintf(stream, "\n%s\n", verdict);
    free(verdict);
    zf_page_close(&page);
}
