/* The one table of a job's keys. It drives reading a value from any source, storing it in the
 * zf_job, describing it as JSON, and comparing it when a run resumes.
 *
 * A new plain key is a row of the table, a field of zf_job and a line of zf-job(5). */
#ifndef ZF_JOB_KEYS_H
#define ZF_JOB_KEYS_H

#include "job/job.h"

/* What --resume does when a key has another value than in the checkpoint. */
typedef enum {
    ZF_KEY_BINDS,    /* refuses: the saved state, or the place in the data, depends on the key */
    ZF_KEY_STEERS,   /* notes it: the key changes what the steps from now on learn */
    ZF_KEY_NOTED,    /* notes it: the key only cuts the work up otherwise */
    ZF_KEY_INDIRECT, /* compares what follows from it: the model, the records or the run's length */
    ZF_KEY_FREE,     /* nothing */
} zf_on_resume;

/* Keys that constrain each other. */
typedef enum {
    ZF_NO_GROUP,
    ZF_BATCH_GROUP,    /* two give the third */
    ZF_LENGTH_GROUP,   /* only one may be set */
    ZF_HOLD_OUT_GROUP, /* only one may be set */
    ZF_RANKS_GROUP,    /* for the zf engine, two names for one number */
    ZF_ZERO_GROUP,     /* stage 0 offloads nothing */
} zf_key_group;

/* Checks a value and gives it in its one spelling, a path made absolute against `folder`. */
typedef json_t *zf_key_reader(const json_t *value, const char *folder, zf_error *error);

typedef struct {
    const char *name; /* with a dot, it is described inside an object: "fp16.hysteresis" */
    zf_on_resume on_resume;
    zf_rule rule;
    zf_key_field field;  /* of zf_job. A key without one is interpreted by job.c, stack.c or ds.c */
    const char *usual;   /* the default, as a user would write it; without one the field is 0 */
    const char *ds_path; /* the key of a ds.json that sets it */
    bool (*applies)(const zf_job *); /* if set, it is described only where this holds */

    zf_key_reader *read;   /* for a value that no rule describes */
    const char *supported; /* if set, the zf engine can do only these words ... */
    const char *instead;   /* ... and the others get this advice ... */
    const char *elsewhere; /* ... and the name of an engine that can */
    zf_key_group group;
    bool config_only;  /* only a ds.json can set it */
    bool beats_config; /* a job's value wins over a literal one in ds.json */
    bool for_zenflow;  /* it has no effect, and binds nothing, in another offload mode */
    bool for_reader;   /* it goes into zf_job.reading_keys */
} zf_job_key;

/* Ends with a row without a name. Of two keys that clash in one source, the earlier row wins. */
extern const zf_job_key ZF_JOB_KEYS[];

/* NULL for an unknown name or path. */
const zf_job_key *zf_job_key_named(const char *name);
const zf_job_key *zf_job_key_at_ds_path(const char *path);

/* The known name that `name` is closest to, or NULL. */
const char *zf_job_key_nearest(const char *name);

/* The zf_key_reader of any key. */
json_t *zf_job_key_read(const zf_job_key *key, const json_t *value, const char *folder,
                        zf_error *error);

/* The part of zf_job_describe that a checkpoint records: the keys that bind, steer or are noted. */
json_t *zf_job_describe_recorded(const zf_job *job);

/* The key's value in either description, or NULL. */
json_t *zf_job_key_value(const zf_job_key *key, const json_t *description);

#endif
