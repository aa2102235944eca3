#include "data/records/fields.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/memory.h"
#include "base/text.h"

static const char *const ROLE_NAMES[ZF_ROLES] = {
    [ZF_ROLE_IDS] = "input_ids",
    [ZF_ROLE_TOKEN_LABELS] = "labels",
    [ZF_ROLE_MASK] = "attention_mask",
    [ZF_ROLE_TOKEN_TYPES] = "token_type_ids",
    [ZF_ROLE_COMPLETION_MASK] = "completion_mask",
    [ZF_ROLE_ASSISTANT_MASK] = "assistant_masks",
    [ZF_ROLE_SEGMENTS] = "segments",
    [ZF_ROLE_MESSAGES] = "messages",
    [ZF_ROLE_INSTRUCTION] = "instruction",
    [ZF_ROLE_INPUT] = "input",
    [ZF_ROLE_OUTPUT] = "output",
    [ZF_ROLE_PROMPT] = "prompt",
    [ZF_ROLE_COMPLETION] = "completion",
    [ZF_ROLE_CHOSEN] = "chosen",
    [ZF_ROLE_REJECTED] = "rejected",
    [ZF_ROLE_SYSTEM] = "system",
    [ZF_ROLE_HISTORY] = "history",
    [ZF_ROLE_TOOLS] = "tools",
    [ZF_ROLE_TEMPLATE_VARIABLES] = "chat_template_kwargs",
    [ZF_ROLE_TEXT] = "text",
    [ZF_ROLE_TEXT_PAIR] = "text_pair",
    [ZF_ROLE_LABEL] = "label",
};

#define MESSAGES "messages|conversations|conversation"
#define INSTRUCTION "instruction|question|prompt|query|input"
#define CONTEXT "input|context|contexts|passage|paragraph|article|story"
#define CHOSEN "chosen|chosen_response|preferred_output|response_j"
#define REJECTED "rejected|rejected_response|non_preferred_output|response_k"
#define LABEL "label|labels|gold_label|class|sentiment|category|target|is_duplicate|quality"
#define VALUE "label|labels|score|value|target|rating|similarity|relatedness_score"
#define TEXT "text|sentence|content|review|comment|tweet|document"
#define FIRST_TEXT "sentence1|text1|text_a|premise|question1|#1 String|question|text"
#define SECOND_TEXT "sentence2|text2|text_b|hypothesis|question2|#2 String|sentence|text_pair"

/* What any record with an answer may have. */
#define BESIDE_ANSWER                                                                              \
    [ZF_ROLE_SYSTEM] = "system|system_prompt", [ZF_ROLE_TOOLS] = "tools|functions",                \
    [ZF_ROLE_TEMPLATE_VARIABLES] = "chat_template_kwargs", [ZF_ROLE_LABEL] = "label|kto_tag"

// clang-format off
#define LABELLED(purpose, label, regresses)                                                        \
    {"token records " purpose, ZF_LABELLED_TOKENS_RECORD,                                          \
     {[ZF_ROLE_IDS] = "input_ids", [ZF_ROLE_LABEL] = (label)},                                     \
     {[ZF_ROLE_MASK] = "attention_mask", [ZF_ROLE_TOKEN_TYPES] = "token_type_ids"}, regresses},    \
    {"pairs " purpose, ZF_LABELLED_TEXT_RECORD,                                                    \
     {[ZF_ROLE_TEXT] = FIRST_TEXT, [ZF_ROLE_TEXT_PAIR] = SECOND_TEXT, [ZF_ROLE_LABEL] = (label)},  \
     {0}, regresses},                                                                              \
    {"texts " purpose, ZF_LABELLED_TEXT_RECORD,                                                    \
     {[ZF_ROLE_TEXT] = TEXT, [ZF_ROLE_LABEL] = (label)}, {0}, regresses}

