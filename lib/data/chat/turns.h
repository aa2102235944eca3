/* An answer as the model is to generate it: after the prompt that the earlier messages give at
 * inference, and up to its stop. That need not be what the template writes for the same answer once
 * the chat has gone on. */
#ifndef ZF_DATA_CHAT_TURNS_H
#define ZF_DATA_CHAT_TURNS_H

#include "data/chat/conversation.h"
#include "data/chat/style.h"

/* A conversation in the form that one template wants. */
typedef struct {
    const zf_chat_style *style;
    const zf_conversation *conversation;
    json_t *messages;
} zf_chat;

zf_chat zf_chat_open(const zf_chat_style *style, const zf_conversation *conversation);
void zf_chat_close(zf_chat *chat);

typedef struct {
    char *text; /* the prompt, the answer, and whatever the template puts after a last one */
    int64_t start, end; /* of the answer, with its stop */
    const char *stop;
} zf_chat_turn;

/* Writes the answer that is message `index`. The caller frees the text. */
bool zf_chat_write_turn(const zf_chat *chat, size_t index, zf_chat_turn *turn, zf_error *error);

/* A new string: all the messages, as apply_chat_template writes them. */
json_t *zf_chat_write_whole(const zf_chat *chat, zf_error *error);

#endif
