#include "optim/selection.h"

#include <string.h>

/* A key that orders the columns, no two alike. Floats that are not negative order as their bits do,
 * and a NaN, which only a dropped step has, counts as large. */
static uint64_t key_of(const float *scores, int64_t column) {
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
            uint64_t digits = (key_of(scores, column) ^ cutoff) >> shift;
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
        selection.order[key_of(scores, column) >= cutoff ? hot++ : cold++] = column;
}

void zf_find_swaps(zf_selection selection, const float *scores, zf_swaps *swaps) {
    uint64_t cutoff = cutoff_of(selection, scores);
    int64_t leaving = 0;
    swaps->count = 0;
    for (int32_t position = 0; position < selection.columns; position++) {
        bool is_hot = position < selection.hot_columns;
        bool is_best = key_of(scores, selection.order[position]) >= cutoff;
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

/* Units */

static const float smoothing = 0.75F;  /* what a score keeps of itself at a window's end */
static const double good_enough = 0.9; /* of the best choice's score */

void zf_forget_norms(const zf_unit_shard *unit) {
    memset(zf_floats_at(unit->sharding, ZF_HOST_NORMS, unit->whole->start.columns), 0,
           (size_t)unit->whole->size.columns * sizeof(float));
}

void zf_select_first(const zf_unit_shard *unit) {
    for (zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_select_afresh(zf_selection_of(own),
                         zf_floats_at(unit->sharding, ZF_HOST_NORMS, own->piece->start.columns));
        own->swaps.count = own->piece->size.hot_columns;
        for (int32_t slot = 0; slot < own->swaps.count; slot++)
            own->swaps.slots[slot] = own->swaps.partners[slot] = slot;
    }
}

void zf_score_columns(const zf_unit_shard *unit, zf_unit_progress *progress) {
    int64_t first = unit->whole->start.columns, count = unit->whole->size.columns;
    const float *norms = zf_floats_at(unit->sharding, ZF_HOST_NORMS, first);
    float *sums = zf_floats_at(unit->sharding, ZF_WINDOW_NORMS, first);
    float *scores = zf_floats_at(unit->sharding, ZF_SCORES, first);
    float clip = progress->clip, steps = (float)progress->window.steps;
    bool opens_window = progress->window.steps == 1;
    for (int64_t column = 0; column < count; column++)
        sums[column] = (opens_window ? 0 : sums[column]) + clip * (clip * norms[column]);
    if (!progress->ends_window)
        return;
    float kept = progress->has_scores ? smoothing : 0;
    for (int64_t column = 0; column < count; column++)
        scores[column] = kept * scores[column] + (1 - kept) * sums[column] / steps;
    progress->has_scores = true;
}

int64_t zf_select_again(const zf_unit_shard *unit, bool only_if_better) {
    int64_t count = 0;
    double held = 0, gain = 0; /* the hot columns' score, and what the swaps would add */
    for (zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        if (!own->piece->tensor->is_selected)
            continue;
        zf_selection selection = zf_selection_of(own);
        const float *scores = zf_floats_at(unit->sharding, ZF_SCORES, own->piece->start.columns);
        zf_find_swaps(selection, scores, &own->swaps);
        held += zf_score_of(selection, scores, 0, selection.hot_columns);
        gain += zf_gain_of(selection, scores, &own->swaps);
        count += own->swaps.count;
    }
    bool is_kept = only_if_better && held >= good_enough * (held + gain);
    for (zf_piece_shard *own = unit->pieces; is_kept && own < unit->end; own++)
        own->swaps.count = 0;
    return is_kept ? 0 : count;
}

int64_t zf_choose_interval(const zf_sharding *sharding) {
    zf_column_norms hot = {0}, cold = {0};
    for (const zf_piece_shard *own = sharding->pieces; own < sharding->end[-1].end; own++) {
        if (!own->piece->tensor->is_selected)
            continue;
        zf_selection selection = zf_selection_of(own);
        const float *norms = zf_floats_at(sharding, ZF_HOST_NORMS, own->piece->start.columns);
        hot.sum += zf_score_of(selection, norms, 0, selection.hot_columns);
        hot.columns += selection.hot_columns;
        cold.sum += zf_score_of(selection, norms, selection.hot_columns, selection.columns);
        cold.columns += zf_cold_columns(own->piece->size);
    }
    return zf_automatic_interval(hot, cold);
}
