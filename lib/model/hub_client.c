#include "model/hub_client.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

#define RANGE_HEADER "content-range:"

enum { MOST_REDIRECTS = 10, CONNECT_SECONDS = 15, SILENT_SECONDS = 300 };
enum { OK = 200, PARTIAL = 206, UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404 };

struct zf_hub_client {
    const zf_hub_environment *environment;
    zf_console *console;
    CURL *curl; /* made for the first request, and kept for its connections */
};

/* One request and the redirects that follow it. */
typedef struct {
    zf_hub_client *client;
    zf_hub_file file;
    zf_hub_answer answer;
    bool linked;  /* the hub has described a large file that another server holds */
    FILE *stream; /* NULL when only asking */
    int64_t size, stored_bytes;
    int64_t range_start, range_total; /* as a partial answer states them */
    bool started, is_other_file;
    int write_errno;
} exchange;

zf_hub_client *zf_hub_client_new(const zf_hub_environment *environment, zf_console *console) {
    zf_hub_client *client = ZF_NEW(zf_hub_client, 1);
    *client = (zf_hub_client){.environment = environment, .console = console};
    return client;
}

void zf_hub_client_free(zf_hub_client *client) {
    if (client->curl) {
        curl_easy_cleanup(client->curl);
        curl_global_cleanup();
    }
    free(client);
}

/* Copies the value of header `name`, less an ETag's marks, if it is one word. */
static bool take_header(const char *line, const char *name, char word[static 128]) {
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return false;
    const char *value = line + length + 1 + strspn(line + length + 1, " \t");
    value += zf_starts_with(value, "W/") ? 2 : 0;
    value += *value == '"';
    char found[128], end;
    if (sscanf(value, "%127[-0-9A-Za-z]%c", found, &end) != 2 || !strchr("\"\r\n ", end))
        return false;
    memcpy(word, found, sizeof found);
    return true;
}

static size_t on_header(char *data, size_t one, size_t count, void *context) {
    exchange *self = context;
    zf_hub_answer *answer = &self->answer;
    char *line = zf_format("%.*s", (int)(one * count), data), size[128];
    if (!*answer->commit)
        take_header(line, "x-repo-commit", answer->commit);
    take_header(line, "x-error-code", answer->error_code);
    if (take_header(line, "x-linked-etag", answer->etag))
        self->linked = true;
    if (!self->linked)
        take_header(line, "etag", answer->etag);
    if (take_header(line, "x-linked-size", size))
        answer->size = strtoll(size, NULL, 10);
    if (strncasecmp(line, RANGE_HEADER, strlen(RANGE_HEADER)) == 0 && strchr(line, '/')) {
        self->range_start = strtoll(line + strcspn(line, "0123456789"), NULL, 10);
        self->range_total = strtoll(strchr(line, '/') + 1, NULL, 10);
    }
    free(line);
    return count;
}

static int64_t stated_length(const zf_hub_client *client) {
    curl_off_t length = -1;
    curl_easy_getinfo(client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return length;
}

/* A proxy may answer with a page of its own, and with 200. A range's total may be "*". */
static bool is_other_file(const exchange *self, long status) {
    if (status == OK)
        return stated_length(self->client) >= 0 && stated_length(self->client) != self->size;
    return self->range_start != self->stored_bytes ||
           (self->range_total > 0 && self->range_total != self->size);
}

static size_t on_body(char *data, size_t one, size_t count, void *context) {
    exchange *self = context;
    long status = 0;
    curl_easy_getinfo(self->client->curl, CURLINFO_RESPONSE_CODE, &status);
    if (!self->stream || (status != OK && status != PARTIAL))
        return count;
    self->is_other_file = !self->started && is_other_file(self, status);
    if (self->is_other_file)
        return 0;
    /* A server may ignore the range and send everything. */
    bool restart = !self->started && status == OK;
    self->started = true;
    self->stored_bytes = (restart ? 0 : self->stored_bytes) + (int64_t)count;
    if (self->stored_bytes > self->size)
        return 0;
    if ((restart && ftruncate(fileno(self->stream), 0) != 0) ||
        fwrite(data, one, count, self->stream) != count) {
        self->write_errno = errno;
        return 0;
    }
    zf_console_progress(self->client->console, (double)self->stored_bytes / (double)self->size,
                        "%s  %s of %s", self->file.name, zf_show_bytes(self->stored_bytes).text,
                        zf_show_bytes(self->size).text);
    return count;
}

static void configure(exchange *self) {
    zf_hub_client *client = self->client;
    if (!client->curl && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
        client->curl = curl_easy_init();
    CURL *curl = client->curl;
    ZF_REQUIRE(curl);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "zf");
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!self->stream);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    if (client->environment->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->environment->certificates);
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", self->stored_bytes);
    if (self->stored_bytes > 0)
        curl_easy_setopt(curl, CURLOPT_RANGE, range);
}

/* The length of an HTTP URL's "scheme://host:port", or 0 for any other URL. */
static size_t origin_length(const char *url) {
    if (!zf_starts_with(url, "https://") && !zf_starts_with(url, "http://"))
        return 0;
    const char *host = strchr(url, ':') + strlen("://");
    return (size_t)(host - url) + strcspn(host, "/");
}

