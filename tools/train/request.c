#include "request.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hjson.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "dist/group.h"
#include "dist/launcher.h"
#include "job/keys.h"
#include "job/plan_pipe.h"
#include "train/cross_check.h"

enum { PATIENCE_MILLISECONDS = 3000 };

/* An option that is spelt like a job key, but for its dashes, sets that key. */
static void add_namesakes(const zf_arguments *arguments, json_t *flags) {
    ZF_FOR_EACH_MEMBER (name, value, arguments->options) {
        char *key = zf_copy_text(name);
        for (char *dash = key; (dash = strchr(dash, '-'));)
            *dash = '_';
        if (zf_job_key_named(key) && strcmp(key, "config") != 0)
            json_object_set(flags, key, value);
        free(key);
    }
}

static json_t *listed_tokens(const zf_arguments *arguments) {
    const json_t *given = json_object_get(arguments->options, "add-tokens");
    json_t *tokens = json_array();
    ZF_FOR_EACH_TEXT (name, given) {
        json_t *words = zf_split_words(name);
        json_array_extend(tokens, words);
        json_decref(words);
    }
    return tokens;
}

static bool add_columns(const zf_arguments *arguments, json_t *flags, zf_error *error) {
    const json_t *given = json_object_get(arguments->options, "column");
    json_t *columns = json_object();
    json_object_set_new(flags, "columns", columns);
    ZF_FOR_EACH_TEXT (text, given) {
        const char *sign = strchr(text, '=');
        if (!sign || json_object_getn(columns, text, (size_t)(sign - text)))
            return zf_refuse(error,
                             "--column: expected ROLE=NAME, such as text=review or label=2, with "
                             "each role once; found \"%s\"",
                             text);
        json_object_setn_new(columns, text, (size_t)(sign - text), json_string(sign + 1));
    }
    return true;
}

bool zf_read_job_flags(const zf_arguments *arguments, json_t *flags, zf_error *error) {
    add_namesakes(arguments, flags);
    if (zf_option_given(arguments, "no-shuffle"))
        json_object_set_new(flags, "shuffle", json_false());
    if (zf_option_given(arguments, "add-tokens"))
        json_object_set_new(flags, "add_tokens", listed_tokens(arguments));
    return (!zf_option_given(arguments, "column") || add_columns(arguments, flags, error)) &&
           zf_job_set_flags(flags, json_object_get(arguments->options, "set"), error);
}

uint64_t zf_jitter_seed(void) {
    return strtoull(zf_getenv("ZF_JITTER", "0"), NULL, 10);
}

bool zf_train_request_start(zf_train_request *asked, const zf_arguments *arguments,
                            zf_error *error) {
    *asked = (zf_train_request){.arguments = arguments,
                                .job_path = zf_string_in(arguments->operands, 0),
                                .flags = json_object(),
                                .is_launched = zf_launched_ranks() > 0};
    return zf_read_job_flags(arguments, asked->flags, error);
}

void zf_train_request_free(zf_train_request *asked) {
    json_decref(asked->flags);
    zf_job_free(&asked->job);
    json_decref(asked->plan);
}

int64_t zf_asked_gpus(const zf_train_request *asked) {
    return zf_integer_at(asked->flags, "gpus");
}

/* A terminal and /dev/null are both character devices. */
static bool stdin_may_hold_a_plan(void) {
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && !S_ISCHR(status.st_mode);
}

static bool await_plan(zf_console *console, zf_error *error) {
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, PATIENCE_MILLISECONDS) == 0)
        zf_console_note(console,
                        "waiting for a plan on standard input, since nothing names a model");
    return ungetc(getchar(), stdin) != EOF ||
           zf_refuse(
               error,
               "no plan on standard input; if none was meant, name a job file or give --model "
               "M --data F");
}

