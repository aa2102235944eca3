#include "train/checkpoint/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/folder.h"

#define KEY "manifest_xxh128"
#define KIND "zf.checkpoint/"

static const char *const schemas[] = {KIND "1", KIND "2"};

json_t *zf_manifest_new(void) {
    return json_pack("{s:s}", "schema", schemas[ZF_COUNT(schemas) - 1]);
}

int64_t zf_manifest_version(const json_t *manifest) {
    const char *schema = zf_string_at(manifest, "schema");
    int64_t version = schema ? ZF_COUNT(schemas) : 0;
    while (version > 0 && strcmp(schema, schemas[version - 1]) != 0)
        version--;
    return version;
}

/* The checksum is of the file's text, with this where the checksum stands. It comes last. */
static const zf_digest blank = {"00000000000000000000000000000000"};

static char *find_last(char *text, const char *digits) {
    char *last = NULL;
    for (char *at = text; (at = strstr(at, digits)); at++)
        last = at;
    return last;
}

static char *exact_text(const json_t *value) {
    char *dump = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(17));
    ZF_REQUIRE(dump);
    char *text = zf_format("%s\n", dump);
    free(dump);
    return text;
}

bool zf_exact_json_write(const char *path, const json_t *value, zf_error *error) {
    char *text = exact_text(value);
    bool written = zf_file_write(path, text, (int64_t)strlen(text), error);
    free(text);
    return written;
}

bool zf_manifest_write(const char *folder, json_t *manifest, zf_error *error) {
    zf_set_text(manifest, KEY, blank.text);
    char *text = exact_text(manifest), *path = zf_path_absolute(folder, ZF_MANIFEST_FILE);
    int64_t size = (int64_t)strlen(text);
    memcpy(find_last(text, blank.text), zf_digest_of(text, size).text, ZF_DIGEST_DIGITS);
    bool written = zf_file_write(path, text, size, error);
    free(path);
    free(text);
    return written;
}

static bool is_sealed(const json_t *manifest, zf_bytes text) {
    const char *saved = zf_string_at(manifest, KEY);
    char *place = saved && strlen(saved) == ZF_DIGEST_DIGITS ? find_last(text.data, saved) : NULL;
    if (!place)
        return false;
    memcpy(place, blank.text, ZF_DIGEST_DIGITS);
    return strcmp(zf_digest_of(text.data, text.size).text, saved) == 0;
}

static bool check(const json_t *manifest, zf_bytes text, bool *is_later, zf_error *error) {
    if (zf_manifest_version(manifest) == 0) {
        const char *schema = zf_string_at(manifest, "schema");
        *is_later = schema && zf_starts_with(schema, KIND);
        return *is_later ? zf_refuse(error, "found %s, and this version reads up to %s; upgrade zf",
                                     schema, schemas[ZF_COUNT(schemas) - 1])
                         : zf_refuse(error, "it is not the manifest of a checkpoint");
    }
    return is_sealed(manifest, text) ||
           zf_refuse(error, "its checksum is not the one that was saved");
}

json_t *zf_manifest_read(const char *folder, bool *is_later, zf_error *error) {
    char *path = zf_path_absolute(folder, ZF_MANIFEST_FILE);
    zf_bytes text = {0};
    json_t *manifest = NULL;
    *is_later = false;
    if (zf_file_read(path, &text, error)) {
        json_error_t syntax;
        manifest = zf_json_parse(text.data, text.size, JSON_ALLOW_NUL, &syntax);
        if (!(manifest ? check(manifest, text, is_later, error)
                       : zf_refuse(error, "it is not valid JSON: %s", syntax.text))) {
            zf_error_prefix(error, "%s", path);
            json_decref(manifest);
            manifest = NULL;
        }
    }
    free(text.data);
    free(path);
    return manifest;
}
