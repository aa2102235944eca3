/* The classes that a data set's labels name. */
#ifndef ZF_DATA_RECORDS_CLASSES_H
#define ZF_DATA_RECORDS_CLASSES_H

#include "data/dataset.h"
#include "data/summary.h"

typedef struct {
    struct zf_class *items; /* in the order that they appeared */
    int64_t count, capacity;
    json_t *indices; /* each one's index in `items`, by its folded name */
    const zf_read_options *options;
    /* The labels so far of the file that is being read, which its last row may add up. */
    struct {
        int64_t file_number, records;
        double sum, greatest;
        bool is_total; /* the last of them could be the total of the rest */
        int32_t last;
    } above;
} zf_classes;

/* Evaluation data may have only the training data's classes, which `options` then lists. */
zf_classes zf_classes_begin(const zf_read_options *options);

enum { ZF_NO_CLASS = -1 };

/* Counts the summary's current record, of `tokens` tokens, in the class that `label` names: a
 * string, a whole number or a boolean. Letter case, surrounding blanks and a number's spelling do
 * not count. `seen` is ZF_NO_CLASS if the label is known by now to name none. */
bool zf_classes_count(zf_classes *classes, const json_t *label, const zf_summary *summary,
                      int64_t tokens, int32_t *seen, zf_error *error);

/* Drops from the dataset the records whose label turns out to name no class, such as -1 or a
 * total. Orders the other classes, numbers by value and names by the alphabet, notes their sizes,
 * and sets the dataset's "classes" and "class_order". Fails unless two are left, or if there is a
 * word among numbers. */
bool zf_classes_finish(zf_classes *classes, zf_summary *summary, zf_dataset *dataset,
                       zf_error *error);

/* Takes the names that a file's metadata gives its numeric labels. Returns a new array of the label
 * to read for each number, since another file may have numbered the same names differently. */
json_t *zf_adopt_label_names(zf_dataset *dataset, const zf_read_options *options,
                             const json_t *names);

void zf_classes_free(zf_classes *classes);

/* Says whether text spells a number, as "1", "-1.0" or " 2,5" does. */
bool zf_label_number(const char *text, double *number);

/* Says whether text stands for a missing value wherever it is, as "", "N/A" and "NaN" do. */
bool zf_label_is_missing(const char *text);

/* These are missing values among numbers, but may be a class among names. */
#define ZF_MISSING_AMONG_NUMBERS "na|none|nil|unknown|unsup|tbd"

#endif
