#include "job/tuning.h"

#include <stdlib.h>

#include "base/json.h"
#include "model/build.h"

static bool names_a_tensor(const char *pattern, const zf_params *params) {
    for (int64_t i = 0; i < params->count; i++)
        if (zf_names_part(pattern, params->items[i].name))
            return true;
    return false;
}

static bool check_freeze(const zf_model *model, zf_error *error) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    bool is_well = graph.lowest_trained <= graph.blocks ||
                   zf_refuse(error, "that is every tensor, which leaves nothing to train");
    ZF_FOR_EACH_TEXT (pattern, model->tuning.freeze)
        if (!names_a_tensor(pattern, &graph.params))
            is_well =
                zf_refuse(error, "\"%s\" matches no tensor; they have names such as %s and %s",
                          pattern, graph.params.items[0].name, zf_layer_param(&graph, 0, 0)->name);
    zf_graph_free(&graph);
    return is_well;
}

/* Other engines hold NF4 as bitsandbytes does, after PEFT has prepared the model for it. */
static bool resolve_quantize(const zf_settings *settings, zf_job *job, zf_error *error) {
    if (job->quantize != ZF_NF4)
        return true;
    if (!job->freeze && job->stack.lora.rank == 0 && job->inference == ZF_NO_INFERENCE)
        return zf_refuse(error, "%s: only frozen weights can be quantized; add lora",
                         zf_settings_find(settings, "quantize")->place);
    job->model.tuning.quantizes = job->engine == ZF_ENGINE_ZF;
    if (job->engine != ZF_ENGINE_ZF) {
        job->stack.recipe.weights = ZF_AS_INT4;
        job->stack.options.upcast_frozen = true;
    }
    return true;
}

bool zf_resolve_tuning(const zf_settings *settings, zf_job *job, zf_error *error) {
    const zf_job_setting *freeze = zf_settings_find(settings, "freeze");
    if (freeze && job->engine != ZF_ENGINE_ZF)
        return zf_refuse(error, "%s: only the zf engine freezes tensors by name; remove the key",
                         freeze->place);
    if (!resolve_quantize(settings, job, error))
        return false;
    zf_tuning *tuning = &job->model.tuning;
    tuning->freezes_all = job->inference != ZF_NO_INFERENCE;
    if (!freeze || tuning->freezes_all)
        return true;
    tuning->freeze = json_incref(job->freeze);
    return check_freeze(&job->model, error) || zf_fail_in(error, "%s", freeze->place);
}
