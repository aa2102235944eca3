#include "sched/shadow_prices.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum {
    REMEMBERED_JOBS = 512,
    EVENTS_A_ROUND = 16,
    EAGER_ROUNDS = 64,        /* at first, every event gets a round */
    WORK_A_DECISION = 1 << 14 /* options weighed, after which no further round starts */
};

/* A type's price is full_price * load^steepness, where a load of 1 keeps all its GPUs busy. */
static const double full_price = 3, steepness = 4, least_price = 0.02;

/* A round closes this fraction of the gap between the logarithms of a price and of its target.
 * Demand swings between types on small differences, so a longer step would overshoot. */
static const double step = 0.05, widest_gap = 4;

struct zf_shadow_prices {
    int64_t type_count;
    double gpus[ZF_SET_SIZE], all_gpus;
    double price[ZF_SET_SIZE];
    const zf_queued_job *jobs[REMEMBERED_JOBS]; /* a ring */
    int64_t arrivals, events, rounds;
    double *weights; /* room for one job's options */
    int64_t weight_capacity;
};

zf_shadow_prices *zf_shadow_prices_open(const zf_cluster *cluster) {
    zf_shadow_prices *prices = ZF_NEW(zf_shadow_prices, 1);
    prices->type_count = cluster->type_count;
    for (int64_t i = 0; i < cluster->type_count; i++) {
        prices->gpus[i] = (double)zf_cluster_gpus(cluster, zf_set_of(i));
        prices->all_gpus += prices->gpus[i];
        prices->price[i] = least_price;
    }
    return prices;
}

void zf_shadow_prices_close(zf_shadow_prices *prices) {
    if (prices)
        free(prices->weights);
    free(prices);
}

void zf_shadow_prices_observe(zf_shadow_prices *prices, const zf_queued_job *job) {
    prices->jobs[prices->arrivals++ % REMEMBERED_JOBS] = job;
    prices->events++;
    ZF_GROW(prices->weights, prices->weight_capacity, job->option_count);
}

/* An option that may land on several types pays for the dearest. */
double zf_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option) {
    double price = 0;
    for (zf_set types = option->types; types; types &= types - 1)
        price =
            prices->price[zf_set_first(types)] > price ? prices->price[zf_set_first(types)] : price;
    return option->seconds * (1 + price * (double)option->gpus);
}

/* Weighs a job's options by cost to the power -16, and returns the sum: one that costs 15% more
 * than the cheapest gets a tenth of its weight. Demand then changes smoothly with the prices. */
static double weigh_options(zf_shadow_prices *self, const zf_queued_job *job) {
    double *weights = self->weights, least = INFINITY, total = 0;
    for (int64_t i = 0; i < job->option_count; i++) {
        weights[i] = zf_cost_seconds(self, &job->options[i]);
        least = weights[i] < least ? weights[i] : least;
    }
    for (int64_t i = 0; i < job->option_count; i++) {
        double weight = weights[i] > 0 ? least / weights[i] : 1;
        for (int squarings = 0; squarings < 4; squarings++)
            weight *= weight;
        total += weights[i] = weight;
    }
    return total;
}

static void add_load(const zf_shadow_prices *self, zf_set types, double busy_gpus, double *loads) {
    double gpus = 0;
    for (zf_set rest = types; rest; rest &= rest - 1)
        gpus += self->gpus[zf_set_first(rest)];
    for (zf_set rest = types; rest; rest &= rest - 1)
        loads[zf_set_first(rest)] += busy_gpus / gpus;
}

static double shortest_seconds(const zf_queued_job *job) {
    double seconds = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++)
        seconds = job->options[i].seconds < seconds ? job->options[i].seconds : seconds;
    return seconds;
}

/* A job's work is spread over the remembered span and twice its own shortest run, so that one
 * giant does not count as a steady stream of giants. */
static void add_demand(zf_shadow_prices *self, const zf_queued_job *job, double span_seconds,
                       double *loads) {
    double period_seconds = span_seconds + 2 * shortest_seconds(job);
    if (period_seconds == 0)
        return;
    double scale = 1 / (weigh_options(self, job) * period_seconds);
    for (int64_t i = 0; i < job->option_count; i++) {
        const zf_run_option *option = &job->options[i];
        if (self->weights[i] > 1e-4)
            add_load(self, option->types,
                     self->weights[i] * scale * (double)option->gpus * option->seconds, loads);
    }
}

/* Moves each price towards its target. Above full load only the ratios of the loads matter. */
static void follow_loads(zf_shadow_prices *self, const double *loads) {
    double whole_load = 0;
    for (int64_t i = 0; i < self->type_count; i++)
        whole_load += loads[i] * self->gpus[i] / self->all_gpus;
    for (int64_t i = 0; i < self->type_count; i++) {
        double load = loads[i] / fmax(whole_load, 1);
        double gap = log(fmax(full_price * pow(load, steepness), least_price) / self->price[i]);
        self->price[i] *= exp(step * fmax(-widest_gap, fmin(gap, widest_gap)));
    }
}

/* Gives the number of options that it weighed. */
static int64_t run_round(zf_shadow_prices *self, double now_seconds) {
    int64_t count = zf_min(self->arrivals, REMEMBERED_JOBS), work = 0;
    const zf_queued_job *oldest = self->jobs[(self->arrivals - count) % REMEMBERED_JOBS];
    double loads[ZF_SET_SIZE] = {0};
    for (int64_t i = 0; i < count; i++) {
        add_demand(self, self->jobs[i], now_seconds - oldest->arrival_seconds, loads);
        work += self->jobs[i]->option_count;
    }
    follow_loads(self, loads);
    return work;
}

void zf_shadow_prices_update(zf_shadow_prices *prices, double now_seconds) {
    prices->events++;
    int64_t due = zf_min(prices->events, EAGER_ROUNDS + prices->events / EVENTS_A_ROUND);
    for (int64_t work = 0; prices->arrivals > 0 && prices->rounds < due && work < WORK_A_DECISION;
         prices->rounds++)
        work += run_round(prices, now_seconds);
}
