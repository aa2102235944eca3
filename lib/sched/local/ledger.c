#include "sched/local/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/memory.h"

/* An entry as JSON */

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

json_t *zf_ledger_entry_describe(const zf_ledger_entry *entry) {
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

/* Counts are capped so that no sum of them overflows. */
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

/* Says whether `value` is an entry. Anyone may have written it. */
static bool parse_entry(const json_t *value, zf_ledger_entry *entry) {
    const json_t *claims = json_object_get(value, "claims");
    const json_t *processes = json_object_get(value, "processes");
    *entry = (zf_ledger_entry){.name = zf_label_of(zf_text_at(value, "name")),
                               .holds = zf_flag_at(value, "holds"),
                               .claim_count = zf_json_length(claims),
                               .process_count = zf_json_length(processes)};
    snprintf(entry->boot.text, sizeof entry->boot.text, "%s", zf_text_at(value, "boot"));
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

/* The file */

enum {
    /* A line never crosses a page, so a writer that is killed writes all of it or none. */
    LINE_BYTES = 4096,
    HEADER_LINE = 0,
    MOST_JOBS = 4096,

    /* Clear of the descriptors that shell scripts redirect. */
    LOWEST_JOB_LOCK = 100,
};

const char *zf_ledger_path(const char *named) {
    return named ? named : zf_getenv("ZF_LEDGER", "/tmp/zf-ledger");
}

static bool fail_to(const zf_ledger *ledger, const char *act, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "%s: cannot %s the ledger: %m", ledger->path, act);
}

static bool refuse(const zf_ledger *ledger, const char *reason, zf_error *error) {
    return zf_refuse(error, "%s: %s; name another ledger with --ledger or ZF_LEDGER", ledger->path,
                     reason);
}

/* Linux may refuse O_CREAT on another user's file in /tmp, so an existing one is opened without. */
static int open_or_create(const char *path, bool writes) {
    int flags = (writes ? O_RDWR : O_RDONLY) | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int file = open(path, flags);
    if (file >= 0 || errno != ENOENT || !writes)
        return file;
    mode_t mask = umask(0);
    file = open(path, flags | O_CREAT | O_EXCL, 0666);
    umask(mask);
    return file < 0 && errno == EEXIST ? open(path, flags) : file;
}

bool zf_ledger_open(zf_ledger *ledger, const char *path, bool writes, zf_error *error) {
    *ledger = (zf_ledger){
        .path = path, .file = open_or_create(path, writes), .job_lock = -1, .writes = writes};
    if (ledger->file < 0)
        return (errno == ENOENT && !writes) ||
               refuse(ledger, errno == ELOOP ? "a symbolic link is not followed" : strerror(errno),
                      error);
    struct stat status;
    if (fstat(ledger->file, &status) != 0)
        return fail_to(ledger, "examine", error);
    if (!S_ISREG(status.st_mode))
        return refuse(ledger, "not a regular file", error);
    return status.st_nlink <= 1 || refuse(ledger, "the file has a second name", error);
}

void zf_ledger_close(zf_ledger *ledger) {
    if (ledger->job_lock >= 0)
        close(ledger->job_lock);
    if (ledger->file >= 0)
        close(ledger->file);
    free(ledger->entries);
}

static struct flock lock_on(int64_t line, short type) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = line * LINE_BYTES, .l_len = LINE_BYTES};
}

static bool set_lock(int file, int64_t line, short type) {
    struct flock lock = lock_on(line, type);
    return fcntl(file, F_OFD_SETLKW, &lock) == 0;
}

