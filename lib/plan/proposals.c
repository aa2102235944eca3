#include "plan/proposals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "plan/balance.h"
#include "plan/offers.h"
#include "plan/unlike.h"

typedef struct {
    zf_plan *plan;
    zf_chooser *chooser;
    const zf_cluster *cluster;
    const zf_offers *offers;
    zf_set types;
    double *rates;   /* of one GPU of each pool, an hour */
    zf_cluster view; /* the cluster, with only the pools that may be used */
} placer;

static double rate_of(const zf_cluster *cluster, const zf_gpu_pool *pool,
                      const zf_rentals *prices) {
    const zf_cluster_node *node = &cluster->nodes[pool->node];
    if (isnan(node->price_per_hour))
        return zf_gpu_price(prices, zf_type_name(&cluster->types[pool->type]));
    return node->price_per_hour / (double)zf_set_count(node->gpus);
}

/* A pool that may not be used keeps its place, and loses its GPUs. A NAN limits nothing. */
static void limit_view(placer *self, double dearest) {
    for (int64_t i = 0; i < self->cluster->pool_count; i++) {
        self->view.pools[i] = self->cluster->pools[i];
        if (!(self->types & zf_set_of(self->view.pools[i].type)) ||
            !(isnan(dearest) || self->rates[i] <= dearest))
            self->view.pools[i].gpus = 0;
    }
}

static zf_set types_in(const zf_cluster *cluster, const zf_placement *placement) {
    zf_set types = 0;
    for (int64_t i = 0; i < placement->share_count; i++)
        types |= zf_set_of(cluster->pools[placement->shares[i].pool].type);
    return types;
}

/* "Tesla T4", or "Tesla T4 + NVIDIA L4". */
static char *name_types(const zf_cluster *cluster, zf_set types) {
    char *name = NULL;
    for (; types; types &= types - 1)
        zf_append(&name, " + ", "%s", zf_type_name(&cluster->types[zf_set_first(types)]));
    return name;
}

static bool sets_the_pace(const zf_cluster *cluster, zf_set types, const zf_gpu *card) {
    for (; types; types &= types - 1)
        if (&cluster->types[zf_set_first(types)].card == card)
            return true;
    return false;
}

static void put_forward(placer *self, zf_proposal proposal, const zf_placement *placement) {
    for (int64_t i = 0; i < placement->share_count; i++)
        proposal.price_per_hour += self->rates[placement->shares[i].pool] *
                                   (double)zf_set_count(placement->shares[i].gpus);
    proposal.placement =
        zf_shares_describe(self->cluster, placement->shares, placement->share_count);
    char *name = name_types(self->cluster, types_in(self->cluster, placement));
    zf_plan_propose(self->plan, name, proposal);
    free(name);
}

/* Proposes offer `index` if it can be placed and ends before `rival_seconds`, which is NAN for no
 * rival. Gives the time at which it ends, or NAN. */
static double propose(placer *self, int64_t index, double rival_seconds) {
    const zf_run_option *option = &self->offers->options[index];
    zf_proposal proposal = {self->offers->choices[index], .mixes = option->mixes};
    zf_placement placement;
    proposal.start_seconds = zf_place_earliest(&self->view, option, 0, &placement);
    double end_seconds = proposal.start_seconds + option->seconds;
    if (isnan(end_seconds))
        return NAN;
    zf_set types = types_in(self->cluster, &placement);
    if (option->mixes &&
        (zf_set_count(types) == 1 || !sets_the_pace(self->cluster, types, proposal.choice.gpu)))
        return NAN;
    if (option->mixes)
        zf_balance_choice(&proposal.choice, self->cluster, &placement);
    if (proposal.choice.batch_count > 0)
        end_seconds = proposal.start_seconds + zf_choice_seconds(&proposal.choice);
    if (end_seconds >= rival_seconds)
        return NAN;
    put_forward(self, proposal, &placement);
    return end_seconds;
}

static void propose_unlike_cards(placer *self, double rival_seconds) {
    const zf_gpu_pool *pools = self->view.pools;
    for (int64_t i = 0; i + 1 < self->view.pool_count; i++) {
        zf_proposal proposal = {.mixes = true};
        zf_placement placement;
        if (pools[i + 1].node == pools[i].node && (i == 0 || pools[i - 1].node != pools[i].node) &&
            zf_choose_unlike_cards(self->chooser, self->cluster, i, self->types, &proposal.choice,
                                   &placement) &&
            !(zf_choice_seconds(&proposal.choice) >= rival_seconds))
            put_forward(self, proposal, &placement);
    }
}

