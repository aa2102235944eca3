/* Records for supervised fine-tuning, of which only the answers are trained: chats, instructions,
 * completions, preferences and segments. The first half reads three canonical forms: a chat, two
 * lists of messages, or two strings. The second half brings the many spellings of public data sets
 * to those. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/text.h"
#include "data/chat/encode.h"
#include "data/records/kinds.h"
#include "data/tokenizer/part.h"

static const char *named_template(const zf_reader *reader) {
    return zf_template_name(reader->options->keys);
}

typedef bool composer(zf_reader *reader, const zf_record_fields *fields,
                      zf_conversation *conversation, zf_error *error);

static bool read_conversation(zf_reader *reader, const zf_record_fields *fields, composer *compose,
                              zf_error *error) {
    if (!zf_reader_open_template(reader, error))
        return false;
    zf_conversation conversation;
    bool takes_calls = reader->template && zf_template_takes_calls(reader->template);
    bool read = zf_conversation_begin(&conversation, fields, takes_calls, error) &&
                compose(reader, fields, &conversation, error) &&
                zf_conversation_add_variables(&conversation, fields, error) &&
                zf_add_conversation(reader, &conversation, error);
    zf_conversation_free(&conversation);
    return read;
}

static bool compose_chat(zf_reader *reader, const zf_record_fields *fields,
                         zf_conversation *conversation, zf_error *error) {
    if (!reader->template && !named_template(reader))
        return zf_refuse(
            error, "a chat needs a chat template, and the model has none; " ZF_NAME_A_TEMPLATE);
    if (fields->names[ZF_ROLE_MESSAGES])
        return zf_conversation_add_list(conversation, fields, ZF_ROLE_MESSAGES, true, error);
    return zf_conversation_add_list(conversation, fields, ZF_ROLE_PROMPT, false, error) &&
           zf_conversation_add_list(conversation, fields, ZF_ROLE_COMPLETION, true, error);
}

static bool expect_texts(const zf_record_fields *fields, zf_record_role question,
                         zf_record_role answer, zf_error *error) {
    return zf_expect_text(fields->values[question], fields->names[question], error) &&
           zf_expect_text(fields->values[answer], fields->names[answer], error);
}

static bool compose_instruction(zf_reader *reader, const zf_record_fields *fields,
                                zf_conversation *conversation, zf_error *error) {
    bool is_completion = fields->names[ZF_ROLE_PROMPT];
    zf_record_role asks = is_completion ? ZF_ROLE_PROMPT : ZF_ROLE_INSTRUCTION;
    zf_record_role answers = is_completion ? ZF_ROLE_COMPLETION : ZF_ROLE_OUTPUT;
    json_t *question = fields->values[asks], *input = fields->values[ZF_ROLE_INPUT];
    if (!expect_texts(fields, asks, answers, error) ||
        (input && !zf_expect_text(input, fields->names[ZF_ROLE_INPUT], error)))
        return false;
    if (input && !zf_is_blank(json_string_value(question)))
        question = json_sprintf("%s\n\n%s%s", json_string_value(question),
                                zf_uses_plain_prompt(reader) ? "### Input:\n" : "",
                                json_string_value(input));
    else
        question = json_incref(input ? input : question);
    if (zf_is_blank(json_string_value(question)))
        conversation->empty_question = fields->names[asks];
    zf_conversation_add_pair(conversation, question, json_incref(fields->values[answers]),
                             fields->names[answers]);
    return true;
}

/* Switches all prompts and completions to chats, because of the field `cause`. Evaluation data may
 * not force that on the training data, whose tokens must not depend on it. */
static bool settle_on_chats(zf_reader *reader, const char *cause, zf_error *error) {
    if (reader->completion_form != ZF_FORM_RAW) {
        reader->completion_form = ZF_FORM_CHAT;
        return true;
    }
    if (reader->options->completion_form == ZF_FORM_RAW)
        return zf_refuse(error,
                         "%s: this makes a chat, but the training data's completions are raw text; "
                         "write both in one form, or name a --template to make chats of all",
                         cause);
    reader->must_start_over = true;
    return zf_refuse(error,
                     "%s: this makes a chat, but the records before it were raw text, and a pipe "
                     "cannot be read again; save it to a file, or name a --template",
                     cause);
}

