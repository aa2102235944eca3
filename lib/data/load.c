/* Reading data files into a dataset, from the top: each file goes to the reader of its format
 * (formats/), which hands each record to the reader of its kind (records/), which tokenizes it and
 * adds it (reader.c). The token cache skips all that for large files that were read before. */
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "data/cache.h"
#include "data/files/format.h"
#include "data/formats/formats.h"

typedef struct {
    const zf_data_files *files;
    const zf_read_options *options;
    zf_console *console;
    const char *prompt;  /* to read in place of any files; or NULL */
    bool is_second_pass; /* which knows that prompts and completions are chats */
    bool needs_second_pass;
} request;

static void print_notes(const request *asked, const json_t *notes) {
    ZF_FOR_EACH_TEXT (note, notes)
        zf_console_note(asked->console, "%s: %s", asked->files->name, note);
}

static bool check_not_empty(const zf_reader *reader, zf_error *error) {
    const zf_summary *summary = &reader->summary;
    if (reader->dataset->count > 0)
        return true;
    int64_t dropped = zf_summary_dropped(summary);
    if (reader->options->wants_prompts)
        return zf_refuse(error, "found no text for the model to answer");
    if (dropped == 0)
        return zf_refuse(error, "nothing to train on: %s no records",
                         summary->file ? "the files hold" : "the file holds");
    const char *cause = "every record was dropped";
    if (summary->issues[ZF_DROPPED_LONG_PROMPT].count > 0)
        cause = "every prompt fills seq_len; raise --seq-len";
    else if (summary->issues[ZF_DROPPED_NO_TARGET].count > 0)
        cause = "a record needs two tokens or more, and a label other than -100 after its first "
                "token and within seq_len";
    else if (summary->issues[ZF_DROPPED_UNLABELLED].count == dropped)
        cause = "no record has a label";
    else if (summary->issues[ZF_DROPPED_DISPREFERRED].count == dropped)
        cause = "every answer is marked as bad; --column label=none trains on them all the same";
    return zf_refuse(error, "nothing to train on: %s", cause);
}

/* Spreadsheets, and GLUE's sources, save tables as .txt. So that extension means running text only
 * if the job can use running text. */
static zf_file_type choose_type(zf_reader *reader, const zf_file_format *named, const char *text) {
    if (named && named->type != ZF_PLAIN_TEXT)
        return named->type;
    const zf_read_options *options = reader->options;
    char *usual = zf_usual_names(options->classify, &reader->columns);
    zf_file_type seen = zf_format_by_content(text, usual);
    free(usual);
    bool needs_labels = options->classify && !(options->wants_prompts && seen == ZF_PLAIN_TEXT);
    if (needs_labels || json_object_size(json_object_get(options->keys, "columns")) > 0 ||
        json_object_get(options->keys, "header"))
        return seen == ZF_PLAIN_TEXT ? ZF_TSV : seen;
    if (options->wants_prompts)
        return named ? ZF_PLAIN_TEXT : seen;
    if (named && seen != ZF_PLAIN_TEXT)
        zf_summary_note_file(
            &reader->summary,
            "looks like %s, but its extension makes it plain text; rename it if that is wrong",
            zf_file_formats[seen].name);
    else if (!named && seen == ZF_PLAIN_TEXT)
        zf_summary_note(&reader->summary, "reading plain text");
    return named ? ZF_PLAIN_TEXT : seen;
}

static bool read_text(zf_reader *reader, zf_text_stream *stream, const zf_file_format *named,
                      zf_error *error) {
    enum { SAMPLE_BYTES = 1 << 18 };
    if (!zf_text_fill(stream, SAMPLE_BYTES, error))
        return false;
    zf_file_type type = choose_type(reader, named, stream->text);
    if (type == ZF_TSV || type == ZF_CSV)
        return zf_read_csv_records(reader, stream, type == ZF_TSV ? '\t' : ',', error);
    if (type == ZF_JSON)
        return zf_read_json_records(reader, stream, error);
    return (reader->options->wants_prompts ? zf_read_lines : zf_read_plain_text)(reader, stream,
                                                                                 error);
}

static bool read_file(zf_reader *reader, zf_unpacker *bytes, const char *path, zf_error *error) {
    const zf_file_format *named = zf_format_by_signature(bytes);
    if (!named)
        named = zf_format_by_extension(path, &(size_t){0});
    if (named && named->type == ZF_UNSUPPORTED)
        return zf_refuse(error, "%s is not supported, so %s", named->name, named->advice);
    if (named && named->type == ZF_PARQUET) {
        int descriptor = zf_unpacker_file(bytes, error);
        return descriptor >= 0 && zf_read_parquet_records(reader, descriptor, error);
    }
    const char *encoding = zf_string_at(reader->options->keys, "encoding");
    zf_text_stream stream;
    bool read = zf_text_open_data(&stream, zf_unpacker_source(bytes), encoding, error) &&
                read_text(reader, &stream, named, error);
    zf_text_close(&stream);
    return read;
}

