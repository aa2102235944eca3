#include "bench/measure/subprocess.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void answer(zf_subprocess_task *task, const void *context, int file) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    zf_error error = {0};
    json_t *result = task(context, &error);
    if (result || *error.message)
        json_dumpfd(json_pack("[o?is]", result, error.status, error.message), file, JSON_COMPACT);
    _exit(result ? ZF_OK : (int)error.status);
}

static json_t *take_answer(int file, int how, zf_error *error) {
    lseek(file, 0, SEEK_SET);
    json_t *answered = json_loadfd(file, JSON_DISABLE_EOF_CHECK, NULL), *result = NULL;
    const char *message;
    int status;
    bool has_answer = json_unpack(answered, "[ois]", &result, &status, &message) == 0;
    if (!has_answer && WIFEXITED(how) && WEXITSTATUS(how) != ZF_OK) /* it has said why */
        *error = (zf_error){.status = ZF_FAILED};
    else if (!has_answer)
        zf_error_set(error, ZF_FAILED, "the measuring process ended with no result: %s",
                     WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "it exited");
    else if (json_is_null(result))
        zf_error_set(error, (zf_status)status, "%s", message);
    result = json_is_object(result) ? json_incref(result) : NULL;
    json_decref(answered);
    return result;
}

json_t *zf_run_in_subprocess(zf_subprocess_task *task, const void *context, zf_error *error) {
    int file = memfd_create("zf-bench", MFD_CLOEXEC), how = 0;
    fflush(NULL);
    pid_t child = file < 0 ? -1 : fork();
    if (child == 0)
        answer(task, context, file);
    if (child < 0)
        zf_error_set(error, ZF_FAILED, "cannot start a process: %m");
    while (child > 0 && waitpid(child, &how, 0) < 0 && errno == EINTR)
        continue;
    json_t *result = child > 0 ? take_answer(file, how, error) : NULL;
    if (file >= 0)
        close(file);
    return result;
}
