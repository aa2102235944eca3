/* The state of reading a dataset, and the services that every file format and kind of record uses.
 * Errors leave the file's name to the caller. */
#ifndef ZF_DATA_READER_H
#define ZF_DATA_READER_H

#include "base/text_stream.h"
#include "data/chat/template.h"
#include "data/records/classes.h"
#include "data/records/fields.h"
#include "data/records/values.h"
#include "data/store.h"
#include "data/tokenizer.h"
#include "data/tokenizer/part.h"

enum { ZF_NO_TOKEN = -1 };

typedef struct {
    const char *name; /* the file's, for notes */
    const zf_model *model;
    int64_t seq_len;
    zf_console *console;
    zf_dataset *dataset;
    zf_tokenizer *tokenizer; /* NULL until text needs it */
    int64_t end_of_text;     /* set with the tokenizer; ZF_NO_TOKEN if the model has none */

    const zf_read_options *options;
    zf_summary summary;
    zf_chosen_columns columns;
    json_t *names; /* of the last record's fields */
    zf_binding binding;
    bool lacks_field;       /* the next record lacks one of those fields, */
    zf_record_role lacking; /* the one with this role */
    struct {
        bool has_bad_answer, has_other_label;
    } in_file;
    int64_t records_before; /* in the dataset, when the file's current record was begun */
    int64_t empty_records;  /* among prompts, in the places of those that were dropped */
    zf_classes classes;
    zf_label_values values;
    zf_template *template; /* NULL for the plain prompt */
    bool has_sought_template;
    /* One chat or system prompt turns all completions into chats. If raw ones came before it, this
     * pass fails with `must_start_over`, and the files are read again. */
    zf_completion_form completion_form;
    bool must_start_over;
    struct {
        double before, current; /* fractions of all the files: done, and this one */
    } progress;
    int64_t logged_tokens;
    zf_ids ids, labels; /* of the record being built */
    zf_ids token_types; /* likewise; it is empty where all are 0 */
} zf_reader;

/* Starts on a file. `name` is for notes, and must last until the next call. */
void zf_reader_begin_file(zf_reader *reader, const char *name, bool is_one_of_several);

/* Redraws a bar on a terminal, and writes a line now and then to a log. */
void zf_reader_show_progress(zf_reader *reader, const zf_text_stream *stream);

/* Counts a record that starts at `line`, and shows the progress. */
void zf_reader_reach(zf_reader *reader, const zf_text_stream *stream, int64_t line);

/* The same for the next row of a file without lines, of which `fraction` has been read. */
void zf_reader_reach_row(zf_reader *reader, double fraction);

/* Puts the current record's position before the error. Returns false. */
bool zf_reader_blame(const zf_reader *reader, zf_error *error);

/* Adds a document as records of at most seq_len tokens, losing none of them. */
bool zf_add_document(zf_reader *reader, const zf_ids *ids, zf_error *error);

/* Refuses an id of the tokenizer's that the model lacks. */
bool zf_reader_check_ids(const zf_reader *reader, const zf_ids *ids, zf_error *error);

/* Sets `tokenizer` and `end_of_text`, unless they are set. */
bool zf_reader_open_tokenizer(zf_reader *reader, zf_error *error);

/* Adds the reader's `ids` and `labels`, truncated to seq_len, or counts `issue` if no token is left
 * to train on. Without labels every token is trained. Several calls for one record of the file make
 * a conversation, which a hold-out never splits. */
bool zf_add_record(zf_reader *reader, zf_data_issue issue, zf_error *error);

/* Cuts `count` ids into records of seq_len, each trained on all of its tokens. A single token that
 * is left over has nothing to predict, and is not added. */
bool zf_add_chunks(zf_reader *reader, const int32_t *ids, int64_t count, zf_error *error);

/* Adds the reader's `ids`, cut to seq_len, with the class or the value of the record's label. */
bool zf_add_labelled(zf_reader *reader, const zf_record_fields *fields, zf_error *error);

/* Where the options want prompts: adds the reader's `ids` as one, as zf_add_record and
 * zf_add_labelled then do. After the last, the dataset gets what it needs to be answered. */
bool zf_add_prompt(zf_reader *reader, zf_error *error);
bool zf_finish_prompts(zf_reader *reader, zf_error *error);

/* Counts the current record as dropped for `field`, or NULL. Returns true: that is no error. */
static inline bool zf_reader_drop(zf_reader *reader, zf_data_issue reason, const char *field) {
    zf_summary_count(&reader->summary, reason, field);
    return true;
}

#endif
