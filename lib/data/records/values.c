#include "data/records/values.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "data/records/classes.h"
#include "data/store.h"

#define LARGEST_VALUE 1e15 /* its square, times a loss scale, still fits fp32 */

/* "1,250" is a thousand times more in English than in German. "0,250" can only be a fraction. */
static bool could_be_thousands(const char *text) {
    text += strspn(text, " +-");
    size_t digits = strspn(text, "0123456789");
    return digits >= 1 && digits <= 3 && *text != '0' && text[digits] == ',' &&
           strspn(text + digits + 1, "0123456789") == 3;
}

bool zf_values_count(zf_label_values *values, const json_t *label, float *value, zf_error *error) {
    const char *text = json_string_value(label);
    double number = json_number_value(label);
    *value = NAN;
    if (text && (zf_label_is_missing(text) || zf_is_named(text, ZF_MISSING_AMONG_NUMBERS)))
        return true;
    if (text && could_be_thousands(text))
        return zf_refuse(error,
                         "found %s, whose comma could mark thousands or decimals; write numbers "
                         "with a decimal point, and nothing between thousands",
                         zf_json_show(label).text);
    if (!json_is_number(label) && !(text && zf_label_number(text, &number)))
        return zf_refuse(error, "expected a number, found %s; classes need --task classify",
                         zf_json_show(label).text);
    if (fabs(number) > LARGEST_VALUE)
        return zf_refuse(error, "found %s, whose squared error would overflow; scale the values",
                         zf_json_show(label).text);
    values->least = values->count > 0 ? fmin(values->least, number) : number;
    values->greatest = values->count > 0 ? fmax(values->greatest, number) : number;
    values->sum += number;
    values->count++;
    *value = (float)number;
    return true;
}

bool zf_values_finish(const zf_label_values *values, const zf_read_options *options,
                      zf_summary *summary, zf_dataset *dataset, zf_error *error) {
    if (values->least == values->greatest && !options->is_held_out)
        return zf_refuse(error, "every record has the value %g; is the right column the label?",
                         values->least);
    zf_summary_note(summary, "values from %g to %g, with a mean of %.4g", values->least,
                    values->greatest, values->sum / (double)values->count);
    json_object_set_new(dataset->about, "regresses", json_true());
    return true;
}
