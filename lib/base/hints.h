/* The usual reasons why a file that looks right does not parse. */
#ifndef ZF_BASE_HINTS_H
#define ZF_BASE_HINTS_H

#include <stdint.h>

#include "base/error.h"

/* Adds to a parser's error what editors and web pages left on `line` of `text`, counting from 1,
 * or on those before it, where a parser may not yet notice. */
void zf_hint_at_cause(const char *text, int64_t line, zf_error *error);

/* The same for the bytes around `position` alone, where the rest may be anybody's text. */
void zf_hint_at_position(const char *text, int64_t position, zf_error *error);

#endif
