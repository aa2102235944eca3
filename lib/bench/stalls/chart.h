/* Pictures of a run, as SVG within HTML. They stretch to the page's width while their text keeps
 * its size, and take their style from the page. */
#ifndef ZF_BENCH_STALLS_CHART_H
#define ZF_BENCH_STALLS_CHART_H

#include <stdio.h>

#include "bench/stalls/history.h"

/* The history must hold a step. */
void zf_chart_time(FILE *page, const zf_history *history);
void zf_chart_loss(FILE *page, const zf_history *history);
void zf_chart_traffic(FILE *page, const zf_history *history);

/* The scene must take some time. */
void zf_chart_timeline(FILE *page, zf_scene scene);

/* A small square in an activity's colour. */
void zf_chart_swatch(FILE *page, int activity);
void zf_chart_legend(FILE *page, const bool shows[ZF_ACTIVITY_COUNT]);

/* The word beside the step numbers under a picture. */
void zf_chart_label_steps(FILE *page);

#endif
