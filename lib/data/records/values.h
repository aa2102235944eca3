/* The values that a data set's labels give, for regression. */
#ifndef ZF_DATA_RECORDS_VALUES_H
#define ZF_DATA_RECORDS_VALUES_H

#include "data/dataset.h"
#include "data/summary.h"

/* Zeroed, it has none. */
typedef struct {
    int64_t count;
    double least, greatest, sum;
} zf_label_values;

/* Reads a label: a number, or a text that spells one. `value` is NaN if the label is missing. */
bool zf_values_count(zf_label_values *values, const json_t *label, float *value, zf_error *error);

/* Notes their range. Fails if training data has no two that differ. */
bool zf_values_finish(const zf_label_values *values, const zf_read_options *options,
                      zf_summary *summary, zf_dataset *dataset, zf_error *error);

#endif