static bool finish(zf_reader *reader, zf_error *error) {
    if (reader->options->wants_prompts)
        return zf_finish_prompts(reader, error);
    if (reader->options->regress)
        return zf_values_finish(&reader->values, reader->options, &reader->summary, reader->dataset,
                                error);
    return !reader->options->classify ||
           zf_classes_finish(&reader->classes, &reader->summary, reader->dataset, error);
}

static bool read_files(zf_reader *reader, const zf_data_files *files, zf_error *error) {
    size_t count = json_array_size(files->paths);
    for (size_t i = 0; i < count; i++) {
        reader->progress.current = 1 / (double)count;
        const char *path = zf_data_file(files, i);
        zf_reader_begin_file(reader, zf_path_shown(path), count > 1);
        reader->progress.before = (double)i / (double)count;
        zf_unpacker *bytes = zf_unpacker_open(path, error);
        bool read = bytes && read_file(reader, bytes, path, error);
        zf_unpacker_close(bytes);
        if (!read)
            return zf_fail_in(error, "%s", reader->name);
    }
    if (!check_not_empty(reader, error) || !finish(reader, error))
        return zf_fail_in(error, "%s", files->name);
    zf_set_integer(reader->dataset->about, "completion_form", reader->completion_form);
    return true;
}

static bool read_and_sum_up(zf_reader *reader, request *asked, zf_error *error) {
    bool read = (!asked->prompt || zf_read_line(reader, zf_span_of(asked->prompt), error) ||
                 zf_fail_in(error, "%s", asked->files->name)) &&
                read_files(reader, asked->files, error);
    asked->needs_second_pass = !read && reader->must_start_over && !asked->is_second_pass &&
                               zf_data_files_bytes(asked->files) >= 0;
    zf_console_clear(reader->console);
    zf_summary_close(&reader->summary, read ? reader->dataset->count : 0, reader->dataset->tokens,
                     reader->seq_len);
    if (read)
        json_object_set(reader->dataset->about, "notes", reader->summary.notes);
    else if (!asked->needs_second_pass) /* how the files were understood may be the fault */
        print_notes(asked, reader->summary.notes);
    return read;
}

static void close_reader(zf_reader *reader) {
    zf_tokenizer_free(reader->tokenizer);
    zf_template_free(reader->template);
    zf_classes_free(&reader->classes);
    json_decref(reader->summary.notes);
    json_decref(reader->columns.storage);
    json_decref(reader->names);
    free(reader->ids.items);
    free(reader->labels.items);
    free(reader->token_types.items);
}

static bool fill(void *context, zf_dataset *dataset, zf_error *error) {
    request *asked = context;
    const zf_read_options *options = asked->options;
    zf_reader reader = {
        .name = asked->files->name,
        .model = options->model,
        .seq_len = options->seq_len,
        .console = asked->console,
        .dataset = dataset,
        .options = options,
        .classes = zf_classes_begin(options),
        .completion_form = asked->is_second_pass ? ZF_FORM_CHAT : options->completion_form,
    };
    dataset->about = json_object();
    /* Added tokens are saved with the model, even if no record needs the tokenizer. */
    bool adds_tokens = json_object_get(options->keys, "add_tokens");
    bool read = zf_choose_columns(options, &reader.columns, error) &&
                (!adds_tokens || zf_reader_open_tokenizer(&reader, error)) &&
                read_and_sum_up(&reader, asked, error);
    close_reader(&reader);
    return read;
}

/* A parsed tokenizer.json is up to a million small blocks, whose pages glibc would keep. */
static void return_freed_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

zf_dataset *zf_dataset_read_files(const zf_data_files *files, const zf_read_options *options,
                                  zf_console *console, zf_error *error) {
    int64_t seq_len = options->seq_len;
    if (seq_len < 2) {
        zf_refuse(error, "seq_len is %" PRId64 ", which leaves nothing to predict; use 2 or more",
                  seq_len);
        return NULL;
    }
    request asked = {files, options, .console = console};
    zf_dataset *dataset = zf_cache_read(files, options, (zf_filler){fill, &asked}, console, error);
    asked.is_second_pass = asked.needs_second_pass;
    if (asked.is_second_pass)
        dataset = zf_cache_read(files, options, (zf_filler){fill, &asked}, console, error);
    if (!dataset)
        return NULL;
    return_freed_memory();
    print_notes(&asked, json_object_get(dataset->about, "notes"));
    return dataset;
}

zf_dataset *zf_dataset_of_prompt(const char *text, const char *name, const zf_read_options *options,
                                 zf_error *error) {
    zf_data_files none = {zf_copy_text(name), json_array()};
    request asked = {&none, options, .prompt = text};
    zf_dataset *dataset = zf_cache_read(&none, options, (zf_filler){fill, &asked}, NULL, error);
    zf_data_files_free(&none);
    return dataset;
}
