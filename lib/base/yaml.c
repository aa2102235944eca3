#include "base/yaml.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/syntax.h"
#include "base/text.h"

enum { MOST_EXPANSION = 1000000, MOST_DIRECTIVES = 64 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the one being read */
    json_t *anchors;
    size_t expansion; /* values, and bytes of text, that aliases have added */
    zf_error *error;
} yaml_reader;

json_t *zf_yaml_scalar(const char *text) {
    if (text[0] == '\0' || zf_is_one_of(text, "~|null|Null|NULL"))
        return json_null();
    if (zf_is_one_of(text, "true|True|TRUE|false|False|FALSE"))
        return json_boolean(text[0] == 't' || text[0] == 'T');
    json_t *number = zf_numeral_value(text, ZF_YAML_NUMERAL);
    return number ? number : json_string(text);
}

static bool refuse(yaml_reader *reader, const char *problem) {
    return zf_refuse(reader->error, "line %zu: %s", reader->event.start_mark.line + 1, problem);
}

static bool advance(yaml_reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return true;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_SCANNER_ERROR && parser->buffer.pointer[0] == '\t')
        problem = "found a tab where only spaces may indent";
    if (parser->error == YAML_READER_ERROR)
        return zf_refuse(reader->error, "byte %zu: not valid YAML: %s", parser->problem_offset + 1,
                         problem);
    zf_refuse(reader->error, "line %zu: not valid YAML: %s", parser->problem_mark.line + 1,
              problem);
    if (parser->context)
        zf_refuse(reader->error, "%s, %s from line %zu", reader->error->message, parser->context,
                  parser->context_mark.line + 1);
    return false;
}

static bool check_depth(yaml_reader *reader, int depth) {
    return depth <= ZF_DEEPEST_WRITTEN ||
           zf_refuse(reader->error, "line %zu: " ZF_TOO_DEEP, reader->event.start_mark.line + 1,
                     ZF_DEEPEST_WRITTEN);
}

/* Counts what an alias adds, before anything is copied. */
static bool charge(yaml_reader *reader, json_t *value, int depth) {
    reader->expansion += 1 + json_string_length(value);
    if (reader->expansion > MOST_EXPANSION)
        return zf_refuse(
            reader->error,
            "line %zu: the aliases expand to too much data, " ZF_OVER_LIMIT("%d values and bytes"),
            reader->event.start_mark.line + 1, MOST_EXPANSION);
    ZF_FOR_EACH_MEMBER (key, item, value) {
        reader->expansion += strlen(key);
        if (!charge(reader, item, depth + 1))
            return false;
    }
    ZF_FOR_EACH_ITEM (each, value)
        if (!charge(reader, each, depth + 1))
            return false;
    return check_depth(reader, depth);
}

static json_t *read_alias(yaml_reader *reader, int depth) {
    json_t *value = json_object_get(reader->anchors, (char *)reader->event.data.alias.anchor);
    if (!value)
        refuse(reader, "an alias to no finished anchor; put text that starts with * in quotes");
    return value && charge(reader, value, depth) ? json_deep_copy(value) : NULL;
}

static const char *scalar_text(yaml_reader *reader) {
    const char *text = (char *)reader->event.data.scalar.value;
    if (strlen(text) == reader->event.data.scalar.length)
        return text;
    refuse(reader, "text may not hold a NUL character");
    return NULL;
}

static json_t *read_scalar(yaml_reader *reader, int depth) {
    (void)depth;
    const char *text = scalar_text(reader), *tag = (char *)reader->event.data.scalar.tag;
    if (!text)
        return NULL;
    bool is_text = tag ? strcmp(tag, YAML_STR_TAG) == 0
                       : reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    return is_text ? json_string(text) : zf_yaml_scalar(text);
}

static json_t *read_node(yaml_reader *reader, int depth);

static json_t *read_sequence(yaml_reader *reader, int depth) {
    json_t *items = json_array();
    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return items;
        if (json_array_append_new(items, read_node(reader, depth + 1)) != 0)
            break;
    }
    json_decref(items);
    return NULL;
}

static bool read_pair(yaml_reader *reader, json_t *mapping, int depth) {
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "a key must be plain text");
    const char *text = scalar_text(reader);
    if (!text)
        return false;
    if (zf_starts_with(text, "\u00a0"))
        return refuse(reader, "indented with a no-break space, as web pages are; type plain ones");
    if (json_object_get(mapping, text))
        return zf_refuse(reader->error, "line %zu: the key \"%s\" is repeated; keep one",
                         reader->event.start_mark.line + 1, text);
    char *key = zf_copy_text(text);
    bool read =
        advance(reader) && json_object_set_new(mapping, key, read_node(reader, depth + 1)) == 0;
    /* {price: 0,75} is valid: a price of 0, and the key 75. */
    if (read && *key && !key[strspn(key, "0123456789")] &&
        json_is_null(json_object_get(mapping, key)))
        read =
            zf_refuse(reader->error,
                      "line %zu: %s stands alone; write a number with no comma in it, as in 1234.5",
                      reader->event.start_mark.line + 1, key);
    free(key);
    return read;
}

