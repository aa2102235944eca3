/* How many steps a run counted in epochs takes. */
#include <sys/stat.h>

#include "choose.h"
#include "train/inputs.h"

/* About a second of tokenizing. */
enum { MOST_UNASKED_BYTES = 16 << 20 };

static bool count_steps(zf_chooser *chooser, bool is_needed, zf_error *error) {
    const zf_job *job = chooser->job;
    struct stat file;
    if (stat(job->data, &file) != 0 || !S_ISREG(file.st_mode)) /* a pipe is for the trainer */
        return zf_fail(error, ZF_BAD_INPUT, "%s is no file here", job->data);
    if (!is_needed && file.st_size > MOST_UNASKED_BYTES)
        return zf_fail(error, ZF_BAD_INPUT,
                       "data as large as %s is read only for a deadline or a budget", job->data);
    zf_inputs inputs;
    bool read = zf_inputs_open(job, NULL, &inputs, error);
    if (read) {
        zf_run_length length = zf_inputs_length(job, &inputs);
        zf_chooser_set_length(chooser, length.steps, length.mean_seq_len);
    }
    zf_inputs_close(&inputs);
    return read;
}

bool zf_find_length(zf_chooser *chooser, bool is_needed, zf_console *console, zf_error *error) {
    const zf_job *job = chooser->job;
    if (job->steps || job->tokens)
        return true;
    if (!job->data)
        return !is_needed || zf_fail(error, ZF_BAD_INPUT,
                                     "a deadline or a budget needs the run's length; give the job "
                                     "steps, tokens or data, as in zf-predict --set steps=1000");
    if (count_steps(chooser, is_needed, error))
        return true;
    zf_error_prefix(error, "the run's length is unknown without `steps` or `tokens`");
    if (!is_needed)
        zf_console_note(console, "%s", error->message);
    return !is_needed;
}
