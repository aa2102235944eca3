#include "data/records/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/records/kinds.h"

enum { MOST_BINDING_NOTES = 12 };

static zf_record_reader *const READERS[] = {
    [ZF_TOKEN_RECORD] = zf_read_token_record,
    [ZF_SFT_RECORD] = zf_read_sft_record,
    [ZF_TEXT_RECORD] = zf_read_text_record,
    [ZF_SEGMENTS_RECORD] = zf_read_segments,
    [ZF_LABELLED_TOKENS_RECORD] = zf_read_labelled_tokens,
    [ZF_LABELLED_TEXT_RECORD] = zf_read_labelled_text,
};

static bool has_name(const json_t *names, const char *wanted) {
    return zf_find_column(names, wanted) >= 0;
}

/* Most of a data set's files have the same fields, so only the first with them is named. */
static void note_once(zf_summary *summary, char *note) {
    bool is_new = true;
    for (size_t i = 0; is_new && i < json_array_size(summary->notes); i++)
        is_new = !zf_ends_with(zf_string_in(summary->notes, i), note);
    if (is_new && json_array_size(summary->notes) >= MOST_BINDING_NOTES)
        zf_summary_note(summary, "further sets of fields are not listed");
    else if (is_new)
        zf_summary_note_file(summary, "%s", note);
    free(note);
}

static void note_binding(zf_reader *reader) {
    if (reader->binding.columns[ZF_ROLE_CHOSEN] >= 0)
        zf_summary_note(&reader->summary,
                        "training on the chosen answers alone: this is supervised fine-tuning, "
                        "not DPO");
    json_t *unused = json_array();
    char *used = zf_copy_text("");
    for (int role = 0; role < ZF_ROLES; role++) {
        const char *name = zf_column_name(reader->names, reader->binding.columns[role]);
        if (!name)
            continue;
        const char *meaning =
            zf_is_named(name, zf_record_role_name(role)) ? NULL : zf_record_role_name(role);
        zf_append(&used, ", ", "\"%s\"%s%s", name, meaning ? " as " : "", meaning ? meaning : "");
    }
    for (int64_t i = 0; i < zf_json_length(reader->names); i++)
        if (!zf_binding_uses(&reader->binding, i) && !zf_is_blank(zf_column_name(reader->names, i)))
            json_array_append(unused, json_array_get(reader->names, (size_t)i));
    bool uses_all = json_array_size(unused) == 0;
    note_once(&reader->summary, zf_format("reading %s from %s%s%s", reader->binding.kind->name,
                                          used, uses_all ? "" : ", and not using ",
                                          uses_all ? "" : zf_show_names(unused).text));
    free(used);
    json_decref(unused);
}

static bool is_question(zf_record_role role) {
    return role == ZF_ROLE_MESSAGES || role == ZF_ROLE_INSTRUCTION || role == ZF_ROLE_PROMPT;
}

static bool has_question(const zf_binding *binding) {
    for (int role = 0; binding->kind && role < ZF_ROLES; role++)
        if (is_question(role) && binding->kind->required[role])
            return true;
    return false;
}

static bool needs(const zf_reader *reader, zf_record_role role) {
    return reader->binding.kind->required[role] && !zf_is_left_to_model(&reader->columns, role);
}

/* The required role whose field the previous record had and this one lacks, or ZF_ROLES. A record
 * that keeps some of those fields is an incomplete one, not one of another kind. */
static zf_record_role find_lost(const zf_reader *reader, const json_t *names,
                                const zf_binding *found) {
    const zf_binding *before = &reader->binding;
    zf_record_role lost = ZF_ROLES;
    bool keeps_some = false;
    for (int role = 0; before->kind && role < ZF_ROLES; role++) {
        if (!needs(reader, role))
            continue;
        if (has_name(names, zf_column_name(reader->names, before->columns[role])))
            keeps_some = true;
        else
            lost = role;
    }
    if (is_question(lost) && has_question(found) &&
        strcmp(found->kind->name, before->kind->name) == 0)
        return ZF_ROLES; /* another field holds it, as an input does beside a null instruction */
    return keeps_some || !found->kind ? lost : ZF_ROLES;
}

