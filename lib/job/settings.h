/* A setting is the value that one source gives a job key. Where two disagree, the one of higher
 * precedence wins and the other is overridden by it. zf-job(5) has the rules under PRECEDENCE. */
#ifndef ZF_JOB_SETTINGS_H
#define ZF_JOB_SETTINGS_H

#include "job/keys.h"

/* Highest first. They are bits, so that a set of them can be named. */
typedef enum {
    ZF_FROM_FLAGS = 1 << 0,
    ZF_FROM_OVERRIDES = 1 << 1,       /* those values of the job that win over the config */
    ZF_FROM_BLOCK_OVERRIDES = 1 << 2, /* and those of the config's own "zf" block */
    ZF_FROM_CONFIG = 1 << 3,
    ZF_FROM_JOB = 1 << 4,
    ZF_FROM_PLAN = 1 << 5,
    ZF_FROM_BLOCK = 1 << 6,
    ZF_FROM_DEEPSPEED = 1 << 7, /* its default for a key that a block of the config leaves out */
} zf_precedence;

enum {
    ZF_FROM_USER = ZF_FROM_FLAGS | ZF_FROM_OVERRIDES | ZF_FROM_JOB,
    ZF_FROM_ANY_BLOCK = ZF_FROM_BLOCK_OVERRIDES | ZF_FROM_BLOCK,
    ZF_FROM_ANY = 2 * ZF_FROM_DEEPSPEED - 1,
    ZF_FROM_ALL_BUT_PLAN = ZF_FROM_ANY & ~ZF_FROM_PLAN,
};

typedef struct zf_job_setting {
    const zf_job_key *key;
    json_t *value;
    zf_precedence from;
    char *place;  /* for messages: "ds.json: optimizer.params.lr" */
    char *folder; /* that a relative model is in, or NULL */
    bool wins;
    const struct zf_job_setting *overridden_by; /* valid until a setting is added */
} zf_job_setting;

/* All that the sources say. Once weighed, the items are in order of precedence. */
typedef struct zf_settings {
    zf_job_setting *items;
    int64_t count, capacity;
    zf_console *console; /* for notes */
    zf_engine_kind engine;
    int64_t dp;    /* the ranks that the batch is shared over; 0 while that is unknown */
    bool has_plan; /* and it has not been overridden */
    struct {       /* the ds.json; all is NULL without one */
        char *name;
        json_t *values; /* its checked values and blocks, by dotted key; none is "auto" or null */
        json_t *idle;   /* the dotted keys that have no effect */
        json_t *unmodelled; /* those that change DeepSpeed in a way that no estimate follows */
    } config;
} zf_settings;

#define ZF_FOR_EACH_SETTING(name, settings)                                                        \
    for (zf_job_setting * (name) = (settings)->items;                                              \
         (name) && (name) < (settings)->items + (settings)->count; (name)++)

/* Takes over `value` and `place`. The result is valid until the next add or weigh. */
zf_job_setting *zf_settings_add(zf_settings *settings, const char *key, json_t *value,
                                zf_precedence from, char *place);

/* Decides which settings win. Only those of `sources`, a set of precedences, take part. */
void zf_settings_weigh(zf_settings *settings, int sources);

/* Fails if one source contradicts itself. */
bool zf_settings_check_source(zf_settings *settings, zf_precedence source, zf_error *error);

/* Weighs all sources for good, and notes where a config or a plan overrides or is overridden.
 * Returns what the flags, the job and the "zf" block gave, as one job that means the same. */
json_t *zf_settings_settle(zf_settings *settings);

/* The setting of `key` that wins, or NULL; and its value. */
const zf_job_setting *zf_settings_find(const zf_settings *settings, const char *key);
json_t *zf_settings_value(const zf_settings *settings, const char *key);
int64_t zf_settings_integer(const zf_settings *settings, const char *key, int64_t otherwise);

/* The global batch that the winning settings give, or the default that suits them. */
int64_t zf_settings_global_batch(const zf_settings *settings);

/* The most sequences that a rank takes, by the winning settings and `settings->dp`. */
int64_t zf_settings_largest_share(const zf_settings *settings);

/* The first number of data-parallel ranks that `sources` name, whether or not it wins; or 0. */
int64_t zf_settings_named_ranks(const zf_settings *settings, int sources);

void zf_settings_free(zf_settings *settings);

#endif
