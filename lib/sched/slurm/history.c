#include "sched/slurm/history.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

#define HEADER "{\"schema\": \"zf.history/1\"}\n"

enum {
    LONGEST_HEADER = 256,
    LONGEST_LINE = 32 << 10,
    TAIL_BYTES = 8 << 20, /* no more of a file's end is read */
    LOCK_SECONDS = 5,     /* it is held for a moment, and never while Slurm is asked */
};
static const double HIGHEST_PRICE = 1e4, LONGEST_SECONDS = 1e12;

/* The file */

/* Whoever may write in the folder may write the file, whatever its maker's umask. */
static int create(const char *path) {
    char *folder = zf_path_folder(path);
    struct stat status;
    mode_t mode = 0600 | (stat(folder, &status) == 0 ? status.st_mode & 0066 : 0);
    free(folder);
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file >= 0)
        fchmod(file, mode);
    return file;
}

/* O_CREAT would fail on another user's file in a sticky folder, and O_NONBLOCK is for a FIFO. */
static int open_file(const char *path, bool will_write) {
    const int flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int file = open(path, flags | (will_write ? O_RDWR : O_RDONLY));
    if (file < 0 && will_write && errno == ENOENT && (file = create(path)) < 0 && errno == EEXIST)
        file = open(path, flags | O_RDWR);
    return file;
}