static const zf_record_kind KINDS[] = {
    {"token records", ZF_TOKEN_RECORD,
     .required = {[ZF_ROLE_IDS] = "input_ids"},
     .optional = {[ZF_ROLE_TOKEN_LABELS] = "labels", [ZF_ROLE_MASK] = "attention_mask",
                  [ZF_ROLE_COMPLETION_MASK] = "completion_mask|loss_mask",
                  [ZF_ROLE_ASSISTANT_MASK] = "assistant_masks|assistant_mask|assistant_tokens_mask"}},

    {"preferences", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_MESSAGES] = MESSAGES, [ZF_ROLE_CHOSEN] = CHOSEN},
     .optional = {[ZF_ROLE_REJECTED] = REJECTED, BESIDE_ANSWER}},
    {"preferences", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_PROMPT] = "prompt", [ZF_ROLE_CHOSEN] = CHOSEN},
     .optional = {[ZF_ROLE_REJECTED] = REJECTED, [ZF_ROLE_INPUT] = CONTEXT, BESIDE_ANSWER}},
    {"preferences", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_INSTRUCTION] = INSTRUCTION, [ZF_ROLE_CHOSEN] = CHOSEN},
     .optional = {[ZF_ROLE_REJECTED] = REJECTED, [ZF_ROLE_INPUT] = CONTEXT,
                  [ZF_ROLE_HISTORY] = "history", BESIDE_ANSWER}},
    {"preferences", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_CHOSEN] = CHOSEN, [ZF_ROLE_REJECTED] = REJECTED},
     .optional = {BESIDE_ANSWER}},

    {"chats", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_MESSAGES] = MESSAGES},
     .optional = {[ZF_ROLE_COMPLETION] = "completion|response", BESIDE_ANSWER}},
    /* In one of axolotl's forms for KTO, "chosen" holds the question. */
    {"completions", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_PROMPT] = "prompt|chosen", [ZF_ROLE_COMPLETION] = "completion"},
     .optional = {[ZF_ROLE_INPUT] = CONTEXT, BESIDE_ANSWER}},
    {"instructions", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_INSTRUCTION] = INSTRUCTION,
                  [ZF_ROLE_OUTPUT] = "output|response|answer|answers|completion|target"},
     .optional = {[ZF_ROLE_INPUT] = CONTEXT, [ZF_ROLE_HISTORY] = "history", BESIDE_ANSWER}},
    {"texts", ZF_TEXT_RECORD,
     .required = {[ZF_ROLE_TEXT] = "text|content|document|sentence"}},
    {"segments", ZF_SEGMENTS_RECORD, .required = {[ZF_ROLE_SEGMENTS] = "segments"}},
    /* In another of axolotl's forms for KTO, "completion" holds the whole chat. */
    {"chats", ZF_SFT_RECORD,
     .required = {[ZF_ROLE_MESSAGES] = "completion"}, .optional = {BESIDE_ANSWER}},

    LABELLED("to classify", LABEL, false),
    LABELLED("with values", VALUE, true),
};
// clang-format on

const char *zf_record_role_name(zf_record_role role) {
    return ROLE_NAMES[role];
}

static const char *usual_names(const zf_record_kind *kind, int role) {
    return kind->required[role] ? kind->required[role] : kind->optional[role];
}

static bool is_for_task(const zf_record_kind *kind, bool classify,
                        const zf_chosen_columns *chosen) {
    return (kind->required[ZF_ROLE_LABEL] != NULL) == classify &&
           kind->regresses == (classify && chosen->regress);
}

static bool suits(const zf_record_kind *kind, bool classify, const zf_chosen_columns *chosen) {
    for (int role = 0; role < ZF_ROLES; role++)
        if (chosen->of[role] && !usual_names(kind, role))
            return false;
    return is_for_task(kind, classify, chosen);
}

