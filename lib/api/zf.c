#include "api/zf.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_text.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "predict/fit.h"
#include "predict/report.h"

typedef struct {
    json_t *job;
    const char *fits;
    int64_t host_bytes;
} prediction_request;

static const zf_member prediction_keys[] = {
    {"job", ZF_MEMBER_VALUE, offsetof(prediction_request, job), .is_required = true},
    {"fits", ZF_MEMBER_TEXT, offsetof(prediction_request, fits), .is_required = false},
    {"fits_host", ZF_MEMBER_BYTES, offsetof(prediction_request, host_bytes), .minimum = 1},
};

/* Gives the reply's document, or NULL. */
static json_t *predict(const json_t *request, zf_console *console, zf_error *error) {
    prediction_request asked = {.host_bytes = INT64_MAX};
    if (!zf_members_read_all(request, prediction_keys, ZF_COUNT(prediction_keys), &asked, error))
        return NULL;
    const zf_job_sources sources = {.job_path = json_string_value(asked.job),
                                    .job = json_is_object(asked.job) ? asked.job : NULL,
                                    .job_name = "job",
                                    .any_engine = true,
                                    .infers_ranks = true};
    if (!sources.job && (!sources.job_path || zf_is_one_of(sources.job_path, "-"))) {
        zf_refuse(error, "job: expected an object, a file or a model, found %s",
                  zf_json_show(asked.job).text);
        return NULL;
    }
    zf_job job;
    if (!zf_job_resolve(&sources, console, &job, error))
        return NULL;
    zf_candidates candidates;
    json_t *document =
        zf_answer_fit(asked.fits, asked.host_bytes, console, &job, &candidates, error)
            ? zf_prediction_describe(&job, &candidates)
            : NULL;
    zf_job_free(&job);
    return document;
}

static json_t *read_request(const char *text, zf_error *error) {
    json_error_t syntax;
    json_t *request = zf_json_parse(text ? text : "", text ? (int64_t)strlen(text) : 0,
                                    JSON_REJECT_DUPLICATES, &syntax);
    if (!request)
        zf_refuse(error, "the request, line %d: %s", syntax.line, syntax.text);
    return request;
}

/* A message may quote a path that is not UTF-8, or have been cut inside a character. */
static json_t *string_of(char *message) {
    json_t *string = json_string(message);
    for (char *byte = message; !string && *byte; byte++)
        if ((unsigned char)*byte > 127)
            *byte = '?';
    return string ? string : json_string(message);
}

/* Each line is a note, after the console's "PROGRAM: ". */
static json_t *notes_of(char *lines) {
    json_t *notes = json_array();
    for (char *line; (line = strsep(&lines, "\n")) && *line;)
        json_array_append_new(notes, string_of(line + strspn(line, ": ")));
    return notes;
}

static FILE *open_text(char **text, size_t *size) {
    FILE *stream = open_memstream(text, size);
    ZF_REQUIRE(stream);
    return stream;
}

static json_t *answer_with_notes(const char *text, zf_error *error) {
    char *lines;
    size_t size;
    zf_console console = zf_console_on(open_text(&lines, &size), "");
    json_t *request = read_request(text, error);
    json_t *document = request ? predict(request, &console, error) : NULL;
    json_decref(request);
    if (document) {
        error->status = ZF_OK;
    } else {
        document = zf_document_new("error");
        json_object_set_new(document, "message", string_of(error->message));
    }
    ZF_REQUIRE(fclose(console.stream) == 0);
    json_object_set_new(document, "notes", notes_of(lines));
    free(lines);
    return document;
}

/* The caller's locale may write numbers with a comma. */
int zf_predict(const char *request, char **reply) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), callers = uselocale(plain);
    zf_error error = {.status = ZF_FAILED}, unwritten;
    json_t *document = answer_with_notes(request, &error);
    size_t size;
    FILE *stream = open_text(reply, &size);
    ZF_REQUIRE(zf_json_print(stream, document, false, &unwritten) && fclose(stream) == 0);
    json_decref(document);
    uselocale(callers);
    freelocale(plain);
    return (int)error.status;
}

const char *zf_version(void) {
    return ZF_VERSION;
}