static bool is_expected(const zf_reader *reader, const char *name) {
    for (int role = 0; role < ZF_ROLES; role++)
        if (reader->binding.kind->optional[role] &&
            zf_is_named(name, reader->binding.kind->optional[role]))
            return true;
    return has_name(reader->names, name);
}

/* Some programs leave out a field that is null. But a new field may be the lost one, misspelt. */
static bool expect_partial(zf_reader *reader, const json_t *names, zf_record_role lost,
                           zf_error *error) {
    for (int64_t i = 0; i < zf_json_length(names); i++)
        if (!is_expected(reader, zf_column_name(names, i)))
            return zf_refuse(error,
                             "%s: missing, though the record before has it; the fields here are %s",
                             zf_column_name(reader->names, reader->binding.columns[lost]),
                             zf_show_names(names).text);
    reader->lacks_field = true;
    reader->lacking = lost;
    return true;
}

/* A chat message also has a "content", but training on it as a text would lose its role and its
 * chat. The same goes for a node of OpenAssistant's trees. */
static bool check_not_message(const json_t *names, const char *text, zf_error *error) {
    return !has_name(names, "role") ||
           !(zf_is_named(text, "content") || has_name(names, "parent_id")) ||
           zf_refuse(error,
                     "found one message where a record belongs; write each chat as {\"messages\": "
                     "[...]}, or give --column text=%s to train on messages as texts",
                     text);
}

/* A text beside its summary or its answer may as well be the question. */
static bool check_not_question(const json_t *names, int64_t text, zf_error *error) {
    int64_t answer = zf_find_column(names, "summary|highlights|translation|output|response|answer|"
                                           "answers|completion");
    if (answer < 0)
        return true;
    char *alone = zf_column_option(names, ZF_ROLE_TEXT, text);
    char *asks = zf_column_option(names, ZF_ROLE_INSTRUCTION, text);
    char *answers = zf_column_option(names, ZF_ROLE_OUTPUT, answer);
    zf_refuse(error,
              "\"%s\" could be a text to train on, or the question that \"%s\" answers; give %s, "
              "or %s %s",
              zf_column_name(names, text), zf_column_name(names, answer), alone, asks, answers);
    free(alone);
    free(asks);
    free(answers);
    return false;
}

/* Without its choices, a question's answer of "B" or 2 would teach nothing but guessing. Nor would
 * one without its picture. */
static bool check_whole_question(const json_t *names, const zf_binding *found, zf_error *error) {
    int64_t media = zf_find_column(names, "image|images|video|videos|audio|audios");
    int64_t choices = zf_find_column(names, "choices|options|option_a|choice_a|option1|choice1");
    if (choices < 0 && has_name(names, "B"))
        choices = zf_find_column(names, "A");
    if (media < 0 &&
        (choices < 0 || found->columns[ZF_ROLE_OUTPUT] < 0 || zf_binding_uses(found, choices)))
        return true;
    zf_record_role asks = 0;
    while (!is_question(asks) || !found->kind->required[asks])
        asks++;
    char *option = zf_column_option(names, asks, found->columns[asks]);
    zf_refuse(error,
              media >= 0 ? "zf trains on text, so the question would be trained without its "
                           "\"%s\"; give %s if it does not need that"
                         : "the question would be trained without its choices, such as \"%s\"; "
                           "write them into it, or give %s if it does not need them",
              zf_column_name(names, media >= 0 ? media : choices), option);
    free(option);
    return false;
}

/* Refuses records that fit a kind but would teach the wrong thing as one. A user who names the
 * question's column has chosen what goes into it. */
static bool check_kind(const zf_reader *reader, const json_t *names, const zf_binding *found,
                       zf_error *error) {
    const zf_chosen_columns *chosen = &reader->columns;
    int64_t text = found->columns[ZF_ROLE_TEXT];
    if (!found->kind)
        return zf_refuse_names(names, reader->options, error);
    if (reader->options->classify || chosen->of[ZF_ROLE_TEXT])
        return true;
    if (text >= 0)
        return check_not_message(names, zf_column_name(names, text), error) &&
               check_not_question(names, text, error);
    if (!has_question(found) || chosen->of[ZF_ROLE_INSTRUCTION] || chosen->of[ZF_ROLE_PROMPT] ||
        chosen->of[ZF_ROLE_MESSAGES] || chosen->of[ZF_ROLE_INPUT] || chosen->is_none[ZF_ROLE_INPUT])
        return true;
    return check_whole_question(names, found, error);
}

