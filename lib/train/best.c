#include "train/best.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "model/folder.h"

/* A new model goes from the first of these to the second once it is whole, and then to its place.
 */
#define UNFINISHED_FOLDER ZF_BEST_FOLDER ".partial"
#define WAITING_FOLDER ZF_BEST_FOLDER ".next"
#define RECORD_FILE "best.json"

void zf_standing_add(zf_standing *standing, int64_t step, double loss) {
    if (isfinite(loss) && (!standing->has_best || loss < standing->best_loss))
        *standing = (zf_standing){true, step, loss, 0, standing->held_out};
    else
        standing->since_best++;
}

bool zf_is_clearly_worse(double loss, const zf_standing *standing) {
    return standing->has_best && loss > 1.02 * standing->best_loss + 1e-3;
}

static char *path_in(const zf_output *output, const char *folder, const char *file) {
    return zf_format("%s/%s%s%s", zf_output_folder(output), folder, *file ? "/" : "", file);
}

bool zf_best_find(const zf_output *output, zf_standing *saved, zf_error *error) {
    const char *place = zf_output_folder(output);
    const char *folder = zf_folder_has(place, WAITING_FOLDER) ? WAITING_FOLDER : ZF_BEST_FOLDER;
    *saved = (zf_standing){0};
    if (!zf_folder_has(place, folder))
        return true;
    char *path = path_in(output, folder, RECORD_FILE);
    json_t *record = zf_document_read(path, "best", error);
    bool read = record && (zf_standing_read(record, saved, error) || zf_fail_in(error, "%s", path));
    json_decref(record);
    free(path);
    return read || zf_refuse(error, "%s; to go on without that model, move %s/%s away",
                             error->message, output->name, folder);
}

char *zf_best_begin(const zf_output *output, zf_error *error) {
    char *folder = path_in(output, UNFINISHED_FOLDER, "");
    zf_remove_tree(folder);
    if (zf_output_check_ours(output, error) && zf_make_folders(folder, error))
        return folder;
    free(folder);
    return NULL;
}

void zf_best_discard(const zf_output *output) {
    char *folder = path_in(output, UNFINISHED_FOLDER, "");
    zf_remove_tree(folder);
    free(folder);
}

/* Whatever has the new name goes first. The change has reached the disk when this returns. */
static bool rename_over(const zf_output *output, const char *from, const char *to,
                        zf_error *error) {
    char *source = path_in(output, from, ""), *target = path_in(output, to, "");
    zf_remove_tree(target);
    bool renamed =
        rename(source, target) == 0 || zf_fail(error, ZF_FAILED, "%s: cannot write: %m", target);
    free(source);
    free(target);
    return renamed && zf_sync_folder(zf_output_folder(output), error);
}

bool zf_best_recover(const zf_output *output, zf_error *error) {
    zf_best_discard(output);
    return !zf_folder_has(zf_output_folder(output), WAITING_FOLDER) ||
           rename_over(output, WAITING_FOLDER, ZF_BEST_FOLDER, error);
}

/* The loss keeps all its digits, since later ones are compared with it. */
static bool write_record(const zf_output *output, const zf_standing *record, zf_error *error) {
    json_t *document = zf_document_new("best");
    json_object_update_new(document, zf_standing_describe(record));
    char *text = json_dumps(document, JSON_INDENT(2));
    char *path = path_in(output, UNFINISHED_FOLDER, RECORD_FILE);
    ZF_REQUIRE(text);
    bool written = zf_file_write(path, text, (int64_t)strlen(text), error);
    free(path);
    free(text);
    json_decref(document);
    return written;
}

bool zf_best_commit(const zf_output *output, const zf_standing *record, zf_error *error) {
    char *folder = path_in(output, UNFINISHED_FOLDER, "");
    bool committed = write_record(output, record, error) && zf_sync_folder(folder, error) &&
                     zf_output_check_ours(output, error) &&
                     rename_over(output, UNFINISHED_FOLDER, WAITING_FOLDER, error) &&
                     zf_best_recover(output, error);
    free(folder);
    return committed;
}

static bool copy_file(const char *from, const char *to, zf_error *error) {
    FILE *source = fopen(from, "rbe");
    if (!source)
        return zf_fail(error, ZF_FAILED, "%s: cannot read: %m", from);
    zf_new_file copy;
    bool copied = zf_new_file_open(&copy, to, error);
    char block[1 << 16];
    for (size_t size; copied && (size = fread(block, 1, sizeof block, source)) > 0;)
        fwrite(block, 1, size, copy.stream);
    if (copied && ferror(source)) {
        copied = zf_fail(error, ZF_FAILED, "%s: cannot read: %m", from);
        zf_new_file_discard(&copy);
    }
    fclose(source);
    return copied && zf_new_file_commit(&copy, error);
}

/* OUTPUT/best keeps them too, in case the run is extended. A second name takes no room, but some
 * file systems have none. */
bool zf_best_take(const zf_output *output, const char *file, zf_error *error) {
    char *from = path_in(output, ZF_BEST_FOLDER, file);
    char *to = zf_path_absolute(output->temporary, file);
    bool taken = link(from, to) == 0 || copy_file(from, to, error);
    free(from);
    free(to);
    return taken;
}
