/* A trained model on a device, with the records to run it on: what eval, predict and sample share.
 * The model is frozen, so the engine has no optimizer and keeps nothing for a backward pass. */
#ifndef ZF_TRAIN_SESSION_H
#define ZF_TRAIN_SESSION_H

#include "data/dataset.h"
#include "model/weights.h"
#include "train/engine.h"
#include "train/resources.h"

typedef struct {
    zf_resources_request resources;
    uint64_t jitter_seed; /* see zf_pool_start */
    bool check_only;      /* open no engine */

    /* For sampling. */
    const char *prompt; /* in place of the job's data; or NULL */
    bool is_raw;        /* a prompt is continued as it is, without the chat template */
    int64_t max_tokens; /* of an answer */
} zf_session_request;

typedef struct {
    zf_job *job;
    int64_t max_tokens;
    zf_data_files files;
    zf_dataset *records;
    zf_resources resources;
    zf_weights *weights;
    zf_engine *engine;
} zf_session;

/* Reads the records, sizes the job for them and for this machine, and loads the model. The job's
 * `inference` says what for. The session is to be closed after a failure too. */
bool zf_session_open(zf_session *self, zf_job *job, const zf_session_request *request,
                     zf_console *console, zf_error *error);
void zf_session_close(zf_session *self);

/* The tokens that a record may come to: a prompt's with those of its answer. */
int64_t zf_session_length(const zf_session *self, zf_record record);

/* A new object with the job's keys that decide its memory, as zf-predict takes them. */
json_t *zf_session_describe(const zf_session *self);

/* For logits that are not finite. Returns false. */
bool zf_refuse_logits(const zf_session *self, zf_error *error);

#endif