bool zf_reader_expect(zf_reader *reader, json_t *names, zf_error *error) {
    reader->lacks_field = false;
    if (json_equal(names, reader->names))
        return true;
    zf_binding found = {0};
    bool bound = zf_bind(names, reader->options->classify, &reader->columns, &found, error);
    zf_record_role lost = find_lost(reader, names, &found);
    if (lost < ZF_ROLES)
        return expect_partial(reader, names, lost, error);
    if (!bound || !check_kind(reader, names, &found, error))
        return false;
    json_decref(reader->names);
    reader->names = json_incref(names);
    reader->binding = found;
    note_binding(reader);
    return true;
}

/* One record's values: missing ones, numbers where a text belongs, and labels that mark an answer
 * as bad. */

#define GOOD "true|yes|y|good|desirable|chosen|wahr|vrai|verdadero"
#define BAD "false|no|n|bad|undesirable|rejected|falsch|faux|falso"

static bool is_text(zf_record_role role) {
    return (role >= ZF_ROLE_INSTRUCTION && role <= ZF_ROLE_SYSTEM) || role == ZF_ROLE_TEXT ||
           role == ZF_ROLE_TEXT_PAIR;
}

static bool is_empty(const json_t *value) {
    return !value || json_is_null(value) ||
           (json_is_string(value) && zf_is_blank(json_string_value(value)));
}

/* Picks out the values by role. A blank string counts as missing, except in a required text. */
static zf_record_fields gather(const zf_reader *reader, const json_t *values, bool is_row) {
    zf_record_fields fields = {.is_row = is_row, .made = json_array()};
    for (int role = 0; role < ZF_ROLES; role++) {
        int64_t column = reader->binding.columns[role];
        if (column < 0)
            continue;
        json_t *value = json_array_get(values, (size_t)column);
        bool keeps_blank = reader->binding.kind->required[role] && is_text(role);
        fields.names[role] = zf_column_name(reader->names, column);
        fields.values[role] = (keeps_blank ? json_is_null(value) : is_empty(value)) ? NULL : value;
    }
    if (fields.names[ZF_ROLE_INSTRUCTION] && !fields.values[ZF_ROLE_INSTRUCTION] &&
        fields.values[ZF_ROLE_INPUT])
        zf_set_field(&fields, ZF_ROLE_INSTRUCTION, json_string(""));
    return fields;
}

/* The first role that the record needs and has no value for, or ZF_ROLES. */
static zf_record_role find_lacking(const zf_reader *reader, const zf_record_fields *fields) {
    int role = 0;
    while (role < ZF_ROLES && (!needs(reader, role) || fields->values[role]))
        role++;
    return role;
}

static bool drop_lacking(zf_reader *reader, zf_record_role role) {
    bool is_answer = role == ZF_ROLE_OUTPUT || role == ZF_ROLE_COMPLETION || role == ZF_ROLE_CHOSEN;
    return zf_reader_drop(reader,
                          role == ZF_ROLE_LABEL ? ZF_DROPPED_UNLABELLED
                          : is_answer           ? ZF_DROPPED_EMPTY_ANSWER
                                                : ZF_DROPPED_EMPTY_TEXT,
                          zf_column_name(reader->names, reader->binding.columns[role]));
}

