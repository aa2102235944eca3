/* The report as one web page, which runs no script and fetches nothing. */
#ifndef ZF_BENCH_STALLS_HTML_H
#define ZF_BENCH_STALLS_HTML_H

#include "bench/events.h"

/* The stream's owner finds any write error. */
void zf_html_report(FILE *page, const zf_past_run *run);

#endif
