#include "bench/stalls/advice.h"

#include <math.h>
#include <stdarg.h>

#include "base/json.h"
#include "base/units.h"
#include "job/job.h"
#include "job/rule.h"

static const double negligible_fraction = 0.02; /* of the steps' time */
static const double major_fraction = 0.25;      /* of a kind of wait, or of the link's traffic */
static const double checkpoint_fraction = 0.01; /* that is aimed at */

enum {
    LONGEST_INTERVAL = 8, /* beyond it, accuracy suffers */
    STRAY_FAULTS = 100,   /* as many come from loading code, in any run */
};

static void ZF_PRINTF(2) say(json_t *advice, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(advice, json_vsprintf(format, arguments));
    va_end(arguments);
}

static double setting(const zf_run_log *run, const char *key) {
    return json_number_value(zf_logged_setting(run, key));
}

static zf_strategy offload_of(const zf_run_log *run) {
    zf_strategy strategy = {0};
    zf_offload_read(zf_logged_setting(run, "offload"), &strategy);
    return strategy;
}

/* A log that does not name the format is of fp32 state. */
static bool could_be_compact(const zf_run_log *run) {
    const json_t *precision = zf_logged_setting(run, "precision");
    const json_t *format = zf_logged_setting(run, "optimizer_state");
    return offload_of(run).offload != ZF_OFFLOAD_NONE && precision &&
           zf_value_is(precision, "bf16|fp16") && !(format && zf_value_is(format, "compact"));
}

static double offload_seconds(const zf_step_sums *sums) {
    const double *causes = sums->cause_seconds;
    return causes[ZF_STALL_DOWNLOAD] + causes[ZF_STALL_HOST_UPDATE] + causes[ZF_STALL_UPLOAD] +
           causes[ZF_CAUSE_UNATTRIBUTED];
}

static bool is_major(const zf_step_sums *total, zf_stall_cause cause) {
    return total->cause_seconds[cause] >= major_fraction * offload_seconds(total);
}

/* The remedies that cost the user least come first. */
static void advise_on_offload(const zf_run_log *run, json_t *advice) {
    const zf_step_sums *total = &run->total;
    const zf_strategy strategy = offload_of(run);
    const json_t *recompute = zf_logged_setting(run, "recompute");
    double threads = zf_number_at(run->start, "threads"), cores = zf_number_at(run->start, "cores");
    double passes = setting(run, "passes"), interval = setting(run, "update_interval");
    bool is_on_gpu = zf_value_is(json_object_get(run->start, "device"), "cuda");
    bool host_is_slow = is_major(total, ZF_STALL_HOST_UPDATE);
    bool uploads_are_slow = is_major(total, ZF_STALL_UPLOAD);
    bool link_is_slow = uploads_are_slow || is_major(total, ZF_STALL_DOWNLOAD);
    /* Traffic that grows with the batch, unlike the optimizer's. */
    bool batch_loads_link = link_is_slow && (passes > 1 || strategy.offload_activations);
    bool stalls_in_warm_up = offload_seconds(&run->warm_up) > offload_seconds(total) / 2;
    bool is_steady_zenflow = strategy.offload == ZF_OFFLOAD_ZENFLOW && !stalls_in_warm_up;

    if (strategy.offload == ZF_OFFLOAD_OPTIMIZER)
        say(advice, "Plain offload waits for the host in every step: set offload to zenflow, or "
                    "add a \"zenflow\" block to zero_optimization.");
    if (stalls_in_warm_up)
        say(advice, "Most of the stall is in the warm-up rounds, which run as plain offload: lower "
                    "full_warm_up_rounds, at some cost in accuracy, or judge a longer run.");
    if (is_steady_zenflow && json_is_false(zf_logged_zenflow(run, "overlap_step")))
        say(advice, "Set overlap_step to true, so that the host updates during the next step.");
    if ((host_is_slow || link_is_slow) && could_be_compact(run))
        say(advice, "Start the run with optimizer_state compact: that halves the gradients on the "
                    "link, and the host reads and writes a third as much.");
    if (link_is_slow && passes > 1)
        say(advice,
            "Each extra pass sends the gradient to the host and back: %slower seq_len or the "
            "global batch, so that a step takes fewer than %.0f passes.",
            !recompute || zf_value_is(recompute, "none|false") ? "turn on recompute, or " : "",
            passes);
    if (uploads_are_slow && strategy.offload_parameters)
        say(advice, "The weights are uploaded for every forward and backward: stop offloading "
                    "parameters, if zf-predict says that the job then fits.");
    if (link_is_slow && strategy.offload_activations)
        say(advice, "Activations cross the link in both directions: stop offloading them, if "
                    "zf-predict says that the job then fits.");
    if (link_is_slow && json_is_true(zf_logged_zenflow(run, "offload")))
        say(advice, "The hot columns' moments cross the link twice a step: set zenflow.offload to "
                    "false, if zf-predict says that the job then fits.");
    if (link_is_slow &&
        total->reselection_bytes > major_fraction * (total->d2h_bytes + total->h2d_bytes))
        say(advice, "Reselection takes much of the link: set select_strategy to \"step\" with a "
                    "longer select_interval.");
    if (host_is_slow && threads < cores)
        say(advice,
            "Give the host optimizer more threads: the run took %.0f of its %.0f cores, so "
            "raise --threads or leave it out.",
            threads, cores);
    /* An interval of "auto" reads as 0 here. It is at most 4, so 8 at least doubles it. */
    if (is_steady_zenflow && interval < LONGEST_INTERVAL &&
        (host_is_slow || (uploads_are_slow && !strategy.offload_parameters && !batch_loads_link)))
        say(advice,
            "Raise update_interval to %.0f: the host then updates and uploads less often, at "
            "some cost in accuracy.",
            interval > 0 ? fmin(2 * interval, LONGEST_INTERVAL) : LONGEST_INTERVAL);
    if (link_is_slow && passes <= 1 && zf_value_is(zf_logged_setting(run, "precision"), "fp32"))
        say(advice, "Train in bf16, which at least halves the traffic on the link.");
    if (!batch_loads_link)
        say(advice, "Raise the global batch: the host's work and the traffic are the same for a "
                    "step of any size, while it fits in one pass.");
    if (is_on_gpu && host_is_slow && threads >= cores)
        say(advice, "Give the job more cores for the host optimizer's threads, up to the number at "
                    "which zf-bench host stops gaining.");
    if (is_on_gpu && link_is_slow)
        say(advice,
            "Run zf-bench link, which tells if the card has a narrow link or a remote NUMA node.");
}

