#include "job/claims.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

enum { DEFAULT_GLOBAL_BATCH = 8 };

zf_claim *zf_claims_add(zf_claims *claims, const char *key, json_t *value, zf_rank rank,
                        char *place) {
    claims->items = zf_grow(claims->items, &claims->capacity, claims->count + 1, sizeof(zf_claim));
    zf_claim *claim = &claims->items[claims->count++];
    *claim = (zf_claim){.key = zf_job_key_named(key), .value = value, .rank = rank};
    claim->place = place;
    ZF_REQUIRE(claim->key && value);
    return claim;
}

const zf_claim *zf_claims_find(const zf_claims *claims, const char *key) {
    for (int64_t i = 0; i < claims->count; i++)
        if (claims->items[i].stands && strcmp(claims->items[i].key->name, key) == 0)
            return &claims->items[i];
    return NULL;
}

json_t *zf_claims_value(const zf_claims *claims, const char *key) {
    const zf_claim *claim = zf_claims_find(claims, key);
    return claim ? claim->value : NULL;
}

int64_t zf_claims_integer(const zf_claims *claims, const char *key, int64_t otherwise) {
    const json_t *value = zf_claims_value(claims, key);
    return value ? json_integer_value(value) : otherwise;
}

double zf_claims_real(const zf_claims *claims, const char *key, double otherwise) {
    const json_t *value = zf_claims_value(claims, key);
    return value ? json_number_value(value) : otherwise;
}

/* The least global batch that the standing claims allow. */
static int64_t batch_factor(const zf_claims *claims) {
    return zf_multiply(zf_max(claims->dp, 1), zf_claims_integer(claims, "micro_batch", 1) *
                                                  zf_claims_integer(claims, "grad_accum", 1));
}

static bool has_both_factors(const zf_claims *claims) {
    return zf_claims_find(claims, "micro_batch") && zf_claims_find(claims, "grad_accum");
}

static int64_t sum_of(const json_t *counts) {
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(counts); i++)
        sum += json_integer_value(json_array_get(counts, i));
    return sum;
}

int64_t zf_claims_global_batch(const zf_claims *claims) {
    const json_t *shares = zf_claims_value(claims, "rank_batches");
    int64_t factor = batch_factor(claims);
    int64_t nearest = factor * zf_max(1, (DEFAULT_GLOBAL_BATCH + factor / 2) / factor);
    return zf_claims_integer(claims, "global_batch",
                             shares                     ? sum_of(shares)
                             : has_both_factors(claims) ? factor
                                                        : nearest);
}

int64_t zf_claims_largest_share(const zf_claims *claims) {
    const json_t *shares = zf_claims_value(claims, "rank_batches");
    int64_t largest = shares ? 0 : zf_claims_global_batch(claims) / zf_max(claims->dp, 1);
    for (size_t i = 0; i < json_array_size(shares); i++)
        largest = zf_max(largest, json_integer_value(json_array_get(shares, i)));
    return largest;
}

static bool batch_holds(const zf_claims *claims) {
    const json_t *shares = zf_claims_value(claims, "rank_batches");
    int64_t global = zf_claims_global_batch(claims), factor = batch_factor(claims);
    if (shares && global != sum_of(shares))
        return false;
    if (shares) /* every rank has room for the largest share */
        global = zf_max(claims->dp, 1) * zf_claims_largest_share(claims);
    return has_both_factors(claims) && claims->dp ? global == factor : global % factor == 0;
}

static bool ranks_agree(const zf_claims *claims) {
    const json_t *gpus = zf_claims_value(claims, "gpus"), *dp = zf_claims_value(claims, "dp");
    return claims->engine != ZF_ENGINE_ZF || !gpus || !dp || json_equal(gpus, dp);
}

static bool stage_allows_offload(const zf_claims *claims) {
    const json_t *offload = zf_claims_value(claims, "offload");
    return zf_claims_integer(claims, "zero_stage", 1) > 0 || !offload ||
           zf_value_is(offload, "none|activations") || !zf_engine_has_zero(claims->engine);
}

/* `holds` is asked once two keys of the group stand. Without it, two are one too many. */
static const struct {
    bool (*holds)(const zf_claims *);
    const char *advice;
} GROUPS[] = {
    [ZF_BATCH_GROUP] = {batch_holds, "the global batch must be micro_batch x grad_accum x dp"},
    [ZF_LENGTH_GROUP] = {NULL, "give only one of steps, epochs and tokens"},
    [ZF_HOLD_OUT_GROUP] = {NULL, "give only one of the two"},
    [ZF_RANKS_GROUP] = {ranks_agree, "there is one rank a GPU, and one share a rank"},
    [ZF_ZERO_GROUP] = {stage_allows_offload, "offload needs stage 1, 2 or 3"},
};

