/* One batch of records through the model. */
#ifndef ZF_TRAIN_STEP_H
#define ZF_TRAIN_STEP_H

#include "data/dataset.h"
#include "train/engine.h"
#include "train/metrics.h"

/* Both take from one record up to the global batch. Every rank is given all of them, works on its
 * part, and gets the score of all. */
zf_step_result zf_train_step(zf_engine *engine, const zf_record *records, int64_t count,
                             double learning_rate);

/* Adds to `score`, using the device's weights as they are. Later steps are not changed. A
 * classifier counts this rank's records in `classes`, unless that is NULL. */
void zf_evaluate_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                       zf_class_count *classes);

/* The same for regression. Every rank gets each record's prediction in `values`, which starts as
 * zeros. */
void zf_regress_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                      double *values);

/* On one rank: points `logits` at a classifier's for each record. They last until the next batch.
 */
void zf_classify_batch(zf_engine *engine, const zf_record *records, int64_t count,
                       const float **logits);

#endif
