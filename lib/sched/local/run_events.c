#include "sched/local/run_events.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* Enough for a step with its timeline, and the few events that may follow it. */
enum { TAIL_BYTES = 1 << 20, FIRST_TAIL_BYTES = 1 << 13 };

static json_t *parse_event(const char *text, int64_t size) {
    return json_loadb(text, (size_t)size, 0, NULL);
}

static bool is_event(const json_t *event, const char *kind) {
    return strcmp(zf_text_at(event, "event"), kind) == 0;
}

/* The first line of the tail and the last may be cut, and are then no JSON. */
static int64_t last_step_in(int file, int64_t file_bytes, int64_t tail_bytes) {
    char *text = ZF_NEW(char, tail_bytes);
    int64_t end = pread(file, text, (size_t)tail_bytes, zf_max(0, file_bytes - tail_bytes)),
            step = 0;
    while (end > 0 && step == 0) {
        const char *before = memrchr(text, '\n', (size_t)end - 1);
        int64_t begin = before ? before + 1 - text : 0;
        json_t *event = parse_event(text + begin, end - begin);
        step = is_event(event, "step") ? zf_integer_at(event, "step") : 0;
        json_decref(event);
        end = begin;
    }
    free(text);
    return step;
}

zf_logged_step zf_last_logged_step(const char *folder) {
    char *path = zf_format("%s/events.jsonl", folder);
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    free(path);
    zf_logged_step logged = {0};
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0) {
        logged =
            (zf_logged_step){last_step_in(file, status.st_size, FIRST_TAIL_BYTES), status.st_ino};
        if (logged.step == 0 && status.st_size > FIRST_TAIL_BYTES)
            logged.step = last_step_in(file, status.st_size, TAIL_BYTES);
    }
    if (file >= 0)
        close(file);
    return logged;
}

/* The relay */

static bool put(zf_event_relay *self, const char *text) {
    for (size_t left = text ? strlen(text) : 0; left > 0;) {
        ssize_t written = write(STDOUT_FILENO, text, left);
        if (written < 0) {
            self->failure = errno;
            return false;
        }
        text += written;
        left -= (size_t)written;
    }
    return true;
}

/* If standard output fails the pipe is closed, and zf-train goes on as it does without a reader. */
static void *copy_events(void *context) {
    zf_event_relay *self = context;
    FILE *source = fdopen(self->source, "r");
    zf_line line = {0};
    char *stopped = NULL; /* held back until the next line shows whether the run goes on */
    for (bool is_open = true; is_open && zf_line_read(&line, source);) {
        json_t *event = parse_event(line.text, line.size);
        char *held = stopped;
        stopped = is_event(event, "stopped") ? zf_copy_text(line.text) : NULL;
        if (!held || !is_event(event, "start"))
            is_open = put(self, held) && (stopped || put(self, line.text));
        json_decref(event);
        free(held);
    }
    put(self, stopped);
    free(stopped);
    free(line.text);
    fclose(source);
    return NULL;
}

bool zf_event_relay_open(zf_event_relay *relay, zf_error *error) {
    *relay = (zf_event_relay){.input = STDOUT_FILENO};
    int ends[2];
    if (isatty(STDOUT_FILENO))
        return true;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return zf_fail(error, ZF_FAILED, "cannot make a pipe for the events: %m");
    *relay = (zf_event_relay){ends[1], .source = ends[0]};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits this, and takes no signal */
    errno = pthread_create(&relay->thread, NULL, copy_events, relay);
    bool started = errno == 0 || zf_fail(error, ZF_FAILED, "cannot start a thread: %m");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started) {
        close(ends[0]);
        close(ends[1]);
    }
    return started;
}

bool zf_event_relay_close(zf_event_relay *relay, zf_error *error) {
    if (relay->input == STDOUT_FILENO)
        return true;
    close(relay->input);
    pthread_join(relay->thread, NULL);
    errno = relay->failure;
    return errno == 0 || errno == EPIPE || zf_fail(error, ZF_FAILED, "cannot write the events: %m");
}