/* What rules out the last claim to have been stood up, or NULL. */
static const zf_claim *find_rival(const zf_claims *claims, const zf_claim *claim) {
    const zf_claim *same = zf_claims_find(claims, claim->key->name);
    bool (*agree)(const json_t *, const json_t *) = claim->key->agree;
    if (same != claim && agree && agree(same->value, claim->value))
        return NULL;
    if (same != claim)
        return json_equal(same->value, claim->value) ? NULL : same;
    zf_key_group group = claim->key->group;
    for (const zf_claim *other = claims->items; group && other < claim; other++)
        if (other->stands && other->key->group == group)
            return GROUPS[group].holds && GROUPS[group].holds(claims) ? NULL : other;
    return NULL;
}

static int by_strength(const void *left, const void *right) {
    const zf_claim *a = left, *b = right;
    return a->rank != b->rank ? (int)a->rank - (int)b->rank : (int)(a->key - b->key);
}

/* The number of data-parallel ranks that a claim gives, or 0. */
static int64_t ranks_named(const zf_claims *claims, const zf_claim *claim) {
    if (strcmp(claim->key->name, "rank_batches") == 0)
        return (int64_t)json_array_size(claim->value);
    bool counts = zf_is_one_of(claim->key->name, claims->engine == ZF_ENGINE_ZF ? "dp|gpus" : "dp");
    return counts ? json_integer_value(claim->value) : 0;
}

int64_t zf_claims_named_ranks(const zf_claims *claims, int ranks) {
    int64_t named = 0;
    for (int64_t i = 0; !named && i < claims->count; i++)
        if ((int)claims->items[i].rank & ranks)
            named = ranks_named(claims, &claims->items[i]);
    return named;
}

/* A source that names dp is held to its own, and any other to the strongest. Only a plan for zf
 * binds the others: its ranks are started whatever becomes of the rest of it. */
static int64_t data_parallel_ranks(const zf_claims *claims, int ranks) {
    bool is_own = claims->engine == ZF_ENGINE_ZF;
    int64_t named = zf_claims_named_ranks(claims, ranks);
    if (!named)
        named = zf_claims_named_ranks(claims, ZF_ALL_RANKS & ~(is_own ? 0 : ZF_FROM_PLAN));
    return named ? named : is_own;
}

/* The stronger claim that gives another number of ranks than a list of shares does, or NULL. */
static const zf_claim *other_count(const zf_claims *claims, const zf_claim *claim) {
    int64_t own = ranks_named(claims, claim);
    for (const zf_claim *other = claims->items; own && other < claim; other++)
        if (other->stands && (other->key->is_list || claim->key->is_list) &&
            ranks_named(claims, other) && ranks_named(claims, other) != own)
            return other;
    return NULL;
}

void zf_claims_settle(zf_claims *claims, int ranks) {
    if (claims->count > 0)
        qsort(claims->items, (size_t)claims->count, sizeof(zf_claim), by_strength);
    claims->dp = data_parallel_ranks(claims, ranks);
    for (int64_t i = 0; i < claims->count; i++)
        claims->items[i].stands = false;
    for (int64_t i = 0; i < claims->count; i++) {
        zf_claim *claim = &claims->items[i];
        claim->stands = ((int)claim->rank & ranks) != 0;
        claim->rival = claim->stands ? other_count(claims, claim) : NULL;
        if (claim->stands && !claim->rival)
            claim->rival = find_rival(claims, claim);
        if (claim->rival)
            claim->stands = false;
    }
}

static bool report_contradiction(const zf_claims *claims, const zf_claim *loser, zf_error *error) {
    zf_error_set(error, ZF_BAD_INPUT, "%s: %s contradicts", loser->place,
                 zf_json_show(loser->value).text);
    for (const zf_claim *other = loser->rival; other < loser; other++)
        if (other == loser->rival || (other->stands && other->key->group == loser->key->group))
            zf_error_set(error, ZF_BAD_INPUT, "%s%s %s %s", error->message,
                         other == loser->rival ? "" : " and", strrchr(other->place, ' ') + 1,
                         zf_json_show(other->value).text);
    if (loser->key->group == ZF_BATCH_GROUP &&
        (loser->key->is_list || zf_claims_find(claims, "rank_batches")))
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s; the shares must add up to the global batch, and the largest must be "
                       "micro_batch x grad_accum",
                       error->message);
    if (loser->key->group == ZF_BATCH_GROUP && claims->dp)
        zf_error_set(error, ZF_BAD_INPUT, "%s with dp %" PRId64, error->message, claims->dp);
    return zf_fail(error, ZF_BAD_INPUT, "%s; %s", error->message, GROUPS[loser->key->group].advice);
}

bool zf_claims_check_source(zf_claims *claims, zf_rank rank, zf_error *error) {
    zf_claims_settle(claims, (int)rank);
    for (int64_t i = 0; i < claims->count; i++)
        if (claims->items[i].rival)
            return report_contradiction(claims, &claims->items[i], error);
    return true;
}

void zf_claims_free(zf_claims *claims) {
    for (int64_t i = 0; i < claims->count; i++) {
        json_decref(claims->items[i].value);
        free(claims->items[i].place);
        free(claims->items[i].folder);
    }
    free(claims->items);
    json_decref(claims->config_options);
    free(claims->config_options_place);
    free(claims->config_name);
    json_decref(claims->config_values);
    json_decref(claims->config_idle);
    *claims = (zf_claims){0};
}
