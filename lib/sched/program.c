#include "sched/program.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

enum { STANDARD_STREAMS = 3 };

static bool is_program(const char *path) {
    return access(path, X_OK) == 0 && !zf_path_is_folder(path);
}

static bool is_on_path(const char *name) {
    const char *variable = getenv("PATH");
    char *folders = zf_copy_text(variable ? variable : "/bin:/usr/bin");
    bool found = false;
    for (char *rest = folders; rest && !found;) {
        const char *folder = strsep(&rest, ":");
        char *path = zf_format("%s/%s", *folder ? folder : ".", name);
        found = is_program(path);
        free(path);
    }
    free(folders);
    return found;
}

bool zf_program_check(const char *name, zf_error *error) {
    if (strchr(name, '/'))
        return is_program(name) || zf_refuse(error, "%s: no program to run", name);
    return is_on_path(name) || zf_refuse(error, "%s: no such program on PATH", name);
}

char *zf_program_beside(const char *name) {
    char *own = realpath("/proc/self/exe", NULL);
    char *folder = own ? zf_path_folder(own) : NULL;
    char *path = folder ? zf_path_absolute(folder, name) : NULL;
    free(own);
    free(folder);
    if (path && is_program(path))
        return path;
    free(path);
    return zf_copy_text(name);
}

int zf_exit_status(int how) {
    return WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
}

int zf_text_as_file(const char *text, zf_error *error) {
    int file = memfd_create("zf", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file >= 0 && pwrite(file, text, strlen(text), 0) == (ssize_t)strlen(text))
        return file;
    zf_error_set(error, ZF_FAILED, "cannot make a file in memory: %m");
    if (file >= 0)
        close(file);
    return -1;
}

/* Without the white space that ends it. */
static char *text_of_file(int file) {
    off_t size = lseek(file, 0, SEEK_END);
    char *text = ZF_NEW(char, size > 0 ? size + 1 : 1);
    ssize_t length = size > 0 ? pread(file, text, (size_t)size, 0) : 0;
    while (length > 0 && strchr(" \n", text[length - 1]))
        text[--length] = '\0';
    return text;
}

static bool check_output(const int *streams, zf_error *error) {
    struct stat status;
    for (int i = STDOUT_FILENO; i < STANDARD_STREAMS; i++)
        if (fstat(streams[i], &status) == 0 &&
            !zf_check_size("its output", status.st_size, ZF_LARGEST_FILE, error))
            return false;
    return true;
}

/* Waits for the program, polling the size of its output: a file size limit would be inherited by
 * the job that sbatch submits. Sealing the files stops the program's own children from writing
 * on. */
static bool await(pid_t child, const int *streams, int *how, zf_error *error) {
    pid_t ended;
    while ((ended = waitpid(child, how, WNOHANG)) == 0 && check_output(streams, error))
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    if (ended < 0)
        return zf_fail(error, ZF_FAILED, "cannot run: %m");
    if (ended == 0) {
        for (int i = STDOUT_FILENO; i < STANDARD_STREAMS; i++)
            fcntl(streams[i], F_ADD_SEALS, F_SEAL_GROW);
        kill(child, SIGKILL);
        waitpid(child, how, 0);
    }
    return ended > 0 && check_output(streams, error);
}

/* Files, unlike pipes, need no reader while the program writes. */
static bool run_on(const char *const *words, const int *streams, int *status, zf_error *error) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STANDARD_STREAMS; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    signal(SIGCHLD, SIG_DFL); /* ignored, it would discard the status */
    pid_t child;
    int how, cause = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (cause != 0)
        return zf_fail(error, ZF_FAILED, "%s: cannot run: %s", words[0], strerror(cause));
    if (!await(child, streams, &how, error))
        return zf_fail_in(error, "%s", words[0]);
    *status = zf_exit_status(how);
    return true;
}

static bool quote_errors(const char *program, int status, const char *errors, zf_error *error) {
    zf_error_set(error, ZF_FAILED, "%s failed with status %d%s%s", program, status,
                 *errors ? ": " : "", errors);
    for (char *end = error->message; (end = strchr(end, '\n'));)
        *end = ' ';
    return false;
}

bool zf_program_run(const char *const *words, const char *input, zf_program_output *result,
                    zf_error *error) {
    *result = (zf_program_output){0};
    int streams[STANDARD_STREAMS], status = 0;
    bool ran = true;
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        streams[i] = zf_text_as_file(i == STDIN_FILENO ? input : "", error);
        ran &= streams[i] >= 0;
    }
    ran = ran && run_on(words, streams, &status, error);
    if (ran)
        *result = (zf_program_output){text_of_file(streams[STDOUT_FILENO]),
                                      text_of_file(streams[STDERR_FILENO])};
    for (int i = 0; i < STANDARD_STREAMS; i++)
        if (streams[i] >= 0)
            close(streams[i]);
    return ran && (status == 0 || quote_errors(words[0], status, result->errors, error));
}

void zf_program_output_free(zf_program_output *result) {
    free(result->output);
    free(result->errors);
    *result = (zf_program_output){0};
}
