/* The formats of data files, and how a file's is told. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/table.h"
#include "base/text.h"
#include "data/reader.h"

#define BLANKS " \t\r\n"

enum { SAMPLE_BYTES = 1 << 18, LONGEST_SIGNATURE = 8 };

/* An object with a quoted key, or a list of those, of strings or of numbers. */
static bool looks_like_json(const char *text) {
    const char *first = text + strspn(text, BLANKS), *inner = first + strspn(first, "[" BLANKS);
    if (*inner == '{')
        return inner[1 + strspn(inner + 1, BLANKS)] == '"';
    return *first == '[' && (*inner == '"' || inner[strspn(inner, "0123456789")] == ',');
}

/* The first rows have equally many separators, and the very first is not used as prose or code
 * would use it: to indent, or before a blank. */
static bool looks_like_table(const char *text, char separator) {
    text += strspn(text, "\n");
    const char *first = strchr(text, separator);
    if (!first || (first == text && separator == '\t') || isspace((unsigned char)first[1]) ||
        zf_is_blank(strchrnul(text, '\n')))
        return false;
    int64_t width;
    return zf_dialect_regularity(zf_dialect_with(separator, text), text, &width) >= 1 && width > 1;
}

static bool looks_like_tsv(const char *text) {
    return looks_like_table(text, '\t');
}

static bool looks_like_csv(const char *text) {
    return looks_like_table(text, ',') || looks_like_table(text, ';');
}

typedef struct {
    const char *name;
    const char *extensions[4];
    bool (*recognizes)(const char *text);
    bool (*read)(zf_reader *reader, zf_text_stream *stream, zf_error *error);
    const char *signature; /* a binary format's first bytes; those are all refused */
} format;

/* Plain text comes first: it is what a file is when no other row claims it. */
static const format FORMATS[] = {
    {"plain text", {".txt", ".text", ".md"}, .read = zf_read_plain_text},
    {"JSON", {".json", ".jsonl", ".ndjson"}, looks_like_json, .read = zf_read_json_records},
    {"TSV", {".tsv", ".tab"}, looks_like_tsv, .read = zf_read_tsv_records},
    {"CSV", {".csv"}, looks_like_csv, .read = zf_read_csv_records},
    {"Parquet", {".parquet", ".pq"}, .signature = "PAR1\x15"},
    {"Arrow", {".arrow", ".feather"}, .signature = "\xff\xff\xff\xff"},
    {"gzip", {".gz"}, .signature = "\x1f\x8b"},
    {"Zstandard", {".zst"}, .signature = "\x28\xb5\x2f\xfd"},
    {"xz", {".xz"}, .signature = "\xfd\x37zXZ"},
    {"ZIP or Excel", {".zip", ".xlsx"}, .signature = "PK\x03\x04"},
};

static const format *const PLAIN_TEXT = &FORMATS[0], *const TSV = &FORMATS[2];

static const format *by_extension(const char *path) {
    const char *extension = strrchr(path, '.');
    for (int64_t i = 0; extension && i < ZF_COUNT(FORMATS); i++)
        for (const char *const *known = FORMATS[i].extensions; *known; known++)
            if (strcasecmp(extension, *known) == 0)
                return &FORMATS[i];
    return NULL;
}

/* A pipe can be read only once, so it is not looked into. */
static const format *by_signature(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    char head[LONGEST_SIGNATURE + 1];
    head[fread(head, 1, LONGEST_SIGNATURE, file)] = '\0';
    fclose(file);
    for (int64_t i = 0; i < ZF_COUNT(FORMATS); i++)
        if (FORMATS[i].signature && zf_starts_with(head, FORMATS[i].signature))
            return &FORMATS[i];
    return NULL;
}

static const format *by_content(const zf_reader *reader, const char *text) {
    for (int64_t i = 0; i < ZF_COUNT(FORMATS); i++)
        if (FORMATS[i].recognizes && FORMATS[i].recognizes(text))
            return &FORMATS[i];
    char *usual = zf_usual_names(reader->reading->classify, &reader->columns);
    bool has_header = zf_table_count_names(text, usual) > 1;
    free(usual);
    return has_header ? TSV : PLAIN_TEXT;
}

/* Spreadsheets, and GLUE's sources, call a table .txt; so that is text only if the job can use
 * text. */
static const format *choose_format(zf_reader *reader, const format *named, const char *text) {
    if (named && named != PLAIN_TEXT)
        return named;
    const format *seen = by_content(reader, text);
    const json_t *keys = reader->reading->keys;
    if (reader->reading->classify || json_object_size(json_object_get(keys, "columns")) > 0 ||
        json_object_get(keys, "header"))
        return seen == PLAIN_TEXT ? TSV : seen;
    if (named && seen != PLAIN_TEXT)
        zf_summary_note(&reader->summary,
                        "looks like %s, but its extension makes it plain text; rename it if that "
                        "is wrong",
                        seen->name);
    else if (!named && seen == PLAIN_TEXT)
        zf_summary_note(&reader->summary, "reading plain text");
    return named ? named : seen;
}

bool zf_read_data_file(zf_reader *reader, const char *path, zf_error *error) {
    const format *named = by_signature(path);
    if (!named)
        named = by_extension(path);
    if (named && named->signature)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s is not supported, so convert or unpack it; zf reads plain text, JSON "
                       "Lines, JSON arrays, CSV and TSV",
                       named->name);
    zf_text_stream stream;
    bool read = zf_text_open(&stream, path, INT64_MAX, error) &&
                zf_text_fill(&stream, SAMPLE_BYTES, error) &&
                choose_format(reader, named, stream.text)->read(reader, &stream, error);
    zf_text_close(&stream);
    return read;
}
