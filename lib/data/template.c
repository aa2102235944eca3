#include "data/template.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "data/jinja.h"

/* A noncharacter, which no text should hold. While a chat is written, it stands inside each marker
 * that a message quotes, so that only the template's own markers are found. */
#define VEIL "\xef\xb7\x90"

/* An [INST] chat: the system prompt joins the first question, and a tool speaks as the user. */
#define INST_CHAT(system, question, answer)                                                        \
    "{% set led = 1 if messages[0].role == 'system' else 0 %}{{ bos_token }}"                      \
    "{% for turn in messages[led:] %}"                                                             \
    "{% set lead = " system " if led and loop.first else '' %}"                                    \
    "{{ " answer " if turn.role == 'assistant' else " question " }}{% endfor %}"

typedef struct {
    const char *name, *title;
    const char *openers[3]; /* an answer follows one of these */
    const char *stop;       /* NULL for the tokenizer's eos_token */
    const char *sign;       /* in the source, it tells this family from the next */
    const char *source;     /* used when the family is named */
} family;

static const family FAMILIES[] = {
    {"chatml",
     "ChatML",
     {"<|im_start|>assistant\n"},
     "<|im_end|>",
     "",
     "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
     "{% endfor %}"},
    {"llama3",
     "Llama 3",
     {"<|start_header_id|>assistant<|end_header_id|>\n\n"},
     "<|eot_id|>",
     "",
     "{{ bos_token }}{% for turn in messages %}<|start_header_id|>{{ turn.role }}"
     "<|end_header_id|>\n\n{{ turn.content | trim }}<|eot_id|>{% endfor %}"},
    {"llama2",
     "Llama 2",
     {"[/INST]"},
     NULL,
     "<<SYS>>",
     INST_CHAT(
         "'<<SYS>>\n' ~ messages[0].content ~ '\n<</SYS>>\n\n'",
         "(bos_token if not loop.first) ~ '[INST] ' ~ (lead ~ turn.content) | trim ~ ' [/INST]'",
         "' ' ~ turn.content | trim ~ ' ' ~ eos_token")},
    {"mistral",
     "Mistral",
     {"[/INST]", "[/TOOL_RESULTS]"},
     NULL,
     "",
     INST_CHAT("messages[0].content ~ '\n\n'", "' [INST] ' ~ lead ~ turn.content ~ ' [/INST]'",
               "' ' ~ turn.content ~ eos_token")},
};

struct zf_template {
    const family *family;
    char *source, *title;
    zf_jinja *program;
    json_t *variables; /* all but the conversation */
    struct tm day;
    char date[32];
};

const char *zf_template_title(const zf_template *template) {
    return template->title;
}

const char *zf_template_date(const zf_template *template) {
    return zf_template_reads(template, "strftime_now") ? template->date : NULL;
}

const char *zf_template_stop(const zf_template *template) {
    return template->family->stop
               ? template->family->stop
               : json_string_value(json_object_get(template->variables, "eos_token"));
}

bool zf_template_reads(const zf_template *template, const char *name) {
    return strstr(template->source, name) != NULL;
}

static size_t opener_at(const zf_template *template, const char *text) {
    for (const char *const *opener = template->family->openers; *opener; opener++)
        if (*text == **opener && zf_starts_with(text, *opener))
            return strlen(*opener);
    return 0;
}

/* A stop that ends a message stays in sight: the answer ends there, and not at a second one. */
static json_t *veiled(const zf_template *template, const json_t *content) {
    const char *text = json_string_value(content), *stop = zf_template_stop(template);
    size_t size = json_string_length(content);
    char *copy = ZF_NEW(char, (int64_t)(size * sizeof VEIL) + 1), *to = copy;
    for (const char *at = text; at < text + size; at++) {
        if (at > text &&
            ((at[-1] == *stop && zf_starts_with(at - 1, stop) &&
              !zf_is_blank(at - 1 + strlen(stop))) ||
             opener_at(template, at - 1)) &&
            (*at & 0xc0) != 0x80)
            to = stpcpy(to, VEIL);
        *to++ = *at;
    }
    json_t *result = json_stringn_nocheck(copy, (size_t)(to - copy));
    free(copy);
    return result;
}

