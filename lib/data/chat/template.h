/* The chat template of a job: the model's own, one of zf's, or one in a file. */
#ifndef ZF_DATA_CHAT_TEMPLATE_H
#define ZF_DATA_CHAT_TEMPLATE_H

#include "data/chat/style.h"
#include "model/folder.h"

#define ZF_NAME_A_TEMPLATE                                                                         \
    "name one with --template chatml, llama2, llama3, mistral, plain or FILE.jinja"

#define ZF_STOP_IS_NO_TOKEN                                                                        \
    "answers end with %s, which is no token of this model, so generation cannot stop at it; "      \
    "list it in add_tokens"

typedef struct zf_template zf_template;

/* The job's "template": a name, an absolute path, or NULL. */
const char *zf_template_name(const json_t *keys);

/* Opens the template of that name, or for NULL the one in `folder`, which may be NULL. Leaves
 * `*opened` NULL for "plain", and if the folder has none. `date` is the day that it takes for
 * today, as "2026-01-31"; NULL is today. `end_of_text` is an id, or -1. */
bool zf_template_open(const char *name, const char *folder, const char *date,
                      zf_tokenizer *tokenizer, int32_t end_of_text, zf_template **opened,
                      zf_error *error);

/* For a message: "the model's own template". */
const char *zf_template_title(const zf_template *template);

/* That day, or NULL if the template has no use for it. */
const char *zf_template_date(const zf_template *template);

const char *zf_template_source(const zf_template *template);

bool zf_template_takes_calls(const zf_template *template);

/* The style for a chat. A model may have a second template, "tool_use", for those with tools. */
const zf_chat_style *zf_template_style(const zf_template *template, bool has_calls, bool has_tools,
                                       zf_error *error);

void zf_template_free(zf_template *template);

#define ZF_OLD_TEMPLATE_FILE "chat_template.json"
#define ZF_NAMED_TEMPLATE_FILE ZF_TEMPLATES_FOLDER "/%s.jinja"

typedef struct {
    const char *name, *title;
    const char *stop;   /* that its family ends an answer with */
    bool prefers_eos;   /* whose stop is the model's eos_token, if there is one */
    const char *source; /* which ends an answer with the variable `stop` */
} zf_builtin_template;

/* NULL for any other name, or for none. */
const zf_builtin_template *zf_builtin_template_named(const char *name);

/* A whole template, in which the variable `stop` is set. The caller frees it. */
char *zf_source_with_stop(const char *source, const char *stop);

/* A new object of the templates that a "chat_template" setting holds, by name. */
json_t *zf_templates_in_setting(json_t *setting);

#endif
