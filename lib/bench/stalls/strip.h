/* Time drawn as a row of characters. */
#ifndef ZF_BENCH_STALLS_STRIP_H
#define ZF_BENCH_STALLS_STRIP_H

#include "base/terminal.h"
#include "bench/stalls/history.h"

/* Remembers what has been drawn, for the legend. */
typedef struct {
    const zf_terminal *terminal;
    bool shows[ZF_ACTIVITY_COUNT], shows_trace;
} zf_canvas;

/* The cells that fit after `used` columns. */
int zf_strip_width(const zf_terminal *terminal, int used);

/* Each ends the line. */
void zf_draw_bar(zf_canvas *canvas, const zf_stretch *stretch, int width);
void zf_draw_track(zf_canvas *canvas, zf_scene scene, zf_track track, int width);
void zf_draw_legend(zf_canvas *canvas);

#endif
