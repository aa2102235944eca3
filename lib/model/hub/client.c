#include "model/hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

enum { FAIL_FAST_SECONDS = 3, MOST_PAGES = 10000 };
enum { MOST_REDIRECTS = 10, CONNECT_SECONDS = 15, SILENT_SECONDS = 300 };
enum { PARTIAL_CONTENT = 206, UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404 };
enum { REQUEST_TIMEOUT = 408, BAD_RANGE = 416, TOO_MANY_REQUESTS = 429, NOT_IMPLEMENTED = 501 };

/* Waits double from half a second. In all they come to what huggingface_hub allows. */
enum { MOST_RETRIES = 6, LONGEST_BACKOFF_SECONDS = 8, LONGEST_RETRY_AFTER_SECONDS = 3600 };

struct zf_hub_client {
    const zf_hub_environment *environment;
    zf_console *console;
    CURL *curl;        /* made for the first request, and kept for its connections */
    bool has_answered; /* any request so far */
    bool fails_fast;
};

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

void zf_hub_client_fail_fast(zf_hub_client *client) {
    client->fails_fast = true;
}

/* One HTTP request and the redirects that follow it. The token goes to the endpoint's own scheme,
 * host and port, and never where else a redirect leads. */

/* How a request ended, whatever the status of its answer. */
typedef enum {
    HTTP_COMPLETE,
    HTTP_ABORTED,     /* the receiver would take no more */
    HTTP_UNREACHABLE, /* no server was found, or it stayed silent */
    HTTP_TRANSIENT,   /* the connection failed in another way that may pass */
    HTTP_FATAL,       /* a bad URL or certificate: another try would end alike */
} http_ending;

typedef struct {
    http_ending ending;
    const char *ending_text; /* for messages */
    zf_hub_metadata metadata;
    int64_t body_bytes;               /* as the headers announce them, or -1 */
    int64_t range_start, range_total; /* as a partial answer states them */
    int64_t retry_after_seconds;      /* the wait that the server asks for, or -1 */
    char next_page[2048];             /* a URL, or empty */
} http_response;

typedef struct {
    const char *url;
    /* Gets each piece of a successful answer's body, and says whether to go on. With NULL, only the
     * headers are asked for. */
    bool (*receive)(void *context, const http_response *response, const char *data, size_t size);
    void *context;
    int64_t first_byte;
    long timeout_seconds; /* 0 for none */
} http_request;

typedef struct {
    zf_hub_client *client;
    http_request request;
    http_response response;
} exchange;

