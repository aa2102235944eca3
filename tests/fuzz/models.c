/* A model's weights, tokenizer and chat template, and the records that are read with them. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "../support/dataset.h"
#include "base/bounds.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "data/decoder.h"
#include "data/jinja.h"
#include "data/parquet.h"
#include "data/tokenizer.h"
#include "fuzz.h"
#include "job/job.h"
#include "model/weights.h"

enum { VOCAB = 256, SEQ_LEN = 64, MOST_DATA_BYTES = 1 << 16 };

/* Few mutations of a header keep its length, so the file is put together from the input's "header"
 * and as many zeros as its "bytes" says. A "raw" file is taken as it is. */
static void assemble_weights(const char *name) {
    if (rename("raw", name) == 0)
        return;
    zf_bytes header = fuzz_file("header"), count = fuzz_file("bytes");
    int64_t data_bytes = zf_max(0, zf_min(strtoll(count.data, NULL, 10), MOST_DATA_BYTES));
    int64_t size = (int64_t)sizeof header.size + header.size + data_bytes;
    char *file = ZF_NEW(char, size);
    memcpy(mempcpy(file, &header.size, sizeof header.size), header.data, (size_t)header.size);
    fuzz_write(name, file, size);
    free(file);
    free(header.data);
    free(count.data);
}

static bool read_tensors(const zf_model *model, zf_error *error) {
    zf_weights *weights = zf_weights_open(model, 1, fuzz_console, error);
    zf_params tensors = zf_shape_params(&model->shape);
    bool read = weights != NULL;
    for (const zf_param *tensor = tensors.items; read && tensor < tensors.items + tensors.count;
         tensor++) {
        float *values = ZF_NEW(float, tensor->columns * tensor->length);
        read = zf_weights_read(weights, tensor, 0, tensor->columns, values, error);
        free(values);
    }
    free(tensors.items);
    zf_weights_close(weights);
    return read;
}

static const char tiny_config[] =
    "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 2, \"vocab_size\": "
    "3, \"num_attention_heads\": 1, \"intermediate_size\": 2, \"tie_word_embeddings\": true}";

static bool read_weights(zf_error *error) {
    static zf_model model;
    if (!model.config) {
        fuzz_write("config.json", tiny_config, sizeof tiny_config - 1);
        json_t *reference = json_string("./");
        ZF_REQUIRE(zf_model_find(&(zf_model_request){.reference = reference}, NULL, &model, error));
        json_decref(reference);
    }
    remove("model.safetensors");
    assemble_weights(zf_path_exists("model.safetensors.index.json") ? "shard"
                                                                    : "model.safetensors");
    return read_tensors(&model, error);
}

static bool read_adapter(zf_error *error) {
    ZF_REQUIRE(zf_make_folders("base", error));
    fuzz_write("base/config.json", tiny_config, sizeof tiny_config - 1);
    assemble_weights("adapter_model.safetensors");
    json_t *keys = json_pack("{s:s, s:s}", "model", "./", "task", "classify");
    zf_job job;
    bool read = zf_job_resolve(&(zf_job_sources){.job = keys}, fuzz_console, &job, error);
    if (read) {
        fuzz_print(zf_job_describe(&job));
        zf_job_free(&job);
    }
    json_decref(keys);
    return read;
}

/* Whatever the ids, the text is UTF-8. The first hundreds are those of single bytes. */
static bool decode(const zf_tokenizer *tokenizer, const zf_ids *ids, zf_error *error) {
    zf_decoder *decoder = zf_decoder_open(tokenizer, error);
    if (!decoder)
        return false;
    zf_decoding decoding = {0};
    for (int64_t i = 0; i < 2 * ids->count; i++)
        zf_decode_token(decoder, &decoding,
                        i < ids->count ? ids->items[i] : (int32_t)(i * i % 300));
    zf_decode_end(decoder, &decoding);
    zf_span text = zf_span_held(&decoding.text);
    json_t *checked = json_stringn(text.data, (size_t)text.size);
    ZF_REQUIRE(checked);
    json_decref(checked);
    zf_decoding_free(&decoding);
    zf_decoder_free(decoder);
    return true;
}

static bool encode(zf_tokenizer *tokenizer, zf_error *error) {
    zf_bytes text = {0};
    zf_ids ids = {0}, chat = {0}, ends = {0};
    bool encoded = zf_file_read_text("text", ZF_LARGEST_FILE, &text, error) &&
                   zf_tokenizer_encode(tokenizer, text.data, text.size, true, &ids, error) &&
                   zf_tokenizer_encode_chat(tokenizer, text.data, text.size, &chat, &ends, error);
    ZF_REQUIRE(!encoded || chat.count == ends.count);
    for (int64_t i = 0; encoded && i < ends.count; i++)
        ZF_REQUIRE(chat.items[i] >= 0 && ends.items[i] >= 0 && ends.items[i] <= text.size);
    encoded = encoded && decode(tokenizer, &ids, error);
    free(text.data);
    free(ids.items);
    free(chat.items);
    free(ends.items);
    return encoded;
}

