/* Which of a piece's columns are hot. `order` lists the columns by position, the hot slots first.
 * The best columns are those with the highest scores, ties going to the lower index. */
#ifndef ZF_OPTIM_SELECTION_H
#define ZF_OPTIM_SELECTION_H

#include <stdint.h>

typedef struct {
    int32_t *order;
    int64_t columns, hot_columns;
} zf_selection;

/* Trades of place: the column in hot slot slots[i] with the cold one at position partners[i]. */
typedef struct {
    int32_t *slots, *partners;
    int64_t count;
} zf_swaps;

/* Makes the best columns hot, whatever the order was. */
void zf_select_afresh(zf_selection selection, const float *scores);

/* Finds the fewest swaps that make the best columns hot. They take effect with zf_apply_swaps. */
void zf_find_swaps(zf_selection selection, const float *scores, zf_swaps *swaps);
void zf_apply_swaps(zf_selection selection, const zf_swaps *swaps);

/* The sum of the scores of the columns at positions `begin` up to `end`. */
double zf_score_of(zf_selection selection, const float *scores, int64_t begin, int64_t end);

/* How much the swaps would add to the hot columns' score. */
double zf_gain_of(zf_selection selection, const float *scores, const zf_swaps *swaps);

#endif
