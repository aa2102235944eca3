#include "sched/local/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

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
    if (ledger->job_lock >= 0) {
        close(ledger->job_lock);
        zf_ledger_touch(ledger); /* which tells the waiters */
    }
    if (ledger->file >= 0)
        close(ledger->file);
    free(ledger->entries.items);
    free(ledger->ended.items);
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

typedef struct {
    char text[LINE_BYTES];
    size_t size;
} line_text;

static void read_line(const zf_ledger *ledger, int64_t line, line_text *read) {
    read->size = (size_t)zf_max(0, pread(ledger->file, read->text, LINE_BYTES, line * LINE_BYTES));
}

static json_t *parse_line(const line_text *line) {
    return json_loadb(line->text, line->size, JSON_DISABLE_EOF_CHECK, NULL);
}

/* Releases `value`. */
static bool write_line(const zf_ledger *ledger, int64_t line, json_t *value, zf_error *error) {
    char text[LINE_BYTES];
    memset(text, ' ', sizeof text);
    size_t size = json_dumpb(value, text, sizeof text, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(value);
    ZF_REQUIRE(size > 0 && size < sizeof text);
    text[sizeof text - 1] = '\n';
    errno = ENOSPC; /* a short write sets no errno */
    return pwrite(ledger->file, text, sizeof text, line * LINE_BYTES) == LINE_BYTES ||
           fail_to(ledger, "write", error);
}

static const char SCHEMA[] = "zf.ledger/2";

static bool read_header(const zf_ledger *ledger, bool *is_current, zf_error *error) {
    line_text line;
    read_line(ledger, HEADER_LINE, &line);
    json_t *header = parse_line(&line);
    const char *schema = zf_text_at(header, "schema");
    *is_current = strcmp(schema, SCHEMA) == 0;
    bool known = *is_current || strcmp(schema, "zf.ledger/1") == 0;
    char reason[256] = "not a ledger, and zf overwrites nothing";
    if (zf_starts_with(schema, "zf.ledger/"))
        snprintf(reason, sizeof reason, "found %s, and this version reads %s: upgrade zf",
                 zf_label_of(schema).text, SCHEMA);
    json_decref(header);
    return known || refuse(ledger, reason, error);
}

/* A zf-plan of version 1 gives up at a later header, so that waits until the last has gone. They
 * read the newer entries meanwhile, which have all that theirs have. */
static bool take_over(const zf_ledger *ledger, zf_error *error) {
    for (int64_t i = 0; i < ledger->entries.count; i++)
        if (ledger->entries.items[i].is_version_1)
            return true;
    return write_line(ledger, HEADER_LINE, json_pack("{s:s}", "schema", SCHEMA), error);
}

static bool job_runs(const zf_ledger_entry *entry) {
    for (int64_t i = 0; i < entry->process_count; i++)
        if (zf_process_runs(entry->processes[i]))
            return strcmp(entry->boot.text, zf_this_boot().text) == 0;
    return false;
}

static int by_ticket(const void *left, const void *right) {
    const zf_ledger_entry *a = left, *b = right;
    return (a->ticket > b->ticket) - (a->ticket < b->ticket);
}

/* The line that a newcomer would best take. Entries of jobs that have ended are the history that
 * prices follow, so the oldest of those goes, and only when there are enough. */
typedef struct {
    int64_t line;
    double arrival_seconds; /* -INFINITY for a line that is no history */
} spare_line;

/* An entry that lists processes would come back to life if /proc hid them and their ids were used
 * again, so it is not kept. */
static void note_ended(zf_ledger *ledger, const zf_ledger_entry *entry, int64_t line,
                       spare_line *spare) {
    bool is_history = entry && !entry->is_version_1 && entry->process_count == 0;
    double arrival_seconds = is_history ? entry->job.arrival_seconds : -INFINITY;
    if (is_history)
        ZF_APPEND(ledger->ended.items, ledger->ended.count, ledger->ended.capacity, *entry);
    if (arrival_seconds <= spare->arrival_seconds)
        *spare = (spare_line){line, arrival_seconds};
}

static bool read_entry(zf_ledger *ledger, int64_t line, spare_line *spare, zf_error *error) {
    static const char NO_PROCESSES[] = "\"processes\":[]";
    bool locked = is_locked(ledger, line), will_join = ledger->writes && ledger->job_lock < 0;
    line_text text;
    read_line(ledger, line, &text);
    /* Most lines are history, which is not worth parsing at every look. */
    if (!locked && !will_join && memmem(text.text, text.size, NO_PROCESSES, strlen(NO_PROCESSES)))
        return true;
    json_t *value = parse_line(&text);
    zf_ledger_entry entry;
    bool valid = zf_ledger_entry_parse(value, &entry);
    json_decref(value);
    if (locked && !valid)
        return zf_fail(error, ZF_FAILED,
                       "%s: line %" PRId64 " is damaged, so its job's GPUs are unknown; try again "
                       "when that job has ended",
                       ledger->path, line + 1);
    if (valid && (locked || job_runs(&entry)))
        ZF_APPEND(ledger->entries.items, ledger->entries.count, ledger->entries.capacity, entry);
    else if (will_join)
        note_ended(ledger, valid ? &entry : NULL, line, spare);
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
    int64_t last_line = status.st_size > 0 ? (status.st_size - 1) / LINE_BYTES : HEADER_LINE;
    bool is_current = false;
    if ((status.st_size > 0 && !read_header(ledger, &is_current, error)) ||
        !check_room(ledger, last_line, error))
        return false;
    spare_line spare = {last_line + 1, INFINITY};
    for (int64_t line = last_line; line > HEADER_LINE; line--)
        if (line != ledger->own_line && !read_entry(ledger, line, &spare, error))
            return false;
    bool keeps_history = isfinite(spare.arrival_seconds) && ledger->ended.count < ZF_RECENT_JOBS &&
                         last_line < MOST_JOBS;
    ledger->free_line = keeps_history ? last_line + 1 : spare.line;
    if (ledger->entries.count > 0)
        qsort(ledger->entries.items, (size_t)ledger->entries.count, sizeof(zf_ledger_entry),
              by_ticket);
    return is_current || !ledger->writes || take_over(ledger, error);
}

bool zf_ledger_lock(zf_ledger *ledger, zf_error *error) {
    /* A process that was suspended with the lock would hold up the whole machine. */
    sigset_t suspending;
    sigemptyset(&suspending);
    sigaddset(&suspending, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &suspending, &ledger->unlocked_signals);
    ledger->entries.count = ledger->ended.count = 0;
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

zf_set zf_held_gpus(const zf_ledger *ledger) {
    zf_set held = 0;
    for (int64_t i = 0; i < ledger->entries.count; i++)
        held |= zf_gpus_of(&ledger->entries.items[i].job);
    return held;
}

bool zf_ledger_is_busy(const zf_ledger *ledger) {
    return is_locked(ledger, HEADER_LINE);
}

double zf_ledger_changed_seconds(const zf_ledger *ledger) {
    struct stat status;
    if (fstat(ledger->file, &status) != 0)
        return INFINITY;
    return (double)status.st_ctim.tv_sec + 1e-9 * (double)status.st_ctim.tv_nsec;
}

void zf_ledger_touch(const zf_ledger *ledger) {
    futimens(ledger->file, NULL);
}
