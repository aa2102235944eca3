/* What the readers of hand-written files share: numerals, and hints at why one does not parse. */
#ifndef ZF_BASE_SYNTAX_H
#define ZF_BASE_SYNTAX_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* YAML also allows +1, .5, 5. and 1_000. Neither allows 007, which may have been meant as octal. */
typedef enum { ZF_JSON_NUMERAL, ZF_YAML_NUMERAL } zf_numeral_style;

/* The finite number that all of `text` spells, or NULL. An integer past 64 bits becomes a real. */
json_t *zf_numeral_value(const char *text, zf_numeral_style style);

/* Parses a text file, or stdin for "-", and puts its name before any error. */
json_t *zf_syntax_read(const char *path, json_t *(*parse)(const char *text, zf_error *error),
                       zf_error *error);

/* Adds a hint to a parser's error if `line` (from 1) or those just before it hold something that
 * editors and web pages leave behind, such as a Markdown fence or a no-break space. */
void zf_hint_at_cause(const char *text, int64_t line, zf_error *error);

/* The same, but looks only at the bytes around `position`: the rest may be a user's own text. */
void zf_hint_at_position(const char *text, int64_t position, zf_error *error);

#endif