static void advise_on_checkpoints(const zf_step_sums *total, json_t *advice) {
    double each = total->cause_seconds[ZF_STALL_CHECKPOINT] / (double)total->checkpoints;
    say(advice,
        "A checkpoint takes %s: use --save-every %.0f or more, which makes that %g%% of the "
        "time, or put --output on a faster disk.",
        zf_show_short_seconds(each).text,
        ceil(each / checkpoint_fraction / (total->seconds / (double)total->steps)),
        100 * checkpoint_fraction);
}

typedef enum { OFFLOAD, COLLECTIVES, DATA, CHECKPOINTS, DISK, PAGING, KIND_COUNT } wait_kind;

static void advise(const zf_run_log *run, wait_kind kind, json_t *advice) {
    if (kind == OFFLOAD)
        advise_on_offload(run, advice);
    else if (kind == COLLECTIVES)
        say(advice,
            "The ranks wait for each other: %sraise the global batch, so that they exchange "
            "less for each token. zf-bench collectives times the links between them.",
            setting(run, "zero_stage") == 3 ? "use ZeRO stage 2 if it fits, or " : "");
    else if (kind == DATA)
        say(advice, "Batches are slow to read: put ZF_TOKEN_CACHE and TMPDIR, which hold the "
                    "tokens, on a local disk.");
    else if (kind == CHECKPOINTS && run->total.checkpoints > 1)
        advise_on_checkpoints(&run->total, advice);
    else if (kind == DISK && offload_of(run).offload_to_nvme)
        say(advice,
            "The device waits for state that is on disk: offload to the cpu if zf-predict says "
            "that the host has room. If not, %suse a faster nvme_path or raise the global batch.",
            could_be_compact(run) ? "start the run with optimizer_state compact, " : "");
    else if (kind == PAGING)
        say(advice,
            "The system is paging the run's memory, which took %s: end other programs, or "
            "give the job more memory. zf-predict gives the host's need.",
            zf_show_short_seconds(run->total.paging_seconds).text);
}

static wait_kind longest_of(const double seconds[KIND_COUNT]) {
    wait_kind longest = 0;
    for (wait_kind kind = 0; kind < KIND_COUNT; kind++)
        longest = seconds[kind] > seconds[longest] ? kind : longest;
    return longest;
}

json_t *zf_stalls_advice(const zf_run_log *run) {
    const zf_step_sums *total = &run->total;
    double seconds[KIND_COUNT] = {
        [OFFLOAD] = offload_seconds(total),
        [COLLECTIVES] = total->cause_seconds[ZF_STALL_COLLECTIVES],
        [DATA] = total->cause_seconds[ZF_STALL_DATA],
        [CHECKPOINTS] = total->cause_seconds[ZF_STALL_CHECKPOINT],
        [DISK] = total->cause_seconds[ZF_STALL_SWAPPING],
        [PAGING] = total->major_faults > STRAY_FAULTS ? total->paging_seconds : 0,
    };
    json_t *advice = json_array();
    for (wait_kind kind; total->seconds > 0 && seconds[kind = longest_of(seconds)] >
                                                   negligible_fraction * total->seconds;) {
        advise(run, kind, advice);
        seconds[kind] = 0;
    }
    if (run->diverged_steps > 0)
        say(advice,
            "Steps were dropped because their gradient was not finite: lower the learning rate.");
    return advice;
}