/* The value in `line` if that is the header `name`, and otherwise NULL. */
static const char *header_value(const char *line, const char *name) {
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

/* Copies the value of header `name`, less an ETag's marks, if it is one word. */
static bool take_header(const char *line, const char *name, char word[static 128]) {
    const char *value = header_value(line, name);
    if (!value)
        return false;
    value += zf_starts_with(value, "W/") ? 2 : 0;
    value += *value == '"';
    char found[128], end;
    if (sscanf(value, "%127[-0-9A-Za-z]%c", found, &end) != 2 || !strchr("\"\r\n ", end))
        return false;
    memcpy(word, found, sizeof found);
    return true;
}

/* Retry-After gives seconds or a date. The hub's own RateLimit reads "api";r=LEFT;t=SECONDS. */
static void take_wait(http_response *self, const char *line) {
    const char *after = header_value(line, "retry-after"), *limit = header_value(line, "ratelimit");
    time_t date = after ? curl_getdate(after, NULL) : -1;
    if (after && after[strspn(after, "0123456789")] == '\r')
        self->retry_after_seconds = strtoll(after, NULL, 10);
    else if (date >= 0)
        self->retry_after_seconds = zf_max(0, date - time(NULL));
    else if (limit && (limit = strstr(limit, ";r=0;t=")))
        self->retry_after_seconds = strtoll(limit + strlen(";r=0;t="), NULL, 10);
}

static void take_next_page(http_response *self, const char *line) {
    const char *links = header_value(line, "link");
    const char *mark = links ? strstr(links, "rel=\"next\"") : NULL;
    const char *link = mark ? memrchr(links, '<', (size_t)(mark - links)) : NULL;
    if (link)
        sscanf(link, "<%2047[^>]", self->next_page);
}

static size_t on_header(char *data, size_t one, size_t count, void *context) {
    http_response *self = context;
    zf_hub_metadata *metadata = &self->metadata;
    char *line = zf_format("%.*s", (int)(one * count), data), size[128];
    if (!*metadata->commit)
        take_header(line, "x-repo-commit", metadata->commit);
    take_header(line, "x-error-code", metadata->error_code);
    if (take_header(line, "x-linked-etag", metadata->etag))
        metadata->is_linked = true;
    if (!metadata->is_linked)
        take_header(line, "etag", metadata->etag);
    if (take_header(line, "x-linked-size", size))
        metadata->size = strtoll(size, NULL, 10);
    if (header_value(line, "content-range") && strchr(line, '/')) {
        self->range_start = strtoll(line + strcspn(line, "0123456789"), NULL, 10);
        self->range_total = strtoll(strchr(line, '/') + 1, NULL, 10);
    }
    take_wait(self, line);
    take_next_page(self, line);
    free(line);
    return count;
}

static int64_t stated_length(const zf_hub_client *client) {
    curl_off_t length = -1;
    curl_easy_getinfo(client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return length;
}

static size_t on_body(char *data, size_t one, size_t count, void *context) {
    exchange *self = context;
    const http_request *request = &self->request;
    long *status = &self->response.metadata.status;
    curl_easy_getinfo(self->client->curl, CURLINFO_RESPONSE_CODE, status);
    if (!request->receive || (*status != ZF_HTTP_OK && *status != PARTIAL_CONTENT))
        return count;
    self->response.body_bytes = stated_length(self->client);
    return request->receive(request->context, &self->response, data, one * count) ? count : 0;
}

static void configure(exchange *self) {
    zf_hub_client *client = self->client;
    if (!client->curl && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
        client->curl = curl_easy_init();
    CURL *curl = client->curl;
    ZF_REQUIRE(curl);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "zf");
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!self->request.receive);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, self->request.timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &self->response);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    if (client->environment->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->environment->certificates);
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", self->request.first_byte);
    if (self->request.first_byte > 0)
        curl_easy_setopt(curl, CURLOPT_RANGE, range);
}

/* The length of an HTTP URL's "scheme://host:port", or 0 for any other URL. */
static size_t origin_length(const char *url) {
    if (!zf_starts_with(url, "https://") && !zf_starts_with(url, "http://"))
        return 0;
    const char *host = strchr(url, ':') + strlen("://");
    return (size_t)(host - url) + strcspn(host, "/");
}

static bool is_of_endpoint(const zf_hub_client *client, const char *url) {
    size_t origin = origin_length(url);
    const char *endpoint = client->environment->endpoint;
    return origin == origin_length(endpoint) && strncmp(url, endpoint, origin) == 0;
}

static CURLcode visit(exchange *self, const char *url) {
    zf_hub_client *client = self->client;
    if (origin_length(url) == 0)
        return CURLE_UNSUPPORTED_PROTOCOL;
    struct curl_slist *headers = NULL;
    if (client->environment->token && is_of_endpoint(client, url)) {
        char *header = zf_format("Authorization: Bearer %s", client->environment->token);
        headers = curl_slist_append(NULL, header);
        free(header);
    }
    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);
    CURLcode code = curl_easy_perform(client->curl);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &self->response.metadata.status);
    curl_slist_free_all(headers);
    client->has_answered |= self->response.metadata.status > 0;
    return code;
}

