#include "train/log/tensorboard.h"

#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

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

char *zf_tensorboard_file_name(void) {
    struct utsname machine = {0};
    uname(&machine);
    return zf_format("events.out.tfevents.%lld.%s.%d", (long long)time(NULL), machine.nodename,
                     getpid());
}

void zf_tensorboard_begin(FILE *file) {
    static const char version[] = "brain.Event:2";
    message event = new_event();
    put_field(&event, EVENT_FILE_VERSION, version, strlen(version));
    write_event(file, &event);
}

void zf_tensorboard_restart(FILE *file, int64_t step) {
    static const uint8_t started[] = {SESSION_STATUS, 1};
    message event = new_event();
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, EVENT_SESSION_LOG, started, sizeof started);
    write_event(file, &event);
}

void zf_tensorboard_scalar(FILE *file, const char *tag, int64_t step, double value) {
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