static void find_answers(const zf_template *template, const json_t *written, zf_chat *chat) {
    const char *at = json_string_value(written), *end = at + json_string_length(written);
    const char *stop = zf_template_stop(template);
    chat->text = ZF_NEW(char, end - at + 1);
    for (int64_t start = -1; at < end; chat->text[chat->size++] = *at++) {
        if (*at == *VEIL && zf_starts_with(at, VEIL) && at + strlen(VEIL) < end)
            at += strlen(VEIL);
        size_t opener = opener_at(template, at);
        if (opener > 0) {
            start = chat->size + (int64_t)opener;
        } else if (start >= 0 && *at == *stop && zf_starts_with(at, stop)) {
            zf_ids_add(&chat->answers, (int32_t)start);
            zf_ids_add(&chat->answers, (int32_t)(chat->size + (int64_t)strlen(stop)));
            start = -1;
        }
    }
}

bool zf_template_apply(const zf_template *template, const json_t *messages, json_t *tools,
                       zf_chat *chat, zf_error *error) {
    *chat = (zf_chat){0};
    json_t *variables = json_copy(template->variables), *copies = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *copy = json_copy(json_array_get(messages, i));
        json_object_set_new(copy, "content", veiled(template, json_object_get(copy, "content")));
        json_array_append_new(copies, copy);
    }
    json_object_set_new(variables, "messages", copies);
    json_object_set(variables, "tools", tools ? tools : json_null());
    json_t *written = zf_jinja_render(template->program, variables, &template->day, error);
    json_decref(variables);
    if (!written)
        return false;
    find_answers(template, written, chat);
    json_decref(written);
    return true;
}

/* A template is of the family whose markers it puts around the answer of a trial chat. */
static bool recognize(zf_template *template, zf_error *error) {
    json_t *trial = json_pack("[{s:s, s:s}, {s:s, s:s}]", "role", "user", "content", "Q?", "role",
                              "assistant", "content", "A!");
    bool is_written = true, is_known = false;
    for (int64_t i = 0; i < ZF_COUNT(FAMILIES) && is_written && !is_known; i++) {
        template->family = &FAMILIES[i];
        if (!zf_template_stop(template) || !zf_template_reads(template, FAMILIES[i].sign))
            continue;
        zf_chat chat;
        is_written = zf_template_apply(template, trial, NULL, &chat, error);
        const int32_t *span = chat.answers.items;
        is_known = chat.answers.count == 2 &&
                   memmem(chat.text + span[0], (size_t)(span[1] - span[0]), "A!", 2);
        zf_chat_free(&chat);
    }
    json_decref(trial);
    return is_known ||
           (is_written && zf_fail(error, ZF_BAD_INPUT,
                                  "it is not ChatML, Llama 2, Llama 3 or Mistral, so zf cannot "
                                  "tell which tokens are answers"));
}

/* `chat_template` is a string, or a list of named ones. */
static bool read_setting(const char *path, char **source, zf_error *error) {
    json_t *settings = zf_json_read_object(path, error);
    const json_t *found = json_object_get(settings, "chat_template"), *list = found;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(list, i), "name"));
        if (i == 0 || (name && strcmp(name, "default") == 0))
            found = json_object_get(json_array_get(list, i), "template");
    }
    *source = json_string_length(found) > 0 ? zf_copy_text(json_string_value(found)) : NULL;
    json_decref(settings);
    return settings != NULL;
}

/* Sets `source` and `file`, if the folder has a template. The first file wins, as in transformers.
 */