/* Where the last response points, if that is still of interest. The caller frees it. */
static char *next_url(exchange *self) {
    const char *target = NULL;
    curl_easy_getinfo(self->client->curl, CURLINFO_REDIRECT_URL, &target);
    zf_hub_metadata *metadata = &self->response.metadata;
    /* A link signed for downloading may refuse any other request. */
    if (target && !self->request.receive && metadata->is_linked &&
        (metadata->size >= 0 || !is_of_endpoint(self->client, target))) {
        metadata->status = ZF_HTTP_OK;
        return NULL;
    }
    if (!target && metadata->size < 0)
        metadata->size = stated_length(self->client);
    return zf_copy_text(target);
}

static http_ending ending_of(CURLcode code) {
    switch (code) {
    case CURLE_OK:
        return HTTP_COMPLETE;
    case CURLE_WRITE_ERROR:
        return HTTP_ABORTED;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
        return HTTP_UNREACHABLE;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return HTTP_FATAL;
    default:
        return HTTP_TRANSIENT;
    }
}

static http_response send_request(zf_hub_client *client, http_request request) {
    exchange self = {
        client, request, {.metadata.size = -1, .body_bytes = -1, .retry_after_seconds = -1}};
    configure(&self);
    CURLcode code = CURLE_OK;
    char *url = zf_copy_text(request.url);
    for (int hop = 0; url; hop++) {
        code = hop <= MOST_REDIRECTS ? visit(&self, url) : CURLE_TOO_MANY_REDIRECTS;
        free(url);
        url = code == CURLE_OK ? next_url(&self) : NULL;
    }
    self.response.ending = ending_of(code);
    self.response.ending_text = curl_easy_strerror(code);
    return self.response;
}

/* The hub's requests, with their retries. */

/* Percent-encodes all but letters, digits and `kept`. */
static char *escaped(const char *text, const char *kept) {
    char *result = ZF_NEW(char, 3 * (int64_t)strlen(text) + 1), *end = result;
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        end += snprintf(
            end, 4, byte < 128 && (isalnum(byte) || strchr(kept, byte)) ? "%c" : "%%%02X", byte);
    }
    return result;
}

static char *file_url(const zf_hub_client *client, zf_hub_file file) {
    char *revision = escaped(file.revision, "-._~"), *name = escaped(file.name, "-._~/");
    char *url = zf_format("%s/%s/resolve/%s/%s", client->environment->endpoint, file.repository,
                          revision, name);
    free(revision);
    free(name);
    return url;
}

static char *listing_url(const zf_hub_client *client, zf_hub_file file) {
    char *revision = escaped(file.revision, "-._~");
    char *url = zf_format("%s/api/%s%s/tree/%s?recursive=true", client->environment->endpoint,
                          file.is_dataset ? "" : "models/", file.repository, revision);
    free(revision);
    return url;
}

/* How often it is worth trying again after this failure. */
static int retries_for(const zf_hub_client *client, const http_response *response) {
    long status = response->metadata.status;
    if (response->retry_after_seconds > LONGEST_RETRY_AFTER_SECONDS)
        return 0;
    if (status >= 400) {
        bool is_transient = status == REQUEST_TIMEOUT || status == BAD_RANGE ||
                            status == TOO_MANY_REQUESTS ||
                            (status >= 500 && status != NOT_IMPLEMENTED);
        return is_transient ? MOST_RETRIES : 0;
    }
    /* A machine with no network should not be kept waiting. */
    if (response->ending == HTTP_UNREACHABLE && !client->has_answered)
        return 1;
    return response->ending == HTTP_FATAL ? 0 : MOST_RETRIES;
}

