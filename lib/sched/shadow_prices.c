#include "sched/shadow_prices.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* A type's price is full_price * load^steepness, where a load of 1 keeps all its GPUs busy. */
static const double full_price = 3, steepness = 4, least_price = 0.02;

/* A round closes this fraction of the gap between the logarithms of a price and of its target.
 * Demand swings between types on small differences, so a longer step would overshoot. */
static const double step = 0.05, widest_gap = 4;

/* A job yields for this many times its GPU-seconds. */
static const double yielding = 3;

typedef struct {
    zf_shadow_prices *prices;
    int64_t type_count;
    double gpus[ZF_SET_SIZE], all_gpus;
    double *weights; /* room for one job's options */
} market;

double zf_yield_seconds(const zf_arrival *job) {
    double gpu_seconds = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++)
        gpu_seconds = fmin(gpu_seconds, job->options[i].seconds * (double)job->options[i].gpus);
    return yielding * gpu_seconds;
}

/* An option that may land on several types pays for the dearest. */
double zf_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option) {
    double price = least_price;
    for (zf_set types = option->types; types; types &= types - 1) {
        double own = prices->of_type[zf_set_first(types)];
        price = own > price ? own : price;
    }
    return option->seconds * (1 + price * (double)option->gpus);
}

/* Weighs a job's options by cost to the power -16, and returns the sum: one that costs 15% more
 * than the cheapest gets a tenth of its weight. Demand then changes smoothly with the prices. */
static double weigh_options(const market *self, const zf_arrival *job) {
    double *weights = self->weights, least = INFINITY, total = 0;
    for (int64_t i = 0; i < job->option_count; i++) {
        weights[i] = zf_cost_seconds(self->prices, &job->options[i]);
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

static void add_load(const market *self, zf_set types, double busy_gpus, double *loads) {
    double gpus = 0;
    for (zf_set rest = types; rest; rest &= rest - 1)
        gpus += self->gpus[zf_set_first(rest)];
    for (zf_set rest = types; rest; rest &= rest - 1)
        loads[zf_set_first(rest)] += busy_gpus / gpus;
}

static double shortest_seconds(const zf_arrival *job) {
    double seconds = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++)
        seconds = job->options[i].seconds < seconds ? job->options[i].seconds : seconds;
    return seconds;
}

/* A job's work is spread over the remembered span and twice its own shortest run, so that one
 * giant does not count as a steady stream of giants. */
static void add_demand(const market *self, const zf_arrival *job, double span_seconds,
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
static void follow_loads(const market *self, const double *loads) {
    double whole_load = 0;
    for (int64_t i = 0; i < self->type_count; i++)
        whole_load += loads[i] * self->gpus[i] / self->all_gpus;
    for (int64_t i = 0; i < self->type_count; i++) {
        double load = loads[i] / fmax(whole_load, 1);
        double price = fmax(self->prices->of_type[i], least_price);
        double gap = log(fmax(full_price * pow(load, steepness), least_price) / price);
        self->prices->of_type[i] = price * exp(step * fmax(-widest_gap, fmin(gap, widest_gap)));
    }
}

void zf_shadow_prices_adjust(zf_shadow_prices *prices, const zf_cluster *cluster,
                             const zf_arrival *recent, int64_t count, double now_seconds,
                             int64_t rounds) {
    market self = {prices, .type_count = cluster->type_count};
    for (const zf_gpu_pool *pool = cluster->pools; pool != cluster->pools + cluster->pool_count;
         pool++) {
        self.gpus[pool->type] += (double)zf_set_count(pool->gpus);
        self.all_gpus += (double)zf_set_count(pool->gpus);
    }
    double span_seconds = 0;
    int64_t most_options = 1;
    for (int64_t i = 0; i < count; i++) {
        span_seconds = fmax(span_seconds, now_seconds - recent[i].arrival_seconds);
        most_options = zf_max(most_options, recent[i].option_count);
    }
    self.weights = ZF_NEW(double, most_options);
    for (; rounds > 0; rounds--) {
        double loads[ZF_SET_SIZE] = {0};
        for (int64_t i = 0; i < count; i++)
            add_demand(&self, &recent[i], span_seconds, loads);
        follow_loads(&self, loads);
    }
    free(self.weights);
}