static bool read_chat(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    const char *messages = fields->names[ZF_ROLE_MESSAGES];
    return (reader->options->wants_prompts ||
            settle_on_chats(reader, messages ? messages : fields->names[ZF_ROLE_PROMPT], error)) &&
           read_conversation(reader, fields, compose_chat, error);
}

static bool read_instruction(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    return read_conversation(reader, fields, compose_instruction, error);
}

/* Settles the form of all prompts and completions by this record, if none before it has. */
static bool settle_form(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    const json_t *tools = fields->values[ZF_ROLE_TOOLS];
    bool has_tools = json_array_size(tools) > 0 || json_string_length(tools) > strlen("[]");
    /* A blank system field suggests that later records fill it, unless the form is already
     * given. */
    bool has_system = fields->values[ZF_ROLE_SYSTEM] ||
                      (fields->names[ZF_ROLE_SYSTEM] && !reader->options->completion_form);
    if (has_system || has_tools)
        return settle_on_chats(reader, fields->names[has_system ? ZF_ROLE_SYSTEM : ZF_ROLE_TOOLS],
                               error);
    if (reader->completion_form == ZF_FORM_OPEN)
        reader->completion_form = named_template(reader) ? ZF_FORM_CHAT : ZF_FORM_RAW;
    return true;
}

/* A prompt to answer is a user's message if the model has a template, unless raw text is asked for.
 * Prompts need not agree with each other. */
static bool find_form(zf_reader *reader, const zf_record_fields *fields, bool *is_chat,
                      zf_error *error) {
    const zf_read_options *options = reader->options;
    *is_chat = false;
    if (options->wants_prompts && options->completion_form == ZF_FORM_RAW)
        return true;
    if (options->wants_prompts ? !zf_reader_open_template(reader, error)
                               : !settle_form(reader, fields, error))
        return false;
    *is_chat = options->wants_prompts
                   ? reader->template || named_template(reader) || fields->values[ZF_ROLE_SYSTEM]
                   : reader->completion_form == ZF_FORM_CHAT;
    return true;
}

static bool read_completion(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    bool is_chat;
    if (!find_form(reader, fields, &is_chat, error))
        return false;
    if (is_chat)
        return read_instruction(reader, fields, error);
    if (!expect_texts(fields, ZF_ROLE_PROMPT, ZF_ROLE_COMPLETION, error))
        return false;
    const char *completion = json_string_value(fields->values[ZF_ROLE_COMPLETION]);
    if (zf_is_blank(completion))
        return zf_reader_drop(reader, ZF_DROPPED_EMPTY_ANSWER, fields->names[ZF_ROLE_COMPLETION]);
    return zf_reader_open_tokenizer(reader, error) &&
           zf_add_raw(reader, json_string_value(fields->values[ZF_ROLE_PROMPT]), completion, error);
}

bool zf_read_text_as_prompt(zf_reader *reader, const zf_record_fields *text, zf_error *error) {
    zf_record_fields fields = {.made = text->made};
    fields.names[ZF_ROLE_PROMPT] = fields.names[ZF_ROLE_COMPLETION] = text->names[ZF_ROLE_TEXT];
    fields.values[ZF_ROLE_PROMPT] = text->values[ZF_ROLE_TEXT];
    zf_set_field(&fields, ZF_ROLE_COMPLETION, json_string(ZF_PROBE_ANSWER));
    return read_completion(reader, &fields, error);
}

static bool append_segment(zf_reader *reader, const json_t *segment, zf_error *error) {
    const json_t *text = json_object_get(segment, "text"),
                 *flag = json_object_get(segment, "label");
    if (!json_is_boolean(flag))
        return zf_refuse(error, "expected a text and a label of true or false, found %s",
                         zf_json_show(segment).text);
    int32_t whole[] = {0, (int32_t)json_string_length(text)};
    zf_ids spans = {.items = whole, .count = json_is_true(flag) ? ZF_COUNT(whole) : 0};
    return zf_expect_text(text, "text", error) &&
           zf_append_spanned(reader, json_string_value(text), &spans, error);
}

