/* Conversations and other prompts with answers, as token ids and labels. */
#ifndef ZF_DATA_CHAT_ENCODE_H
#define ZF_DATA_CHAT_ENCODE_H

#include "data/chat/conversation.h"
#include "data/reader.h"

/* Sets the reader's `template`, unless that has been done. It stays NULL for the plain prompt. */
bool zf_reader_open_template(zf_reader *reader, zf_error *error);

/* Whether records get the plain prompt: for want of a template, or by the one that a model which
 * was trained on it has saved. */
bool zf_uses_plain_prompt(const zf_reader *reader);

/* Adds a conversation's records, by the reader's template or the plain prompt. One with nothing to
 * train on is counted as dropped. */
bool zf_add_conversation(zf_reader *reader, zf_conversation *conversation, zf_error *error);

/* Adds a prompt and its completion as one untemplated text, with one BOS and one stop token. */
bool zf_add_raw(zf_reader *reader, const char *prompt, const char *completion, zf_error *error);

/* Appends a text to the reader's ids and labels. `spans` holds byte offsets: start, end, start and
 * so on. A token is trained if any of it lies in a span. */
bool zf_append_spanned(zf_reader *reader, const char *text, const zf_ids *spans, zf_error *error);

/* Adds the reader's ids and labels as a record. `if_too_long` is counted if the prompt fills it. */
bool zf_add_answered(zf_reader *reader, zf_data_issue if_too_long, zf_error *error);

#endif
