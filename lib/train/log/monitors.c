#include "train/log/monitors.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/held_folder.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "job/rule.h"
#include "train/log/rewind.h"
#include "train/log/tensorboard.h"
#include "train/output.h"

typedef struct {
    const char *event, *field;
    const char *group, *name; /* the tag is GROUP/Samples/NAME */
    double factor;
} series;

static const series SERIES[] = {
    {"step", "loss", "Train", "train_loss", 1},
    {"step", "lr", "Train", "lr", 1},
    {"step", "loss_scale", "Train", "loss_scale", 1},
    {"step", "grad_norm", "Train", "grad_norm", 1},
    {"step", "forward_seconds", "Train", "elapsed_time_ms_forward", 1000},
    {"step", "backward_seconds", "Train", "elapsed_time_ms_backward", 1000},
    {"step", "update_seconds", "Train", "elapsed_time_ms_step", 1000},
    {"eval", "loss", "Eval", "loss", 1},
    {"eval", "accuracy", "Eval", "accuracy", 1},
    {"eval", "f1", "Eval", "f1", 1},
    {"eval", "matthews_correlation", "Eval", "matthews_correlation", 1},
};

struct zf_monitors {
    zf_held_folder *csv_folder, *board_folder; /* NULL for a monitor that is off */
    FILE *board;
    FILE *tables[ZF_COUNT(SERIES)]; /* each is opened for its first number */
};

static bool check_folder(const char *key, const char *folder, zf_error *error) {
    return !folder || zf_output_check_room(folder, 0, error) ||
           zf_fail_in(error, "%s.output_path: %s", key, folder);
}

bool zf_monitors_check(const zf_logging *logging, zf_error *error) {
    return check_folder("csv_monitor", logging->csv_folder, error) &&
           check_folder("tensorboard", logging->tensorboard_folder, error);
}

/* Frees `name`. */
static FILE *append_to(const zf_held_folder *folder, char *name, zf_error *error) {
    char *path = zf_path_absolute(folder->path, name);
    FILE *file = fopen(path, "ae");
    if (!file)
        zf_error_set(error, ZF_FAILED, "%s/%s: cannot write: %s", folder->first_name, name,
                     strerror(errno));
    free(path);
    free(name);
    return file;
}

static bool fail_in(const zf_held_folder *folder, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "cannot write the log in %s: %s", folder->first_name,
                   strerror(errno));
}

static bool flush(FILE *file, const zf_held_folder *folder, zf_error *error) {
    return (fflush(file) == 0 && !ferror(file)) || fail_in(folder, error);
}

static bool open_board(zf_monitors *monitors, const char *folder, zf_error *error) {
    monitors->board_folder = zf_folder_hold(folder, error);
    if (monitors->board_folder)
        monitors->board = append_to(monitors->board_folder, zf_tensorboard_file_name(), error);
    if (monitors->board)
        zf_tensorboard_begin(monitors->board);
    return monitors->board != NULL;
}

zf_monitors *zf_monitors_open(const zf_logging *logging, zf_error *error) {
    zf_monitors *monitors = ZF_NEW(zf_monitors, 1);
    if (logging->csv_folder)
        monitors->csv_folder = zf_folder_hold(logging->csv_folder, error);
    if ((!logging->csv_folder || monitors->csv_folder) &&
        (!logging->tensorboard_folder || open_board(monitors, logging->tensorboard_folder, error)))
        return monitors;
    zf_monitors_close(monitors, error);
    return NULL;
}

static char *table_name(const series *of) {
    return zf_format("%s_Samples_%s.csv", of->group, of->name);
}

bool zf_monitors_rewind(zf_monitors *monitors, int64_t records, int64_t events, zf_error *error) {
    if (monitors->board)
        zf_tensorboard_restart(monitors->board, records + 1);
    const zf_held_folder *folder = monitors->csv_folder;
    bool rewound = true;
    for (const series *of = SERIES; folder && rewound && of < SERIES + ZF_COUNT(SERIES); of++) {
        char *name = table_name(of), *path = zf_path_absolute(folder->path, name);
        rewound = zf_rewind_table(path, records, events, error);
        free(path);
        free(name);
    }
    if (!rewound)
        zf_held_folder_explain(folder, error);
    return rewound;
}

static bool add_row(zf_monitors *monitors, const series *of, int64_t records, double value,
                    zf_error *error) {
    const zf_held_folder *folder = monitors->csv_folder;
    FILE **table = &monitors->tables[of - SERIES];
    if (!*table)
        *table = append_to(folder, table_name(of), error);
    if (!*table)
        return false;
    if (ftell(*table) == 0)
        fprintf(*table, "step,%s\n", of->name);
    fprintf(*table, "%" PRId64 ",%.15g\n", records, value);
    return flush(*table, folder, error);
}

static bool add_point(zf_monitors *monitors, const series *of, int64_t records, double value,
                      zf_error *error) {
    char *tag = zf_format("%s/Samples/%s", of->group, of->name);
    zf_tensorboard_scalar(monitors->board, tag, records, value);
    free(tag);
    return flush(monitors->board, monitors->board_folder, error);
}

bool zf_monitors_write(zf_monitors *monitors, const json_t *event, int64_t records,
                       zf_error *error) {
    for (const series *of = SERIES; of < SERIES + ZF_COUNT(SERIES); of++) {
        const json_t *field = json_object_get(event, of->field);
        if (!field || !zf_value_is(json_object_get(event, "event"), of->event))
            continue;
        double value = json_is_null(field) ? NAN : json_number_value(field) * of->factor;
        if ((monitors->csv_folder && !add_row(monitors, of, records, value, error)) ||
            (monitors->board && !add_point(monitors, of, records, value, error)))
            return false;
    }
    return true;
}

void zf_monitors_close(zf_monitors *monitors, zf_error *error) {
    if (!monitors)
        return;
    for (int64_t i = 0; monitors->csv_folder && i < ZF_COUNT(SERIES); i++)
        if (monitors->tables[i] && fclose(monitors->tables[i]) != 0)
            fail_in(monitors->csv_folder, error);
    if (monitors->board_folder && monitors->board && fclose(monitors->board) != 0)
        fail_in(monitors->board_folder, error);
    zf_held_folder_close(monitors->csv_folder);
    zf_held_folder_close(monitors->board_folder);
    free(monitors);
}