/* As in axolotl, each segment is tokenized by itself, and no token is added. */
bool zf_read_segments(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    json_t *segments = zf_list_field(fields, ZF_ROLE_SEGMENTS, "labelled texts", error);
    bool read = segments && zf_reader_open_tokenizer(reader, error);
    for (size_t i = 0; read && i < json_array_size(segments); i++)
        read = append_segment(reader, json_array_get(segments, i), error) ||
               zf_fail_in(error, "%s[%zu]", fields->names[ZF_ROLE_SEGMENTS], i);
    json_decref(segments);
    return read && zf_add_answered(reader, ZF_DROPPED_LONG_PROMPT, error);
}

/* Other spellings */

/* How Anthropic's hh-rlhf, and the data sets made from it, write a chat as one string. */
#define HUMAN "\n\nHuman:"
#define ASSISTANT "\n\nAssistant:"

static bool is_from_assistant(json_t *message) {
    const char *role = zf_message_role(message);
    return role && strcmp(role, "assistant") == 0;
}

static const json_t *text_of(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    return content ? content : json_object_get(message, "value");
}

static bool is_message(json_t *value) {
    return zf_message_role(value) && (text_of(value) || json_object_get(value, "tool_calls"));
}

static bool is_structured(const json_t *value) {
    return json_is_array(value) || json_is_object(value);
}

static json_t *message_of(const char *role, const char *text, int64_t size) {
    return json_pack("{s:s, s:s%}", "role", role, "content", text, (size_t)size);
}

/* The first of three roles that the record has a field for, or else the last. */
static zf_record_role first_of(const zf_record_fields *fields, zf_record_role first,
                               zf_record_role second, zf_record_role last) {
    return fields->names[first] ? first : fields->names[second] ? second : last;
}

static bool is_python_message(const char *text) {
    return zf_is_python_literal(text) && (strstr(text, "'role': '") || strstr(text, "'from': '"));
}

static bool parse_list(zf_record_fields *fields, zf_record_role role, zf_error *error) {
    json_t *list = zf_list_field(fields, role, "messages", error);
    if (list)
        zf_set_field(fields, role, list);
    return list != NULL;
}

/* Parses a table's cell that holds messages as JSON. An instruction may be about such JSON, and a
 * plain question may ask for it, so those and their answers stay text. */
static bool parse_messages(zf_record_fields *fields, zf_record_role role, zf_error *error) {
    json_t *cell = fields->values[role];
    const char *text = json_string_value(cell);
    if (text && role == ZF_ROLE_MESSAGES)
        return parse_list(fields, role, error);
    bool follows_messages = is_structured(fields->values[ZF_ROLE_PROMPT]);
    if (!text || !fields->is_row || role == ZF_ROLE_INSTRUCTION || role == ZF_ROLE_OUTPUT ||
        (role == ZF_ROLE_COMPLETION && !follows_messages) || (*text != '[' && *text != '{'))
        return true;
    if (is_python_message(text))
        return parse_list(fields, role, error);
    json_t *parsed = zf_json_unwrap(cell, 0);
    if (is_message(json_is_array(parsed) ? json_array_get(parsed, 0) : parsed))
        zf_set_field(fields, role, json_incref(parsed));
    json_decref(parsed);
    return true;
}

/* SQuAD lists every right answer (none if unanswerable), and Nectar ranks them: take the first. */
static void take_best_answer(zf_record_fields *fields, zf_record_role role) {
    json_t *answers = fields->values[role];
    const json_t *spans = json_object_get(answers, "text");
    if (json_is_array(spans))
        zf_set_field(fields, role,
                     json_array_size(spans) ? json_incref(json_array_get(spans, 0))
                                            : json_string(""));
    ZF_FOR_EACH_ITEM (ranked, answers)
        if (zf_number_at(ranked, "rank") == 1)
            fields->values[role] = json_object_get(ranked, "answer");
}

/* Two strings */

/* A preference pair with no prompt field repeats the prompt at the start of both answers. Returns
 * its size: up to the last "Assistant:" that they share, or else the last whole word. */
