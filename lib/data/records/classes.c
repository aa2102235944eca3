#include "data/records/classes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/records/fields.h"
#include "data/store.h"

/* Hugging Face's ClassLabel: a file's labels are numbers, and its metadata names them. They are
 * read as numbers, so that they have the order and the meaning that they have without the metadata,
 * and the classes get their names at the end. A dataset keeps the names as "label_names". */

/* An object that maps each name to its index, as a string. */
static json_t *indices_of(const json_t *names) {
    json_t *indices = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set_new(indices, zf_string_in(names, i), json_sprintf("%zu", i));
    return indices;
}

/* A new reference to the only classes allowed, spelt as the labels are; or NULL for any. */
static json_t *given_classes(const zf_read_options *options) {
    json_t *classes = json_deep_copy(options->classes), *indices = indices_of(options->label_names);
    for (size_t i = 0; i < json_array_size(classes); i++) {
        json_t *number = json_object_get(indices, zf_string_in(classes, i));
        if (number)
            json_array_set(classes, i, number);
    }
    json_decref(indices);
    return classes;
}

static json_t *known_names(json_t *about, const zf_read_options *options) {
    const json_t *given = options->label_names;
    if (!json_object_get(about, "label_names"))
        json_object_set_new(about, "label_names", given ? json_deep_copy(given) : json_array());
    return json_object_get(about, "label_names");
}

json_t *zf_adopt_label_names(zf_dataset *dataset, const zf_read_options *options,
                             const json_t *names) {
    json_t *known = known_names(dataset->about, options), *indices = indices_of(known),
           *labels = json_array();
    json_t *spelt_out = indices_of(options->label_names ? NULL : options->classes);
    ZF_FOR_EACH_ITEM (name, names) {
        const char *text = json_string_value(name);
        if (!json_object_get(indices, text)) {
            json_object_set_new(indices, text, json_sprintf("%zu", json_array_size(known)));
            json_array_append(known, name);
        }
        json_array_append(labels,
                          json_object_get(spelt_out, text) ? name : json_object_get(indices, text));
    }
    json_decref(indices);
    json_decref(spelt_out);
    return labels;
}

/* Names the dataset's classes, if all are numbers that have a name. */
static void name_classes(json_t *about, const zf_read_options *options, zf_summary *summary) {
    json_t *named = json_array();
    const json_t *classes = json_object_get(about, "classes");
    const json_t *names = json_object_get(about, "label_names");
    ZF_FOR_EACH_TEXT (name, classes) {
        double number;
        if (zf_label_number(name, &number) && number >= 0 &&
            number < (double)json_array_size(names))
            json_array_append(named, json_array_get(names, (size_t)number));
    }
    if (!options->classes && json_array_size(named) == json_array_size(classes)) {
        zf_summary_note(summary, "the file's metadata calls them %s", zf_show_names(named).text);
        json_object_set(about, "classes", named);
    } else {
        json_object_del(about, "label_names");
    }
    if (options->classes)
        json_object_set_new(about, "classes", json_deep_copy(options->classes));
    json_decref(named);
}

/* Finding the classes */

enum { MOST_CLASSES = 10000, SHOWN_CLASSES = 8 };
enum { LONGEST_NUMBER = 32, LONGEST_CODE = 5, LONGEST_FOLDED = 256 };

typedef struct zf_class {
    char *name, *folded;
    int64_t seen, records, tokens;
    int64_t totals; /* its records that end a file, and could be the total of the labels above */
    zf_file_position first;
} entry;

/* What pandas, R, databases and spreadsheets write where there is no value. */
#define MISSING "n/a|#n/a|<na>|nan|null|\\N|?|unlabelled|unlabeled|#value!|#ref!|#div/0!|#name?"

bool zf_label_is_missing(const char *text) {
    return text[strspn(text, "- ")] == '\0' || zf_is_blank(text) || zf_is_named(text, MISSING);
}

