#include "sched/local/process.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE_FIELD = 3, THREADS_FIELD = 20, START_FIELD = 22 };

typedef struct {
    char state;
    int64_t threads, start_ticks;
} process_status;

static bool read_short_file(const char *path, char *text, size_t room) {
    FILE *stream = fopen(path, "re");
    size_t size = stream ? fread(text, 1, room - 1, stream) : 0;
    if (stream)
        fclose(stream);
    text[size] = '\0';
    return size > 0;
}

static bool read_status(int64_t pid, process_status *status) {
    char path[64], text[1024], *rest;
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    /* The second field is the program's name, which may hold anything. */
    char *name_end = read_short_file(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    const char *word = name_end ? strtok_r(name_end + 1, " ", &rest) : NULL;
    *status = (process_status){0};
    for (int field = STATE_FIELD; word; field++, word = strtok_r(NULL, " ", &rest)) {
        if (field == STATE_FIELD)
            status->state = word[0];
        if (field == THREADS_FIELD)
            status->threads = strtoll(word, NULL, 10);
        if (field == START_FIELD) {
            status->start_ticks = strtoll(word, NULL, 10);
            return true;
        }
    }
    return false;
}

zf_process zf_process_of(int64_t pid) {
    process_status status;
    read_status(pid, &status);
    return (zf_process){pid, status.start_ticks};
}

bool zf_process_runs(zf_process process) {
    process_status status;
    if (!read_status(process.pid, &status))
        return process.pid > 0 && process.pid <= INT32_MAX &&
               (kill((pid_t)process.pid, 0) == 0 || errno == EPERM);
    /* The first thread turns zombie while the others may still be at work. */
    return status.start_ticks == process.start_ticks && (status.state != 'Z' || status.threads > 1);
}

bool zf_process_is_suspended(zf_process process) {
    process_status status;
    return read_status(process.pid, &status) && status.start_ticks == process.start_ticks &&
           status.state == 'T';
}

int64_t zf_process_children(zf_process oldest, zf_process *children, int64_t most) {
    char path[64], text[4096], *rest;
    snprintf(path, sizeof path, "/proc/self/task/%ld/children", (long)getpid());
    read_short_file(path, text, sizeof text);
    int64_t count = 0;
    for (const char *word = strtok_r(text, " ", &rest); word && count < most;
         word = strtok_r(NULL, " ", &rest)) {
        zf_process child = zf_process_of(strtoll(word, NULL, 10));
        if (child.start_ticks >= oldest.start_ticks && zf_process_runs(child))
            children[count++] = child;
    }
    return count;
}

double zf_epoch_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

zf_boot_id zf_this_boot(void) {
    zf_boot_id boot;
    read_short_file("/proc/sys/kernel/random/boot_id", boot.text, sizeof boot.text);
    boot.text[strcspn(boot.text, "\n")] = '\0';
    return boot;
}
