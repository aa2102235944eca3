#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/text_stream.h"

enum { READ_BYTES = 1 << 16 };

bool zf_file_read(const char *path, zf_bytes *bytes, zf_error *error) {
    FILE *stream = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!stream)
        return zf_refuse(error, "%s: cannot open: %m", path);
    char *data = NULL;
    int64_t size = 0, capacity = 0;
    size_t got;
    do {
        ZF_GROW(data, capacity, size + READ_BYTES + 1);
        got = fread(data + size, 1, READ_BYTES, stream);
        size += (int64_t)got;
    } while (got == READ_BYTES && size <= ZF_LARGEST_FILE);
    int cause = ferror(stream) ? errno : 0;
    if (stream != stdin)
        fclose(stream);
    if (cause) {
        free(data);
        return zf_refuse(error, "%s: cannot read: %s", zf_path_shown(path), strerror(cause));
    }
    if (!zf_check_size("the file", size, ZF_LARGEST_FILE, error)) {
        free(data);
        return zf_fail_in(error, "%s", zf_path_shown(path));
    }
    data[size] = '\0';
    *bytes = (zf_bytes){data, size};
    return true;
}

bool zf_file_read_text(const char *path, int64_t most_bytes, zf_bytes *text, zf_error *error) {
    zf_text_stream stream;
    bool read =
        zf_text_open(&stream, path, most_bytes, error) && zf_text_fill(&stream, INT64_MAX, error);
    if (read)
        *text = (zf_bytes){zf_text_take(&stream), stream.size};
    zf_text_close(&stream);
    return read || zf_fail_in(error, "%s", zf_path_shown(path));
}

static void forget(zf_new_file *file) {
    free(file->path);
    free(file->temporary_path);
    *file = (zf_new_file){0};
}

bool zf_new_file_open(zf_new_file *file, const char *path, zf_error *error) {
    file->path = zf_copy_text(path);
    file->temporary_path = zf_format("%s.%ld.partial", path, (long)getpid());
    file->stream = fopen(file->temporary_path, "wbe");
    if (file->stream)
        return true;
    zf_error_set(error, ZF_FAILED, "%s: cannot create: %m", path);
    forget(file);
    return false;
}

bool zf_new_file_commit(zf_new_file *file, zf_error *error) {
    FILE *stream = file->stream;
    if (fflush(stream) != 0 || ferror(stream) || fsync(fileno(stream)) != 0 ||
        rename(file->temporary_path, file->path) != 0) {
        zf_error_set(error, ZF_FAILED, "%s: cannot write: %m", file->path);
        zf_new_file_discard(file);
        return false;
    }
    fclose(stream);
    forget(file);
    return true;
}

void zf_new_file_discard(zf_new_file *file) {
    if (!file->stream)
        return;
    fclose(file->stream);
    unlink(file->temporary_path);
    forget(file);
}

bool zf_file_write(const char *path, const void *data, int64_t size, zf_error *error) {
    zf_new_file file;
    if (!zf_new_file_open(&file, path, error))
        return false;
    fwrite(data, 1, (size_t)size, file.stream);
    return zf_new_file_commit(&file, error);
}

/* Network file systems lack O_TMPFILE. There the file has a name while it is still empty. */
int zf_nameless_file(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return descriptor;
    char *path = zf_format("%s/.zf-XXXXXX", folder);
    descriptor = mkostemp(path, O_CLOEXEC);
    int cause = errno;
    if (descriptor >= 0)
        unlink(path);
    free(path);
    errno = cause;
    return descriptor;
}

bool zf_line_read(zf_line *line, FILE *stream) {
    line->size = 0;
    for (int c = 0;
         c != '\n' && line->size <= ZF_LONGEST_RECORD && (c = getc_unlocked(stream)) != EOF;) {
        if (line->size + 2 > line->capacity)
            ZF_GROW(line->text, line->capacity, line->size + 2);
        line->text[line->size++] = (char)c;
    }
    if (line->size > 0)
        line->text[line->size] = '\0';
    return line->size > 0;
}