static bool find_source(const char *folder, char **source, const char **file, zf_error *error) {
    static const char *const FILES[] = {"chat_template.jinja", "tokenizer_config.json",
                                        "chat_template.json"};
    bool read = true;
    for (int64_t i = 0; folder && i < ZF_COUNT(FILES) && read && !*source; i++) {
        char *path = zf_path_absolute(folder, *file = FILES[i]);
        zf_bytes text = {0};
        if (zf_path_exists(path))
            read = i == 0 ? zf_file_read_text(path, ZF_LARGEST_SMALL_FILE, &text, error)
                          : read_setting(path, &text.data, error);
        *source = text.data;
        free(path);
    }
    return read;
}

static json_t *fixed_variables(const zf_tokenizer *tokenizer) {
    static const char *const TOKENS[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    json_t *variables = json_pack("{s:b, s:n}", "add_generation_prompt", false, "documents");
    for (int64_t i = 0; i < ZF_COUNT(TOKENS); i++) {
        const char *token = zf_tokenizer_special(tokenizer, TOKENS[i]);
        if (token && *token)
            json_object_set_new(variables, TOKENS[i], json_string(token));
    }
    return variables;
}

static bool open_named(zf_template *template, const char *name, zf_error *error) {
    for (int64_t i = 0; i < ZF_COUNT(FAMILIES); i++)
        if (strcmp(FAMILIES[i].name, name) == 0)
            template->family = &FAMILIES[i];
    if (!template->family)
        return zf_fail(error, ZF_BAD_INPUT, "there is no template \"%s\"; " ZF_NAME_A_TEMPLATE,
                       name);
    if (!zf_template_stop(template))
        json_object_set_new(template->variables, "eos_token", json_string("</s>"));
    template->source = zf_copy_text(template->family->source);
    template->title = zf_format("the %s template", template->family->title);
    template->program = zf_jinja_parse(template->source, error);
    return template->program != NULL;
}

static bool open_own(zf_template *template, const char *folder, zf_error *error) {
    const char *file = NULL;
    if (!find_source(folder, &template->source, &file, error))
        return false;
    if (!template->source)
        return true;
    zf_error fault;
    template->program = zf_jinja_parse(template->source, &fault);
    if (!template->program || !recognize(template, &fault))
        return zf_fail(error, ZF_BAD_INPUT, "the chat template in %s/%s: %s; " ZF_NAME_A_TEMPLATE,
                       folder, file, fault.message);
    template->title = zf_format("the model's own %s template", template->family->title);
    return true;
}

/* The time of day is left at 0, so that the date alone gives the same text again. */
static bool set_day(zf_template *template, const char *date, zf_error *error) {
    struct tm now;
    strftime(template->date, sizeof template->date, "%F", localtime_r(&(time_t){time(NULL)}, &now));
    if (!strptime(date ? date : template->date, "%F", &template->day))
        return zf_fail(error, ZF_BAD_INPUT, "expected a date such as 2026-01-31, found \"%s\"",
                       date);
    strftime(template->date, sizeof template->date, "%F", &template->day);
    return true;
}

bool zf_template_open(const char *name, const char *folder, const char *date,
                      const zf_tokenizer *tokenizer, zf_template **opened, zf_error *error) {
    *opened = NULL;
    if (name && strcmp(name, "plain") == 0)
        return true;
    zf_template *template = ZF_NEW(zf_template, 1);
    template->variables = fixed_variables(tokenizer);
    bool is_sound = set_day(template, date, error) &&
                    (name ? open_named(template, name, error) : open_own(template, folder, error));
    if (is_sound && template->program)
        *opened = template;
    else
        zf_template_free(template);
    return is_sound;
}

void zf_chat_free(zf_chat *chat) {
    free(chat->text);
    free(chat->answers.items);
}

void zf_template_free(zf_template *template) {
    if (!template)
        return;
    zf_jinja_free(template->program);
    json_decref(template->variables);
    free(template->source);
    free(template->title);
    free(template);
}
