#include "data/files/format.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"

const zf_file_format zf_file_formats[] = {
    {ZF_PLAIN_TEXT, "plain text", .extensions = ".txt|.text|.md"},
    {ZF_JSON, "JSON", .extensions = ".json|.jsonl|.ndjson"},
    {ZF_TSV, "TSV", .extensions = ".tsv|.tab"},
    {ZF_CSV, "CSV", .extensions = ".csv"},
    {ZF_PARQUET, "Parquet", ".parquet|.pq", .signature = "PAR1\x15"},
    {ZF_UNSUPPORTED, "Arrow", ".arrow|.feather", "\xff\xff\xff\xff",
     "save it as Parquet, as Dataset.to_parquet() does"},
    {ZF_UNSUPPORTED, "ZIP or Excel", ".zip|.xlsx", "PK\x03\x04",
     "unpack it, or save the sheet as CSV"},
    {ZF_UNSUPPORTED, "tar", ".tar|.tgz", NULL, "unpack it and name the folder"},
    {ZF_UNSUPPORTED, "a pointer of Git LFS", "", "version https://git-lfs.",
     "fetch the file itself with `git lfs pull`"},
};

const zf_file_format *zf_format_by_extension(const char *path, size_t *stem_length) {
    *stem_length = zf_unpacked_length(path);
    const char *dot = memrchr(path, '.', *stem_length);
    char extension[16] = ""; /* in lower case; one that is cut short here matches none */
    for (size_t i = 0; dot && dot + i < path + *stem_length && i + 1 < sizeof extension; i++)
        extension[i] = (char)tolower((unsigned char)dot[i]);
    for (int64_t i = 0; i < ZF_COUNT(zf_file_formats); i++)
        if (zf_is_one_of(extension, zf_file_formats[i].extensions)) {
            *stem_length -= strlen(extension);
            return &zf_file_formats[i];
        }
    return NULL;
}

const char *zf_format_name(const char *path) {
    size_t stem_length;
    const zf_file_format *format = zf_format_by_extension(path, &stem_length);
    return format ? format->name : path[stem_length] ? "compressed" : NULL;
}

const zf_file_format *zf_format_by_signature(const zf_unpacker *bytes) {
    for (int64_t i = 0; i < ZF_COUNT(zf_file_formats); i++)
        if (zf_file_formats[i].signature && zf_unpacker_has(bytes, zf_file_formats[i].signature))
            return &zf_file_formats[i];
    return NULL;
}

#define BLANKS " \t\r\n"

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

zf_file_type zf_format_by_content(const char *text, const char *column_names) {
    if (looks_like_json(text))
        return ZF_JSON;
    if (looks_like_table(text, '\t'))
        return ZF_TSV;
    if (looks_like_table(text, ',') || looks_like_table(text, ';'))
        return ZF_CSV;
    return zf_table_count_names(text, column_names) > 1 ? ZF_TSV : ZF_PLAIN_TEXT;
}