/* Leaves `asked->plan` NULL if the job is to come from elsewhere. */
static bool read_plan(zf_train_request *asked, const json_t *config, zf_console *console,
                      zf_error *error) {
    const char *path = zf_option_text(asked->arguments, "plan");
    bool has_model =
        asked->job_path || json_object_get(asked->flags, "model") || zf_config_names_model(config);
    if (!path && has_model) {
        /* A launcher gives its ranks a new pipe, whatever its own input is. */
        zf_plan_presence presence = zf_plan_pipe_look(!asked->is_launched);
        asked->may_get_plan = presence == ZF_PLAN_UNKNOWN;
        if (presence != ZF_PLAN_COMING)
            return true;
    } else if (!path) {
        if (!stdin_may_hold_a_plan())
            return true;
        if (!await_plan(console, error))
            return false;
    }
    asked->plan = zf_document_read(path ? path : "-", "plan", error);
    return asked->plan &&
           (!asked->job_path ||
            zf_refuse(error,
                      "the plan (%s) holds a job, and %s is a second; drop one. Options and --set "
                      "change a plan's job",
                      zf_path_shown(path ? path : "-"), asked->job_path));
}

static bool trace_plan(zf_job_sources sources, zf_train_request *asked, zf_error *error) {
    const json_t *choice = json_object_get(asked->plan, "plan");
    zf_job unplanned;
    sources.strategy = NULL;
    sources.infers_ranks = true; /* or a config for several GPUs would contradict itself */
    if (!zf_job_resolve(&sources, NULL, &unplanned, error))
        return false;
    const char *card = zf_string_at(choice, "gpu");
    asked->origin =
        (zf_plan_origin){zf_flag_at(choice, "mixed") ? NULL : card, unplanned.open,
                         unplanned.strategy.offload_activations, unplanned.zenflow.topk_ratio};
    zf_job_free(&unplanned);
    return true;
}

/* Standard input reaches only the first rank. */
static bool read_documents(zf_train_request *asked, zf_group *group, json_t **config,
                           zf_console *console, zf_error *error) {
    const char *path = zf_option_text(asked->arguments, "config");
    bool reads = zf_group_rank(group) == 0;
    *config = reads && path ? zf_hjson_read(path, error) : NULL;
    bool is_well = !reads || ((*config || !path) && read_plan(asked, *config, console, error));
    if (!zf_group_agree(group, is_well, error))
        return false;
    *config = zf_group_broadcast_json(group, *config);
    asked->plan = zf_group_broadcast_json(group, asked->plan);
    return true;
}

static bool count_launched(zf_train_request *asked, const zf_group *group, zf_error *error) {
    int64_t wanted = zf_asked_gpus(asked);
    zf_set_integer(asked->flags, "gpus", zf_group_ranks(group));
    return !wanted || wanted == zf_group_ranks(group) ||
           zf_refuse(error, "--gpus is %d, but the launcher started %d ranks; drop the option",
                     (int)wanted, zf_group_ranks(group));
}

static bool read_request(zf_train_request *asked, zf_group *group, zf_console *console,
                         zf_error *error) {
    json_t *config;
    bool read = read_documents(asked, group, &config, console, error) &&
                (!group || count_launched(asked, group, error));
    zf_job_sources sources = {
        .job_path = asked->job_path,
        .job = json_object_get(asked->plan, "job"),
        .strategy = json_object_get(json_object_get(asked->plan, "plan"), "strategy"),
        .config_path = zf_option_text(asked->arguments, "config"),
        .config = config,
        .flags = asked->flags,
    };
    bool resolved = read && zf_job_resolve(&sources, console, &asked->job, error) &&
                    (!asked->plan || trace_plan(sources, asked, error));
    json_decref(config);
    return resolved;
}

/* Only the first rank opens these, so another's would be passed over without a word. */
static bool check_same_files(const zf_arguments *arguments, zf_group *group, zf_error *error) {
    json_t *names =
        json_pack("{s:O*, s:O*, s:O*}", "--config", json_object_get(arguments->options, "config"),
                  "--plan", json_object_get(arguments->options, "plan"), "--output",
                  json_object_get(arguments->options, "output"));
    bool are_same = zf_check_same_keys(group, names, error);
    json_decref(names);
    return are_same;
}

bool zf_train_request_resolve(zf_train_request *asked, zf_group *group, zf_console *console,
                              zf_error *error) {
    return check_same_files(asked->arguments, group, error) &&
           zf_group_agree(group, read_request(asked, group, console, error), error);
}