/* A number or boolean as text, with the fewest digits that give the same number back. */
static json_t *spell(const json_t *scalar) {
    for (size_t digits = 15;; digits++) {
        char *text = json_dumps(scalar, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        ZF_REQUIRE(text);
        bool is_exact = !json_is_real(scalar) || strtod(text, NULL) == json_real_value(scalar);
        json_t *spelt = is_exact || digits == 17 ? json_string(text) : NULL;
        free(text);
        if (spelt)
            return spelt;
    }
}

static bool spell_numbers(zf_record_fields *fields, zf_error *error) {
    for (int role = 0; role < ZF_ROLES; role++) {
        const json_t *value = fields->values[role];
        if (!is_text(role) || !(json_is_number(value) || json_is_boolean(value)))
            continue;
        if (role == ZF_ROLE_CHOSEN && json_is_boolean(value))
            return zf_refuse(error,
                             "%s: expected an answer, found %s; if that rates the answer, give "
                             "--column label=%s",
                             fields->names[role], zf_json_show(value).text, fields->names[role]);
        if (fabs(json_real_value(value)) >= 0x1p53)
            return zf_refuse(error,
                             "%s: a number as large as %s may have lost digits; put it in quotes",
                             fields->names[role], zf_json_show(value).text);
        zf_set_field(fields, role, spell(value));
    }
    return true;
}

typedef enum { GOOD_ANSWER, BAD_ANSWER, NO_VERDICT } verdict;

static verdict verdict_of(const json_t *label) {
    const char *text = json_string_value(label);
    double number = json_number_value(label);
    if (json_is_boolean(label))
        return json_is_true(label) ? GOOD_ANSWER : BAD_ANSWER;
    if (json_is_number(label) || (text && zf_label_number(text, &number)))
        return number == 1 ? GOOD_ANSWER : number == 0 || number == -1 ? BAD_ANSWER : NO_VERDICT;
    if (text && zf_is_named(text, BAD))
        return BAD_ANSWER;
    return text && (zf_is_named(text, GOOD) || zf_label_is_missing(text)) ? GOOD_ANSWER
                                                                          : NO_VERDICT;
}

/* KTO's files rate each answer. A label may also be a topic or a class, which is ignored; but where
 * a file has labels of both sorts, its 0 could be either. */
static bool judge(zf_reader *reader, const zf_record_fields *fields, bool *is_bad,
                  zf_error *error) {
    const json_t *label = fields->values[ZF_ROLE_LABEL];
    const char *name = fields->names[ZF_ROLE_LABEL];
    if (!label || reader->options->classify || reader->options->wants_prompts)
        return true;
    verdict found = verdict_of(label);
    *is_bad = found == BAD_ANSWER;
    reader->in_file.has_bad_answer |= *is_bad;
    reader->in_file.has_other_label |= found == NO_VERDICT;
    bool must_rate = reader->in_file.has_bad_answer || reader->columns.of[ZF_ROLE_LABEL] ||
                     !zf_is_named(name, "label");
    if (must_rate && reader->in_file.has_other_label)
        return zf_refuse(
            error,
            "%s: found %s, and cannot tell whether these labels mark bad answers; make "
            "each true or false, or give --column label=none to train on every answer. "
            "Classes need --task classify",
            name, zf_json_show(label).text);
    return true;
}

/* A prompt is read as a record with an answer, which chat/encode.c leaves out at the end. */
static void stand_in_for_answer(const zf_reader *reader, zf_record_fields *fields) {
    for (int role = 0; role < ZF_ROLES; role++) {
        if (!is_text(role) || !reader->binding.kind->required[role] || needs(reader, role) ||
            !is_empty(fields->values[role]))
            continue;
        fields->names[role] = zf_record_role_name(role);
        zf_set_field(fields, role, json_string(ZF_PROBE_ANSWER));
    }
}

static bool read_fields(zf_reader *reader, zf_record_fields *fields, zf_error *error) {
    zf_record_role lacking = find_lacking(reader, fields);
    bool is_bad = false;
    if (lacking < ZF_ROLES)
        return drop_lacking(reader, lacking);
    stand_in_for_answer(reader, fields);
    if (!spell_numbers(fields, error) || !judge(reader, fields, &is_bad, error))
        return false;
    if (is_bad)
        return zf_reader_drop(reader, ZF_DROPPED_DISPREFERRED, fields->names[ZF_ROLE_LABEL]);
    reader->ids.count = reader->labels.count = reader->token_types.count = 0;
    reader->records_before = reader->dataset->count;
    zf_record_type type = reader->binding.kind->type;
    if (type == ZF_TEXT_RECORD && reader->options->wants_prompts)
        return zf_read_text_as_prompt(reader, fields, error);
    return READERS[type](reader, fields, error);
}

bool zf_read_record(zf_reader *reader, const json_t *values, bool is_row, zf_error *error) {
    if (reader->lacks_field)
        return drop_lacking(reader, reader->lacking);
    zf_record_fields fields = gather(reader, values, is_row);
    bool read = read_fields(reader, &fields, error);
    json_decref(fields.made);
    return read;
}