static int64_t shared_prompt(const char *chosen, const char *rejected) {
    int64_t same = 0, turn = 0, word = 0;
    for (; chosen[same] && chosen[same] == rejected[same]; same++) {
        if (isspace((unsigned char)chosen[same]) || (chosen[same] & 0xe0) == 0xe0)
            word = same; /* scripts of three bytes a character have few spaces */
        if (zf_starts_with(chosen + same, ASSISTANT) && zf_starts_with(rejected + same, ASSISTANT))
            turn = same + (int64_t)strlen(ASSISTANT);
    }
    return turn > 0 ? turn : word;
}

static bool split_chosen(zf_record_fields *fields, zf_error *error) {
    const json_t *chosen = fields->values[ZF_ROLE_CHOSEN];
    const json_t *rejected = fields->values[ZF_ROLE_REJECTED];
    if (!zf_expect_text(chosen, fields->names[ZF_ROLE_CHOSEN], error) ||
        !zf_expect_text(rejected, fields->names[ZF_ROLE_REJECTED], error))
        return false;
    const char *text = json_string_value(chosen);
    int64_t size = shared_prompt(text, json_string_value(rejected));
    fields->names[ZF_ROLE_PROMPT] = fields->names[ZF_ROLE_CHOSEN];
    zf_set_field(fields, ZF_ROLE_PROMPT, json_stringn(text, (size_t)size));
    zf_set_field(fields, ZF_ROLE_CHOSEN, json_string(text + size));
    return true;
}

/* The turns of a transcript that has been answered up to its last "Assistant:", or NULL. */
static json_t *turns_of(const char *text) {
    if (!text || !zf_starts_with(text, HUMAN) || !zf_ends_with(text, ASSISTANT))
        return NULL;
    json_t *turns = json_array();
    while (strcmp(text, ASSISTANT) != 0) {
        bool is_human = zf_starts_with(text, HUMAN);
        text += strlen(is_human ? HUMAN : ASSISTANT);
        const char *end = text;
        while (!zf_starts_with(end, HUMAN) && !zf_starts_with(end, ASSISTANT))
            end++;
        int64_t size = end - text;
        const char *said = zf_trim(text, &size);
        json_array_append_new(turns, message_of(is_human ? "user" : "assistant", said, size));
        text = end;
    }
    return turns;
}

/* Splits an hh-rlhf transcript into messages, so that the template names the speakers instead. */
static void split_transcript(zf_record_fields *fields) {
    const json_t *chosen = fields->values[ZF_ROLE_CHOSEN];
    json_t *turns =
        json_is_string(chosen) ? turns_of(json_string_value(fields->values[ZF_ROLE_PROMPT])) : NULL;
    if (!turns)
        return;
    int64_t size = (int64_t)json_string_length(chosen);
    const char *answer = zf_trim(json_string_value(chosen), &size);
    zf_set_field(fields, ZF_ROLE_PROMPT, turns);
    zf_set_field(fields, ZF_ROLE_CHOSEN, message_of("assistant", answer, size));
}

/* Whether the prompt already holds the context. A short one could be in it by chance. */
static bool is_built_from(const json_t *prompt, const json_t *context) {
    enum { LONGEST_BY_CHANCE = 15 };
    return json_is_string(prompt) && json_string_length(context) > LONGEST_BY_CHANCE &&
           strstr(json_string_value(prompt), json_string_value(context));
}

/* A context may be a list of passages, which become its paragraphs. A list that is called "input"
 * may as well be the thing that the instruction is about, so that is left to be refused. */
static void join_passages(zf_record_fields *fields) {
    const json_t *passages = fields->values[ZF_ROLE_INPUT];
    if (!json_is_array(passages) || zf_is_named(fields->names[ZF_ROLE_INPUT], "input"))
        return;
    zf_span_buffer all = {0};
    bool are_texts = true;
    for (size_t i = 0; are_texts && i < json_array_size(passages); i++) {
        const json_t *passage = json_array_get(passages, i);
        are_texts = json_is_string(passage);
        if (!are_texts || zf_is_blank(json_string_value(passage)) ||
            is_built_from(fields->values[ZF_ROLE_PROMPT], passage))
            continue;
        zf_span_append(&all, zf_span_of(all.size > 0 ? "\n\n" : ""));
        zf_span_append(&all, zf_part_span(passage));
    }
    if (are_texts && all.size > 0)
        zf_set_field(fields, ZF_ROLE_INPUT, json_stringn_nocheck(all.data, (size_t)all.size));
    else if (are_texts)
        fields->values[ZF_ROLE_INPUT] = NULL;
    free(all.data);
}

