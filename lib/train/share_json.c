#include "train/share_json.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

json_t *zf_share_json(zf_team *team, json_t *document) {
    char *text = team && document ? json_dumps(document, JSON_ENCODE_ANY) : NULL;
    int64_t size = text ? (int64_t)strlen(text) : 0;
    zf_team_broadcast(team, &size, sizeof size, 0);
    zf_error failure;
    if (size > 0 && zf_team_check(team, &failure)) {
        text = text ? text : ZF_NEW(char, size);
        zf_team_broadcast(team, text, size, 0);
        if (!document)
            document = json_loadb(text, (size_t)size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
    free(text);
    return document;
}
