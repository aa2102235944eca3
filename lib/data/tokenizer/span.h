/* Pieces of text, as the tokenizer's stages hand them on. */
#ifndef ZF_DATA_TOKENIZER_SPAN_H
#define ZF_DATA_TOKENIZER_SPAN_H

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

typedef struct {
    const char *data;
    int64_t size;
    const int32_t *ends; /* for each byte, where its source ends in the original text; or NULL */
} zf_span;

static inline zf_span zf_span_at(const char *data, int64_t size) {
    return (zf_span){.data = data, .size = size};
}

static inline zf_span zf_span_of(const char *text) {
    return zf_span_at(text, (int64_t)strlen(text));
}

static inline zf_span zf_span_part(zf_span span, int64_t start, int64_t end) {
    return (zf_span){span.data + start, end - start, span.ends ? span.ends + start : NULL};
}

static inline bool zf_span_starts_with(zf_span span, zf_span prefix) {
    return span.size >= prefix.size && memcmp(span.data, prefix.data, (size_t)prefix.size) == 0;
}

/* Where `sought` next occurs at or after `from`, or else the span's size. */
static inline int64_t zf_span_find(zf_span span, int64_t from, zf_span sought) {
    for (const char *at = span.data + from, *end = span.data + span.size;
         (at = memchr(at, sought.data[0], (size_t)(end - at))); at++)
        if (zf_span_starts_with(zf_span_at(at, end - at), sought))
            return at - span.data;
    return span.size;
}

/* Whether a UTF-8 character begins at `at`, or the text ends there. */
static inline bool zf_span_is_boundary(zf_span text, int64_t at) {
    return at >= text.size || (text.data[at] & 0xc0) != 0x80;
}

/* Growing bytes. Zeroed, it is empty; its owner frees `data`. */
typedef struct {
    char *data;
    int64_t size, capacity;
} zf_span_buffer;

static inline void zf_span_append(zf_span_buffer *buffer, zf_span span) {
    ZF_GROW(buffer->data, buffer->capacity, buffer->size + span.size);
    memcpy(buffer->data + buffer->size, span.data, (size_t)span.size);
    buffer->size += span.size;
}

static inline zf_span zf_span_held(const zf_span_buffer *buffer) {
    return zf_span_at(buffer->data ? buffer->data : "", buffer->size);
}

/* The next stage. It gets the pieces in order, and none that is empty. */
typedef struct {
    bool (*take)(void *context, zf_span piece, zf_error *error);
    void *context;
} zf_sink;

static inline bool zf_sink_put(zf_sink sink, zf_span piece, zf_error *error) {
    return piece.size <= 0 || sink.take(sink.context, piece, error);
}

#endif
