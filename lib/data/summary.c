#include "data/summary.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"

static const struct {
    const char *verb, *reason;
    bool blames_seq_len;
} LOSSES[ZF_LOSSES] = {
    [ZF_CUT_TO_FIT] = {"cut", "to", true},
    [ZF_DROPPED_EMPTY_TEXT] = {"dropped", "with an empty text", false},
    [ZF_DROPPED_EMPTY_ANSWER] = {"dropped", "with an empty answer", false},
    [ZF_DROPPED_UNANSWERED] = {"dropped", "with no answer to train on", false},
    [ZF_DROPPED_LONG_PROMPT] = {"dropped", "whose prompt fills", true},
    [ZF_DROPPED_NO_TARGET] = {"dropped", "with nothing to predict", false},
};

static void add_line(zf_summary *summary, json_t *line) {
    if (!summary->notes)
        summary->notes = json_array();
    json_array_append_new(summary->notes, line);
}

void zf_summary_note(zf_summary *summary, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *line = json_vsprintf(format, arguments);
    va_end(arguments);
    bool is_wanted = true;
    for (size_t i = 0; is_wanted && i < json_array_size(summary->notes); i++)
        is_wanted = !json_equal(line, json_array_get(summary->notes, i));
    if (is_wanted)
        add_line(summary, json_incref(line));
    json_decref(line);
}

void zf_summary_count(zf_summary *summary, zf_loss loss, const char *field) {
    if (summary->losses[loss].count++ > 0 || summary->record == 0)
        return;
    json_t *name = json_string(field);
    snprintf(summary->losses[loss].first, sizeof summary->losses[loss].first,
             "; the first is at line %" PRId64 " (record %" PRId64 ")%s%s", summary->line,
             summary->record, name ? ", in " : "", name ? zf_json_show(name).text : "");
    json_decref(name);
}

int64_t zf_summary_dropped(const zf_summary *summary) {
    int64_t dropped = 0;
    for (int loss = ZF_CUT_TO_FIT + 1; loss < ZF_LOSSES; loss++)
        dropped += summary->losses[loss].count;
    return dropped;
}

void zf_summary_close(zf_summary *summary, int64_t records, int64_t tokens, int64_t seq_len) {
    char limit[40], answers[48] = "";
    snprintf(limit, sizeof limit, " seq_len (%" PRId64 ")", seq_len);
    for (int loss = 0; loss < ZF_LOSSES; loss++) {
        int64_t count = summary->losses[loss].count;
        if (count > 0)
            add_line(summary, json_sprintf("%s %" PRId64 " record%s %s%s%s", LOSSES[loss].verb,
                                           count, zf_plural(count), LOSSES[loss].reason,
                                           LOSSES[loss].blames_seq_len ? limit : "",
                                           summary->losses[loss].first));
    }
    if (summary->untrained_tokens > 0)
        snprintf(answers, sizeof answers, ", %" PRId64 " of them trained",
                 tokens - records - summary->untrained_tokens);
    if (records > 0)
        add_line(summary, json_sprintf("%" PRId64 " record%s, %" PRId64 " tokens%s", records,
                                       zf_plural(records), tokens, answers));
}
