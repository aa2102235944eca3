#include "train/session.h"

#include <inttypes.h>
#include <string.h>

#include "job/inference.h"
#include "job/keys.h"
#include "train/load_save.h"
#include "train/preflight.h"

static bool classifies(const zf_job *job) {
    return zf_objective_of(&job->model.shape)->has_classes;
}

static bool check_model(const zf_job *job, zf_error *error) {
    if (!job->model.pretrained)
        return zf_refuse(error, "the model has no trained weights; name the output folder of a "
                                "run, or a model on the hub");
    if (zf_is_encoder(&job->model.shape) && job->model.shape.has_new_head)
        return zf_refuse(error, "the model is an encoder without a trained head; train it with "
                                "--task classify or --task regress");
    if (job->inference == ZF_SAMPLING && classifies(job))
        return zf_refuse(error,
                         "the model is a classifier, and writes no text; use zf-train predict");
    if (classifies(job) ? job->model.shape.has_new_head : job->inference == ZF_PREDICTING)
        return zf_refuse(error, "the model is a language model, and has no classes; use zf-train "
                                "sample, or train it with --task classify");
    const char *problem = zf_text_at(job->model.config, "problem_type");
    if (job->model.classes && *problem && strcmp(problem, "single_label_classification") != 0)
        return zf_refuse(error,
                         "problem_type: found \"%s\" with %" PRId64 " labels; zf gives a record "
                         "one class or one value",
                         problem, job->model.shape.labels);
    return zf_check_engine(job, error);
}

/* Training cuts records to a seq_len of 1024 by default. A prompt is never cut, so it may take all
 * that the model has. Only a short form leaves that unknown, and it has no weights. */
static int64_t length_limit(const zf_job *job) {
    int64_t most = zf_shape_most_tokens(&job->model.shape);
    if (!json_object_get(job->stated, "seq_len"))
        return job->inference == ZF_SAMPLING ? most : zf_min(job->seq_len, most);
    return job->model.shape.positions == ZF_LEARNED_POSITIONS ? zf_min(job->seq_len, most)
                                                              : job->seq_len;
}

static bool read_records(zf_session *self, const zf_session_request *request, zf_console *console,
                         zf_error *error) {
    zf_job *job = self->job;
    if (!request->prompt && !job->data_sources)
        return zf_refuse(error, "no records to run the model on; give %s",
                         job->inference == ZF_SAMPLING ? "--prompt TEXT or --data FILE"
                                                       : "--data FILE");
    if ((!request->prompt &&
         !zf_find_held_out_files(job->data_sources, console, &self->files, error)) ||
        !zf_model_fetch(&job->model, false, console, error))
        return false;
    job->seq_len = length_limit(job);
    zf_read_options reading = {.model = &job->model,
                               .seq_len = job->seq_len,
                               .classify = classifies(job),
                               .regress = zf_objective_of(&job->model.shape)->regresses,
                               .classes = job->model.classes,
                               .takes_class_numbers = true,
                               .keys = job->reading_keys,
                               .completion_form = request->is_raw ? ZF_FORM_RAW : ZF_FORM_OPEN,
                               .is_held_out = true,
                               .wants_prompts = job->inference != ZF_EVALUATING};
    self->records = request->prompt
                        ? zf_dataset_of_prompt(request->prompt, "--prompt", &reading, error)
                        : zf_dataset_read_files(&self->files, &reading, console, error);
    return self->records != NULL;
}

int64_t zf_session_length(const zf_session *self, zf_record record) {
    return zf_min(record.length + self->max_tokens, self->job->seq_len);
}

/* Memory follows the records as they are, and not the limits that they were read under. */
static void size_for_records(zf_session *self) {
    zf_job *job = self->job;
    int64_t count = zf_dataset_records(self->records), longest = 2, tokens = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t length = zf_session_length(self, zf_dataset_record(self->records, i));
        longest = zf_max(longest, length);
        tokens += length;
    }
    job->seq_len = longest;
    job->mean_seq_len = (double)zf_divide_up(tokens, count);
    int64_t batch = json_object_get(job->stated, "global_batch") ? job->global_batch
                                                                 : zf_usual_inference_batch(job);
    while (batch / 2 >= count)
        batch /= 2;
    zf_set_inference_batch(job, batch);
}

/* A classifier keeps its own classes, and is fitted only to find its padding token. */
static bool open_weights(zf_session *self, zf_console *console, zf_error *error) {
    zf_model *model = &self->job->model;
    const zf_objective *objective = zf_objective_of(&model->shape);
    if ((!objective->fit || objective->fit(model, model->classes, console, error)) &&
        zf_model_fetch(model, true, console, error))
        self->weights = zf_weights_open(model, self->job->seed, console, error);
    if (self->weights)
        zf_weights_complete(self->weights, model, self->job->precision);
    return self->weights != NULL;
}

static bool load(zf_session *self, const zf_session_request *request, zf_console *console,
                 zf_error *error) {
    zf_engine_settings settings = {.gpu = self->resources.gpu,
                                   .threads = self->resources.threads,
                                   .jitter_seed = request->jitter_seed};
    self->engine = zf_engine_open(self->job, self->resources.host, settings, error);
    return self->engine && zf_load_model(self->engine, self->weights, NULL, console, error);
}

bool zf_session_open(zf_session *self, zf_job *job, const zf_session_request *request,
                     zf_console *console, zf_error *error) {
    *self = (zf_session){.job = job, .max_tokens = request->max_tokens};
    if (!check_model(job, error) || !read_records(self, request, console, error))
        return false;
    size_for_records(self);
    bool was_to_stream = job->strategy.offload_parameters;
    if (!zf_resources_open(&self->resources, request->resources, job, console, error))
        return false;
    if (job->strategy.offload_parameters && !was_to_stream)
        zf_console_note(console,
                        "the weights do not fit the %s, so they are streamed from the host",
                        self->resources.gpu->card);
    return open_weights(self, console, error) &&
           (request->check_only || load(self, request, console, error));
}

void zf_session_close(zf_session *self) {
    zf_engine_close(self->engine);
    zf_weights_close(self->weights);
    zf_resources_close(&self->resources);
    zf_dataset_free(self->records);
    zf_data_files_free(&self->files);
}

json_t *zf_session_describe(const zf_session *self) {
    static const char *const SIZES[] = {"seq_len",     "mean_seq_len", "global_batch",
                                        "micro_batch", "precision",    "offload"};
    json_t *all = zf_job_describe(self->job), *keys = json_copy(self->job->stated);
    for (int64_t i = 0; i < ZF_COUNT(SIZES); i++)
        json_object_set(keys, SIZES[i], json_object_get(all, SIZES[i]));
    json_decref(all);
    return keys;
}

bool zf_refuse_logits(const zf_session *self, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "the model's logits are not finite; %s",
                   self->job->precision == ZF_FP16
                       ? "it overflows fp16, so give --precision bf16 or fp32"
                       : "check its weights");
}
