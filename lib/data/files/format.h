/* The formats of data files, and how to tell a file's: by its name, its first bytes or its text. */
#ifndef ZF_DATA_FILES_FORMAT_H
#define ZF_DATA_FILES_FORMAT_H

#include "data/files/unpack.h"

typedef enum { ZF_PLAIN_TEXT, ZF_JSON, ZF_TSV, ZF_CSV, ZF_PARQUET, ZF_UNSUPPORTED } zf_file_type;

typedef struct {
    zf_file_type type;
    const char *name;
    const char *extensions; /* ".tsv|.tab" */
    const char *signature;  /* a binary format's first bytes, or NULL */
    const char *advice;     /* what to do with a file of an unsupported one */
} zf_file_format;

/* Indexed by type, for the supported formats. */
extern const zf_file_format zf_file_formats[];

/* The format that a path's extension stands for, under any extension of compression; or NULL. Sets
 * `stem_length` to the length without both: 4 for "book.txt.gz". */
const zf_file_format *zf_format_by_extension(const char *path, size_t *stem_length);

/* The name of that format; "compressed" if only that is known; or NULL. */
const char *zf_format_name(const char *path);

/* The binary format that the bytes start as, or NULL. */
const zf_file_format *zf_format_by_signature(const zf_unpacker *bytes);

/* What the start of a text looks like. A row with two of `column_names`, which read "text|label",
 * makes it a table. */
zf_file_type zf_format_by_content(const char *text, const char *column_names);

#endif
