#include "data/summary.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

static const struct {
    const char *verb, *reason;
    bool blames_seq_len;
} ISSUES[ZF_DATA_ISSUES] = {
    [ZF_SPLIT_INTO_TURNS] = {"split", "so that each answer has the prompt of its turn", false},
    [ZF_CALLS_SEPARATED] = {"found", "with parallel calls, which this template takes one by one",
                            false},
    [ZF_REASONING_LEFT_OUT] = {"found", "with reasoning that the template drops", false},
    [ZF_TEXT_LEFT_OUT] = {"found", "with text that the template drops", false},
    [ZF_CUT_TO_FIT] = {"cut", "to", true},
    [ZF_DROPPED_EMPTY_TEXT] = {"dropped", "with an empty text", false},
    [ZF_DROPPED_EMPTY_ANSWER] = {"dropped", "with an empty answer", false},
    [ZF_DROPPED_UNANSWERED] = {"dropped", "with no answer to train on", false},
    [ZF_DROPPED_BROKEN_CALL] = {"dropped", "with a tool call that is not JSON", false},
    [ZF_DROPPED_LONG_PROMPT] = {"dropped", "whose prompt fills", true},
    [ZF_DROPPED_NO_TARGET] = {"dropped", "with nothing to predict", false},
    [ZF_DROPPED_BROKEN_TEXT] = {"dropped", "with half of a character (a lone surrogate)", false},
    [ZF_DROPPED_DISPREFERRED] = {"dropped", "with an answer that is marked as bad", false},
    [ZF_DROPPED_UNLABELLED] = {"dropped", "with no label", false},
    [ZF_DROPPED_TOTALS] = {"dropped", "of totals", false},
};

/* A note is kept as JSON, but a file's name need not be UTF-8. */
static json_t *line_of(char *text) {
    json_t *line = json_string(text);
    for (char *at = text; !line && *at; at++)
        if (*at & 0x80)
            *at = '?';
    return line ? line : json_string(text);
}

void zf_summary_note(zf_summary *summary, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    ZF_REQUIRE(size >= 0);
    json_t *line = line_of(text);
    free(text);
    if (!summary->notes)
        summary->notes = json_array();
    bool is_wanted = true;
    for (size_t i = 0; is_wanted && i < json_array_size(summary->notes); i++)
        is_wanted = !json_equal(line, json_array_get(summary->notes, i));
    if (is_wanted)
        json_array_append(summary->notes, line);
    json_decref(line);
}

void zf_summary_note_file(zf_summary *summary, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *line = json_vsprintf(format, arguments);
    va_end(arguments);
    zf_summary_note(summary, "%s%s%s", summary->file ? summary->file : "",
                    summary->file ? ": " : "", json_string_value(line));
    json_decref(line);
}

zf_file_position zf_summary_position(const zf_summary *summary) {
    char within[64];
    if (summary->line > 0)
        snprintf(within, sizeof within, "line %" PRId64 " (record %" PRId64 ")", summary->line,
                 summary->record);
    else
        snprintf(within, sizeof within, "row %" PRId64, summary->record);
    zf_file_position place = {.file_number = summary->file_number, .record = summary->record};
    snprintf(place.text, sizeof place.text, "%s%s%s", within, summary->file ? " of " : "",
             summary->file ? summary->file : "");
    return place;
}

void zf_summary_count(zf_summary *summary, zf_data_issue issue, const char *field) {
    if (summary->issues[issue].count++ > 0)
        return;
    summary->issues[issue].first = zf_summary_position(summary);
    json_t *name = json_string(field);
    if (name)
        snprintf(summary->issues[issue].field, sizeof summary->issues[issue].field, ", in %s",
                 zf_json_show(name).text);
    json_decref(name);
}

static bool precedes(const zf_file_position *a, const zf_file_position *b) {
    return a->file_number != b->file_number ? a->file_number < b->file_number
                                            : a->record < b->record;
}

void zf_summary_count_earlier(zf_summary *summary, zf_data_issue issue, int64_t count,
                              const zf_file_position *first) {
    if (summary->issues[issue].count == 0 || precedes(first, &summary->issues[issue].first))
        summary->issues[issue].first = *first;
    summary->issues[issue].count += count;
}

int64_t zf_summary_dropped(const zf_summary *summary) {
    int64_t dropped = 0;
    for (int issue = ZF_CUT_TO_FIT + 1; issue < ZF_DATA_ISSUES; issue++)
        dropped += summary->issues[issue].count;
    return dropped;
}

static void note_issue(zf_summary *summary, zf_data_issue issue, int64_t seq_len) {
    int64_t count = summary->issues[issue].count;
    char *line = zf_format("%s %" PRId64 " record%s %s", ISSUES[issue].verb, count,
                           zf_plural(count), ISSUES[issue].reason);
    if (ISSUES[issue].blames_seq_len)
        zf_append(&line, " ", "seq_len (%" PRId64 ")", seq_len);
    if (summary->issues[issue].first.record > 0)
        zf_append(&line, "; ", "the first is at %s%s", summary->issues[issue].first.text,
                  summary->issues[issue].field);
    zf_summary_note(summary, "%s", line);
    free(line);
}

void zf_summary_close(zf_summary *summary, int64_t records, int64_t tokens, int64_t seq_len) {
    char answers[48] = "";
    for (int issue = 0; issue < ZF_DATA_ISSUES; issue++)
        if (summary->issues[issue].count > 0)
            note_issue(summary, issue, seq_len);
    if (summary->untrained_tokens > 0)
        snprintf(answers, sizeof answers, ", %" PRId64 " of them trained",
                 tokens - records - summary->untrained_tokens);
    if (records > 0)
        zf_summary_note(summary, "%" PRId64 " record%s, %" PRId64 " tokens%s", records,
                        zf_plural(records), tokens, answers);
}
