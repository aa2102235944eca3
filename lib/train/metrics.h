/* A classifier's metrics: accuracy, F1 and Matthews correlation. For regression, Pearson's and
 * Spearman's correlations. */
#ifndef ZF_TRAIN_METRICS_H
#define ZF_TRAIN_METRICS_H

#include <stdbool.h>
#include <stdint.h>

/* One class's records: those labelled with it, those predicted to have it, and those that are both.
 */
typedef struct {
    int64_t actual, predicted, correct;
} zf_class_count;

/* The first with the greatest logit. */
int64_t zf_likeliest_class(const float *logits, int64_t classes);

/* Counts a record as predicted to have that class. */
void zf_metrics_count(zf_class_count *counts, int64_t classes, int64_t actual, const float *logits);

/* As in scikit-learn, a measure whose denominator is 0 is 0. */
typedef struct {
    double accuracy;
    double f1; /* of class 1, if there are two; otherwise the mean over the classes that occur */
    double matthews_correlation;
    bool are_of_values; /* then there are only the next two */
    double pearson_correlation, spearman_correlation;
} zf_metrics;

zf_metrics zf_metrics_of(const zf_class_count *counts, int64_t classes);

/* Overwrites both arrays with their ranks. */
zf_metrics zf_metrics_of_values(double *actual, double *predicted, int64_t count);

typedef struct {
    double precision, recall, f1;
} zf_class_metrics;

zf_class_metrics zf_class_metrics_of(zf_class_count count);

#endif
