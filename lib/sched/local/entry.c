/* In the file, a holder's first claim is the one that it holds, and that one's `among` is its GPUs.
 * `held` says where the claim belongs in the list, and what it was among. */
#include "sched/local/entry.h"

#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"

zf_shown_set zf_show_set(zf_set set) {
    zf_shown_set shown = {""};
    for (int length = 0; set; set &= set - 1)
        length += snprintf(shown.text + length, sizeof shown.text - (size_t)length, "%s%" PRId64,
                           length ? "," : "", zf_set_first(set));
    return shown;
}

/* The members of a job that version 2 added. No sum of numbers within these bounds overflows. */

#define MOST_REAL 1e15
enum { TIME_DIGITS = 13, OTHER_DIGITS = 6 };

static const struct {
    const char *key;
    size_t offset;
    int digits;
    double most;
} REALS[] = {
    {"arrival_seconds", offsetof(zf_local_job, arrival_seconds), TIME_DIGITS, MOST_REAL},
    {"due_seconds", offsetof(zf_local_job, due_seconds), TIME_DIGITS, MOST_REAL},
    {"arrivals_per_second", offsetof(zf_local_job, arrivals_per_second), OTHER_DIGITS, MOST_REAL},
    {"start_seconds", offsetof(zf_local_job, start_seconds), TIME_DIGITS, MOST_REAL},
    {"left", offsetof(zf_local_job, left), OTHER_DIGITS, 1},
    {"left_at_seconds", offsetof(zf_local_job, left_at_seconds), TIME_DIGITS, MOST_REAL},
    {"restart_seconds", offsetof(zf_local_job, restart_seconds), OTHER_DIGITS, MOST_REAL},
};

static const struct {
    const char *key;
    size_t offset;
} FLAGS[] = {
    {"timed", offsetof(zf_local_job, is_timed)},
    {"ranked", offsetof(zf_local_job, is_ranked)},
    {"elastic", offsetof(zf_local_job, is_elastic)},
    {"stopping", offsetof(zf_local_job, is_stopping)},
    {"stopped", offsetof(zf_local_job, has_stopped)},
};

static void swap_first(zf_local_job *job) {
    const zf_claim first = job->claims[0];
    job->claims[0] = job->claims[job->held.claim];
    job->claims[job->held.claim] = first;
}

/* Writing */

static json_t *describe_real(double value, int digits, double most) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, fmin(fmax(value, 0), most));
    return json_real(strtod(text, NULL));
}

static json_t *describe_process(zf_process process) {
    return json_pack("{s:I, s:I}", "pid", (json_int_t)process.pid, "start_ticks",
                     (json_int_t)process.start_ticks);
}

static json_t *describe_claim(const zf_claim *claim) {
    return json_pack("{s:I, s:o, s:I, s:o, s:o}", "gpus", (json_int_t)claim->gpus, "among",
                     zf_set_describe(claim->among), "host_bytes", (json_int_t)claim->host_bytes,
                     "seconds", describe_real(claim->seconds, OTHER_DIGITS, MOST_REAL), "price",
                     describe_real(claim->price, OTHER_DIGITS, MOST_REAL));
}

static void describe_job(zf_local_job job, json_t *described) {
    if (job.held.slots) {
        zf_claim *held = &job.claims[job.held.claim];
        zf_set_members(described, "{s:{s:I, s:o}}", "held", "place", (json_int_t)job.held.claim,
                       "among", zf_set_describe(held->among));
        held->among = zf_gpus_of(&job);
        swap_first(&job);
    }
    json_t *claims = json_array();
    for (int64_t i = 0; i < job.claim_count; i++)
        json_array_append_new(claims, describe_claim(&job.claims[i]));
    zf_set_members(described, "{s:b, s:o}", "holds", job.held.slots != 0, "claims", claims);
    for (int64_t i = 0; i < ZF_COUNT(REALS); i++)
        json_object_set_new(described, REALS[i].key,
                            describe_real(*(const double *)((const char *)&job + REALS[i].offset),
                                          REALS[i].digits, REALS[i].most));
    for (int64_t i = 0; i < ZF_COUNT(FLAGS); i++)
        if (*(const bool *)((const char *)&job + FLAGS[i].offset))
            json_object_set_new(described, FLAGS[i].key, json_true());
}

