/* One run of an operator case, on a device or in plain loops. The same case makes the same arrays
 * in every trial, so that two trials can be compared array by array. */
#ifndef ZF_TESTS_TRIAL_H
#define ZF_TESTS_TRIAL_H

#include "base/random.h"
#include "device/device.h"

/* How far two trials' copies of an array may differ. */
typedef enum {
    EXACT,    /* inputs, and outputs that are only moved or rounded */
    ROUNDED,  /* by fp32 arithmetic and the rounding of the result */
    COMPOUND, /* by the rounding of intermediate results too */
    CHAINED,  /* likewise; but a card rounds a long chain of them to 16 bits, so see trials_agree */
    SCRATCH,  /* any way at all */
} agreement;

typedef struct {
    const char *name;
    zf_dtype type;
    int64_t count;
    agreement agrees;
    char *block;   /* as allocated */
    float *values; /* after trial_finish */
} trial_array;

enum { MOST_ARRAYS = 16 };

typedef struct {
    const char *title;
    zf_device *device; /* NULL for plain loops */
    int64_t skew;      /* elements by which every array is put out of alignment */
    float spoiler;     /* unless 0, the number in the middle of the first array */
    zf_random random;
    trial_array arrays[MOST_ARRAYS];
    int64_t array_count;
} trial;

/* An array of normal numbers times `scale`, or of their squares if `scale` is negative. */
void *trial_array_of(trial *self, const char *name, zf_dtype type, int64_t count, float scale,
                     agreement agrees);

/* Draws from `least` up to `limit`, or with `distinct` from a shuffle of that range. */
int32_t *trial_indices(trial *self, int64_t count, int64_t least, int64_t limit, bool distinct);

/* For each token of so many sequences, a number that its sequence has drawn. */
const int32_t *trial_records(trial *self, const int32_t *lengths, int64_t sequences);

/* Inputs of the caller's making. These free them. */
int32_t *trial_given_indices(trial *self, int32_t *indices, int64_t count);
void *trial_given_array(trial *self, zf_dtype type, float *values, int64_t count);

/* RoPE's table of cosines and sines, of random angles. */
const float *trial_rotations(trial *self, int64_t positions, int64_t head_size);

/* Room that holds anything, aligned as an allocation is. */
void *trial_workspace(trial *self, int64_t bytes);

void trial_run(trial *self, const zf_op *op);
#define RUN(self, op, ...) trial_run(self, &(zf_op){.kind = ZF_OP_##op, .as.op = {__VA_ARGS__}})

/* Waits, and reads every array back. */
void trial_finish(trial *self);

/* Prints the first difference as a TAP comment. */
bool trials_agree(const trial *found, const trial *expected);

void trial_free(trial *self);

/* Q, K and V are three dense matrices, or slices of one; or V alone is in such wide rows. */
typedef enum { THREE_MATRICES, SIDE_BY_SIDE, WIDE_V } qkv_layout;

/* attention.c: forward and backward, for an operation that has its sizes and scale. The workspace
 * has room for so many queries at a time. */
void trial_attention(trial *self, zf_attention_op op, int64_t queries, qkv_layout layout,
                     bool with_rope, bool with_sinks);

/* Runs the attention that these words describe, and writes its arrays to standard output as floats:
 * q, k, v, their gradients, the output, the log sums and the output's gradient. The words are
 * fused|batched, TYPE, HEADS, KV_HEADS, HEAD_SIZE, WINDOW, SCALE and each sequence's length. */
bool dump_attention(zf_device *device, int count, char **words);

/* plain.c: an operation in double precision, as its definition reads. */
void run_plainly(const zf_op *op);

/* cases.c: the table. */
typedef struct {
    const char *name;
    void (*run)(trial *, zf_dtype, const int64_t *arguments);
    int64_t arguments[8];
    float spoiler;
} operator_case;

extern const operator_case operator_cases[];
extern const int64_t operator_case_count;

#endif
