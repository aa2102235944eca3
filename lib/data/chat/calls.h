/* Tool calls: from the forms that files have to OpenAI's, and from that to a template's. */
#ifndef ZF_DATA_CHAT_CALLS_H
#define ZF_DATA_CHAT_CALLS_H

#include <jansson.h>
#include <stdbool.h>

/* A new list of {"type": "function", "function": {"name": ..., "arguments": {...}}}, each with its
 * "id" if it had one. `given` is a call or a list of them, wrapped so or not, and any level may be
 * JSON in a string. NULL if it is anything else. */
json_t *zf_read_calls(json_t *given);

/* A new reference to a tool's description, which may be JSON in a string. If it `wraps`, a bare
 * function becomes {"type": "function", "function": ...}. */
json_t *zf_read_tool(json_t *given, bool wraps);

/* Parquet and Arrow give each call a null for every argument that only other calls have. This
 * removes those that the call's tool, if it is among `tools`, does not declare. */
void zf_remove_foreign_nulls(json_t *call, const json_t *tools);

/* Which of a message's `calls` a result answers: the one that it names, or else the one in its own
 * `place` among the results, or else the last. */
size_t zf_call_of_result(const json_t *calls, const json_t *result, size_t place);

/* How a template wants calls. Zeroed, it is what transformers documents. */
typedef struct {
    bool has_short_ids;      /* of nine letters and digits */
    bool has_text_arguments; /* JSON in a string, not an object */
    bool has_null_content;   /* in a message with calls */
} zf_call_form;

/* Changes a list of messages to that form, and links each result to its call by an id. */
void zf_fit_calls(json_t *messages, zf_call_form form);

#endif