/* Says whether to try again after `retries` earlier retries, and if so waits. */
static bool wait_to_retry(const zf_hub_client *client, zf_hub_file file,
                          const http_response *response, int retries) {
    if (retries >= retries_for(client, response))
        return false;
    long status = response->metadata.status;
    double seconds = status >= 400 && response->retry_after_seconds >= 0
                         ? (double)response->retry_after_seconds
                         : fmin(ldexp(0.5, retries), LONGEST_BACKOFF_SECONDS);
    bool is_wrong = response->ending == HTTP_COMPLETE || response->ending == HTTP_ABORTED;
    char *cause = status >= 400 ? zf_format("the hub answers %ld", status)
                                : zf_copy_text(is_wrong ? "the answer is not the whole file"
                                                        : response->ending_text);
    if (client->has_answered)
        zf_console_note(client->console, "%s of %s: %s; trying again in %g s", file.name,
                        file.repository, cause, seconds);
    free(cause);
    nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
    return true;
}

static bool is_answered(const http_response *response) {
    return response->ending == HTTP_COMPLETE && response->metadata.status < 400;
}

static bool check_reached(const zf_hub_client *client, zf_hub_file file,
                          const http_response *response, zf_error *error) {
    return response->ending == HTTP_COMPLETE ||
           zf_fail(error, ZF_FAILED,
                   "cannot reach %s for %s of %s: %s; check the network and HF_ENDPOINT",
                   client->environment->shown_endpoint, file.name, file.repository,
                   response->ending_text);
}

bool zf_hub_get_metadata(zf_hub_client *client, zf_hub_file file, zf_hub_metadata *metadata,
                         zf_error *error) {
    char *url = file_url(client, file);
    http_request request = {url, .timeout_seconds = client->fails_fast ? FAIL_FAST_SECONDS : 0};
    http_response response;
    int retries = 0;
    do
        response = send_request(client, request);
    while (!is_answered(&response) && !client->fails_fast &&
           wait_to_retry(client, file, &response, retries++));
    free(url);
    *metadata = response.metadata;
    if (metadata->size <= 0) /* some proxies give the length of their answer to HEAD */
        metadata->size = -1;
    return check_reached(client, file, &response, error);
}

static char *advice_for(const zf_hub_client *client, zf_hub_file file,
                        const zf_hub_metadata *metadata) {
    bool has_token = client->environment->token != NULL;
    if (strcmp(metadata->error_code, "GatedRepo") == 0)
        return zf_format("it is gated; ask for access at %s/%s, and %s",
                         client->environment->shown_endpoint, file.repository,
                         has_token ? "check that the token (HF_TOKEN) is of that account and may "
                                     "read gated repositories"
                                   : "set HF_TOKEN to a token of that account");
    if (strcmp(metadata->error_code, "RevisionNotFound") == 0)
        return zf_format("it has no revision \"%s\"", file.revision);
    const char *kind = file.is_dataset ? "data set" : "model";
    switch (metadata->status) {
    case UNAUTHORIZED:
        return has_token ? zf_copy_text("check the name, and that the token (HF_TOKEN) is valid")
                         : zf_format("check the name; a private or gated %s needs HF_TOKEN", kind);
    case FORBIDDEN:
        return zf_format("check the name; for a gated %s, accept its terms on its page and set "
                         "HF_TOKEN",
                         kind);
    case NOT_FOUND:
        return zf_format("there is no such %s or file; check the name", kind);
    case TOO_MANY_REQUESTS:
        return zf_format("there were too many requests; try again later%s",
                         has_token ? "" : ", or set HF_TOKEN for a higher limit");
    default:
        return zf_copy_text("try again later");
    }
}

bool zf_hub_explain(const zf_hub_client *client, zf_hub_file file, const zf_hub_metadata *metadata,
                    zf_error *error) {
    long status = metadata->status;
    bool is_users_fault = status == UNAUTHORIZED || status == FORBIDDEN || status == NOT_FOUND;
    char *advice = advice_for(client, file, metadata);
    zf_error_set(error, is_users_fault ? ZF_BAD_INPUT : ZF_FAILED,
                 "%s answers %ld for %s of %s: %s", client->environment->shown_endpoint, status,
                 file.name, file.repository, advice);
    free(advice);
    return false;
}

