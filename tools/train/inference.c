#include "inference.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/units.h"
#include "request.h"

static bool resolve_job(const char *name, const zf_arguments *arguments, zf_console *console,
                        zf_job *job, zf_error *error) {
    json_t *flags = json_pack("{s:s}", "inference", name);
    bool resolved = zf_read_job_flags(arguments, flags, error) &&
                    (json_object_get(flags, "model") ||
                     zf_refuse(error,
                               "no model is named; give --model DIR. To train on a job file called "
                               "\"%s\", write ./%s",
                               name, name)) &&
                    zf_job_resolve(&(zf_job_sources){.flags = flags}, console, job, error);
    json_decref(flags);
    return resolved;
}

bool zf_with_session(const char *name, zf_session_request request, zf_session_body *body,
                     const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_job job;
    if (!resolve_job(name, arguments, console, &job, error))
        return false;
    request.resources =
        (zf_resources_request){.device = zf_device_named(zf_option_text(arguments, "device")),
                               .threads = zf_option_integer(arguments, "threads", 0)};
    request.jitter_seed = zf_jitter_seed();
    request.check_only = zf_option_given(arguments, "check");
    zf_session session;
    bool done = zf_session_open(&session, &job, &request, console, error) &&
                (request.check_only ? zf_print_result(zf_session_describe(&session), error)
                                    : body(&session, arguments, console, error));
    zf_session_close(&session);
    zf_job_free(&job);
    return done;
}

void zf_note_speed(const zf_session *session, const char *done, int64_t tokens, double started,
                   zf_console *console) {
    const zf_engine *engine = session->engine;
    double seconds = zf_clock_seconds() - started;
    zf_console_note(console,
                    "%s %" PRId64 " token%s at %.0f tokens/s, in %s on the %s and %s on the host",
                    done, tokens, zf_plural(tokens), (double)tokens / seconds,
                    zf_show_bytes(engine->device_bytes).text,
                    engine->device->card ? engine->device->card : "CPU device",
                    zf_show_bytes(engine->host_bytes).text);
}