/* A prompt's end leads into its completion, so the context goes first, unless it is there. */
static bool put_context_first(zf_record_fields *fields, zf_error *error) {
    const json_t *context = fields->values[ZF_ROLE_INPUT], *prompt = fields->values[ZF_ROLE_PROMPT];
    if (!context)
        return true;
    if (!zf_expect_text(context, fields->names[ZF_ROLE_INPUT], error) ||
        !zf_expect_text(prompt, fields->names[ZF_ROLE_PROMPT], error))
        return false;
    if (!is_built_from(prompt, context))
        zf_set_field(
            fields, ZF_ROLE_PROMPT,
            json_sprintf("%s\n\n%s", json_string_value(context), json_string_value(prompt)));
    fields->values[ZF_ROLE_INPUT] = NULL;
    return true;
}

static bool read_strings(zf_reader *reader, zf_record_fields *fields, zf_record_role answers,
                         zf_error *error) {
    bool is_completion = fields->names[ZF_ROLE_PROMPT];
    zf_record_role role = is_completion ? ZF_ROLE_COMPLETION : ZF_ROLE_OUTPUT;
    fields->values[role] = fields->values[answers];
    fields->names[role] = fields->names[answers];
    if (!is_completion)
        return read_instruction(reader, fields, error);
    return put_context_first(fields, error) && read_completion(reader, fields, error);
}

/* Two lists of messages */

/* A new list of the messages in a field: a list, one message, or a string that `role` says. */
static json_t *messages_of(json_t *value, const char *role) {
    if (json_is_array(value))
        return json_copy(value);
    return json_is_string(value) ? json_pack("[{s:s, s:O}]", "role", role, "content", value)
                                 : json_pack("[O*]", value);
}

/* Where the answer starts in a whole conversation: where the rejected one parts from it, or else
 * at its last message. */
static size_t start_of_answer(const json_t *whole, const json_t *rejected) {
    size_t same = 0, last = json_array_size(whole) - 1;
    while (same < last && json_equal(json_array_get(whole, same), json_array_get(rejected, same)))
        same++;
    return same > 0 ? same : last;
}

/* The answer's field may hold the whole conversation. If so, its start replaces the question. */
static void separate(json_t *question, json_t *answer, const json_t *rejected) {
    json_t *first = json_array_get(answer, 0);
    if (json_array_size(answer) < 2 || is_from_assistant(first))
        return;
    json_t *whole = json_copy(answer);
    size_t start = start_of_answer(whole, rejected);
    json_array_clear(question);
    json_array_clear(answer);
    for (size_t i = 0; i < json_array_size(whole); i++)
        json_array_append(i < start ? question : answer, json_array_get(whole, i));
    json_decref(whole);
}

/* Removes the chosen answer from the end of the chat, if it is there too. False if the chat ends
 * with a different answer. */
static bool leave_unanswered(json_t *question, const json_t *chosen) {
    size_t last = json_array_size(question) - 1;
    json_t *given = json_array_get(question, last), *first = json_array_get(chosen, 0);
    if (!is_from_assistant(given) || !is_from_assistant(first))
        return true;
    bool is_chosen = json_equal(given, first) || json_equal(text_of(given), text_of(first));
    return is_chosen && json_array_remove(question, last) == 0;
}

