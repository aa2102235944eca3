/* zf-train predict: a classifier's label for each record, or for regression its value. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/terminal.h"
#include "inference.h"
#include "subcommands.h"
#include "train/step.h"

static const zf_option options[] = {
    ZF_INPUT_OPTIONS,
    {"seq-len", ZF_OPTION_INTEGER, "N", "cut a text to N tokens (default 1024)", 2, 1 << 24},
    ZF_RUNNING_OPTIONS,
};

/* The scores are the logits' softmax. NULL if those are not finite. */
static json_t *describe_class(const json_t *classes, const float *logits) {
    int64_t count = zf_json_length(classes), best = zf_likeliest_class(logits, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[best]);
    if (!isfinite(sum))
        return NULL;
    json_t *scores = json_object();
    for (int64_t i = 0; i < count; i++)
        zf_set_number(scores, zf_string_in(classes, (size_t)i),
                      exp((double)logits[i] - logits[best]) / sum);
    return json_pack("{s:O, s:o}", "label", json_array_get(classes, (size_t)best), "scores",
                     scores);
}

/* NULL `logits` are a dropped record's. */
static json_t *describe(const zf_model *model, const float *logits) {
    if (!zf_objective_of(&model->shape)->regresses)
        return logits ? describe_class(model->classes, logits)
                      : json_pack("{s:n, s:n}", "label", "scores");
    if (logits && !isfinite(*logits))
        return NULL;
    return json_pack("{s:o}", "value", logits ? json_real(*logits) : json_null());
}

static void print_row(const json_t *prediction) {
    if (json_is_number(json_object_get(prediction, "value"))) {
        printf("%6g\n", zf_number_at(prediction, "value"));
        return;
    }
    char *label = zf_copy_text(zf_string_at(prediction, "label"));
    if (!label) {
        printf("%6s\n", "-");
        return;
    }
    double score = zf_number_at(json_object_get(prediction, "scores"), label);
    zf_terminal_defuse(label, "");
    printf("%5.1f%%  %s\n", 100 * score, label);
    free(label);
}

/* Some consecutive records of the files. The empty ones, which were dropped, are not computed. */
typedef struct {
    int64_t first, end;
    zf_record *records;   /* [global_batch] */
    const float **logits; /* likewise */
} group;

static void compute_next(const zf_session *session, group *next) {
    int64_t count = 0, all = zf_dataset_records(session->records);
    for (next->first = next->end; next->end < all && count < session->job->global_batch;) {
        next->records[count] = zf_dataset_record(session->records, next->end++);
        count += next->records[count].length > 0;
    }
    if (count > 0)
        zf_classify_batch(session->engine, next->records, count, next->logits);
}

static bool print_group(const zf_session *session, const group *done, bool as_table,
                        zf_error *error) {
    const float *const *logits = done->logits;
    bool printed = true;
    for (int64_t i = done->first; printed && i < done->end; i++) {
        bool is_dropped = zf_dataset_record(session->records, i).length == 0;
        json_t *prediction = describe(&session->job->model, is_dropped ? NULL : *logits++);
        if (!prediction)
            return zf_refuse_logits(session, error);
        if (as_table)
            print_row(prediction);
        else
            printed = zf_json_print(stdout, prediction, false, error);
        json_decref(prediction);
    }
    return printed;
}

static bool predict(zf_session *session, const zf_arguments *arguments, zf_console *console,
                    zf_error *error) {
    double started = zf_clock_seconds();
    int64_t most = session->job->global_batch, all = zf_dataset_records(session->records);
    group next = {.records = ZF_NEW(zf_record, most), .logits = ZF_NEW(const float *, most)};
    bool done = true;
    while (done && next.end < all) {
        zf_console_progress(console, (double)next.end / (double)all, "predicting");
        compute_next(session, &next);
        zf_console_clear(console);
        done = zf_engine_check(session->engine, error) &&
               print_group(session, &next, zf_wants_table(arguments), error);
    }
    free(next.records);
    free((void *)next.logits);
    if (done)
        zf_note_speed(session, "read", zf_dataset_tokens(session->records), started, console);
    return done;
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    return zf_with_session("predict", (zf_session_request){0}, predict, arguments, console, error);
}

const zf_subcommand zf_predict_subcommand = {
    .name = "predict",
    .help = "label each record with a classifier",
    .command = {.program = "zf-train predict",
                .synopsis = "--model MODEL --data PATH [OPTION]...",
                .summary = "Prints a classifier's label and scores for each record, in the files' "
                           "order;\nfor regression, its value. The records need no labels.",
                .manual = "zf-train-eval",
                .options = options,
                .option_count = ZF_COUNT(options)},
    .run = run,
};
