/* A folder that is held open, so that its files are reached wherever it is moved, and never in
 * another folder that takes its name. */
#ifndef ZF_BASE_HELD_FOLDER_H
#define ZF_BASE_HELD_FOLDER_H

#include "base/error.h"

typedef struct {
    char *path; /* through /proc: good for any call that takes a path, in this process alone */
    char *first_name;
    int descriptor;
} zf_held_folder;

/* Creates the folder if it is missing. */
zf_held_folder *zf_folder_hold(const char *name, zf_error *error);

/* The folder's current name, for messages. The caller frees it. */
char *zf_held_folder_name(const zf_held_folder *folder);

/* Replaces the /proc path in an error's message by that name. Both accept a NULL folder. */
void zf_held_folder_explain(const zf_held_folder *folder, zf_error *error);
void zf_held_folder_close(zf_held_folder *folder);

#endif
