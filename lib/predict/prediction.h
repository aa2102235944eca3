/* What zf-predict prints: the zf.prediction/1 document, or a table. */
#ifndef ZF_PREDICT_PREDICTION_H
#define ZF_PREDICT_PREDICTION_H

#include "predict/candidates.h"

json_t *zf_prediction_describe(const zf_job *job, const zf_candidates *candidates);
void zf_prediction_print(FILE *destination, const zf_job *job, const zf_candidates *candidates);

/* Resolves the job of a prediction, read from a file or "-". It gives no notes: whoever made the
 * prediction has seen them. */
bool zf_prediction_read_job(const char *path, zf_job *job, zf_error *error);

/* The same with a ds.json in place of the job's own. That one is new, so it may give notes. */
bool zf_prediction_read_configured(const char *path, const char *config_path, zf_console *console,
                                   zf_job *job, zf_error *error);

#endif
