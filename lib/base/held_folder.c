#include "base/held_folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

zf_held_folder *zf_folder_hold(const char *name, zf_error *error) {
    if (!zf_make_folders(name, error))
        return NULL;
    int descriptor = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) {
        zf_refuse(error, "%s: cannot open: %m", name);
        return NULL;
    }
    zf_held_folder *folder = ZF_NEW(zf_held_folder, 1);
    /* The dot lets zf_held_folder_explain tell the path of descriptor 3 from that of 31. */
    *folder = (zf_held_folder){zf_format("/proc/self/fd/%d/.", descriptor), zf_copy_text(name),
                               descriptor};
    return folder;
}

char *zf_held_folder_name(const zf_held_folder *folder) {
    bool has_moved = !zf_path_is_same_file(folder->path, folder->first_name);
    char *name = has_moved ? realpath(folder->path, NULL) : NULL;
    return name ? name : zf_copy_text(folder->first_name);
}

void zf_held_folder_explain(const zf_held_folder *folder, zf_error *error) {
    if (!folder)
        return;
    char *name = zf_held_folder_name(folder), *message = NULL;
    const char *rest = error->message;
    for (const char *at; (at = strstr(rest, folder->path)); rest = at + strlen(folder->path))
        zf_append(&message, "", "%.*s%s", (int)(at - rest), rest, name);
    zf_append(&message, "", "%s", rest);
    zf_error_set(error, error->status, "%s", message);
    free(message);
    free(name);
}

void zf_held_folder_close(zf_held_folder *folder) {
    if (!folder)
        return;
    close(folder->descriptor);
    free(folder->path);
    free(folder->first_name);
    free(folder);
}
