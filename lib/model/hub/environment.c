#include "model/hub/environment.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

static bool is_on(const char *name) {
    static const char *const words[] = {"1", "on", "yes", "true"};
    for (int64_t i = 0; i < ZF_COUNT(words); i++)
        if (strcasecmp(zf_getenv(name, ""), words[i]) == 0)
            return true;
    return false;
}

/* The path that a variable gives, or else `entry` of `folder`. */
static char *place(const char *given, const char *folder, const char *entry) {
    return given ? zf_path_absolute(NULL, given) : zf_path_absolute(folder, entry);
}

/* A token goes into a header, where a line break must not follow it. */
static char *first_word(const char *text) {
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    return *text ? zf_format("%.*s", (int)strcspn(text, space), text) : NULL;
}

static char *read_token(const char *home) {
    const char *given = zf_getenv("HF_TOKEN", zf_getenv("HUGGING_FACE_HUB_TOKEN", NULL));
    if (given)
        return first_word(given);
    char *path = place(zf_getenv("HF_TOKEN_PATH", NULL), home, "token");
    zf_bytes text = {0};
    zf_error no_token;
    char *token = zf_file_read_text(path, ZF_LARGEST_SMALL_FILE, &text, &no_token)
                      ? first_word(text.data)
                      : NULL;
    free(text.data);
    free(path);
    return token;
}

static char *read_endpoint(void) {
    char *endpoint = zf_copy_text(zf_getenv("HF_ENDPOINT", "https://huggingface.co"));
    while (zf_ends_with(endpoint, "/"))
        endpoint[strlen(endpoint) - 1] = '\0';
    return endpoint;
}

static char *without_login(const char *url) {
    const char *scheme_end = strstr(url, "://"),
               *host = scheme_end ? scheme_end + strlen("://") : url;
    const char *at = strrchr(host, '@');
    return zf_format("%.*s%s", (int)(host - url), url, at ? at + 1 : host);
}

static const char *offline_variable(void) {
    const char *name =
        zf_getenv("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(name) ? name : NULL;
}

zf_hub_environment zf_hub_environment_read(void) {
    char *home =
        place(zf_getenv("HF_HOME", NULL), zf_getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface");
    const char *cache = zf_getenv("HF_HUB_CACHE", zf_getenv("HUGGINGFACE_HUB_CACHE", NULL));
    zf_hub_environment environment = {
        .cache = place(cache, home, "hub"),
        .endpoint = read_endpoint(),
        .token = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? NULL : read_token(home),
        .certificates = zf_getenv("SSL_CERT_FILE", zf_getenv("CURL_CA_BUNDLE", NULL)),
        .offline_variable = offline_variable(),
    };
    environment.shown_endpoint = without_login(environment.endpoint);
    free(home);
    return environment;
}

void zf_hub_environment_free(zf_hub_environment *environment) {
    free(environment->cache);
    free(environment->endpoint);
    free(environment->shown_endpoint);
    free(environment->token);
}
