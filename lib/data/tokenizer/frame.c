#include "data/tokenizer/frame.h"

#include <stdlib.h>

/* As a post-processor, ByteLevel changes offsets and never ids. */
static bool read_byte_level(void *stage, const json_t *part, zf_error *error) {
    (void)stage, (void)part, (void)error;
    return true;
}

static bool add_special_token(zf_ids *side, const json_t *part, const json_t *item,
                              zf_error *error) {
    const char *name = zf_part_text(json_object_get(item, "SpecialToken"), "id");
    const json_t *token = json_object_get(json_object_get(part, "special_tokens"), name);
    const json_t *ids = json_object_get(token, "ids");
    if (!json_is_array(ids))
        return zf_part_damaged(error, "post_processor.single", "one of the special_tokens", item);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int32_t id = zf_part_id(json_array_get(ids, i));
        if (id < 0)
            return zf_part_damaged(error, "post_processor.special_tokens", "token ids", ids);
        zf_ids_add(side, id);
    }
    return true;
}

static bool read_template(void *stage, const json_t *part, zf_error *error) {
    zf_post_processor *frame = stage;
    if (frame->before.count + frame->after.count > 0)
        return zf_part_refuse(error, "a second TemplateProcessing post-processor");
    const json_t *items = json_object_get(part, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence"))
            texts++;
        else if (!add_special_token(texts ? &frame->after : &frame->before, part, item, error))
            return false;
    }
    return texts == 1 || zf_part_damaged(error, "post_processor.single", "one Sequence", items);
}

static const zf_part_type TYPES[] = {
    {"ByteLevel", read_byte_level},
    {"TemplateProcessing", read_template},
};

bool zf_post_processor_read(zf_post_processor *frame, const json_t *post_processor,
                            zf_error *error) {
    const zf_part_kind kind = {"post-processor", "processors", TYPES, ZF_COUNT(TYPES)};
    return zf_part_read(&kind, post_processor, frame, error);
}

void zf_post_processor_free(zf_post_processor *frame) {
    free(frame->before.items);
    free(frame->after.items);
}