static bool read_lists(zf_reader *reader, zf_record_fields *fields, zf_record_role asks,
                       zf_record_role answers, zf_error *error) {
    if (fields->values[ZF_ROLE_INPUT])
        return zf_refuse(
            error,
            "%s: has no place beside a list of messages; write it into the question, or "
            "give --column input=none to leave it out",
            fields->names[ZF_ROLE_INPUT]);
    json_t *question = messages_of(fields->values[asks], "user");
    json_t *answer = messages_of(fields->values[answers], "assistant");
    separate(question, answer, fields->values[ZF_ROLE_REJECTED]);
    fields->names[ZF_ROLE_PROMPT] = fields->names[fields->names[asks] ? asks : answers];
    fields->names[ZF_ROLE_COMPLETION] = fields->names[answers];
    fields->names[ZF_ROLE_MESSAGES] = NULL;
    fields->values[ZF_ROLE_MESSAGES] = NULL;
    zf_set_field(fields, ZF_ROLE_PROMPT, question);
    zf_set_field(fields, ZF_ROLE_COMPLETION, answer);
    if (asks == ZF_ROLE_MESSAGES && answers == ZF_ROLE_CHOSEN &&
        !leave_unanswered(question, answer))
        return zf_refuse(error,
                         "%s: the chat ends with another answer already; remove that, or give "
                         "--column chosen=none to train on the chat as it is",
                         fields->names[ZF_ROLE_CHOSEN]);
    return json_array_size(question) > 0 || answers != ZF_ROLE_CHOSEN
               ? read_chat(reader, fields, error)
               : zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, "prompt");
}

/* OpenAI's preferences have the whole request, with its tools, as their "input". */
static void unwrap_request(zf_record_fields *fields, zf_record_role asks) {
    const json_t *request = fields->values[asks];
    if (!json_object_get(request, "messages"))
        return;
    fields->values[asks] = json_object_get(request, "messages");
    if (json_is_array(json_object_get(request, "tools"))) {
        fields->values[ZF_ROLE_TOOLS] = json_object_get(request, "tools");
        fields->names[ZF_ROLE_TOOLS] = "tools";
    }
}

/* Reports a list or object that holds no message as a wrong value, which it more likely is. */
static bool check_shape(const zf_record_fields *fields, zf_record_role role, zf_error *error) {
    json_t *value = fields->values[role];
    return !is_structured(value) || role == ZF_ROLE_MESSAGES ||
           (json_is_array(value)
                ? !json_array_size(value) || json_is_object(json_array_get(value, 0))
                : is_message(value)) ||
           zf_expect_text(value, fields->names[role], error);
}

static bool prepare_preference(zf_reader *reader, zf_record_fields *fields, zf_record_role asks,
                               zf_error *error) {
    if (!parse_messages(fields, ZF_ROLE_REJECTED, error))
        return false;
    if (!fields->names[asks] && !is_structured(fields->values[ZF_ROLE_CHOSEN]) &&
        !split_chosen(fields, error))
        return false;
    if (json_object_get(reader->options->keys, "template") || fields->names[ZF_ROLE_SYSTEM])
        split_transcript(fields);
    return true;
}

/* A chat's last answer may have a field of its own. */
static bool is_whole_chat(const zf_record_fields *fields, zf_record_role answers) {
    const json_t *messages = fields->values[ZF_ROLE_MESSAGES];
    return messages && answers != ZF_ROLE_CHOSEN &&
           (!fields->values[answers] ||
            is_from_assistant(json_array_get(messages, json_array_size(messages) - 1)));
}

bool zf_read_sft_record(zf_reader *reader, const zf_record_fields *given, zf_error *error) {
    zf_record_fields fields = *given;
    zf_record_role asks = first_of(&fields, ZF_ROLE_MESSAGES, ZF_ROLE_INSTRUCTION, ZF_ROLE_PROMPT);
    zf_record_role answers = first_of(&fields, ZF_ROLE_CHOSEN, ZF_ROLE_OUTPUT, ZF_ROLE_COMPLETION);
    if (!parse_messages(&fields, asks, error))
        return false;
    if (is_whole_chat(&fields, answers))
        return read_chat(reader, &fields, error);
    unwrap_request(&fields, asks);
    take_best_answer(&fields, answers);
    join_passages(&fields);
    if (!parse_messages(&fields, answers, error) ||
        (answers == ZF_ROLE_CHOSEN && !prepare_preference(reader, &fields, asks, error)) ||
        !check_shape(&fields, asks, error) || !check_shape(&fields, answers, error))
        return false;
    const char *prompt = json_string_value(fields.values[asks]);
    if (!given->names[asks] && prompt && !*prompt)
        return zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, "prompt");
    return is_structured(fields.values[asks]) || is_structured(fields.values[answers])
               ? read_lists(reader, &fields, asks, answers, error)
               : read_strings(reader, &fields, answers, error);
}
