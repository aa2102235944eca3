/* One job timed with no offload, plain offload and ZenFlow. */
#ifndef ZF_BENCH_COMPARISON_H
#define ZF_BENCH_COMPARISON_H

#include "bench/trial.h"
#include "machine/catalog.h"
#include "train/resources.h"

enum { ZF_MODE_COUNT = ZF_OFFLOAD_ZENFLOW + 1 };

typedef struct {
    const zf_gpu *gpu; /* the card to rehearse; NULL times a real device */
    zf_device_choice device;
    int64_t threads; /* all that are busy; 0 for one on each core */
    int64_t steps;
} zf_comparison_request;

typedef struct {
    bool fits;
    bool is_skipped;   /* it would fit the modelled card, but this host cannot hold it */
    zf_error obstacle; /* if it does not fit */
    zf_strategy strategy;
    zf_trial trial;
} zf_compared_mode;

typedef struct {
    zf_job job; /* in the precision that ran; it shares all else with the one that was given */
    bool is_modelled;
    char device[128]; /* "cpu", or the card's name */
    int64_t threads;
    zf_compared_mode modes[ZF_MODE_COUNT];
} zf_comparison;

/* Each mode gets what zf-train would choose for whatever the job leaves open. No data and no
 * weights are read. The error is ZF_NO_FIT if no mode can be timed. */
bool zf_compare(const zf_job *job, zf_comparison_request request, zf_console *console,
                zf_comparison *comparison, zf_error *error);

/* A zf.comparison/1 document, and the same for a person. */
json_t *zf_comparison_describe(const zf_comparison *comparison);
void zf_comparison_print(FILE *destination, const zf_comparison *comparison);

/* Whether the host keeps the device busy, in a sentence or two that the caller frees. */
char *zf_comparison_verdict(const zf_comparison *comparison);

#endif
