/* zf-train eval: a model's loss on some records, and a classifier's metrics. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/page.h"
#include "inference.h"
#include "subcommands.h"
#include "train/evaluation.h"

static const zf_option options[] = {
    ZF_INPUT_OPTIONS,
    ZF_TEMPLATE_OPTION,
    {"seq-len", ZF_OPTION_INTEGER, "N", "the most tokens in a record (default 1024)", 2, 1 << 24},
    ZF_RUNNING_OPTIONS,
};

static json_t *describe_classes(const json_t *names, const zf_class_count *counts) {
    json_t *classes = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        zf_class_metrics own = zf_class_metrics_of(counts[i]);
        zf_add_item(classes, "{s:O, s:I, s:f, s:f, s:f}", "label", json_array_get(names, i),
                    "records", (json_int_t)counts[i].actual, "precision", own.precision, "recall",
                    own.recall, "f1", own.f1);
    }
    return classes;
}

static void print_classes(FILE *out, const json_t *classes) {
    fprintf(out, "\n%9s" ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%9s" ZF_COLUMN "%9s" ZF_REMARK " %s\n",
            "records", "precision", "recall", "F1", "class");
    ZF_FOR_EACH_ITEM (class, classes) {
        char *label = zf_copy_text(zf_text_at(class, "label"));
        zf_terminal_defuse(label, "");
        fprintf(out,
                "%9" PRId64 ZF_MINOR_COLUMN "%8.1f%%" ZF_COLUMN "%8.1f%%" ZF_COLUMN
                "%8.1f%%" ZF_REMARK " %s\n",
                zf_integer_at(class, "records"), 100 * zf_number_at(class, "precision"),
                100 * zf_number_at(class, "recall"), 100 * zf_number_at(class, "f1"), label);
        free(label);
    }
}

static void print_table(const json_t *event) {
    const json_t *classes = json_object_get(event, "per_class");
    double loss = zf_number_at(event, "loss");
    zf_page page;
    FILE *out = zf_page_open(&page, stdout);
    char *metrics = zf_show_metrics(event);
    fprintf(out, "loss %.4f, %s", loss, metrics);
    free(metrics);
    if (!classes && json_object_get(event, "accuracy"))
        fprintf(out, ", perplexity %.2f", exp(loss));
    fputc('\n', out);
    if (classes)
        print_classes(out, classes);
    zf_page_close(&page);
}

static json_t *describe(const zf_session *session, const zf_evaluation *result,
                        const zf_class_count *counts, double seconds) {
    const json_t *classes = session->job->model.classes;
    bool has_metrics = zf_objective_of(session->engine->shape)->has_classes;
    json_t *event = zf_evaluation_event(0, result->score, has_metrics ? &result->metrics : NULL);
    if (classes)
        json_object_set_new(event, "per_class", describe_classes(classes, counts));
    zf_set_members(event, "{s:I, s:I, s:f, s:I, s:I}", "records",
                   (json_int_t)zf_dataset_records(session->records), "tokens",
                   (json_int_t)zf_dataset_tokens(session->records), "seconds", seconds,
                   "device_peak_bytes", (json_int_t)session->engine->device_bytes,
                   "host_peak_bytes", (json_int_t)session->engine->host_bytes);
    return event;
}

static bool evaluate(zf_session *session, const zf_arguments *arguments, zf_console *console,
                     zf_error *error) {
    double started = zf_clock_seconds();
    zf_class_count *counts = ZF_NEW(zf_class_count, session->engine->shape->labels);
    zf_evaluation result;
    bool done =
        zf_score_records(session->engine, session->records, console, counts, &result, error) &&
        (isfinite(result.score.loss) || zf_refuse_logits(session, error));
    zf_console_clear(console);
    json_t *event = done ? describe(session, &result, counts, zf_clock_seconds() - started) : NULL;
    if (done && zf_wants_table(arguments))
        print_table(event);
    else if (done)
        done = zf_json_print(stdout, event, false, error);
    json_decref(event);
    free(counts);
    return done;
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    return zf_with_session("eval", (zf_session_request){0}, evaluate, arguments, console, error);
}

const zf_subcommand zf_eval_subcommand = {
    .name = "eval",
    .help = "a model's loss on some records, and a classifier's metrics",
    .command = {.program = "zf-train eval",
                .synopsis = "--model MODEL --data PATH [OPTION]...",
                .summary = "Gives a model's loss and accuracy on records like those that it was "
                           "trained on,\nand for a classifier each class's precision and recall.",
                .manual = "zf-train-eval",
                .options = options,
                .option_count = ZF_COUNT(options)},
    .run = run,
};
