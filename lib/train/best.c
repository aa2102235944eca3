#include "train/best.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "model/folder.h"
#include "train/load_save.h"

/* A new model is put together in the first, and passes through the second to the third. */
#define UNFINISHED_FOLDER "best.partial"
#define WAITING_FOLDER "best.next"
#define BEST_FOLDER "best"
#define RECORD_FILE "best.json"

static bool writes(const zf_best_model *best) {
    return zf_group_rank(best->group) == 0;
}

static bool has(const zf_best_model *best, const char *name) {
    return zf_folder_has(zf_output_folder(best->output), name);
}

static char *path_of(const zf_output *output, const char *folder, const char *file) {
    return zf_format("%s/%s%s%s", zf_output_folder(output), folder, *file ? "/" : "", file);
}

static bool agree(const zf_best_model *best, bool is_well, zf_error *error) {
    if (!is_well)
        zf_held_folder_explain(best->output->held, error);
    return zf_group_agree(best->group, is_well, error);
}

/* Finding it */

static bool read_record(zf_best_model *best, zf_digest held_out, zf_error *error) {
    const char *folder = has(best, WAITING_FOLDER) ? WAITING_FOLDER
                         : has(best, BEST_FOLDER)  ? BEST_FOLDER
                                                   : NULL;
    best->is_published = !folder;
    if (!folder && !has(best, RECORD_FILE))
        return true;
    char *path = folder ? path_of(best->output, folder, RECORD_FILE)
                        : path_of(best->output, RECORD_FILE, "");
    json_t *record = zf_document_read(path, "best", error);
    bool read =
        record && (zf_standing_read(record, &best->record, error) || zf_fail_in(error, "%s", path));
    json_decref(record);
    free(path);
    if (read && strcmp(best->record.held_out.text, held_out.text) != 0)
        read = zf_refuse(error, "its best model was chosen on other held-out records");
    return read || zf_refuse(error, "cannot resume %s: %s; to choose anew, move %s/%s away",
                             best->output->name, error->message, best->output->name,
                             folder ? folder : RECORD_FILE);
}

bool zf_best_find(zf_best_model *best, zf_digest held_out, zf_error *error) {
    if (!agree(best, !writes(best) || read_record(best, held_out, error), error))
        return false;
    zf_group_broadcast(best->group, &best->record, sizeof best->record, 0);
    return true;
}

void zf_point_to_best(const zf_best_model *best, zf_error *error) {
    if (best->record.has_best)
        zf_error_set(error, error->status,
                     "%s. The best model so far, of step %" PRId64 ", is in %s%s", error->message,
                     best->record.best_step, best->output->name,
                     best->is_published ? "" : "/" BEST_FOLDER);
}

/* Files and folders */

static void remove_entry(const zf_output *output, const char *name) {
    char *path = path_of(output, name, "");
    zf_remove_tree(path);
    free(path);
}

/* Whatever has the new name goes first. The change has reached the disk when this returns. */
static bool rename_over(const zf_output *output, const char *from, const char *to,
                        zf_error *error) {
    char *source = path_of(output, from, ""), *target = path_of(output, to, "");
    zf_remove_tree(target);
    bool renamed =
        rename(source, target) == 0 || zf_fail(error, ZF_FAILED, "%s: cannot write: %m", target);
    free(source);
    free(target);
    return renamed && zf_sync_folder(zf_output_folder(output), error);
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

/* Gives a second folder one of the first's files, or a subfolder with its own. A second name takes
 * no room and no time, but some file systems have none. */
static bool share(const char *from, const char *to, const char *name, zf_error *error) {
    static const char *const ALL[] = {"*", NULL};
    char *source = zf_path_absolute(from, name), *target = zf_path_absolute(to, name);
    json_t *names = zf_path_is_folder(source) ? zf_folder_list(source, ALL) : NULL;
    bool shared = names ? zf_make_folders(target, error)
                        : link(source, target) == 0 || copy_file(source, target, error);
    ZF_FOR_EACH_TEXT (inner, names)
        shared = shared && share(source, target, inner, error);
    json_decref(names);
    free(source);
    free(target);
    return shared;
}

/* Replacing it */

bool zf_best_recover(const zf_best_model *best, zf_error *error) {
    remove_entry(best->output, UNFINISHED_FOLDER);
    return !has(best, WAITING_FOLDER) ||
           rename_over(best->output, WAITING_FOLDER, BEST_FOLDER, error);
}

/* The loss keeps all its digits, since later ones are compared with it. */
static bool write_record(const char *folder, const zf_standing *record, zf_error *error) {
    json_t *document = zf_document_new("best");
    json_object_update_new(document, zf_standing_describe(record));
    char *text = json_dumps(document, JSON_INDENT(2)),
         *path = zf_path_absolute(folder, RECORD_FILE);
    ZF_REQUIRE(text);
    bool written = zf_file_write(path, text, (int64_t)strlen(text), error);
    free(path);
    free(text);
    json_decref(document);
    return written;
}

/* All but the weights has been in the output's temporary directory since the run began. */
static bool begin_folder(const zf_output *output, const char *folder, zf_error *error) {
    return zf_output_check_ours(output, error) && share(output->temporary, folder, ".", error);
}

static bool commit_folder(const zf_best_model *best, const char *folder, const zf_standing *record,
                          zf_error *error) {
    return write_record(folder, record, error) && zf_sync_folder(folder, error) &&
           zf_output_check_ours(best->output, error) &&
           rename_over(best->output, UNFINISHED_FOLDER, WAITING_FOLDER, error) &&
           zf_best_recover(best, error);
}

bool zf_best_offer(zf_best_model *best, zf_engine *engine, const zf_standing *evaluation,
                   zf_console *console, zf_error *error) {
    double loss = evaluation->best_loss;
    if (!isfinite(loss) || (best->record.has_best && loss >= best->record.best_loss))
        return true;
    char *folder = writes(best) ? path_of(best->output, UNFINISHED_FOLDER, "") : NULL;
    bool saved = agree(best, !folder || begin_folder(best->output, folder, error), error) &&
                 zf_save_model(engine, best->source, folder, console, error) &&
                 agree(best, !folder || commit_folder(best, folder, evaluation, error), error);
    if (saved) {
        best->record = *evaluation;
        best->is_published = false;
    } else if (folder) {
        zf_remove_tree(folder);
    }
    free(folder);
    return saved;
}

/* Ending the run */

/* OUTPUT/best stays whole until the output is, and then goes in one step. */
bool zf_best_publish(zf_best_model *best, const zf_model *model, zf_error *error) {
    const zf_output *output = best->output;
    if (!best->record.has_best)
        return zf_fail(error, ZF_FAILED, "no held-out loss was finite, so there is no best model");
    if (best->is_published)
        return true;
    char *folder = path_of(output, BEST_FOLDER, "");
    best->is_published = share(folder, output->temporary, RECORD_FILE, error) &&
                         share(folder, output->temporary, zf_saved_weights_file(model), error) &&
                         zf_output_publish(output, error) &&
                         rename_over(output, BEST_FOLDER, UNFINISHED_FOLDER, error);
    free(folder);
    remove_entry(output, UNFINISHED_FOLDER);
    return best->is_published;
}

void zf_best_disown(const zf_output *output) {
    remove_entry(output, RECORD_FILE);
}