static bool choose_column(const char *key, const json_t *value, zf_chosen_columns *chosen,
                          zf_error *error) {
    zf_suggestion suggestion = {.word = key};
    for (int role = ZF_ROLE_MESSAGES; role < ZF_ROLES; role++) {
        zf_suggestion_offer(&suggestion, ROLE_NAMES[role]);
        if (!zf_is_named(key, ROLE_NAMES[role]))
            continue;
        if (!json_is_integer(value) && json_string_length(value) == 0)
            return zf_refuse(error,
                             "columns.%s: expected a column's name or its number from 1, found %s",
                             key, zf_json_show(value).text);
        json_t *text = zf_json_name(value);
        json_array_append_new(chosen->storage, text);
        chosen->is_none[role] = zf_is_named(json_string_value(text), "none");
        chosen->of[role] = chosen->is_none[role] ? NULL : json_string_value(text);
        return true;
    }
    return zf_refuse(error, "columns: there is no role \"%s\"; %s%s", key,
                     suggestion.nearest ? "the nearest is " : "zf-data(5) lists them",
                     suggestion.nearest ? suggestion.nearest : "");
}

bool zf_choose_columns(const zf_read_options *options, zf_chosen_columns *chosen, zf_error *error) {
    *chosen = (zf_chosen_columns){.wants_prompts = options->wants_prompts,
                                  .regress = options->regress,
                                  .storage = json_array()};
    json_t *columns = json_object_get(options->keys, "columns");
    ZF_FOR_EACH_MEMBER (key, member, columns)
        if (!choose_column(key, member, chosen, error))
            return false;
    for (int64_t i = 0; i < ZF_COUNT(KINDS); i++)
        if (suits(&KINDS[i], options->classify, chosen))
            return true;
    return zf_refuse(
        error, "columns: no kind of record has the roles of %s; %s", zf_json_show(columns).text,
        options->classify ? "to classify, name text, text_pair and label"
                          : "name text; or prompt and completion; or instruction, input "
                            "and output; or messages. A label needs --task classify");
}

char *zf_usual_names(bool classify, const zf_chosen_columns *chosen) {
    char *names = NULL;
    for (int role = 0; role < ZF_ROLES; role++) {
        if (chosen->of[role] && chosen->of[role][strspn(chosen->of[role], "0123456789")])
            zf_append(&names, "|", "%s", chosen->of[role]);
        for (int64_t i = 0; i < ZF_COUNT(KINDS); i++)
            if (is_for_task(&KINDS[i], classify, chosen) && usual_names(&KINDS[i], role))
                zf_append(&names, "|", "%s", usual_names(&KINDS[i], role));
    }
    return names;
}

bool zf_binding_uses(const zf_binding *binding, int64_t column) {
    for (int role = 0; binding && role < ZF_ROLES; role++)
        if (binding->columns[role] == column)
            return true;
    return false;
}

/* The first column from `from` on that is called `name` and has no role yet, or -1. */
static int64_t find_name(const json_t *names, int64_t from, const char *name,
                         const zf_binding *binding) {
    for (int64_t i = from; i < zf_json_length(names); i++)
        if (zf_is_named(zf_column_name(names, i), name) && !zf_binding_uses(binding, i))
            return i;
    return -1;
}

static int64_t find_usual(const json_t *names, const char *usual, const zf_binding *binding) {
    int64_t column = -1;
    while (*usual && column < 0) {
        char name[32];
        int length = (int)strcspn(usual, "|");
        snprintf(name, sizeof name, "%.*s", length, usual);
        column = find_name(names, 0, name, binding);
        usual += length + (usual[length] == '|');
    }
    return column;
}

int64_t zf_find_column(const json_t *names, const char *wanted) {
    return find_name(names, 0, wanted, NULL);
}

/* Unlike zf_json_show this does not escape non-ASCII names, since the user may have to type
 * them. */
zf_name_list zf_show_names(const json_t *names) {
    zf_name_list shown = {""};
    char *text = json_dumps(names, 0);
    size_t size = text ? strlen(text) : 0, cut = sizeof shown.text - sizeof "...";
    while (size > cut && (text[cut] & 0xc0) == 0x80)
        cut--;
    snprintf(shown.text, sizeof shown.text, "%.*s%s", (int)cut, text ? text : "",
             size > cut ? "..." : "");
    free(text);
    return shown;
}

