#include "optim/selection.h"

#include <stdbool.h>
#include <string.h>

/* A key that orders the columns, no two alike. Floats that are not negative order as their bits do,
 * and a NaN, which only a dropped step has, counts as large. */
static uint64_t rank_of(const float *scores, int64_t column) {
    uint32_t bits;
    memcpy(&bits, &scores[column], sizeof bits);
    return (uint64_t)(bits & 0x7fffffffU) << 32 | (uint32_t)~column;
}

/* A key that exactly the best `hot_columns` reach, found a byte at a time from the top. */
static uint64_t cutoff_of(zf_selection selection, const float *scores) {
    if (selection.hot_columns == 0)
        return UINT64_MAX;
    uint64_t cutoff = 0;
    int64_t wanted = selection.hot_columns; /* among those that match the cutoff so far */
    for (int shift = 56; shift >= 0; shift -= 8) {
        int64_t counts[256] = {0};
        for (int64_t column = 0; column < selection.columns; column++) {
            uint64_t digits = (rank_of(scores, column) ^ cutoff) >> shift;
            if (digits < 256)
                counts[digits]++;
        }
        unsigned digit = 255;
        for (; digit > 0 && counts[digit] < wanted; digit--)
            wanted -= counts[digit];
        cutoff |= (uint64_t)digit << shift;
        if (counts[digit] == wanted)
            break;
    }
    return cutoff;
}

void zf_select_afresh(zf_selection selection, const float *scores) {
    uint64_t cutoff = cutoff_of(selection, scores);
    int64_t hot = 0, cold = selection.hot_columns;
    for (int32_t column = 0; column < selection.columns; column++)
        selection.order[rank_of(scores, column) >= cutoff ? hot++ : cold++] = column;
}

void zf_find_swaps(zf_selection selection, const float *scores, zf_swaps *swaps) {
    uint64_t cutoff = cutoff_of(selection, scores);
    int64_t leaving = 0;
    swaps->count = 0;
    for (int32_t position = 0; position < selection.columns; position++) {
        bool is_hot = position < selection.hot_columns;
        bool is_best = rank_of(scores, selection.order[position]) >= cutoff;
        if (is_hot && !is_best)
            swaps->slots[leaving++] = position;
        if (is_best && !is_hot)
            swaps->partners[swaps->count++] = position;
    }
}

void zf_apply_swaps(zf_selection selection, const zf_swaps *swaps) {
    for (int64_t i = 0; i < swaps->count; i++) {
        int32_t leaving = selection.order[swaps->slots[i]];
        selection.order[swaps->slots[i]] = selection.order[swaps->partners[i]];
        selection.order[swaps->partners[i]] = leaving;
    }
}

/* Floats of one exponent add up exactly in a double. So this sum is the same in any order, and no
 * result depends on which slot a column has. */
typedef struct {
    double by_exponent[256];
} exact_sum;

static void add(exact_sum *sum, float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    sum->by_exponent[bits >> 23 & 255] += number;
}

static double total_of(const exact_sum *sum) {
    double total = 0;
    for (int exponent = 0; exponent < 256; exponent++)
        total += sum->by_exponent[exponent];
    return total;
}

double zf_score_of(zf_selection selection, const float *scores, int64_t begin, int64_t end) {
    exact_sum score = {0};
    for (int64_t position = begin; position < end; position++)
        add(&score, scores[selection.order[position]]);
    return total_of(&score);
}

double zf_gain_of(zf_selection selection, const float *scores, const zf_swaps *swaps) {
    exact_sum gain = {0};
    for (int64_t i = 0; i < swaps->count; i++) {
        add(&gain, scores[selection.order[swaps->partners[i]]]);
        add(&gain, -scores[selection.order[swaps->slots[i]]]);
    }
    return total_of(&gain);
}
