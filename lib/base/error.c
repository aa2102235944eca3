#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void zf_error_set(zf_error *error, zf_status status, const char *format, ...) {
    zf_error fresh = {.status = status}; /* an argument may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void zf_error_prefix(zf_error *error, const char *format, ...) {
    char place[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    zf_error_set(error, error->status, "%s: %s", place, error->message);
}

void zf_abort(const char *condition, const char *file, int line) {
    fprintf(stderr, "zf: internal error at %s:%d: expected %s\n", file, line, condition);
    abort();
}