static bool find_chosen(const json_t *names, const char *choice, int64_t *column, zf_error *error) {
    char *end;
    int64_t number = strtoll(choice, &end, 10), count = zf_json_length(names);
    *column = find_name(names, 0, choice, NULL);
    if (*column < 0 && !*end && number >= 1 && number <= count)
        *column = number - 1;
    return *column >= 0 ||
           zf_refuse(error,
                     "there is no column \"%s\" among %s; give a name, or a number from 1 to %zu",
                     choice, zf_show_names(names).text, json_array_size(names));
}

static bool bind_chosen(const json_t *names, const zf_chosen_columns *chosen, zf_binding *binding,
                        zf_error *error) {
    for (int role = 0; role < ZF_ROLES; role++)
        binding->columns[role] = -1;
    for (int role = 0; role < ZF_ROLES; role++) {
        int64_t column = -1;
        if (chosen->of[role] && !find_chosen(names, chosen->of[role], &column, error))
            return false;
        if (column >= 0 && zf_binding_uses(binding, column))
            return zf_refuse(error, "column \"%s\" is given two roles; name another",
                             chosen->of[role]);
        binding->columns[role] = column;
    }
    return true;
}

static bool bind_roles(const json_t *names, const char *const usual[],
                       const zf_chosen_columns *chosen, bool needs_answer, zf_binding *binding) {
    bool has_all = true;
    for (int role = 0; role < ZF_ROLES; role++) {
        if (usual[role] && binding->columns[role] < 0 && !chosen->is_none[role])
            binding->columns[role] = find_usual(names, usual[role], binding);
        has_all &= !usual[role] || binding->columns[role] >= 0 ||
                   (!needs_answer && zf_is_left_to_model(chosen, role));
    }
    return has_all;
}

char *zf_column_option(const json_t *names, zf_record_role role, int64_t column) {
    enum { LONGEST_NAME = 60 };
    const char *name = zf_column_name(names, column);
    if (!name || zf_is_blank(name) || strlen(name) > LONGEST_NAME || strpbrk(name, "'|\n") ||
        zf_is_named(name, "none") || zf_find_column(names, name) != column)
        return zf_format("--column %s=%" PRId64, ROLE_NAMES[role], column + 1);
    const char *quote = strpbrk(name, " \t!\"#$&()*;<>?[\\]`{}~") ? "'" : "";
    return zf_format("--column %s=%s%s%s", ROLE_NAMES[role], quote, name, quote);
}

bool zf_refuse_ambiguous(const json_t *names, zf_record_role role, const int64_t *candidates,
                         int64_t count, const char *settled, zf_error *error) {
    char *answers = NULL;
    for (int64_t i = 0; i < count; i++) {
        char *option = zf_column_option(names, role, candidates[i]);
        zf_append(&answers, ", or ", "%s%s%s", settled ? settled : "", settled ? " " : "", option);
        free(option);
    }
    zf_refuse(error, "more than one column could be the %s; give %s", ROLE_NAMES[role], answers);
    free(answers);
    return false;
}

/* Fails if a second column has a usual name for this role. A column named exactly as the role wins,
 * except for "input": a "context" beside it may matter just as much. */
static bool check_role_is_clear(const json_t *names, zf_record_role role, const char *usual,
                                const zf_binding *binding, zf_error *error) {
    const char *name = zf_column_name(names, binding->columns[role]);
    if (!name || (role != ZF_ROLE_INPUT && zf_is_named(name, ROLE_NAMES[role])))
        return true;
    int64_t candidates[] = {binding->columns[role], find_usual(names, usual, binding)};
    return candidates[1] < 0 ||
           zf_refuse_ambiguous(names, role, candidates, ZF_COUNT(candidates), NULL, error);
}

static bool check_roles_are_clear(const json_t *names, const zf_chosen_columns *chosen,
                                  const zf_binding *binding, zf_error *error) {
    for (int role = ZF_ROLE_MESSAGES; role < ZF_ROLES; role++)
        if (!chosen->of[role] && !zf_is_left_to_model(chosen, role) &&
            !check_role_is_clear(names, role, usual_names(binding->kind, role), binding, error))
            return false;
    return true;
}

