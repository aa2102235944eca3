#include "bench/stalls/advice.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "job/job.h"
#include "job/rule.h"

static const double negligible_share = 0.02; /* of the steps' time */
static const double major_share = 0.25;      /* of a kind of wait, or of the link's traffic */
static const double checkpoint_share = 0.01; /* that is aimed at */

enum {
    LONGEST_INTERVAL = 8, /* beyond it, accuracy suffers */
    STRAY_FAULTS = 100,   /* as many come from loading code, in any run */
};

typedef struct {
    const zf_run_log *run;
    const zf_step_sums *total;
    zf_strategy strategy; /* what it offloads */
} findings;

static double setting(const findings *found, const char *key) {
    return json_number_value(zf_logged_setting(found->run, key));
}

static double offload_seconds(const zf_step_sums *sums) {
    const double *causes = sums->cause_seconds;
    return causes[ZF_STALL_DOWNLOAD] + causes[ZF_STALL_HOST_UPDATE] + causes[ZF_STALL_UPLOAD] +
           causes[ZF_CAUSE_UNATTRIBUTED];
}

static bool is_major(const findings *found, zf_stall_cause cause) {
    return found->total->cause_seconds[cause] >= major_share * offload_seconds(found->total);
}

static bool link_is_slow(const findings *found) {
    return is_major(found, ZF_STALL_DOWNLOAD) || is_major(found, ZF_STALL_UPLOAD);
}

static bool passes_load_link(const findings *found) {
    return link_is_slow(found) && setting(found, "passes") > 1;
}

static bool activations_load_link(const findings *found) {
    return link_is_slow(found) && found->strategy.offload_activations;
}

/* Traffic that grows with the batch, and is not the optimizer's. */
static bool batch_loads_link(const findings *found) {
    return passes_load_link(found) || activations_load_link(found);
}

static bool weights_load_link(const findings *found) {
    return is_major(found, ZF_STALL_UPLOAD) && found->strategy.offload_parameters;
}

static bool stalls_while_warming_up(const findings *found) {
    return offload_seconds(&found->run->warm_up) > offload_seconds(found->total) / 2;
}

static bool in_steady_zenflow(const findings *found) {
    return found->strategy.offload == ZF_OFFLOAD_ZENFLOW && !stalls_while_warming_up(found);
}

static char *say_if(bool applies, const char *text) {
    return applies ? zf_copy_text(text) : NULL;
}

static char *use_zenflow(const findings *found) {
    return say_if(
        found->strategy.offload == ZF_OFFLOAD_OPTIMIZER,
        "Plain offload waits for the host in every step: set offload to zenflow, or add a "
        "\"zenflow\" block to zero_optimization.");
}

static char *shorten_warm_up(const findings *found) {
    return say_if(stalls_while_warming_up(found),
                  "Most of the stall is in the warm-up rounds, which run as plain offload: lower "
                  "full_warm_up_rounds, at some cost in accuracy, or judge a longer run.");
}

static char *overlap(const findings *found) {
    return say_if(in_steady_zenflow(found) &&
                      json_is_false(zf_logged_zenflow(found->run, "overlap_step")),
                  "Set overlap_step to true, so that the host updates during the next step.");
}

static char *take_fewer_passes(const findings *found) {
    if (!passes_load_link(found))
        return NULL;
    const json_t *recompute = zf_logged_setting(found->run, "recompute");
    return zf_format(
        "Each extra pass sends the gradient to the host and back: %slower seq_len or the "
        "global batch, so that a step takes fewer than %.0f passes.",
        !recompute || zf_value_is(recompute, "none|false") ? "turn on recompute, or " : "",
        setting(found, "passes"));
}

static char *keep_weights(const findings *found) {
    return say_if(weights_load_link(found),
                  "The weights are uploaded for every forward and backward: stop offloading "
                  "parameters, if zf-predict says that the job then fits.");
}