/* One try at bringing the rest of a file. */
typedef struct {
    zf_hub_client *client;
    zf_hub_file file;
    FILE *stream;
    int64_t size; /* or -1 while it is unknown */
    int64_t stored_bytes;
    bool started, is_other_file;
    int write_errno;
} attempt;

/* A proxy may answer with a page of its own, and with 200. A range's total may be "*". */
static bool is_other_file(attempt *self, const http_response *response) {
    bool is_partial = response->metadata.status == PARTIAL_CONTENT;
    int64_t total = !is_partial                 ? response->body_bytes
                    : response->range_total > 0 ? response->range_total
                                                : -1;
    if (self->size < 0)
        self->size = total;
    return (total >= 0 && total != self->size) ||
           (is_partial && response->range_start != self->stored_bytes);
}

static bool is_too_long(const attempt *self) {
    return self->size >= 0 && self->stored_bytes > self->size;
}

static bool start_anew(attempt *self) {
    self->stored_bytes = 0;
    return fseeko(self->stream, 0, SEEK_SET) == 0 && ftruncate(fileno(self->stream), 0) == 0;
}

static bool store(void *context, const http_response *response, const char *data, size_t count) {
    attempt *self = context;
    self->is_other_file = !self->started && is_other_file(self, response);
    if (self->is_other_file)
        return false;
    /* A server may ignore the range and send everything. */
    bool is_ready =
        self->started || response->metadata.status == PARTIAL_CONTENT || start_anew(self);
    self->started = true;
    self->stored_bytes += (int64_t)count;
    if (is_too_long(self))
        return false;
    if (!is_ready || fwrite(data, 1, count, self->stream) != count) {
        self->write_errno = errno;
        return false;
    }
    if (self->size > 0)
        zf_console_progress(self->client->console, (double)self->stored_bytes / (double)self->size,
                            "%s  %s of %s", self->file.name, zf_show_bytes(self->stored_bytes).text,
                            zf_show_bytes(self->size).text);
    return true;
}

/* Whether what is stored is no beginning of the file, or the server cannot continue it. An answer
 * that ends cleanly but is too short was not cut off, so it may be a proxy's own page. */
static bool must_restart(const attempt *self, const http_response *response) {
    long status = response->metadata.status;
    bool is_short = response->ending == HTTP_COMPLETE && status == ZF_HTTP_OK &&
                    self->stored_bytes < self->size;
    return (self->started && is_short) || is_too_long(self) || status == BAD_RANGE ||
           (self->is_other_file && status == PARTIAL_CONTENT);
}

static bool check_download(attempt *self, const http_response *response, const char *path,
                           zf_error *error) {
    long status = response->metadata.status;
    bool restarts = must_restart(self, response), is_complete = response->ending == HTTP_COMPLETE;
    if ((restarts && !start_anew(self)) || fflush(self->stream) != 0)
        self->write_errno = errno;
    if (self->write_errno)
        return zf_fail(error, ZF_FAILED, "%s: cannot write: %s", path, strerror(self->write_errno));
    if (status >= 400)
        return zf_hub_explain(self->client, self->file, &response->metadata, error);
    if (restarts || self->is_other_file)
        return zf_fail(error, ZF_FAILED,
                       "what came for %s of %s is not the %" PRId64
                       " bytes that the hub announced; try again, and check any proxy",
                       self->file.name, self->file.repository, self->size);
    if (self->size < 0 ? is_complete && (status == ZF_HTTP_OK || status == PARTIAL_CONTENT)
                       : self->stored_bytes == self->size)
        return true;
    return zf_fail(error, ZF_FAILED,
                   "the download of %s of %s was cut off after %" PRId64
                   " bytes (%s); run the command again to continue it",
                   self->file.name, self->file.repository, self->stored_bytes,
                   is_complete ? "the server sent no more" : response->ending_text);
}

/* An attempt that gets further than any before it is continued at once, and renews the allowance of
 * retries. */
