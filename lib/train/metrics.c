#include "train/metrics.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

int64_t zf_likeliest_class(const float *logits, int64_t classes) {
    int64_t likeliest = 0;
    for (int64_t i = 1; i < classes; i++)
        if (logits[i] > logits[likeliest])
            likeliest = i;
    return likeliest;
}

void zf_metrics_count(zf_class_count *counts, int64_t classes, int64_t actual,
                      const float *logits) {
    int64_t predicted = zf_likeliest_class(logits, classes);
    counts[actual].actual++;
    counts[predicted].predicted++;
    counts[actual].correct += actual == predicted;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static double f1_of(zf_class_count count) {
    return ratio(2 * (double)count.correct, (double)(count.actual + count.predicted));
}

zf_class_metrics zf_class_metrics_of(zf_class_count count) {
    return (zf_class_metrics){.precision = ratio((double)count.correct, (double)count.predicted),
                              .recall = ratio((double)count.correct, (double)count.actual),
                              .f1 = f1_of(count)};
}

zf_metrics zf_metrics_of(const zf_class_count *counts, int64_t classes) {
    double records = 0, correct = 0, occurring = 0, f1_sum = 0;
    double by_chance = 0, actual_squares = 0, predicted_squares = 0;
    for (int64_t i = 0; i < classes; i++) {
        double actual = (double)counts[i].actual, predicted = (double)counts[i].predicted;
        records += actual;
        correct += (double)counts[i].correct;
        occurring += actual + predicted > 0;
        f1_sum += f1_of(counts[i]);
        by_chance += actual * predicted;
        actual_squares += actual * actual;
        predicted_squares += predicted * predicted;
    }
    double pairs = records * records;
    double spread = sqrt((pairs - actual_squares) * (pairs - predicted_squares));
    return (zf_metrics){.accuracy = ratio(correct, records),
                        .f1 = classes == 2 ? f1_of(counts[1]) : ratio(f1_sum, occurring),
                        .matthews_correlation = ratio(correct * records - by_chance, spread)};
}

static double correlation(const double *x, const double *y, int64_t count) {
    double x_sum = 0, y_sum = 0, products = 0, x_squares = 0, y_squares = 0;
    for (int64_t i = 0; i < count; i++)
        x_sum += x[i], y_sum += y[i];
    for (int64_t i = 0; i < count; i++) {
        double dx = x[i] - x_sum / (double)count, dy = y[i] - y_sum / (double)count;
        products += dx * dy;
        x_squares += dx * dx;
        y_squares += dy * dy;
    }
    return ratio(products, sqrt(x_squares * y_squares));
}

static int by_value(const void *left, const void *right) {
    double a = **(double *const *)left, b = **(double *const *)right;
    return (a > b) - (a < b);
}

/* Equal values share the mean of their ranks. */
static void replace_by_ranks(double *values, int64_t count) {
    double **sorted = ZF_NEW(double *, count);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = &values[i];
    qsort((void *)sorted, (size_t)count, sizeof *sorted, by_value);
    for (int64_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && *sorted[end] == *sorted[first])
            end++;
        for (int64_t i = first; i < end; i++)
            *sorted[i] = (double)(first + end - 1) / 2;
    }
    free((void *)sorted);
}

zf_metrics zf_metrics_of_values(double *actual, double *predicted, int64_t count) {
    zf_metrics metrics = {.are_of_values = true};
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(predicted[i]))
            return metrics;
    metrics.pearson_correlation = correlation(actual, predicted, count);
    replace_by_ranks(actual, count);
    replace_by_ranks(predicted, count);
    metrics.spearman_correlation = correlation(actual, predicted, count);
    return metrics;
}