static CURLcode visit(exchange *self, const char *url) {
    const zf_hub_environment *environment = self->client->environment;
    CURL *curl = self->client->curl;
    size_t origin = origin_length(url);
    if (origin == 0)
        return CURLE_UNSUPPORTED_PROTOCOL;
    struct curl_slist *headers = NULL;
    if (environment->token && origin == origin_length(environment->endpoint) &&
        strncmp(url, environment->endpoint, origin) == 0) {
        char *header = zf_format("Authorization: Bearer %s", environment->token);
        headers = curl_slist_append(NULL, header);
        free(header);
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &self->answer.status);
    curl_slist_free_all(headers);
    return code;
}

/* Where the last response points, if that is still of interest. The caller frees it. */
static char *next_url(exchange *self) {
    const char *target = NULL;
    curl_easy_getinfo(self->client->curl, CURLINFO_REDIRECT_URL, &target);
    /* A link signed for downloading may refuse any other request. */
    if (target && !self->stream && self->linked && self->answer.size >= 0) {
        self->answer.status = OK;
        return NULL;
    }
    return zf_copy_text(target);
}

static CURLcode perform(exchange *self) {
    configure(self);
    char *name = curl_easy_escape(self->client->curl, self->file.name, 0);
    char *url = zf_format("%s/%s/resolve/%s/%s", self->client->environment->endpoint,
                          self->file.model, self->file.revision, name);
    curl_free(name);
    CURLcode code = CURLE_OK;
    for (int hop = 0; url; hop++) {
        code = hop <= MOST_REDIRECTS ? visit(self, url) : CURLE_TOO_MANY_REDIRECTS;
        free(url);
        url = code == CURLE_OK ? next_url(self) : NULL;
    }
    return code;
}

bool zf_hub_ask(zf_hub_client *client, zf_hub_file file, zf_hub_answer *answer, zf_error *error) {
    exchange self = {.client = client, .file = file, .answer = {.size = -1}};
    CURLcode code = perform(&self);
    if (code != CURLE_OK)
        return zf_fail(
            error, ZF_FAILED, "cannot reach %s for %s of %s: %s; check the network and HF_ENDPOINT",
            client->environment->shown_endpoint, file.name, file.model, curl_easy_strerror(code));
    *answer = self.answer;
    if (answer->size < 0)
        answer->size = stated_length(client);
    return true;
}

static const char *advice_for(long status, bool has_token) {
    switch (status) {
    case UNAUTHORIZED:
        return has_token ? "check the name, and that the token (HF_TOKEN) is valid"
                         : "check the name; a private or gated model needs HF_TOKEN";
    case FORBIDDEN:
        return "check the name; for a gated model, accept its terms on its page and set HF_TOKEN";
    case NOT_FOUND:
        return "there is no such model or file; check the name";
    default:
        return "try again later";
    }
}

bool zf_hub_explain(const zf_hub_client *client, zf_hub_file file, const zf_hub_answer *answer,
                    zf_error *error) {
    long status = answer->status;
    bool our_fault = status == UNAUTHORIZED || status == FORBIDDEN || status == NOT_FOUND;
    return zf_fail(error, our_fault ? ZF_BAD_INPUT : ZF_FAILED, "%s answers %ld for %s of %s: %s",
                   client->environment->shown_endpoint, status, file.name, file.model,
                   advice_for(status, client->environment->token != NULL));
}

static bool check_download(const exchange *self, CURLcode code, const char *path, zf_error *error) {
    long status = self->answer.status;
    if (self->write_errno)
        return zf_fail(error, ZF_FAILED, "%s: cannot write: %s", path, strerror(self->write_errno));
    if (status >= 400)
        return zf_hub_explain(self->client, self->file, &self->answer, error);
    /* What ends in good order, but too soon, need not be the file's beginning. */
    bool is_short = code == CURLE_OK && status == OK && self->stored_bytes < self->size;
    bool is_spoilt = (self->started && is_short) || self->stored_bytes > self->size;
    if (is_spoilt || (self->is_other_file && status == PARTIAL)) /* then ask for no range again */
        unlink(path);
    if (is_spoilt || self->is_other_file)
        return zf_fail(error, ZF_FAILED,
                       "what came for %s of %s is not the %" PRId64
                       " bytes that the hub announced; "
                       "try again, and check any proxy",
                       self->file.name, self->file.model, self->size);
    if (self->stored_bytes == self->size && (self->size > 0 || code == CURLE_OK))
        return true;
    return zf_fail(error, ZF_FAILED,
                   "the download of %s of %s was cut off after %" PRId64 " of %" PRId64
                   " bytes (%s); run the command again to continue it",
                   self->file.name, self->file.model, self->stored_bytes, self->size,
                   code == CURLE_OK ? "the server sent no more" : curl_easy_strerror(code));
}

bool zf_hub_download(zf_hub_client *client, zf_hub_file file, int64_t size, const char *path,
                     zf_error *error) {
    exchange self = {.client = client, .file = file, .stream = fopen(path, "abe"), .size = size};
    if (!self.stream)
        return zf_fail(error, ZF_FAILED, "%s: cannot create: %s", path, strerror(errno));
    struct stat status;
    self.stored_bytes = fstat(fileno(self.stream), &status) == 0 ? status.st_size : 0;
    CURLcode code = self.stored_bytes < size || size == 0 ? perform(&self) : CURLE_OK;
    zf_console_clear(client->console);
    if (fflush(self.stream) != 0 || fsync(fileno(self.stream)) != 0)
        self.write_errno = errno;
    fclose(self.stream);
    return check_download(&self, code, path, error);
}
