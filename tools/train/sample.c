/* zf-train sample: a language model's answer to each prompt. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/terminal.h"
#include "data/decoder.h"
#include "generate/generator.h"
#include "inference.h"
#include "subcommands.h"

enum { USUAL_MAX_TOKENS = 256 };

// clang-format off
static const zf_option options[] = {
    ZF_INPUT_OPTIONS,
    {"prompt", ZF_OPTION_TEXT, "TEXT", "one prompt, in place of --data", 0, 0},
    ZF_TEMPLATE_OPTION,
    {"raw", ZF_OPTION_FLAG, NULL, "continue a prompt as it is, with no chat template", 0, 0},
    {"max-tokens", ZF_OPTION_INTEGER, "N", "the most tokens in an answer (default 256)", 1, 1 << 24},
    {"seq-len", ZF_OPTION_INTEGER, "N", "and with its prompt (default: the model's limit)", 2, 1 << 24},
    {"temperature", ZF_OPTION_REAL, "X", "0 takes the likeliest token (default: the model's, or 0)", 0, 1000},
    {"top-p", ZF_OPTION_REAL, "X", "draw from the likeliest tokens that have this share", 0, 1},
    {"top-k", ZF_OPTION_INTEGER, "N", "draw from the N likeliest; 0 is all", 0, INT32_MAX},
    {"repetition-penalty", ZF_OPTION_REAL, "X", "above 1, makes tokens that have come less likely", 0.001, 1000},
    {"seed", ZF_OPTION_INTEGER, "N", "for the draws (default 42)", 0, 1e15},
    ZF_RUNNING_OPTIONS,
};
// clang-format on

/* Whoever narrows the tokens to draw from means them to be drawn. */
static bool choose_sampling(const zf_model *model, const zf_arguments *arguments,
                            zf_sampling *sampling, zf_error *error) {
    zf_sampling usual;
    if (!zf_sampling_of_model(model, &usual, error))
        return false;
    if (usual.temperature == 0 &&
        (zf_option_given(arguments, "top-p") || zf_option_given(arguments, "top-k")))
        usual.temperature = 1;
    *sampling =
        (zf_sampling){.temperature = zf_option_real(arguments, "temperature", usual.temperature),
                      .top_k = zf_option_integer(arguments, "top-k", usual.top_k),
                      .top_p = zf_option_real(arguments, "top-p", usual.top_p),
                      .repetition_penalty = zf_option_real(arguments, "repetition-penalty",
                                                           usual.repetition_penalty)};
    return true;
}

/* Follows one answer at a time, in the prompts' order. */
typedef struct {
    const zf_decoder *decoder; /* NULL if there is no tokenizer */
    bool streams;
    zf_decoding decoding;
    int64_t decoded_ids, shown_bytes;
} printer;

/* A terminal would obey control characters, and a model may write any. */
static void show_new_text(printer *self) {
    zf_span text = zf_span_held(&self->decoding.text);
    while (self->shown_bytes < text.size) {
        char *piece =
            zf_format("%.*s", (int)(text.size - self->shown_bytes), text.data + self->shown_bytes);
        self->shown_bytes += zf_max((int64_t)strlen(piece), 1); /* a NUL is left out */
        zf_terminal_defuse(piece, "\n\t");
        fputs(piece, stdout);
        free(piece);
    }
}

/* The stop token is no part of the text. */
static bool follow(printer *self, const zf_answer *answer, zf_error *error) {
    for (; self->decoded_ids < answer->ids.count - answer->has_stopped; self->decoded_ids++) {
        int32_t id = answer->ids.items[self->decoded_ids];
        if (self->decoder)
            zf_decode_token(self->decoder, &self->decoding, id);
        else if (self->streams)
            printf("%d ", id);
    }
    if (self->decoder && answer->is_finished)
        zf_decode_end(self->decoder, &self->decoding);
    if (self->streams)
        show_new_text(self);
    return zf_flush_output(error);
}