json_t *zf_ledger_entry_describe(const zf_ledger_entry *entry) {
    json_t *processes = json_array();
    for (int64_t i = 0; i < entry->process_count; i++)
        json_array_append_new(processes, describe_process(entry->processes[i]));
    json_t *described =
        json_pack("{s:I, s:s, s:I, s:I, s:s, s:o, s:o}", "ticket", (json_int_t)entry->ticket,
                  "name", entry->name.text, "uid", (json_int_t)entry->uid, "since_seconds",
                  (json_int_t)entry->since_seconds, "boot", zf_label_of(entry->boot.text).text,
                  "owner", describe_process(entry->owner), "processes", processes);
    describe_job(entry->job, described);
    return described;
}

/* Reading */

static bool read_count(const json_t *object, const char *key, int64_t *count) {
    const json_t *value = json_object_get(object, key);
    *count = json_integer_value(value);
    return json_is_integer(value) && *count >= 0 && *count < ZF_LEDGER_COUNT_LIMIT;
}

/* One that is missing is 0. */
static bool read_real(const json_t *object, const char *key, double most, double *real) {
    *real = zf_number_at(object, key);
    return *real >= 0 && *real <= most;
}

static bool read_set(const json_t *list, zf_set *set) {
    *set = 0;
    ZF_FOR_EACH_ITEM (item, list) {
        json_int_t gpu = json_integer_value(item);
        if (gpu < 0 || gpu >= ZF_SET_SIZE)
            return false;
        *set |= zf_set_of(gpu);
    }
    return true;
}

static bool read_process(const json_t *value, zf_process *process) {
    return read_count(value, "pid", &process->pid) &&
           read_count(value, "start_ticks", &process->start_ticks);
}

static bool read_claim(const json_t *value, zf_claim *claim) {
    return read_set(json_object_get(value, "among"), &claim->among) &&
           read_count(value, "gpus", &claim->gpus) && claim->gpus <= ZF_SET_SIZE &&
           read_count(value, "host_bytes", &claim->host_bytes) &&
           read_real(value, "seconds", MOST_REAL, &claim->seconds) &&
           read_real(value, "price", MOST_REAL, &claim->price);
}

static bool read_held(const json_t *held, zf_local_job *job) {
    job->held.slots = zf_claim_slots(&job->claims[0]);
    if (held &&
        !(read_count(held, "place", &job->held.claim) && job->held.claim < job->claim_count &&
          read_set(json_object_get(held, "among"), &job->claims[0].among)))
        return false;
    swap_first(job);
    return job->held.slots != 0;
}

static bool read_job(const json_t *value, zf_local_job *job) {
    const json_t *claims = json_object_get(value, "claims");
    job->claim_count = zf_json_length(claims);
    bool valid = job->claim_count >= 1 && job->claim_count <= ZF_MOST_CLAIMS;
    for (int64_t i = 0; valid && i < job->claim_count; i++)
        valid = read_claim(json_array_get(claims, (size_t)i), &job->claims[i]);
    for (int64_t i = 0; valid && i < ZF_COUNT(REALS); i++)
        valid = read_real(value, REALS[i].key, REALS[i].most,
                          (double *)((char *)job + REALS[i].offset));
    for (int64_t i = 0; i < ZF_COUNT(FLAGS); i++)
        *(bool *)((char *)job + FLAGS[i].offset) = zf_flag_at(value, FLAGS[i].key);
    job->is_elastic &= job->is_timed && !job->is_ranked;
    job->is_stopping &= job->is_elastic && zf_flag_at(value, "holds");
    return valid && (!zf_flag_at(value, "holds") || read_held(json_object_get(value, "held"), job));
}

bool zf_ledger_entry_parse(const json_t *value, zf_ledger_entry *entry) {
    const json_t *processes = json_object_get(value, "processes");
    *entry = (zf_ledger_entry){.name = zf_label_of(zf_text_at(value, "name")),
                               .is_version_1 = !json_object_get(value, "due_seconds"),
                               .process_count = zf_json_length(processes)};
    snprintf(entry->boot.text, sizeof entry->boot.text, "%s", zf_text_at(value, "boot"));
    bool valid = entry->process_count <= ZF_MOST_PROCESSES && read_job(value, &entry->job) &&
                 read_count(value, "ticket", &entry->ticket) &&
                 read_count(value, "uid", &entry->uid) &&
                 read_count(value, "since_seconds", &entry->since_seconds) &&
                 read_process(json_object_get(value, "owner"), &entry->owner);
    for (int64_t i = 0; valid && i < entry->process_count; i++)
        valid = read_process(json_array_get(processes, (size_t)i), &entry->processes[i]);
    if (entry->is_version_1) {
        zf_local_job *job = &entry->job;
        job->is_ranked = true;
        job->is_timed = job->is_elastic = job->is_stopping = false;
        job->arrival_seconds = job->due_seconds = job->start_seconds = (double)entry->since_seconds;
    }
    return valid;
}
