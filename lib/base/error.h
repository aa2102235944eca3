/* How the library reports failure: a function returns false (or NULL) and fills a zf_error. */
#ifndef ZF_BASE_ERROR_H
#define ZF_BASE_ERROR_H

#include <stdbool.h>

#define ZF_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The values are the tools' exit statuses. */
typedef enum {
    ZF_OK = 0,
    ZF_FAILED = 1,    /* failed while running */
    ZF_BAD_INPUT = 2, /* bad usage or input */
    ZF_NO_FIT = 3,    /* does not fit, or no plan */
    ZF_MISSED = 4,    /* a threshold, budget or deadline was missed */
    ZF_STOPPED = 5,   /* stopped by a signal, with a checkpoint saved */
} zf_status;

typedef struct {
    zf_status status;
    char message[2048]; /* names the file and key, what was found and what to do; no newline */
} zf_error;

/* In `format`, %m is errno's message. */
void zf_error_set(zf_error *error, zf_status status, const char *format, ...) ZF_PRINTF(3);

/* Puts "PLACE: " before the message, for a caller that knows the file or the key. */
void zf_error_prefix(zf_error *error, const char *format, ...) ZF_PRINTF(2);

/* The same two as expressions that are false: `return zf_fail(error, ZF_FAILED, "...");` */
#define zf_fail(...) (zf_error_set(__VA_ARGS__), zf_false())
#define zf_fail_in(...) (zf_error_prefix(__VA_ARGS__), zf_false())

/* The commonest failure: what the user gave is wrong. */
#define zf_refuse(error, ...) zf_fail(error, ZF_BAD_INPUT, __VA_ARGS__)

static inline bool zf_false(void) {
    return false;
}

/* Aborts on a broken invariant, which is a fault in zf. Never used to check input. */
#define ZF_REQUIRE(condition) ((condition) ? (void)0 : zf_abort(#condition, __FILE__, __LINE__))
_Noreturn void zf_abort(const char *condition, const char *file, int line);

#endif