bool zf_label_number(const char *text, double *number) {
    int64_t size = (int64_t)strlen(text);
    text = zf_trim(text, &size);
    if (size == 0 || size >= LONGEST_NUMBER || (int64_t)strspn(text, "+-0123456789.,eE") < size)
        return false;
    char numeral[LONGEST_NUMBER] = "", *end;
    for (int64_t i = 0; i < size; i++)
        numeral[i] = (char)(text[i] == ',' ? '.' : text[i]);
    *number = strtod(numeral, &end) + 0.0; /* -0 is 0 */
    return *end == '\0' && isfinite(*number);
}

/* The label's one spelling, for the caller to free. */
static char *name_of(const json_t *label, zf_error *error) {
    const char *text = json_string_value(label);
    double number = json_number_value(label);
    if (json_is_boolean(label))
        return zf_copy_text(json_is_true(label) ? "true" : "false");
    if (json_is_number(label) || (text && zf_label_number(text, &number))) {
        if (number == floor(number))
            return zf_format("%.0f", number);
        zf_refuse(error,
                  "found %s, which is not a whole number; give --task regress, or round "
                  "such scores into classes",
                  zf_json_show(label).text);
        return NULL;
    }
    if (!text) {
        zf_refuse(error, "expected one class, by name or number, found %s",
                  zf_json_show(label).text);
        return NULL;
    }
    int64_t size = (int64_t)strlen(text);
    text = zf_trim(text, &size);
    return zf_format("%.*s", (int)size, text);
}

/* Letter case, the width of letters and a last full stop do not count. A long name is left alone,
 * since utf8proc takes quadratic time over a run of accents. */
