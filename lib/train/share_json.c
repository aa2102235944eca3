#include "train/share_json.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

json_t *zf_share_json(zf_group *group, json_t *document) {
    char *text = group && document ? json_dumps(document, JSON_ENCODE_ANY) : NULL;
    int64_t size = text ? (int64_t)strlen(text) : 0;
    zf_group_broadcast(group, &size, sizeof size, 0);
    zf_error failure;
    if (size > 0 && zf_group_check(group, &failure)) {
        text = text ? text : ZF_NEW(char, size);
        zf_group_broadcast(group, text, size, 0);
        if (!document)
            document = json_loadb(text, (size_t)size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
    free(text);
    return document;
}