static char *keep_activations(const findings *found) {
    return say_if(activations_load_link(found),
                  "Activations cross the link in both directions: stop offloading them, if "
                  "zf-predict says that the job then fits.");
}

static char *keep_hot_moments(const findings *found) {
    return say_if(link_is_slow(found) && json_is_true(zf_logged_zenflow(found->run, "offload")),
                  "The hot columns' moments cross the link twice a step: set zenflow.offload to "
                  "false, if zf-predict says that the job then fits.");
}

static char *reselect_less(const findings *found) {
    const zf_step_sums *total = found->total;
    return say_if(
        link_is_slow(found) &&
            total->reselection_bytes > major_share * (total->d2h_bytes + total->h2d_bytes),
        "Reselection takes much of the link: set select_strategy to \"step\" with a longer "
        "select_interval.");
}

static char *add_threads(const findings *found) {
    double threads = zf_number_at(found->run->start, "threads"),
           cores = zf_number_at(found->run->start, "cores");
    if (!is_major(found, ZF_STALL_HOST_UPDATE) || threads >= cores)
        return NULL;
    return zf_format(
        "Give the host optimizer more threads: the run took %.0f of its %.0f cores, so "
        "raise --threads or leave it out.",
        threads, cores);
}

/* "auto" chooses at most 4. */
static char *update_less_often(const findings *found) {
    double interval = setting(found, "update_interval");
    bool would_help =
        is_major(found, ZF_STALL_HOST_UPDATE) ||
        (is_major(found, ZF_STALL_UPLOAD) && !weights_load_link(found) && !batch_loads_link(found));
    if (!in_steady_zenflow(found) || !would_help || interval >= LONGEST_INTERVAL)
        return NULL;
    return zf_format(
        "Raise update_interval to %.0f: the host then updates and uploads less often, at "
        "some cost in accuracy.",
        interval > 0 ? fmin(2 * interval, LONGEST_INTERVAL) : LONGEST_INTERVAL);
}

static char *halve_traffic(const findings *found) {
    return say_if(link_is_slow(found) && !passes_load_link(found) &&
                      zf_value_is(zf_logged_setting(found->run, "precision"), "fp32"),
                  "Train in bf16, which halves the traffic on the link.");
}

static char *enlarge_batch(const findings *found) {
    return say_if(
        !batch_loads_link(found),
        "Raise the global batch: the host's work and the traffic are the same for a step of "
        "any size, while it fits in one pass.");
}

static bool is_on_gpu(const findings *found) {
    return zf_value_is(json_object_get(found->run->start, "device"), "cuda");
}

static char *add_cores(const findings *found) {
    return say_if(is_on_gpu(found) && is_major(found, ZF_STALL_HOST_UPDATE) &&
                      zf_number_at(found->run->start, "threads") >=
                          zf_number_at(found->run->start, "cores"),
                  "Give the job more cores for the host optimizer's threads, up to the number at "
                  "which zf-bench host stops gaining.");
}

static char *check_link(const findings *found) {
    return say_if(
        is_on_gpu(found) && link_is_slow(found),
        "Run zf-bench link, which tells if the card has a narrow link or a remote NUMA node.");
}

static char *exchange_less(const findings *found) {
    return zf_format(
        "The ranks wait for each other: %sraise the global batch, so that they exchange "
        "less for each token. zf-bench collectives times the links between them.",
        setting(found, "zero_stage") == 3 ? "use ZeRO stage 2 if it fits, or " : "");
}

static char *move_data(const findings *found) {
    (void)found;
    return zf_copy_text("Batches are slow to read: put ZF_TOKEN_CACHE and TMPDIR, which hold the "
                        "tokens, on a local disk.");
}

