#include "train/log/monitors.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "train/log/rewind.h"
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
    {"eval", "pearson_correlation", "Eval", "pearson_correlation", 1},
    {"eval", "spearman_correlation", "Eval", "spearman_correlation", 1},
};

struct zf_monitors {
    zf_held_folder *csv_folder, *board_folder; /* NULL for a monitor that is off */
    FILE *board;
    FILE *tables[ZF_COUNT(SERIES)]; /* each is opened for its first number */
};

/* TensorBoard's event files: protocol buffers, each framed by its length and two checksums. A write
 * that fails shows when the stream is flushed. */

/* A field's key: its number in TensorFlow's event.proto or summary.proto, and its wire type. */
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };
enum {
    EVENT_WALL_TIME = 1 << 3 | FIXED64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_FILE_VERSION = 3 << 3 | SIZED,
    EVENT_SUMMARY = 5 << 3 | SIZED,
    EVENT_SESSION_LOG = 7 << 3 | SIZED,
    SESSION_STATUS = 1 << 3 | VARINT,
    SUMMARY_VALUE = 1 << 3 | SIZED,
    VALUE_TAG = 1 << 3 | SIZED,
    VALUE_NUMBER = 2 << 3 | FIXED32,
};

typedef struct {
    uint8_t bytes[256];
    size_t size;
} message;

/* Numbers are little-endian, in the file as in memory. */
static void put(message *to, const void *bytes, size_t size) {
    ZF_REQUIRE(to->size + size <= sizeof to->bytes);
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static void put_varint(message *to, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        put(to, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    put(to, &(uint8_t){(uint8_t)number}, 1);
}

static void put_field(message *to, uint64_t key, const void *bytes, size_t size) {
    put_varint(to, key);
    if (key % 8 == SIZED)
        put_varint(to, size);
    put(to, bytes, size);
}

static uint32_t masked_crc32c(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static void write_checked(FILE *file, const void *bytes, size_t size) {
    uint32_t checksum = masked_crc32c(bytes, size);
    fwrite(bytes, 1, size, file);
    fwrite(&checksum, sizeof checksum, 1, file);
}

static message new_event(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    message event = {0};
    put_field(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
    return event;
}

static void write_event(FILE *file, const message *event) {
    uint64_t size = event->size;
    write_checked(file, &size, sizeof size);
    write_checked(file, event->bytes, event->size);
}

/* A name that TensorBoard reads and no other process uses. */
static char *tensorboard_file_name(void) {
    struct utsname machine = {0};
    uname(&machine);
    return zf_format("events.out.tfevents.%lld.%s.%d", (long long)time(NULL), machine.nodename,
                     getpid());
}

static void tensorboard_begin(FILE *file) {
    static const char version[] = "brain.Event:2";
    message event = new_event();
    put_field(&event, EVENT_FILE_VERSION, version, strlen(version));
    write_event(file, &event);
}

/* Tells a reader to forget what earlier files hold from `step` on. */
static void tensorboard_restart(FILE *file, int64_t step) {
    static const uint8_t started[] = {SESSION_STATUS, 1};
    message event = new_event();
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, EVENT_SESSION_LOG, started, sizeof started);
    write_event(file, &event);
}

static void tensorboard_scalar(FILE *file, const char *tag, int64_t step, double value) {
    message scalar = {0}, summary = {0}, event = new_event();
    float number = (float)value;
    put_field(&scalar, VALUE_TAG, tag, strlen(tag));
    put_field(&scalar, VALUE_NUMBER, &number, sizeof number);
    put_field(&summary, SUMMARY_VALUE, scalar.bytes, scalar.size);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, EVENT_SUMMARY, summary.bytes, summary.size);
    write_event(file, &event);
}

/* The monitors: a CSV table for each series, and one event file for all. */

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
        zf_error_set(error, ZF_FAILED, "%s/%s: cannot write: %m", folder->first_name, name);
    free(path);
    free(name);
    return file;
}

static bool fail_in(const zf_held_folder *folder, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "cannot write the log in %s: %m", folder->first_name);
}

static bool flush(FILE *file, const zf_held_folder *folder, zf_error *error) {
    return (fflush(file) == 0 && !ferror(file)) || fail_in(folder, error);
}

static bool open_board(zf_monitors *monitors, const char *folder, zf_error *error) {
    monitors->board_folder = zf_folder_hold(folder, error);
    if (monitors->board_folder)
        monitors->board = append_to(monitors->board_folder, tensorboard_file_name(), error);
    if (monitors->board)
        tensorboard_begin(monitors->board);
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
        tensorboard_restart(monitors->board, records + 1);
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
    tensorboard_scalar(monitors->board, tag, records, value);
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
