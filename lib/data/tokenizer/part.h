/* Helpers for reading tokenizer.json's parts: its normalizer, pre-tokenizer and post-processor. */
#ifndef ZF_DATA_TOKENIZER_PART_H
#define ZF_DATA_TOKENIZER_PART_H

#include "base/json.h"
#include "data/tokenizer/span.h"

/* A type of normalizer, pre-tokenizer or post-processor. `read` adds one to its stage. */
typedef struct {
    const char *name;
    bool (*read)(void *stage, const json_t *part, zf_error *error);
} zf_part_type;

typedef struct {
    const char *noun;
    const char *members_key; /* where a "Sequence" lists its members */
    const zf_part_type *types;
    int64_t type_count;
} zf_part_kind;

/* Reads `part`, or each member of a Sequence, by its type. A missing or null part adds nothing. */
bool zf_part_read(const zf_part_kind *kind, const json_t *part, void *stage, zf_error *error);

/* Refuses what the format describes, and names what works instead. Always false. */
bool zf_part_refuse(zf_error *error, const char *format, ...) ZF_PRINTF(2);

/* Reports that `key` holds `found` where `expected` belongs. Always false. */
bool zf_part_damaged(zf_error *error, const char *key, const char *expected, const json_t *found);

/* A string's bytes; none for any other value. */
zf_span zf_part_span(const json_t *string);

/* `value` as a token id, or -1 if it is not one. */
int32_t zf_part_id(const json_t *value);

/* The type of a tokenizer.json's "model": "BPE", "WordPiece" and so on. */
const char *zf_part_model_type(const json_t *model);

#endif