static bool download(zf_hub_client *client, zf_hub_file file, int64_t size, FILE *stream,
                     const char *path, zf_error *error) {
    char *url = file_url(client, file);
    int64_t furthest = ftello(stream);
    bool is_whole, goes_on;
    int retries = 0;
    do {
        attempt self = {client, file, stream, size, .stored_bytes = ftello(stream)};
        http_response response = {HTTP_COMPLETE};
        if (size < 0 || self.stored_bytes < size)
            response = send_request(
                client, (http_request){url, store, &self, .first_byte = self.stored_bytes});
        zf_console_clear(client->console);
        is_whole = check_download(&self, &response, path, error);
        bool got_further = self.stored_bytes > furthest;
        retries = got_further ? 0 : retries;
        furthest = zf_max(furthest, self.stored_bytes);
        goes_on = !is_whole && !self.write_errno &&
                  (got_further || wait_to_retry(client, file, &response, retries++));
    } while (goes_on);
    free(url);
    return is_whole;
}

bool zf_hub_download(zf_hub_client *client, zf_hub_file file, int64_t size, const char *path,
                     zf_error *error) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return zf_fail(error, ZF_FAILED, "%s: cannot create: %m", path);
    FILE *stream = fdopen(descriptor, "wb");
    ZF_REQUIRE(stream && fseeko(stream, 0, SEEK_END) == 0);
    bool is_whole =
        download(client, file, size, stream, path, error) &&
        (fsync(descriptor) == 0 || zf_fail(error, ZF_FAILED, "%s: cannot write: %m", path));
    fclose(stream);
    return is_whole;
}

static bool add_to_page(void *stream, const http_response *response, const char *data,
                        size_t count) {
    (void)response;
    return ftello(stream) < ZF_LARGEST_FILE && fwrite(data, 1, count, stream) == count;
}

/* One page of a listing, as JSON or NULL. */
static json_t *read_page(zf_hub_client *client, const char *url, http_response *response) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    ZF_REQUIRE(stream);
    *response = send_request(client, (http_request){url, add_to_page, .context = stream});
    fclose(stream);
    json_t *page = json_loadb(text, size, 0, NULL);
    free(text);
    return page;
}

/* Replaces `url` with the next page's, or with NULL. */
static bool add_page(zf_hub_client *client, zf_hub_file file, char **url, json_t *paths,
                     zf_error *error) {
    http_response response;
    json_t *page = NULL;
    int retries = 0;
    do {
        json_decref(page);
        page = read_page(client, *url, &response);
    } while (!is_answered(&response) && wait_to_retry(client, file, &response, retries++));
    ZF_FOR_EACH_ITEM (item, page) {
        const char *type, *path;
        if (json_unpack(item, "{s:s, s:s}", "type", &type, "path", &path) == 0 &&
            strcmp(type, "file") == 0)
            zf_add_text(paths, path);
    }
    bool is_list = json_is_array(page);
    json_decref(page);
    free(*url);
    *url = *response.next_page ? zf_copy_text(response.next_page) : NULL;
    return check_reached(client, file, &response, error) &&
           (response.metadata.status == ZF_HTTP_OK ||
            zf_hub_explain(client, file, &response.metadata, error)) &&
           (is_list ||
            zf_fail(error, ZF_FAILED, "%s does not list the files of %s; check HF_ENDPOINT",
                    client->environment->shown_endpoint, file.repository));
}

json_t *zf_hub_get_paths(zf_hub_client *client, zf_hub_file file, zf_error *error) {
    file.name = "the list of files";
    json_t *paths = json_array();
    char *url = listing_url(client, file);
    bool is_well = true;
    for (int pages = 0; is_well && url; pages++)
        is_well = pages < MOST_PAGES ? add_page(client, file, &url, paths, error)
                                     : zf_fail(error, ZF_FAILED, "%s of %s has over %d pages",
                                               file.name, file.repository, MOST_PAGES);
    free(url);
    return zf_json_keep_if(is_well, paths);
}