static bool read_tokenizer(zf_error *error) {
    zf_tokenizer *tokenizer = zf_tokenizer_open(".", "gpt2", NULL, error);
    bool read = tokenizer && encode(tokenizer, error);
    zf_tokenizer_free(tokenizer);
    return read;
}

static void check_records(const zf_dataset *dataset) {
    for (int64_t i = 0; i < zf_dataset_records(dataset); i++) {
        zf_record record = zf_dataset_record(dataset, i);
        const json_t *classes = zf_dataset_classes(dataset);
        ZF_REQUIRE(record.length <= SEQ_LEN);
        ZF_REQUIRE(!classes || (size_t)record.class_index < json_array_size(classes));
        for (int64_t at = 0; at < record.length; at++)
            ZF_REQUIRE((uint32_t)record.ids[at] < VOCAB &&
                       (classes || record.labels[at] == ZF_NO_LABEL ||
                        (uint32_t)record.labels[at] < VOCAB));
    }
}

/* The input's "job.yaml" has the keys that say how to read its data. */
static bool read_dataset(const char *path, zf_error *error) {
    static json_t *flags;
    if (!flags)
        flags = json_pack("{s:s}", "model", "zf-demo");
    const zf_job_sources sources = {.job_path = zf_path_exists("job.yaml") ? "job.yaml" : NULL,
                                    .flags = flags};
    zf_job job;
    if (!zf_job_resolve(&sources, NULL, &job, error))
        return false;
    const char *task = json_string_value(json_object_get(job.stated, "task"));
    const zf_model model = {.folder = ".", .shape.vocab = VOCAB};
    zf_read_options reading = {.model = &model,
                               .seq_len = SEQ_LEN,
                               .keys = job.reading_keys,
                               .classify = task && strcmp(task, "classify") == 0,
                               .date = "2026-01-31"};
    zf_dataset *dataset = dataset_of(path, &reading, fuzz_console, error);
    if (dataset)
        check_records(dataset);
    zf_dataset_free(dataset);
    reading.wants_prompts = true;
    zf_dataset *prompts = dataset_of(path, &reading, fuzz_console, &(zf_error){0});
    for (int64_t i = 0; prompts && i < zf_dataset_records(prompts); i++)
        ZF_REQUIRE(zf_dataset_record(prompts, i).length <= SEQ_LEN);
    zf_dataset_free(prompts);
    zf_job_free(&job);
    return dataset != NULL;
}

static bool read_records(zf_error *error) {
    const char *const names[] = {"data.csv", "data.tsv", "data.json"};
    for (int64_t i = 0; i < ZF_COUNT(names); i++)
        if (zf_path_exists(names[i]))
            return read_dataset(names[i], error);
    return read_dataset("data", error);
}

/* Each column is read, used or not. A few bytes may hold millions of rows, so a long table is only
 * begun. */
static bool read_parquet(zf_error *error) {
    enum { MOST_ROWS = 200 };
    zf_parquet *file = zf_parquet_open(open("data.parquet", O_RDONLY | O_CLOEXEC), error);
    if (!file)
        return false;
    int64_t rows = zf_parquet_rows(file),
            columns = (int64_t)json_array_size(zf_parquet_names(file));
    bool read = true;
    for (int64_t cell = 0; read && cell < zf_min(rows, MOST_ROWS) * columns; cell++) {
        json_t *value = zf_parquet_value(file, cell % columns, cell / columns, error);
        read = value != NULL;
        json_decref(value);
    }
    zf_parquet_close(file);
    return read && (rows > MOST_ROWS || read_dataset("data.parquet", error));
}

static bool render(zf_error *error) {
    zf_bytes source = {0};
    json_t *variables = zf_json_read("variables.json", error);
    zf_jinja *program = variables && zf_file_read_text("template", ZF_LARGEST_FILE, &source, error)
                            ? zf_jinja_parse(source.data, error)
                            : NULL;
    json_t *object = json_is_object(variables) ? json_incref(variables) : json_object();
    json_t *text = program ? zf_jinja_render(program, object, &(struct tm){0}, error) : NULL;
    json_decref(text);
    json_decref(object);
    json_decref(variables);
    zf_jinja_free(program);
    free(source.data);
    return text != NULL;
}

const fuzz_target model_targets[] = {
    {"safetensors", {"header", "bytes", "raw", "model.safetensors.index.json"}, read_weights},
    {"adapter", {"adapter_config.json", "header", "bytes", "zf_adapter.json"}, read_adapter},
    {"tokenizer",
     {"tokenizer.json", "text", "tokenizer_config.json", "special_tokens_map.json",
      "added_tokens.json", "vocab.json", "merges.txt"},
     read_tokenizer},
    {"records",
     {"data", "data.csv", "data.tsv", "data.json", "job.yaml", "tokenizer.json",
      "tokenizer_config.json", "chat_template.jinja"},
     read_records},
    {"parquet", {"data.parquet", "job.yaml"}, read_parquet},
    {"jinja", {"template", "variables.json"}, render},
    {0},
};
