#include "data/classes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

enum { MOST_CLASSES = 10000, SHOWN_CLASSES = 8, LONGEST_NUMBER = 32, LONGEST_FOLDED = 256 };

typedef struct zf_class {
    char *name, *folded;
    int64_t seen, records, first_line;
} entry;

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
        zf_error_set(error, ZF_BAD_INPUT,
                     "found %s, which is not a whole number; zf classifies and does not regress, "
                     "so round such scores into classes",
                     zf_json_show(label).text);
        return NULL;
    }
    if (!text || zf_is_blank(text)) {
        zf_error_set(error, ZF_BAD_INPUT, "expected one class, by name or number, found %s",
                     zf_json_show(label).text);
        return NULL;
    }
    int64_t size = (int64_t)strlen(text);
    text = zf_trim(text, &size);
    return zf_format("%.*s", (int)size, text);
}

/* utf8proc takes quadratic time over a run of accents. */
static char *fold(const char *name) {
    if (strlen(name) > LONGEST_FOLDED)
        return zf_copy_text(name);
    utf8proc_uint8_t *folded = NULL;
    utf8proc_map((const uint8_t *)name, 0, &folded,
                 UTF8PROC_NULLTERM | UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD);
    ZF_REQUIRE(folded);
    return (char *)folded;
}

static const json_t *add_class(zf_classes *classes, const char *name) {
    classes->items = zf_grow(classes->items, &classes->capacity, classes->count + 1, sizeof(entry));
    entry *added = &classes->items[classes->count];
    *added = (entry){zf_copy_text(name), fold(name), classes->count++, 0, 0};
    json_t *place = json_integer(added->seen);
    json_object_set_new(classes->places, added->folded, place);
    return place;
}

zf_classes zf_classes_begin(const json_t *given) {
    zf_classes classes = {.places = json_object(), .are_given = given != NULL};
    for (size_t i = 0; i < json_array_size(given); i++)
        add_class(&classes, json_string_value(json_array_get(given, i)));
    return classes;
}

static json_t *names_of(const zf_classes *classes) {
    json_t *names = json_array();
    for (int64_t i = 0; i < classes->count; i++)
        json_array_append_new(names, json_string(classes->items[i].name));
    return names;
}

static bool refuse_new(const zf_classes *classes, const json_t *label, zf_error *error) {
    if (!classes->are_given)
        return zf_fail(error, ZF_BAD_INPUT,
                       "found more than %d classes; if this is not the label, give --column "
                       "label=NAME",
                       MOST_CLASSES);
    json_t *names = names_of(classes);
    zf_error_set(error, ZF_BAD_INPUT,
                 "found %s, and the training data has only the classes %s; label both files alike",
                 zf_json_show(label).text, zf_json_show(names).text);
    json_decref(names);
    return false;
}

bool zf_classes_count(zf_classes *classes, const json_t *label, int64_t line, int32_t *seen,
                      zf_error *error) {
    char *name = name_of(label, error);
    if (!name)
        return false;
    char *folded = fold(name);
    const json_t *place = json_object_get(classes->places, folded);
    if (!place && !classes->are_given && classes->count < MOST_CLASSES)
        place = add_class(classes, name);
    free(folded);
    free(name);
    if (!place)
        return refuse_new(classes, label, error);
    *seen = (int32_t)json_integer_value(place);
    if (classes->items[*seen].records++ == 0)
        classes->items[*seen].first_line = line;
    return true;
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

/* Among numbers, a word such as "NaN" or "#N/A" stands for a label that is missing. */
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
           zf_fail(error, ZF_BAD_INPUT,
                   "line %" PRId64 ": found the label \"%s\" among labels that are numbers; mend "
                   "or remove the record, or give every class a name",
                   word->first_line, word->name);
}

/* A spreadsheet's last row may hold the sum or the count of the labels above it. */
static bool check_no_total(const zf_classes *classes, int64_t last_line, zf_error *error) {
    const entry *last = &classes->items[classes->count - 1];
    double total, number, sum = 0, records = 0;
    if (classes->count < 3 || last->first_line != last_line || last->records > 1 ||
        !zf_label_number(last->name, &total))
        return true;
    for (const entry *other = classes->items; other < last; other++) {
        records += (double)other->records;
        sum += zf_label_number(other->name, &number) ? number * (double)other->records : 0;
    }
    return total <= (double)classes->count || (total != sum && total != records) ||
           zf_fail(error, ZF_BAD_INPUT,
                   "line %" PRId64 ": the label %s is the %s of those above it; remove the row of "
                   "totals, or move it up if it is a record",
                   last_line, last->name, total == sum ? "sum" : "count");
}

/* It may be a typing error. */
static void note_lone_class(const zf_classes *classes, zf_summary *summary) {
    for (int64_t i = 0; i < classes->count; i++) {
        if (classes->items[i].records != 1)
            continue;
        zf_summary_note(summary, "only line %" PRId64 " has the label \"%s\"",
                        classes->items[i].first_line, classes->items[i].name);
        return;
    }
}

bool zf_classes_finish(zf_classes *classes, zf_summary *summary, json_t *about, zf_error *error) {
    ZF_REQUIRE(classes->count > 0);
    if (classes->count < 2)
        return zf_fail(error, ZF_BAD_INPUT,
                       "every record has the label \"%s\", and classifying needs two classes or "
                       "more; is the right column the label?",
                       classes->items[0].name);
    if (!classes->are_given) {
        if (!check_no_stray_word(classes, error) || !check_no_total(classes, summary->line, error))
            return false;
        note_lone_class(classes, summary);
        qsort(classes->items, (size_t)classes->count, sizeof(entry), compare_classes);
    }
    json_t *order = json_array();
    for (int64_t i = 0; i < classes->count; i++)
        json_array_append_new(order, json_null());
    for (int64_t i = 0; i < classes->count; i++)
        json_array_set_new(order, (size_t)classes->items[i].seen, json_integer(i));
    json_object_set_new(about, "classes", names_of(classes));
    json_object_set_new(about, "class_order", order);
    note_sizes(classes, summary);
    return true;
}

void zf_classes_free(zf_classes *classes) {
    for (int64_t i = 0; i < classes->count; i++) {
        free(classes->items[i].name);
        free(classes->items[i].folded);
    }
    free(classes->items);
    json_decref(classes->places);
}
