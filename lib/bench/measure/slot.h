/* Where a card sits: its PCIe link and its NUMA node, and what is wrong with them. */
#ifndef ZF_BENCH_MEASURE_SLOT_H
#define ZF_BENCH_MEASURE_SLOT_H

#include "bench/measure/copies.h"

/* Gives a zf.link/1 document, whose copies have been timed, its "pcie" and the warnings about it.
 * The link is read while these copies run. */
void zf_inspect_slot(const zf_copies *copies, json_t *document);

void zf_print_slot(FILE *stream, const json_t *document);

#endif
