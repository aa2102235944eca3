#include "data/tokenizer/post_processor.h"

#include <stdlib.h>

static void add(zf_text_form *form, int32_t id, int32_t type) {
    zf_ids_add(&form->ids, id);
    zf_ids_add(&form->types, type);
}

static bool check_first(const zf_post_processor *self, const json_t *part, zf_error *error) {
    return self->forms[0].ids.count <= 1 ||
           zf_part_refuse(error, "a second %s post-processor", zf_text_at(part, "type"));
}

static void clear(zf_text_form *form) {
    form->ids.count = form->types.count = 0;
}

/* As a post-processor, ByteLevel changes offsets and never ids. */
static bool read_byte_level(void *stage, const json_t *part, zf_error *error) {
    (void)stage, (void)part, (void)error;
    return true;
}

static int32_t type_in(const json_t *piece) {
    int32_t type = zf_part_id(json_object_get(piece, "type_id"));
    return type > 0 ? type : 0;
}

static bool add_special_token(zf_text_form *form, const json_t *part, const json_t *item,
                              zf_error *error) {
    const json_t *piece = json_object_get(item, "SpecialToken");
    const json_t *token =
        json_object_get(json_object_get(part, "special_tokens"), zf_text_at(piece, "id"));
    const json_t *ids = json_object_get(token, "ids");
    if (!json_is_array(ids))
        return zf_part_damaged(error, "post_processor.single", "one of the special_tokens", item);
    ZF_FOR_EACH_ITEM (id, ids) {
        if (zf_part_id(id) < 0)
            return zf_part_damaged(error, "post_processor.special_tokens", "token ids", ids);
        add(form, zf_part_id(id), type_in(piece));
    }
    return true;
}

static bool read_form(zf_text_form *form, const json_t *part, bool is_pair, zf_error *error) {
    const json_t *items = json_object_get(part, is_pair ? "pair" : "single");
    int texts[2] = {0};
    clear(form);
    ZF_FOR_EACH_ITEM (item, items) {
        const json_t *text = json_object_get(item, "Sequence");
        bool is_second = is_pair && strcmp(zf_text_at(text, "id"), "B") == 0;
        if (text) {
            texts[is_second]++;
            add(form, is_second ? ZF_SECOND_TEXT : ZF_FIRST_TEXT, type_in(text));
        } else if (!add_special_token(form, part, item, error)) {
            return false;
        }
    }
    return (texts[0] == 1 && texts[1] == is_pair) ||
           zf_part_damaged(error, "post_processor.single", "one Sequence", items);
}

/* Only an encoder's pairs need the second form, so a fault in it is left for those to report. */
static bool read_template(void *stage, const json_t *part, zf_error *error) {
    zf_post_processor *self = stage;
    if (!check_first(self, part, error) || !read_form(&self->forms[0], part, false, error))
        return false;
    if (!read_form(&self->forms[1], part, true, &(zf_error){0}))
        clear(&self->forms[1]);
    return true;
}

/* BERT has CLS A SEP B SEP, with the type 1 from B on. RoBERTa has two SEPs before B, and no types.
 */
static bool read_cls_and_sep(void *stage, const json_t *part, zf_error *error) {
    zf_post_processor *self = stage;
    bool is_bert = strcmp(zf_text_at(part, "type"), "BertProcessing") == 0;
    int32_t cls = zf_part_id(json_array_get(json_object_get(part, "cls"), 1));
    int32_t sep = zf_part_id(json_array_get(json_object_get(part, "sep"), 1));
    if (cls < 0 || sep < 0)
        return zf_part_damaged(error, "post_processor", "a token and its id as cls and as sep",
                               part);
    if (!check_first(self, part, error))
        return false;
    for (zf_text_form *form = self->forms; form < self->forms + 2; form++) {
        clear(form);
        add(form, cls, 0);
        add(form, ZF_FIRST_TEXT, 0);
        add(form, sep, 0);
    }
    if (!is_bert)
        add(&self->forms[1], sep, 0);
    add(&self->forms[1], ZF_SECOND_TEXT, is_bert);
    add(&self->forms[1], sep, is_bert);
    return true;
}

static const zf_part_type TYPES[] = {
    {"BertProcessing", read_cls_and_sep},
    {"ByteLevel", read_byte_level},
    {"RobertaProcessing", read_cls_and_sep},
    {"TemplateProcessing", read_template},
};

bool zf_post_processor_read(zf_post_processor *self, const json_t *part, zf_error *error) {
    const zf_part_kind kind = {"post-processor", "processors", TYPES, ZF_COUNT(TYPES)};
    if (!zf_part_read(&kind, part, self, error))
        return false;
    const zf_ids *single = &self->forms[0].ids;
    zf_ids *side = &self->before;
    for (int64_t i = 0; i < single->count; i++) {
        if (single->items[i] == ZF_FIRST_TEXT)
            side = &self->after;
        else
            zf_ids_add(side, single->items[i]);
    }
    return true;
}

void zf_post_processor_free(zf_post_processor *self) {
    free(self->before.items);
    free(self->after.items);
    for (zf_text_form *form = self->forms; form < self->forms + 2; form++) {
        free(form->ids.items);
        free(form->types.items);
    }
}