bool zf_bind_usual(const json_t *names, zf_record_role role, bool regress, zf_binding *binding,
                   zf_error *error) {
    const char *usual = role == ZF_ROLE_TEXT ? TEXT : regress ? VALUE : LABEL;
    binding->columns[role] = find_usual(names, usual, binding);
    return check_role_is_clear(names, role, usual, binding, error);
}

static bool check_distinct(const json_t *names, const zf_chosen_columns *chosen,
                           const zf_binding *binding, zf_error *error) {
    for (int role = 0; role < ZF_ROLES; role++) {
        const char *name = zf_column_name(names, binding->columns[role]);
        bool is_by_name = name && (!chosen->of[role] || zf_is_named(name, chosen->of[role]));
        if (is_by_name && find_name(names, binding->columns[role] + 1, name, binding) >= 0)
            return zf_refuse(
                error, "two columns are called \"%s\"; rename one, or give --column %s=NUMBER",
                name, ROLE_NAMES[role]);
    }
    return true;
}

bool zf_bind(const json_t *names, bool classify, const zf_chosen_columns *chosen,
             zf_binding *binding, zf_error *error) {
    binding->kind = NULL;
    if (!bind_chosen(names, chosen, binding, error))
        return false;
    /* Kinds without their answers come second, so that a training file is read as in training. */
    for (int64_t i = 0; i < (chosen->wants_prompts ? 2 : 1) * ZF_COUNT(KINDS); i++) {
        const zf_record_kind *kind = &KINDS[i % ZF_COUNT(KINDS)];
        zf_binding tried = *binding;
        if (suits(kind, classify, chosen) &&
            bind_roles(names, kind->required, chosen, i < ZF_COUNT(KINDS), &tried)) {
            bind_roles(names, kind->optional, chosen, false, &tried);
            *binding = tried;
            binding->kind = kind;
            return check_distinct(names, chosen, binding, error) &&
                   check_roles_are_clear(names, chosen, binding, error);
        }
    }
    return true;
}

bool zf_refuse_names(const json_t *names, const zf_read_options *options, zf_error *error) {
    bool classify = options->classify;
    if (options->wants_prompts)
        return zf_refuse(error,
                         "cannot tell which of the fields %s the model is to answer; name it, or "
                         "number it from 1: --column %s=NAME",
                         zf_show_names(names).text, classify ? "text" : "prompt");
    return zf_refuse(error,
                     "cannot tell what to train on from the fields %s; name them, or number them "
                     "from 1: %s",
                     zf_show_names(names).text,
                     classify
                         ? "--column text=NAME --column label=NAME, and --column text_pair=NAME "
                           "for a second text"
                         : "--column text=NAME; or --column instruction=NAME --column "
                           "output=NAME; or see zf-data(5). Labels need --task classify");
}

bool zf_expect_text(const json_t *value, const char *name, zf_error *error) {
    if (!json_is_string(value))
        return zf_refuse(error, "%s: expected a string, found %s", name, zf_json_show(value).text);
    return strlen(json_string_value(value)) == json_string_length(value) ||
           zf_refuse(error, "%s: holds a NUL character (\\u0000); remove it", name);
}

bool zf_is_python_literal(const char *text) {
    size_t brackets = strspn(text, "[{ ");
    return brackets > 0 && text[brackets] == '\'';
}

json_t *zf_list_field(const zf_record_fields *fields, zf_record_role role, const char *items,
                      zf_error *error) {
    json_t *value = fields->values[role], *list = zf_json_unwrap(value, 0);
    if (json_is_array(list))
        return list;
    json_decref(list);
    bool is_python = json_is_string(value) && zf_is_python_literal(json_string_value(value));
    zf_refuse(error, "%s: expected a %slist of %s, found %s%s", fields->names[role],
              fields->is_row ? "JSON " : "", items, zf_json_show(value).text,
              is_python ? "; that is Python's quoting, as pandas' to_csv writes it, so save the "
                          "table with to_parquet, or with to_json(orient=\"records\", lines=True)"
                        : "");
    return NULL;
}