/* Types are mixed only where that ends sooner than any one type could. */
static void propose_all(placer *self, double dearest) {
    limit_view(self, dearest);
    double soonest = NAN;
    for (int64_t i = 0; i < self->offers->count; i++)
        if (!self->offers->options[i].mixes)
            soonest = fmin(soonest, propose(self, i, NAN));
    for (int64_t i = 0; i < self->offers->count; i++)
        if (self->offers->options[i].mixes)
            propose(self, i, soonest);
    if (self->chooser->mixes_in_a_node && isnan(dearest))
        propose_unlike_cards(self, soonest);
}

/* The least rate above `rate`, or NAN. */
static double next_rate(const placer *self, double rate) {
    double next = NAN;
    for (int64_t i = 0; i < self->cluster->pool_count; i++)
        if (self->rates[i] > rate)
            next = fmin(next, self->rates[i]);
    return next;
}

/* Best fit knows nothing of prices, so where they matter it is also kept to the cheaper nodes. */
static void place_offers(placer *self, const zf_rentals *prices) {
    const zf_cluster *cluster = self->cluster;
    self->rates = ZF_NEW(double, cluster->pool_count);
    self->view.pools = ZF_NEW(zf_gpu_pool, cluster->pool_count);
    for (int64_t i = 0; i < cluster->pool_count; i++)
        self->rates[i] = rate_of(cluster, &cluster->pools[i], prices);
    propose_all(self, NAN);
    double rate = zf_wishes_need_prices(&self->plan->wishes) ? next_rate(self, -1) : NAN;
    while (!isnan(rate)) {
        propose_all(self, rate);
        rate = next_rate(self, rate);
    }
    free(self->rates);
    free(self->view.pools);
}

bool zf_plan_on_cluster(zf_plan *plan, zf_chooser *chooser, const zf_cluster *cluster, zf_set types,
                        const zf_rentals *prices, zf_error *error) {
    zf_offers offers;
    bool done = zf_offers_on(chooser, cluster, &offers, error) || error->status == ZF_NO_FIT;
    for (int64_t type = 0; done && type < cluster->type_count; type++)
        if ((types & zf_set_of(type)) && offers.reasons[type])
            zf_plan_reject(plan, zf_type_name(&cluster->types[type]), offers.reasons[type]);
    if (done)
        place_offers(&(placer){plan, chooser, cluster, &offers, types, .view = *cluster}, prices);
    zf_offers_free(&offers);
    return done;
}

/* Its link is a copy within the host's memory. */
static zf_speed speed_on_cpu(const zf_workload *work, const zf_strategy *strategy, zf_rates rates) {
    double memory = rates.memory_bytes_per_second;
    rates.gemm_flops_per_second =
        zf_measured_or(rates.gemm_flops_per_second, rates.fp32_gemm_flops_per_second);
    rates.link_bytes_per_second = zf_measured_or(rates.link_bytes_per_second, memory / 2);
    rates.optimizer_bytes_per_second = zf_measured_or(rates.optimizer_bytes_per_second, memory);
    const zf_gpu device = {.name = "cpu", .is_cpu = true, .measured = rates};
    const zf_node node = zf_usual_node(&device);
    return zf_speed_if_known(work, strategy, &node);
}

bool zf_plan_on_cpu(zf_plan *plan, const zf_chooser *chooser, const zf_machine *machine,
                    zf_error *error) {
    const zf_job *job = chooser->job;
    if (job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_NO_FIT,
                       "no plan: %s has no GPU, and only the zf engine is planned for a CPU, not "
                       "%s; name a card with --gpu",
                       machine->name, zf_engine_name(job->engine));
    zf_proposal proposal = {.price_per_hour = NAN};
    zf_choice *choice = &proposal.choice;
    if (!zf_choice_on_cpu(job, machine->host_bytes ? machine->host_bytes : ZF_UNSTATED, choice,
                          error))
        return false;
    if (choice->gpus == 1) /* several ranks would share the cores that the rates are of */
        choice->speed = speed_on_cpu(&chooser->own.work, &choice->footprint.strategy, machine->cpu);
    proposal.placement = json_pack("[{s:s, s:[i]}]", "node", machine->name, "gpus", 0);
    zf_plan_propose(plan, "cpu", proposal);
    return true;
}
