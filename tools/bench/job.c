#include "job.h"

#include "base/json.h"
#include "base/text.h"

bool zf_names_job(const zf_arguments *arguments) {
    const json_t *settings = json_object_get(arguments->options, "set");
    ZF_FOR_EACH_TEXT (setting, settings)
        if (zf_starts_with(setting, "model="))
            return true;
    return json_array_size(arguments->operands) > 0 || zf_option_given(arguments, "config");
}

bool zf_read_job(const zf_arguments *arguments, const json_t *keys, zf_console *console,
                 zf_job *job, zf_error *error) {
    zf_job_sources sources = {.job_path = zf_string_in(arguments->operands, 0),
                              .job = keys,
                              .config_path = zf_option_text(arguments, "config")};
    return zf_job_resolve_assigning(sources, json_object_get(arguments->options, "set"), console,
                                    job, error);
}
