#include "sched/local/entry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

zf_shown_set zf_show_set(zf_set set) {
    zf_shown_set shown = {""};
    for (int length = 0; set; set &= set - 1)
        length += snprintf(shown.text + length, sizeof shown.text - (size_t)length, "%s%" PRId64,
                           length ? "," : "", zf_set_first(set));
    return shown;
}

static json_t *describe_process(zf_process process) {
    return json_pack("{s:I, s:I}", "pid", (json_int_t)process.pid, "start_ticks",
                     (json_int_t)process.start_ticks);
}

static json_t *describe_claim(const zf_ledger_claim *claim) {
    return json_pack("{s:I, s:o, s:I}", "gpus", (json_int_t)claim->gpus, "among",
                     zf_set_describe(claim->among), "host_bytes", (json_int_t)claim->host_bytes);
}

json_t *zf_entry_describe(const zf_entry *entry) {
    json_t *claims = json_array(), *processes = json_array();
    for (int64_t i = 0; i < entry->claim_count; i++)
        json_array_append_new(claims, describe_claim(&entry->claims[i]));
    for (int64_t i = 0; i < entry->process_count; i++)
        json_array_append_new(processes, describe_process(entry->processes[i]));
    return json_pack("{s:I, s:s, s:I, s:I, s:s, s:o, s:b, s:o, s:o}", "ticket",
                     (json_int_t)entry->ticket, "name", entry->name.text, "uid",
                     (json_int_t)entry->uid, "since_seconds", (json_int_t)entry->since_seconds,
                     "boot", entry->boot.text, "owner", describe_process(entry->owner), "holds",
                     entry->holds, "claims", claims, "processes", processes);
}

/* The limit leaves room to add up any number of them. */
static bool read_count(const json_t *object, const char *key, int64_t *count) {
    const json_t *value = json_object_get(object, key);
    *count = json_integer_value(value);
    return json_is_integer(value) && *count >= 0 && *count < (int64_t)1 << 50;
}

static bool read_process(const json_t *value, zf_process *process) {
    return read_count(value, "pid", &process->pid) &&
           read_count(value, "start_ticks", &process->start_ticks);
}

static bool read_claim(const json_t *value, zf_ledger_claim *claim) {
    const json_t *among = json_object_get(value, "among");
    for (size_t i = 0; i < json_array_size(among); i++) {
        json_int_t gpu = json_integer_value(json_array_get(among, i));
        if (gpu < 0 || gpu >= ZF_SET_SIZE)
            return false;
        claim->among |= zf_set_of(gpu);
    }
    return read_count(value, "gpus", &claim->gpus) &&
           read_count(value, "host_bytes", &claim->host_bytes);
}

bool zf_entry_read(const json_t *value, zf_entry *entry) {
    const json_t *claims = json_object_get(value, "claims");
    const json_t *processes = json_object_get(value, "processes");
    const char *name = json_string_value(json_object_get(value, "name"));
    const char *boot = json_string_value(json_object_get(value, "boot"));
    *entry = (zf_entry){.name = zf_label_of(name ? name : ""),
                        .holds = json_is_true(json_object_get(value, "holds")),
                        .claim_count = (int64_t)json_array_size(claims),
                        .process_count = (int64_t)json_array_size(processes)};
    snprintf(entry->boot.text, sizeof entry->boot.text, "%s", boot ? boot : "");
    bool valid = entry->claim_count >= 1 && entry->claim_count <= ZF_MOST_CLAIMS &&
                 entry->process_count <= ZF_MOST_PROCESSES &&
                 read_count(value, "ticket", &entry->ticket) &&
                 read_count(value, "uid", &entry->uid) &&
                 read_count(value, "since_seconds", &entry->since_seconds) &&
                 read_process(json_object_get(value, "owner"), &entry->owner);
    for (int64_t i = 0; valid && i < entry->claim_count; i++)
        valid = read_claim(json_array_get(claims, (size_t)i), &entry->claims[i]);
    for (int64_t i = 0; valid && i < entry->process_count; i++)
        valid = read_process(json_array_get(processes, (size_t)i), &entry->processes[i]);
    return valid;
}