static char *save_less_often(const findings *found) {
    const zf_step_sums *total = found->total;
    double each = total->cause_seconds[ZF_STALL_CHECKPOINT] / (double)total->checkpoints;
    if (total->checkpoints < 2)
        return NULL;
    return zf_format(
        "A checkpoint takes %s: use --save-every %.0f or more, which makes that %g%% of the "
        "time, or put --output on a faster disk.",
        zf_show_short_seconds(each).text,
        ceil(each / checkpoint_share / (total->seconds / (double)total->steps)),
        100 * checkpoint_share);
}

static char *leave_disk(const findings *found) {
    return say_if(
        found->strategy.offload_to_nvme,
        "The device waits for state that is on disk: offload to the cpu if zf-predict says "
        "that the host has room. If not, use a faster nvme_path or raise the global batch.");
}

static char *free_memory(const findings *found) {
    return zf_format("The system is paging the run's memory, which took %s: end other programs, or "
                     "give the job more memory. zf-predict gives the host's need.",
                     zf_show_short_seconds(found->total->paging_seconds).text);
}

typedef enum { OFFLOAD, COLLECTIVES, DATA, CHECKPOINTS, DISK, PAGING, KIND_COUNT } wait_kind;

/* Within a kind, what costs the user least comes first. */
static const struct {
    wait_kind kind;
    char *(*say)(const findings *); /* NULL if it does not apply */
} remedies[] = {
    {OFFLOAD, use_zenflow},
    {OFFLOAD, shorten_warm_up},
    {OFFLOAD, overlap},
    {OFFLOAD, take_fewer_passes},
    {OFFLOAD, keep_weights},
    {OFFLOAD, keep_activations},
    {OFFLOAD, keep_hot_moments},
    {OFFLOAD, reselect_less},
    {OFFLOAD, add_threads},
    {OFFLOAD, update_less_often},
    {OFFLOAD, halve_traffic},
    {OFFLOAD, enlarge_batch},
    {OFFLOAD, add_cores},
    {OFFLOAD, check_link},
    {COLLECTIVES, exchange_less},
    {DATA, move_data},
    {CHECKPOINTS, save_less_often},
    {DISK, leave_disk},
    {PAGING, free_memory},
};

static wait_kind longest_of(const double seconds[KIND_COUNT]) {
    wait_kind longest = 0;
    for (wait_kind kind = 0; kind < KIND_COUNT; kind++)
        longest = seconds[kind] > seconds[longest] ? kind : longest;
    return longest;
}

static void advise(const findings *found, wait_kind kind, json_t *advice) {
    for (int64_t i = 0; i < ZF_COUNT(remedies); i++) {
        char *text = remedies[i].kind == kind ? remedies[i].say(found) : NULL;
        if (text)
            json_array_append_new(advice, json_string(text));
        free(text);
    }
}

json_t *zf_stalls_advice(const zf_run_log *run) {
    const zf_step_sums *total = &run->total;
    findings found = {.run = run, .total = total};
    zf_offload_read(zf_logged_setting(run, "offload"), &found.strategy);
    double seconds[KIND_COUNT] = {
        [OFFLOAD] = offload_seconds(total),
        [COLLECTIVES] = total->cause_seconds[ZF_STALL_COLLECTIVES],
        [DATA] = total->cause_seconds[ZF_STALL_DATA],
        [CHECKPOINTS] = total->cause_seconds[ZF_STALL_CHECKPOINT],
        [DISK] = total->cause_seconds[ZF_STALL_SWAPPING],
        [PAGING] = total->major_faults > STRAY_FAULTS ? total->paging_seconds : 0,
    };
    json_t *advice = json_array();
    for (wait_kind kind; total->seconds > 0 &&
                         seconds[kind = longest_of(seconds)] > negligible_share * total->seconds;) {
        advise(&found, kind, advice);
        seconds[kind] = 0;
    }
    if (run->diverged_steps > 0)
        json_array_append_new(
            advice, json_string("Steps were dropped because their gradient was not finite: lower "
                                "the learning rate."));
    return advice;
}