static json_t *describe(const printer *self, const zf_answer *answer) {
    zf_span text = zf_span_held(&self->decoding.text);
    json_t *ids = json_array();
    for (int64_t i = 0; i < answer->ids.count; i++)
        json_array_append_new(ids, json_integer(answer->ids.items[i]));
    bool has_text = self->decoder && answer->ids.count > 0;
    return json_pack("{s:o?, s:o, s:b}", "text",
                     has_text ? json_stringn(text.data, (size_t)text.size) : NULL, "output_ids",
                     ids, "stopped", answer->has_stopped);
}

static bool end_answer(printer *self, const zf_answer *answer, bool is_last, zf_error *error) {
    if (self->streams)
        fputs(is_last ? "\n" : "\n---\n", stdout);
    bool printed = self->streams ? zf_flush_output(error)
                                 : zf_print_result_line(describe(self, answer), error);
    zf_decoding_free(&self->decoding);
    self->decoded_ids = self->shown_bytes = 0;
    return printed;
}

static bool print_answers(const zf_session *session, zf_generator *generator, printer *output,
                          zf_console *console, zf_error *error) {
    double started = zf_clock_seconds();
    int64_t prompts = zf_dataset_records(session->records), tokens = 0, cut = 0;
    for (int64_t next = 0; next < prompts;) {
        const zf_answer *answer = zf_generator_answer(generator, next);
        if (!follow(output, answer, error))
            return false;
        if (!answer->is_finished) {
            if (!isatty(STDOUT_FILENO))
                zf_console_progress(console, (double)next / (double)prompts, "sampling");
            if (!zf_generator_step(generator, error))
                return false;
            continue;
        }
        tokens += answer->ids.count;
        cut += answer->ids.count > 0 && !answer->has_stopped;
        if (!end_answer(output, answer, ++next == prompts, error))
            return false;
    }
    if (cut > 0)
        zf_console_note(console,
                        "%lld answer%s reached --max-tokens or the length limit before "
                        "the model stopped",
                        (long long)cut, zf_plural(cut));
    zf_note_speed(session, "wrote", tokens, started, console);
    return true;
}

static bool sample(zf_session *session, const zf_arguments *arguments, zf_console *console,
                   zf_error *error) {
    const zf_tokenizer *tokenizer = zf_dataset_tokenizer(session->records);
    zf_sampling sampling;
    if (!choose_sampling(&session->job->model, arguments, &sampling, error))
        return false;
    zf_decoder *decoder = tokenizer ? zf_decoder_open(tokenizer, error) : NULL;
    if (tokenizer && !decoder)
        return zf_fail_in(error, "the model's tokenizer");
    zf_generator *generator = zf_generator_new(session, sampling);
    printer output = {.decoder = decoder, .streams = zf_wants_table(arguments)};
    bool done = print_answers(session, generator, &output, console, error);
    zf_decoding_free(&output.decoding);
    zf_generator_free(generator);
    zf_decoder_free(decoder);
    return done;
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_session_request request = {.prompt = zf_option_text(arguments, "prompt"),
                                  .is_raw = zf_option_given(arguments, "raw"),
                                  .max_tokens =
                                      zf_option_integer(arguments, "max-tokens", USUAL_MAX_TOKENS)};
    if (request.prompt && zf_option_given(arguments, "data"))
        return zf_refuse(error, "--prompt and --data both give the prompts; drop one");
    if (request.is_raw && zf_option_given(arguments, "template"))
        return zf_refuse(error,
                         "--raw uses no template, so it cannot go with --template; drop one");
    return zf_with_session("sample", request, sample, arguments, console, error);
}

const zf_subcommand zf_sample_subcommand = {
    .name = "sample",
    .help = "answer prompts with a language model",
    .command = {.program = "zf-train sample",
                .synopsis = "--model MODEL (--prompt TEXT | --data PATH) [OPTION]...",
                .summary = "Prints a language model's answer to each prompt, in their order. A "
                           "model with\na chat template gets the prompt as a user's message.",
                .manual = "zf-train-eval",
                .options = options,
                .option_count = ZF_COUNT(options)},
    .run = run,
};
