/* Which columns are hot. It is decided from the gradients' norms, and never from a clock. The best
 * columns are those with the highest scores, ties going to the lower index. */
#ifndef ZF_OPTIM_SELECTION_H
#define ZF_OPTIM_SELECTION_H

#include "dist/sharding.h"
#include "optim/window.h"

/* A piece's columns by position: the hot ones by slot, then the cold ones. */
typedef struct {
    int32_t *order;
    int64_t columns, hot_columns;
} zf_selection;

static inline zf_selection zf_selection_of(const zf_piece_shard *own) {
    return (zf_selection){own->host.order, own->piece->size.columns, own->piece->size.hot_columns};
}

/* Makes the best columns hot, whatever the order was. */
void zf_select_afresh(zf_selection selection, const float *scores);

/* Finds the fewest swaps that make the best columns hot. They take effect with zf_apply_swaps. */
void zf_find_swaps(zf_selection selection, const float *scores, zf_swaps *swaps);
void zf_apply_swaps(zf_selection selection, const zf_swaps *swaps);

/* The sum of the scores of the columns at positions `begin` up to `end`. */
double zf_score_of(zf_selection selection, const float *scores, int64_t begin, int64_t end);

/* How much the swaps would add to the hot columns' score. */
double zf_gain_of(zf_selection selection, const float *scores, const zf_swaps *swaps);

/* Zeroes the unit's ZF_HOST_NORMS. */
void zf_forget_norms(const zf_unit_shard *unit);

/* Selects by ZF_HOST_NORMS, at once. Every slot then awaits its column's state, which is written as
 * a swap with itself. */
void zf_select_first(const zf_unit_shard *unit);

/* Adds the latest step's clipped norms to ZF_WINDOW_NORMS. At a window's end, moves ZF_SCORES a
 * quarter of the way to their mean. */
void zf_score_columns(const zf_unit_shard *unit, zf_unit_progress *progress);

/* Finds swaps by those scores, and counts them. With `only_if_better` there are none while the hot
 * columns hold 0.9 of the score that the best would. */
int64_t zf_select_again(const zf_unit_shard *unit, bool only_if_better);

/* The automatic update_interval, from the latest step's norms. */
int64_t zf_choose_interval(const zf_sharding *sharding);

#endif