static bool is_locked(const zf_ledger *ledger, int64_t line) {
    struct flock lock = lock_on(line, F_WRLCK);
    return fcntl(ledger->file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static json_t *read_line(const zf_ledger *ledger, int64_t line) {
    char text[LINE_BYTES];
    ssize_t size = pread(ledger->file, text, sizeof text, line * LINE_BYTES);
    return size > 0 ? json_loadb(text, (size_t)size, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
}

/* Releases `value`. */
static bool write_line(const zf_ledger *ledger, int64_t line, json_t *value, zf_error *error) {
    char text[LINE_BYTES];
    memset(text, ' ', sizeof text);
    size_t size = json_dumpb(value, text, sizeof text, JSON_COMPACT);
    json_decref(value);
    ZF_REQUIRE(size > 0 && size < sizeof text);
    text[sizeof text - 1] = '\n';
    errno = ENOSPC; /* a short write sets no errno */
    return pwrite(ledger->file, text, sizeof text, line * LINE_BYTES) == LINE_BYTES ||
           fail_to(ledger, "write", error);
}

static bool check_header(const zf_ledger *ledger, zf_error *error) {
    json_t *header = read_line(ledger, HEADER_LINE);
    bool known = header ? zf_document_check(header, "ledger", error)
                        : zf_refuse(error, "not a ledger, and zf overwrites nothing");
    json_decref(header);
    if (known)
        return true;
    zf_error reason = *error;
    return refuse(ledger, reason.message, error);
}

static bool job_runs(const zf_ledger_entry *entry) {
    for (int64_t i = 0; i < entry->process_count; i++)
        if (zf_process_runs(entry->processes[i]))
            return strcmp(entry->boot.text, zf_this_boot().text) == 0;
    return false;
}

static void append(zf_ledger *ledger, const zf_ledger_entry *entry) {
    ZF_APPEND(ledger->entries, ledger->entry_count, ledger->entry_capacity, *entry);
}

static int by_ticket(const void *left, const void *right) {
    const zf_ledger_entry *a = left, *b = right;
    return (a->ticket > b->ticket) - (a->ticket < b->ticket);
}

static bool read_entry(zf_ledger *ledger, int64_t line, zf_error *error) {
    json_t *value = read_line(ledger, line);
    zf_ledger_entry entry;
    bool valid = parse_entry(value, &entry), locked = is_locked(ledger, line);
    json_decref(value);
    if (locked && !valid)
        return zf_fail(error, ZF_FAILED,
                       "%s: line %" PRId64 " is damaged, so its job's GPUs are unknown; try again "
                       "when that job has ended",
                       ledger->path, line + 1);
    if (valid && (locked || job_runs(&entry)))
        append(ledger, &entry);
    else
        ledger->free_line = line;
    return true;
}

static bool check_room(const zf_ledger *ledger, int64_t last_line, zf_error *error) {
    return last_line <= MOST_JOBS ||
           zf_refuse(error, "%s: the ledger is " ZF_OVER_LIMIT("%d jobs"), ledger->path, MOST_JOBS);
}

static bool read_entries(zf_ledger *ledger, zf_error *error) {
    struct stat status;
    if (fstat(ledger->file, &status) != 0)
        return fail_to(ledger, "examine", error);
    if (status.st_nlink == 0 && ledger->writes)
        return zf_fail(error, ZF_FAILED, "%s: the ledger was removed while in use", ledger->path);
    ledger->free_line = status.st_size > LINE_BYTES ? (status.st_size - 1) / LINE_BYTES + 1 : 1;
    if (status.st_size == 0)
        return !ledger->writes || write_line(ledger, HEADER_LINE, zf_document_new("ledger"), error);
    bool read = check_header(ledger, error) && check_room(ledger, ledger->free_line - 1, error);
    for (int64_t line = ledger->free_line - 1; read && line > HEADER_LINE; line--)
        read = read_entry(ledger, line, error);
    if (ledger->entry_count > 0)
        qsort(ledger->entries, (size_t)ledger->entry_count, sizeof *ledger->entries, by_ticket);
    return read;
}

bool zf_ledger_lock(zf_ledger *ledger, zf_error *error) {
    /* A process that was suspended with the lock would hold up the whole machine. */
    sigset_t suspending;
    sigemptyset(&suspending);
    sigaddset(&suspending, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &suspending, &ledger->unlocked_signals);
    ledger->entry_count = 0;
    if (ledger->file < 0)
        return true;
    bool locked = set_lock(ledger->file, HEADER_LINE, ledger->writes ? F_WRLCK : F_RDLCK) ||
                  fail_to(ledger, "lock", error);
    if (locked && read_entries(ledger, error))
        return true;
    zf_ledger_unlock(ledger);
    return false;
}

void zf_ledger_unlock(zf_ledger *ledger) {
    if (ledger->file >= 0)
        set_lock(ledger->file, HEADER_LINE, F_UNLCK);
    pthread_sigmask(SIG_SETMASK, &ledger->unlocked_signals, NULL);
}

/* Takes a free line and locks it through a second, read-only descriptor. The job inherits that, so
 * it keeps the lock alive but cannot write to the ledger. */
static bool take_line(zf_ledger *ledger, zf_error *error) {
    if (!check_room(ledger, ledger->free_line, error))
        return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ledger->file);
    int opened = open(path, O_RDONLY | O_CLOEXEC);
    if (opened < 0)
        return fail_to(ledger, "reopen", error);
    ledger->own_line = ledger->free_line;
    ledger->job_lock = fcntl(opened, F_DUPFD, LOWEST_JOB_LOCK);
    if (ledger->job_lock < 0)
        ledger->job_lock = dup(opened);
    close(opened);
    return set_lock(ledger->job_lock, ledger->own_line, F_RDLCK) || fail_to(ledger, "lock", error);
}

bool zf_ledger_write(zf_ledger *ledger, const zf_ledger_entry *entry, zf_error *error) {
    return (ledger->job_lock >= 0 || take_line(ledger, error)) &&
           write_line(ledger, ledger->own_line, zf_ledger_entry_describe(entry), error);
}

void zf_ledger_touch(const zf_ledger *ledger) {
    futimens(ledger->file, NULL);
}
