/* A claim is the value that one source gives a job key. Where two clash, the stronger stands. */
#ifndef ZF_JOB_CLAIMS_H
#define ZF_JOB_CLAIMS_H

#include <stdint.h>

#include "job/keys.h"
#include "job/stack.h"

/* Strongest first. They are bits, so that a set of them can be named. */
typedef enum {
    ZF_FROM_FLAGS = 1 << 0,
    ZF_FROM_OVERRIDES = 1 << 1,       /* those values of the job that win over the config */
    ZF_FROM_BLOCK_OVERRIDES = 1 << 2, /* and those of the config's own "zf" block */
    ZF_FROM_CONFIG = 1 << 3,
    ZF_FROM_JOB = 1 << 4,
    ZF_FROM_PLAN = 1 << 5,
    ZF_FROM_BLOCK = 1 << 6,
    ZF_FROM_DEEPSPEED = 1 << 7, /* its default for a key that a block of the config leaves out */
} zf_rank;

enum {
    ZF_STATED_RANKS = ZF_FROM_FLAGS | ZF_FROM_OVERRIDES | ZF_FROM_JOB,
    ZF_BLOCK_RANKS = ZF_FROM_BLOCK_OVERRIDES | ZF_FROM_BLOCK,
    ZF_ALL_RANKS = 2 * ZF_FROM_DEEPSPEED - 1,
};

typedef struct zf_claim {
    const zf_job_key *key;
    json_t *value;
    zf_rank rank;
    char *place;  /* "ds.json: optimizer.params.lr" */
    char *folder; /* that a relative model is in, or NULL */
    bool stands;
    const struct zf_claim *rival; /* what displaced it; good until a claim is added */
} zf_claim;

typedef struct {
    zf_claim *items;
    int64_t count, capacity;
    zf_engine_kind engine;
    int64_t dp;             /* the ranks that the batch is shared over; 0 while that is unknown */
    json_t *config_options; /* what the config says of `options`, or NULL */
    char *config_options_place;

    /* The config's name, values and idle keys, as zf_ds_file has them; or NULL. */
    char *config_name;
    json_t *config_values, *config_idle;
} zf_claims;

/* Takes over `value` and `place`. The result is good until the list is next added to or settled. */
zf_claim *zf_claims_add(zf_claims *claims, const char *key, json_t *value, zf_rank rank,
                        char *place);

/* Each claim of `ranks` stands, unless it contradicts stronger ones that do. */
void zf_claims_settle(zf_claims *claims, int ranks);

/* Fails if one source contradicts itself. */
bool zf_claims_check_source(zf_claims *claims, zf_rank rank, zf_error *error);

/* The strongest claim of `key` that stands, or NULL; and its value. */
const zf_claim *zf_claims_find(const zf_claims *claims, const char *key);
json_t *zf_claims_value(const zf_claims *claims, const char *key);

int64_t zf_claims_integer(const zf_claims *claims, const char *key, int64_t otherwise);
double zf_claims_real(const zf_claims *claims, const char *key, double otherwise);

/* The global batch that the standing claims give, or the default that suits them. */
int64_t zf_claims_global_batch(const zf_claims *claims);

/* The most sequences that a rank takes, by the standing claims and `claims->dp`. */
int64_t zf_claims_largest_share(const zf_claims *claims);

/* The number of data-parallel ranks in the first claim of `ranks` that has one, standing or not;
 * or 0. */
int64_t zf_claims_named_ranks(const zf_claims *claims, int ranks);

void zf_claims_free(zf_claims *claims);

#endif
