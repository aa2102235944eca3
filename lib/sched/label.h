/* A job's name as a queue lists it: one short line, safe to print on another user's terminal. */
#ifndef ZF_SCHED_LABEL_H
#define ZF_SCHED_LABEL_H

typedef struct {
    char text[128];
} zf_label;

/* Each control character, and each byte that is not UTF-8, becomes a space. */
zf_label zf_label_of(const char *text);

#endif