static char *fold(const char *name) {
    if (strlen(name) > LONGEST_FOLDED)
        return zf_copy_text(name);
    utf8proc_uint8_t *folded = NULL;
    utf8proc_map((const uint8_t *)name, 0, &folded,
                 UTF8PROC_NULLTERM | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
    ZF_REQUIRE(folded);
    size_t size = strlen((char *)folded);
    if (size > 1 && folded[size - 1] == '.' && folded[size - 2] != '.')
        folded[size - 1] = '\0';
    return (char *)folded;
}

static const json_t *add_class(zf_classes *classes, const char *name) {
    ZF_GROW(classes->items, classes->capacity, classes->count + 1);
    entry *added = &classes->items[classes->count];
    *added = (entry){zf_copy_text(name), fold(name), .seen = classes->count++};
    json_t *index = json_integer(added->seen);
    json_object_set_new(classes->indices, added->folded, index);
    return index;
}

static void add_class_numbers(zf_classes *classes) {
    double number;
    for (int64_t i = 0; i < classes->count; i++)
        if (zf_label_number(classes->items[i].name, &number))
            return;
    for (int64_t i = 0; i < classes->count; i++) {
        char *place = zf_format("%" PRId64, i);
        zf_set_integer(classes->indices, place, i);
        free(place);
    }
}

zf_classes zf_classes_begin(const zf_read_options *options) {
    zf_classes classes = {.indices = json_object(), .options = options};
    json_t *given = given_classes(options);
    ZF_FOR_EACH_TEXT (name, given)
        add_class(&classes, name);
    json_decref(given);
    if (options->takes_class_numbers)
        add_class_numbers(&classes);
    return classes;
}

static json_t *names_of(const zf_classes *classes) {
    json_t *names = json_array();
    for (int64_t i = 0; i < classes->count; i++)
        zf_add_text(names, classes->items[i].name);
    return names;
}

static bool refuse_new(const zf_classes *classes, const json_t *label, zf_error *error) {
    if (!classes->options->classes)
        return zf_refuse(error,
                         "found more than %d classes; if this is not the label, give --column "
                         "label=NAME",
                         MOST_CLASSES);
    json_t *names = names_of(classes);
    zf_refuse(error,
              "found %s, and the training data has only the classes %s; label both files alike",
              zf_json_show(label).text, zf_json_show(names).text);
    json_decref(names);
    return false;
}

static bool could_be_missing(const char *name) {
    return zf_is_one_of(name, "-1|-100") || zf_is_named(name, ZF_MISSING_AMONG_NUMBERS);
}

static void end_file(zf_classes *classes) {
    if (classes->above.is_total)
        classes->items[classes->above.last].totals++;
    memset(&classes->above, 0, sizeof classes->above);
}

/* A spreadsheet's last row may hold the sum or the count of the labels above it. One that merely
 * is the next class, as 2 is after 0, 1 and 1, is not taken for that. */
static void watch_for_total(zf_classes *classes, const entry *class, int64_t file_number) {
    if (file_number != classes->above.file_number)
        end_file(classes);
    double number;
    if (!zf_label_number(class->name, &number))
        number = 0;
    classes->above.is_total =
        number > classes->above.greatest + 1 &&
        (number == classes->above.sum || number == (double)classes->above.records);
    classes->above.file_number = file_number;
    classes->above.last = (int32_t) class->seen;
    classes->above.records++;
    classes->above.sum += number;
    classes->above.greatest = fmax(classes->above.greatest, number);
}

bool zf_classes_count(zf_classes *classes, const json_t *label, const zf_summary *summary,
                      int64_t tokens, int32_t *seen, zf_error *error) {
    *seen = ZF_NO_CLASS;
    if (json_is_string(label) && zf_label_is_missing(json_string_value(label)))
        return true;
    char *name = name_of(label, error);
    if (!name)
        return false;
    char *folded = fold(name);
    const json_t *index = json_object_get(classes->indices, folded);
    if (!index && !classes->options->classes && classes->count < MOST_CLASSES)
        index = add_class(classes, name);
    bool is_missing = !index && could_be_missing(name);
    free(folded);
    free(name);
    if (!index)
        return is_missing || refuse_new(classes, label, error);
    *seen = (int32_t)json_integer_value(index);
    entry *class = &classes->items[*seen];
    if (class->records++ == 0)
        class->first = zf_summary_position(summary);
    class->tokens += tokens;
    watch_for_total(classes, class, summary->file_number);
    return true;
}

static bool is_total(const entry *class) {
    return class->totals == class->records;
}

/* Counts over the classes, leaving out those that could be missing values or totals. */
typedef struct {
    int64_t classes, numbers, codes; /* booleans count as numbers; a code is like "EU" */
    bool has_one, has_negative;
} label_stats;

static label_stats label_stats_of(const zf_classes *classes) {
    label_stats found = {0};
    for (const entry *class = classes->items; class < classes->items + classes->count; class ++) {
        if (could_be_missing(class->name) || is_total(class))
            continue;
        double number = 0;
        bool is_number = zf_label_number(class->name, &number);
        found.classes++;
        found.numbers += is_number || zf_is_named(class->name, "true|false");
        found.codes += strlen(class->name) <= LONGEST_CODE &&
                       class->name[strspn(class->name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] == '\0';
        found.has_one |= is_number && number == 1;
        found.has_negative |= is_number && number < 0;
    }
    return found;
}

/* The hub's data sets write -1 for no label, but it is a class beside 1 alone or beside -2. "NA" is
 * R's missing value, but among other codes it is North America. */
static bool is_missing(const entry *class, const label_stats *others) {
    if (!could_be_missing(class->name))
        return false;
    if (strcmp(class->name, "-1") == 0)
        return !others->has_negative && !(others->classes == 1 && others->has_one);
    if (strcmp(class->name, "NA") == 0)
        return others->classes == 0 || others->codes < others->classes;
    return *class->name == '-' || (others->classes > 0 && others->numbers == others->classes);
}

static void drop_false_classes(zf_classes *classes, zf_summary *summary, zf_dataset *dataset) {
    end_file(classes);
    label_stats others = label_stats_of(classes);
    int64_t kept = 0;
    for (entry *class = classes->items; class < classes->items + classes->count; class ++) {
        if (!is_total(class) && !is_missing(class, &others)) {
            classes->items[kept++] = *class;
            continue;
        }
        zf_summary_count_earlier(summary,
                                 is_total(class) ? ZF_DROPPED_TOTALS : ZF_DROPPED_UNLABELLED,
                                 class->records, &class->first);
        if (!is_total(class))
            zf_summary_note(summary, "taking %s for no label; if it is a class, rename it",
                            class->name);
        dataset->count -= class->records;
        dataset->tokens -= class->tokens;
        free(class->name);
        free(class->folded);
    }
    classes->count = kept;
}

static int compare_classes(const void *left, const void *right) {
    const entry *a = left, *b = right;
    double x, y;
    bool a_is_number = zf_label_number(a->name, &x), b_is_number = zf_label_number(b->name, &y);
    if (a_is_number && b_is_number)
        return (x > y) - (x < y);
    return a_is_number != b_is_number ? b_is_number - a_is_number : strcmp(a->folded, b->folded);
}

static void note_sizes(const zf_classes *classes, zf_summary *summary) {
    char *list = zf_copy_text("");
    for (int64_t i = 0; i < classes->count && i < SHOWN_CLASSES; i++)
        zf_append(&list, ", ", "%s (%" PRId64 ")", classes->items[i].name,
                  classes->items[i].records);
    zf_summary_note(summary, "%" PRId64 " classes: %s%s", classes->count, list,
                    classes->count > SHOWN_CLASSES ? ", ..." : "");
    free(list);
}

/* A word among mostly numeric labels is a remark or a typing error, not a class. */
static bool check_no_stray_word(const zf_classes *classes, zf_error *error) {
    const entry *word = NULL;
    int64_t numbers = 0, words = 0;
    for (int64_t i = 0; i < classes->count; i++) {
        double number;
        bool is_number = zf_label_number(classes->items[i].name, &number);
        *(is_number ? &numbers : &words) += classes->items[i].records;
        word = word || is_number ? word : &classes->items[i];
    }
    return !word || words >= numbers ||
           zf_refuse(error,
                     "%s: found the label \"%s\" among labels that are numbers; mend "
                     "or remove the record, or give every class a name",
                     word->first.text, word->name);
}

/* A class with a single record may be a typing error. */
static void note_lone_class(const zf_classes *classes, zf_summary *summary) {
    for (int64_t i = 0; i < classes->count; i++) {
        if (classes->items[i].records != 1)
            continue;
        zf_summary_note(summary, "only %s has the label \"%s\"", classes->items[i].first.text,
                        classes->items[i].name);
        return;
    }
}

static bool check_two_classes(const zf_classes *classes, zf_error *error) {
    if (classes->count == 0)
        return zf_refuse(error, "no record has a label; is this a test set?");
    return classes->count > 1 ||
           zf_refuse(
               error,
               "every record has the label \"%s\", and classifying needs two classes or more; "
               "is the right column the label?",
               classes->items[0].name);
}

bool zf_classes_finish(zf_classes *classes, zf_summary *summary, zf_dataset *dataset,
                       zf_error *error) {
    int64_t seen = classes->count;
    if (!classes->options->classes) {
        drop_false_classes(classes, summary, dataset);
        if (!check_two_classes(classes, error) || !check_no_stray_word(classes, error))
            return false;
        note_lone_class(classes, summary);
        qsort(classes->items, (size_t)classes->count, sizeof(entry), compare_classes);
    }
    json_t *order = json_array();
    for (int64_t i = 0; i < seen; i++)
        json_array_append_new(order, json_null());
    for (int64_t i = 0; i < classes->count; i++)
        json_array_set_new(order, (size_t)classes->items[i].seen, json_integer(i));
    json_object_set_new(dataset->about, "classes", names_of(classes));
    json_object_set_new(dataset->about, "class_order", order);
    note_sizes(classes, summary);
    name_classes(dataset->about, classes->options, summary);
    return true;
}

void zf_classes_free(zf_classes *classes) {
    for (int64_t i = 0; i < classes->count; i++) {
        free(classes->items[i].name);
        free(classes->items[i].folded);
    }
    free(classes->items);
    json_decref(classes->indices);
}
