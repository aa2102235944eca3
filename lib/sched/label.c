#include "sched/label.h"

#include <stdbool.h>
#include <string.h>
#include <utf8proc.h>

zf_label zf_label_of(const char *text) {
    zf_label label = {""};
    for (size_t length = 0; *text;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t read = utf8proc_iterate((const uint8_t *)text, -1, &code);
        bool is_shown = read > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC;
        size_t size = is_shown ? (size_t)read : 1;
        if (length + size >= sizeof label.text)
            break;
        memcpy(label.text + length, is_shown ? text : " ", size);
        length += size;
        text += read > 0 ? read : 1;
    }
    return label;
}
