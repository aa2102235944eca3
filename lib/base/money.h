/* Sums of money as people and spreadsheets write them. */
#ifndef ZF_BASE_MONEY_H
#define ZF_BASE_MONEY_H

#include <stdbool.h>

/* Reads 1.20, $1.20 or 1,20; and 1,200 only if commas are known to be decimal. Returns NULL, or
 * else what is wrong with the text. */
const char *zf_parse_amount(const char *text, bool has_decimal_commas, double *amount);

#endif
