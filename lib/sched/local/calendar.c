#include "sched/local/calendar.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

zf_calendar zf_calendar_start(int64_t host_bytes, double now_seconds) {
    zf_calendar calendar = {.host_bytes = host_bytes};
    ZF_APPEND(calendar.periods, calendar.count, calendar.capacity,
              (zf_period){.from_seconds = now_seconds});
    return calendar;
}

/* The index of the period that begins at this time, which is split off if need be. */
static int64_t split_at(zf_calendar *self, double seconds) {
    int64_t at = 0;
    while (at < self->count && self->periods[at].from_seconds < seconds)
        at++;
    if (at == 0 || isinf(seconds) ||
        (at < self->count && self->periods[at].from_seconds == seconds))
        return at;
    ZF_GROW(self->periods, self->capacity, self->count + 1);
    memmove(&self->periods[at], &self->periods[at - 1],
            (size_t)(++self->count - at) * sizeof(zf_period));
    self->periods[at].from_seconds = seconds;
    return at;
}

/* Even what takes no time has its slots for an instant. */
void zf_calendar_book(zf_calendar *calendar, zf_opening opening, int64_t host_bytes,
                      double end_seconds) {
    int64_t first = split_at(calendar, opening.start_seconds);
    int64_t end = split_at(calendar, fmax(end_seconds, nextafter(opening.start_seconds, INFINITY)));
    for (zf_period *period = calendar->periods + first; period < calendar->periods + end;
         period++) {
        period->busy |= opening.slots;
        period->host_bytes = zf_add(period->host_bytes, host_bytes);
    }
}

zf_set zf_pick_slots(zf_set usable, zf_set preferred, int64_t count) {
    preferred &= usable;
    int64_t lacking = count - zf_set_count(preferred);
    return lacking <= 0 ? zf_pick_gpus(preferred, count)
                        : preferred | zf_pick_gpus(usable & ~preferred, lacking);
}

/* The slots that stay free from the start of period `first`; none if too few do, or memory is
 * short. Users may differ a little on the machine's memory, so a claim for more than all means all.
 */
static zf_set free_from(const zf_calendar *self, int64_t first, const zf_claim *claim,
                        double seconds) {
    const zf_period *period = &self->periods[first], *end = self->periods + self->count;
    double end_seconds = period->from_seconds + seconds;
    int64_t most_bytes = zf_max(0, self->host_bytes - claim->host_bytes);
    zf_set usable = zf_claim_slots(claim);
    do {
        usable &= ~period->busy;
        if (zf_set_count(usable) < zf_claim_width(claim) ||
            (claim->host_bytes > 0 && period->host_bytes > most_bytes))
            return 0;
    } while (++period < end && period->from_seconds < end_seconds);
    return usable;
}

/* Slots that are busy just before the run, or after it, are taken first. That keeps the longest
 * gaps for others. */
zf_opening zf_calendar_find(const zf_calendar *calendar, const zf_claim *claim, double seconds,
                            double latest_seconds) {
    const zf_period *periods = calendar->periods;
    for (int64_t i = 0; i < calendar->count && periods[i].from_seconds <= latest_seconds; i++) {
        zf_set usable = free_from(calendar, i, claim, seconds);
        if (!usable)
            continue;
        zf_set used = i > 0 ? periods[i - 1].busy : 0;
        for (int64_t k = 1; i == 0 && k < calendar->count; k++)
            used |= periods[k].busy;
        return (zf_opening){periods[i].from_seconds,
                            zf_pick_slots(usable, used, zf_claim_width(claim))};
    }
    return (zf_opening){.start_seconds = INFINITY};
}