/* "<<" brings in the keys of a mapping, or of a list of them, that are not there already. */
static bool merge(yaml_reader *reader, json_t *mapping) {
    json_t *from = json_incref(json_object_get(mapping, "<<"));
    json_object_del(mapping, "<<");
    bool merged = !from || json_is_array(from) || json_object_update_missing(mapping, from) == 0;
    for (size_t i = 0; merged && i < json_array_size(from); i++)
        merged = json_object_update_missing(mapping, json_array_get(from, i)) == 0;
    json_decref(from);
    return merged || refuse(reader, "the mapping that ends here merges (<<) what is no mapping");
}

static json_t *read_mapping(yaml_reader *reader, int depth) {
    json_t *mapping = json_object();
    bool read = advance(reader);
    while (read && reader->event.type != YAML_MAPPING_END_EVENT)
        read = read_pair(reader, mapping, depth) && advance(reader);
    return zf_json_keep_if(read && merge(reader, mapping), mapping);
}

static json_t *read_labelled(yaml_reader *reader, const yaml_char_t *anchor, const yaml_char_t *tag,
                             json_t *(*read)(yaml_reader *, int), int depth) {
    const char *kind = tag ? strrchr((const char *)tag, ':') : NULL;
    if (tag && !(kind && zf_is_one_of(kind + 1, "str|int|float|bool|null|seq|map"))) {
        refuse(reader, "a tag that JSON has no type for; put text that starts with ! in quotes");
        return NULL;
    }
    char *name = zf_copy_text((const char *)anchor);
    json_t *value = check_depth(reader, depth) ? read(reader, depth) : NULL;
    if (name && value)
        json_object_set(reader->anchors, name, value);
    free(name);
    return value;
}

static json_t *read_node(yaml_reader *reader, int depth) {
    const yaml_event_t *event = &reader->event;
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return read_labelled(reader, event->data.scalar.anchor, event->data.scalar.tag, read_scalar,
                             depth);
    case YAML_SEQUENCE_START_EVENT:
        return read_labelled(reader, event->data.sequence_start.anchor,
                             event->data.sequence_start.tag, read_sequence, depth);
    case YAML_MAPPING_START_EVENT:
        return read_labelled(reader, event->data.mapping_start.anchor,
                             event->data.mapping_start.tag, read_mapping, depth);
    default:
        ZF_REQUIRE(event->type == YAML_ALIAS_EVENT);
        return read_alias(reader, depth);
    }
}

/* Empty documents, as a stray "---" makes, do not count. */
static bool read_document(yaml_reader *reader, json_t **root) {
    size_t line = reader->event.start_mark.line + 1;
    json_t *value = advance(reader) ? read_node(reader, 0) : NULL;
    if (!value || json_is_null(value))
        return value != NULL;
    if (json_is_null(*root)) {
        *root = value;
        return true;
    }
    json_decref(value);
    return zf_refuse(reader->error, "line %zu: a second document starts here; keep one", line);
}

/* JSON is YAML, but libyaml's scanner refuses its surrogate pairs. And text that is JSON up to
 * where it ends was meant as JSON, so the error says that instead. */
static json_t *parse_as_json(const char *text, zf_error *error) {
    static const char blanks[] = " \t\r\n";
    size_t length = strlen(text);
    while (length > 0 && strchr(blanks, text[length - 1]))
        length--;
    json_error_t problem;
    json_t *value = zf_json_parse(text, (int64_t)length, JSON_REJECT_DUPLICATES, &problem);
    if (!value && text[strspn(text, blanks)] == '{' && text[length - 1] != '}' &&
        (size_t)problem.position >= length)
        zf_refuse(error, "line %d: the JSON is cut off: %s", problem.line, problem.text);
    return value;
}

/* libyaml compares each with all before it. */
static bool check_directives(const char *text, zf_error *error) {
    int count = 0;
    for (const char *at = text; (at = strstr(at, "%TAG")); at++)
        count++;
    return count <= MOST_DIRECTIVES ||
           zf_refuse(error, "the file is " ZF_OVER_LIMIT("%d %%TAG directives"), MOST_DIRECTIVES);
}

json_t *zf_yaml_parse(const char *text, zf_error *error) {
    if (!check_directives(text, error))
        return NULL;
    yaml_reader reader = {.anchors = json_object(), .error = error};
    ZF_REQUIRE(yaml_parser_initialize(&reader.parser));
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, strlen(text));
    json_t *root = json_null();
    bool read = true;
    while (read && reader.event.type != YAML_STREAM_END_EVENT)
        read = advance(&reader) &&
               (reader.event.type != YAML_DOCUMENT_START_EVENT || read_document(&reader, &root));
    bool is_malformed =
        reader.parser.error == YAML_SCANNER_ERROR || reader.parser.error == YAML_PARSER_ERROR;
    if (is_malformed)
        zf_hint_at_cause(text, (int64_t)reader.parser.problem_mark.line + 1, error);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    json_decref(reader.anchors);
    if (read)
        return root;
    json_decref(root);
    return is_malformed ? parse_as_json(text, error) : NULL;
}

json_t *zf_yaml_read(const char *path, zf_error *error) {
    return zf_syntax_read(path, zf_yaml_parse, error);
}