static bool lock(int file, int kind, zf_error *error) {
    double deadline = zf_clock_seconds() + LOCK_SECONDS;
    while (flock(file, kind | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return zf_fail(error, ZF_FAILED, "cannot lock it: %m");
        if (zf_clock_seconds() > deadline)
            return zf_fail(error, ZF_FAILED, "another process keeps it locked");
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    return true;
}

/* The lines after the header, or the last of them. */
typedef struct {
    char *text;
    int64_t size, header_size, file_size;
    bool is_whole;
} tail;

static bool read_header(int file, tail *found, zf_error *error) {
    char line[LONGEST_HEADER];
    ssize_t size = pread(file, line, sizeof line, 0);
    if (size <= 0)
        return size == 0 || zf_fail(error, ZF_FAILED, "cannot read: %m");
    const char *end = memchr(line, '\n', (size_t)size);
    found->header_size = end ? end + 1 - line : size;
    int64_t mark = size >= 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_t *header = json_loadb(line + mark, (size_t)(found->header_size - mark), 0, NULL);
    bool is_history =
        zf_string_at(header, "schema")
            ? zf_document_check(header, "history", error)
            : zf_refuse(error, "it is no history, or its first line is damaged; name a new file");
    json_decref(header);
    return is_history;
}

/* A link could lead a user's writes to a file of theirs. `found->text` is to be freed either way.
 */
static bool read_tail(int file, tail *found, zf_error *error) {
    *found = (tail){0};
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1)
        return zf_refuse(error, "it is no plain file, or has a second name; name a new file");
    if (!read_header(file, found, error))
        return false;
    int64_t start = zf_max(found->header_size, status.st_size - TAIL_BYTES);
    found->file_size = status.st_size;
    found->is_whole = start == found->header_size;
    found->text = ZF_NEW(char, zf_max(0, status.st_size - start) + 1);
    found->size = pread(file, found->text, (size_t)zf_max(0, status.st_size - start), start);
    return found->size >= 0 || zf_fail(error, ZF_FAILED, "cannot read: %m");
}

/* Where the last `count` lines start. */
static int64_t start_of_last(const tail *lines, int64_t count) {
    int64_t at = lines->size;
    for (; at > 0 && count > 0; count--) {
        const char *before = memrchr(lines->text, '\n', (size_t)at - 1);
        at = before ? before + 1 - lines->text : 0;
    }
    return at;
}

/* Reading */

static bool is_within(const json_t *number, double least, double most) {
    return json_is_number(number) && json_number_value(number) >= least &&
           json_number_value(number) <= most;
}

static bool is_sound(const json_t *entry) {
    const json_t *options = json_object_get(entry, "options");
    const json_t *prices = json_object_get(entry, "prices");
    bool sound = is_within(json_object_get(entry, "submission"), 1, 1e15) &&
                 is_within(json_object_get(entry, "arrival_seconds"), 0, LONGEST_SECONDS) &&
                 json_is_array(options) && json_array_size(options) <= ZF_MOST_RECORDED_OPTIONS &&
                 json_is_object(prices) && json_object_size(prices) <= 2 * (size_t)ZF_SET_SIZE;
    ZF_FOR_EACH_ITEM (option, options)
        sound &= zf_string_at(option, "gpu") &&
                 is_within(json_object_get(option, "gpus"), 1, ZF_SET_SIZE * ZF_MOST_NODES) &&
                 is_within(json_object_get(option, "seconds"), 1e-6, LONGEST_SECONDS);
    ZF_FOR_EACH_MEMBER (card, price, prices)
        sound &= is_within(price, 0, HIGHEST_PRICE);
    return sound;
}

/* A job's options on cards that are gone, or hidden from this user, are left out. */
static void take_entry(zf_site_history *self, const json_t *entry, double now_seconds) {
    zf_run_option *options = self->options[self->demand.next];
    int64_t count = 0;
    ZF_FOR_EACH_ITEM (option, json_object_get(entry, "options")) {
        zf_set types = zf_types_spelt(self->cards, zf_text_at(option, "gpu"));
        if (types)
            options[count++] = (zf_run_option){types, .gpus = (int64_t)zf_number_at(option, "gpus"),
                                               .seconds = zf_number_at(option, "seconds")};
    }
    double arrival_seconds = fmin(zf_number_at(entry, "arrival_seconds"), now_seconds);
    if (count > 0)
        zf_demand_remember(&self->demand, (zf_arrival){arrival_seconds, options, count});
    self->demand.submissions = (int64_t)zf_number_at(entry, "submission");
    json_decref(self->prices);
    self->prices = json_incref(json_object_get(entry, "prices"));
}

static void take_lines(zf_site_history *self, const tail *lines) {
    int64_t damaged = 0;
    double now_seconds = (double)time(NULL);
    const char *end = lines->text + lines->size;
    for (const char *line = lines->text + start_of_last(lines, ZF_REMEMBERED_JOBS); line < end;) {
        const char *stop = memchr(line, '\n', (size_t)(end - line));
        size_t size = (size_t)((stop ? stop : end) - line);
        json_t *entry = size <= LONGEST_LINE ? json_loadb(line, size, 0, NULL) : NULL;
        if (is_sound(entry))
            take_entry(self, entry, now_seconds);
        else
            damaged += strspn(line, " \t\r") < size;
        json_decref(entry);
        line += size + 1;
    }
    for (int64_t type = 0; type < self->cards->type_count; type++)
        self->demand.prices.of_type[type] =
            zf_number_at(self->prices, self->cards->types[type].name);
    if (damaged > 0)
        zf_console_note(self->console, "%s: passed over %" PRId64 " damaged line%s", self->path,
                        damaged, zf_plural(damaged));
}

static void note_unrecorded(const zf_site_history *self, const char *cause) {
    zf_console_note(self->console, "%s: the job is not recorded: %s", self->path, cause);
}

/* Without the lock the worst is a torn line, so the prices are read all the same. */
static bool read_file(zf_site_history *self, int file, bool will_write, zf_error *error) {
    zf_error cause;
    bool is_locked = lock(file, LOCK_SH, &cause);
    tail lines;
    bool read = read_tail(file, &lines, error);
    flock(file, LOCK_UN);
    if (read)
        take_lines(self, &lines);
    free(lines.text);
    if (read && will_write && !is_locked)
        note_unrecorded(self, cause.message);
    if (read && will_write && is_locked)
        self->file = file;
    else
        close(file);
    return read;
}

static bool open_and_read(zf_site_history *self, bool will_write, zf_error *error) {
    int file = open_file(self->path, will_write);
    if (file < 0 && will_write && (errno == EACCES || errno == EROFS) &&
        zf_path_exists(self->path)) {
        note_unrecorded(self, "you may not write it");
        will_write = false;
        file = open_file(self->path, false);
    }
    if (file >= 0)
        return read_file(self, file, will_write, error);
    if (errno == ELOOP)
        return zf_refuse(error, "it is a symbolic link; name the file itself");
    return (errno == ENOENT && !will_write) || zf_refuse(error, "cannot open: %m");
}

zf_site_history *zf_site_history_open(const char *path, const zf_cluster *cards, bool will_write,
                                      zf_console *console, zf_error *error) {
    zf_site_history *self = ZF_NEW(zf_site_history, 1);
    self->path = path;
    self->cards = cards;
    self->console = console;
    self->file = -1;
    if (open_and_read(self, will_write, error))
        return self;
    zf_error_prefix(error, "%s", path);
    zf_site_history_close(self);
    return NULL;
}

void zf_site_history_close(zf_site_history *history) {
    if (!history)
        return;
    if (history->file >= 0)
        close(history->file);
    json_decref(history->prices);
    free(history);
}

/* Writing */

static char *line_of(const zf_site_history *self, const zf_arrival *job) {
    const zf_gpu_type *types = self->cards->types;
    json_t *options = json_array(), *prices = json_object();
    for (int64_t i = 0; i < zf_min(job->option_count, ZF_MOST_RECORDED_OPTIONS); i++)
        zf_add_item(options, "{ss sI sf}", "gpu", types[zf_set_first(job->options[i].types)].name,
                    "gpus", (json_int_t)job->options[i].gpus, "seconds",
                    fmax(1e-3, fmin(job->options[i].seconds, LONGEST_SECONDS)));
    for (int64_t type = 0; type < self->cards->type_count; type++)
        zf_set_number(prices, types[type].name,
                      fmin(self->demand.prices.of_type[type], HIGHEST_PRICE));
    ZF_FOR_EACH_MEMBER (card, price, self->prices)
        if (!json_object_get(prices, card) && strlen(card) < LONGEST_HEADER &&
            json_object_size(prices) < ZF_SET_SIZE)
            json_object_set(prices, card, price);
    json_t *entry = json_pack(
        "{sI sI so so}", "submission", (json_int_t)zf_min(self->demand.submissions, (int64_t)1e15),
        "arrival_seconds", (json_int_t)job->arrival_seconds, "options", options, "prices", prices);
    char *text = json_dumps(entry, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(entry);
    return text;
}

static bool write_at(int file, const char *text, int64_t size, int64_t *offset) {
    errno = ENOSPC; /* the cause of a short write */
    bool written = pwrite(file, text, (size_t)size, *offset) == size;
    *offset += size;
    return written;
}

/* The file is shortened in place, since its users may have no right to replace it. A crash in the
 * middle leaves old lines, and at most one that is torn. */
static bool append(int file, const tail *lines, const char *line) {
    bool trims = !lines->is_whole || start_of_last(lines, 2 * (int64_t)ZF_REMEMBERED_JOBS) > 0;
    int64_t end = trims ? lines->header_size : lines->file_size;
    int64_t kept = zf_max(start_of_last(lines, ZF_REMEMBERED_JOBS), lines->size - TAIL_BYTES / 2);
    if (trims && !(write_at(file, lines->text + kept, lines->size - kept, &end) &&
                   ftruncate(file, end) == 0))
        return false;
    char last = '\n';
    if (end > 0 && pread(file, &last, 1, end - 1) < 0)
        return false;
    char *text = zf_format("%s%s\n", end == 0 ? HEADER : last == '\n' ? "" : "\n", line);
    bool written = write_at(file, text, (int64_t)strlen(text), &end);
    free(text);
    return written;
}

void zf_site_history_record(zf_site_history *history, const zf_arrival *job) {
    if (history->file < 0)
        return;
    char *line = line_of(history, job);
    tail lines = {0};
    zf_error error;
    if (!lock(history->file, LOCK_EX, &error) || !read_tail(history->file, &lines, &error))
        note_unrecorded(history, error.message);
    else if (!append(history->file, &lines, line))
        note_unrecorded(history, strerror(errno));
    flock(history->file, LOCK_UN);
    free(lines.text);
    free(line);
}
