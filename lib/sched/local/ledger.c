#include "sched/local/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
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
    LOWEST_LIFELINE = 100,
};

const char *zf_ledger_path(const char *named) {
    return named ? named : zf_getenv("ZF_LEDGER", "/tmp/zf-ledger");
}

static bool fail_to(const zf_ledger *ledger, const char *act, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "%s: cannot %s the ledger: %s", ledger->path, act,
                   strerror(errno));
}

static bool refuse(const zf_ledger *ledger, const char *reason, zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT, "%s: %s; name another ledger with --ledger or ZF_LEDGER",
                   ledger->path, reason);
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
        .path = path, .file = open_or_create(path, writes), .lifeline = -1, .writes = writes};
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
    if (ledger->lifeline >= 0)
        close(ledger->lifeline);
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
    errno = ENOSPC; /* which a short write means and does not say */
    return pwrite(ledger->file, text, sizeof text, line * LINE_BYTES) == LINE_BYTES ||
           fail_to(ledger, "write", error);
}

static bool check_header(const zf_ledger *ledger, zf_error *error) {
    json_t *header = read_line(ledger, HEADER_LINE);
    bool known = header ? zf_document_check(header, "ledger", error)
                        : zf_fail(error, ZF_BAD_INPUT, "not a ledger, and zf overwrites nothing");
    json_decref(header);
    if (known)
        return true;
    zf_error reason = *error;
    return refuse(ledger, reason.message, error);
}

static bool job_runs(const zf_entry *entry) {
    for (int64_t i = 0; i < entry->process_count; i++)
        if (zf_process_runs(entry->processes[i]))
            return strcmp(entry->boot.text, zf_this_boot().text) == 0;
    return false;
}

static void append(zf_ledger *ledger, const zf_entry *entry) {
    ledger->entries =
        zf_grow(ledger->entries, &ledger->entry_capacity, ledger->entry_count + 1, sizeof *entry);
    ledger->entries[ledger->entry_count++] = *entry;
}

static int by_ticket(const void *left, const void *right) {
    const zf_entry *a = left, *b = right;
    return (a->ticket > b->ticket) - (a->ticket < b->ticket);
}

static bool read_entry(zf_ledger *ledger, int64_t line, zf_error *error) {
    json_t *value = read_line(ledger, line);
    zf_entry entry;
    bool valid = zf_entry_read(value, &entry), locked = is_locked(ledger, line);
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
           zf_fail(error, ZF_BAD_INPUT, "%s: the ledger is " ZF_OVER_LIMIT("%d jobs"), ledger->path,
                   MOST_JOBS);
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

/* The lifeline is an opening of its own, and read-only: a job can keep the lock, and no more. */
static bool take_line(zf_ledger *ledger, zf_error *error) {
    if (!check_room(ledger, ledger->free_line, error))
        return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ledger->file);
    int opened = open(path, O_RDONLY | O_CLOEXEC);
    if (opened < 0)
        return fail_to(ledger, "reopen", error);
    ledger->own_line = ledger->free_line;
    ledger->lifeline = fcntl(opened, F_DUPFD, LOWEST_LIFELINE);
    if (ledger->lifeline < 0)
        ledger->lifeline = dup(opened);
    close(opened);
    return set_lock(ledger->lifeline, ledger->own_line, F_RDLCK) || fail_to(ledger, "lock", error);
}

bool zf_ledger_write(zf_ledger *ledger, const zf_entry *entry, zf_error *error) {
    return (ledger->lifeline >= 0 || take_line(ledger, error)) &&
           write_line(ledger, ledger->own_line, zf_entry_describe(entry), error);
}

void zf_ledger_touch(const zf_ledger *ledger) {
    futimens(ledger->file, NULL);
}
