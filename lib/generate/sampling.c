#include "generate/sampling.h"

#include <float.h>

#include "base/json.h"
#include "base/members.h"
#include "base/memory.h"
#include "model/adapter.h"
#include "model/folder.h"

bool zf_sampling_of_model(const zf_model *model, zf_sampling *sampling, zf_error *error) {
    static const zf_member keys[] = {
        {"temperature", ZF_MEMBER_REAL, offsetof(zf_sampling, temperature), 0, FLT_MAX, false},
        {"top_k", ZF_MEMBER_INTEGER, offsetof(zf_sampling, top_k), -1, INT32_MAX, false},
        {"top_p", ZF_MEMBER_REAL, offsetof(zf_sampling, top_p), 0, 1, false},
        {"repetition_penalty", ZF_MEMBER_REAL, offsetof(zf_sampling, repetition_penalty), 1e-3, 1e3,
         false},
    };
    *sampling = (zf_sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    json_t *config = json_object();
    const char *folder = zf_folder_of_file(model, ZF_GENERATION_FILE);
    bool read = zf_folder_overlay(folder, ZF_GENERATION_FILE, config, error) &&
                (zf_members_read(config, keys, ZF_COUNT(keys), sampling, error) ||
                 zf_fail_in(error, "%s/" ZF_GENERATION_FILE, folder));
    if (!zf_flag_at(config, "do_sample"))
        sampling->temperature = 0;
    json_decref(config);
    return read;
}
