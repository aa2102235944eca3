/* Parsing: the parser's tools, and the statements. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/jinja/tree.h"

zf_jinja_node *zf_jinja_node_add(zf_jinja_node *parent, zf_jinja_node *child) {
    if (child) {
        *(parent->last_child ? &parent->last_child->next : &parent->child) = child;
        parent->last_child = child;
    }
    return parent;
}

zf_jinja_node *zf_jinja_node_new(zf_parser *parser, zf_jinja_node_kind kind, const char *name,
                                 zf_jinja_node *first, zf_jinja_node *second) {
    zf_jinja_node *node = ZF_NEW(zf_jinja_node, 1);
    *node = (zf_jinja_node){kind, name, .line = parser->at->line, .older = parser->program->newest};
    parser->program->newest = node;
    return zf_jinja_node_add(zf_jinja_node_add(node, first), second);
}

zf_jinja_node *zf_jinja_node_literal(zf_parser *parser, json_t *value) {
    zf_jinja_node *node = zf_jinja_node_new(parser, ZF_NODE_LITERAL, NULL, NULL, NULL);
    node->value = value;
    return node;
}

static void give_up(zf_parser *parser) {
    parser->has_failed = true;
    parser->at = &parser->program->lexemes.items[parser->program->lexemes.count - 1];
}

void zf_parser_refuse(zf_parser *parser, const char *wanted) {
    if (!parser->has_failed)
        zf_error_set(parser->error, ZF_BAD_INPUT, "line %" PRId64 ": expected %s, found %s",
                     parser->at->line, wanted, zf_json_show(parser->at->value).text);
    give_up(parser);
}

void zf_parser_descend(zf_parser *parser) {
    if (++parser->depth <= ZF_DEEPEST_TEMPLATE || parser->has_failed)
        return;
    zf_error_set(parser->error, ZF_BAD_INPUT, "line %" PRId64 ": " ZF_TOO_DEEP, parser->at->line,
                 ZF_DEEPEST_TEMPLATE);
    give_up(parser);
}

const char *zf_parser_accept(zf_parser *parser, const char *words) {
    if (parser->at->kind != ZF_LEXEME_NAME && parser->at->kind != ZF_LEXEME_SIGN)
        return NULL;
    const char *word = json_string_value(parser->at->value);
    if (!zf_is_listed(word, words, ' '))
        return NULL;
    parser->at++;
    return word;
}

void zf_parser_expect(zf_parser *parser, const char *word) {
    if (!zf_parser_accept(parser, word))
        zf_parser_refuse(parser, word);
}

const char *zf_parser_name(zf_parser *parser) {
    if (parser->at->kind == ZF_LEXEME_NAME)
        return json_string_value(parser->at++->value);
    zf_parser_refuse(parser, "a name");
    return "";
}

static zf_jinja_node *parse_block(zf_parser *parser, const char *closers, const char **closer);

/* From the end of an opening tag to the name of the closing one. */
static zf_jinja_node *parse_body(zf_parser *parser, const char *closer) {
    zf_parser_expect(parser, "%}");
    return parse_block(parser, closer, &closer);
}

static zf_jinja_node *parse_if(zf_parser *parser) {
    zf_jinja_node *node =
        zf_jinja_node_new(parser, ZF_NODE_IF, NULL, zf_parse_expression(parser), NULL);
    zf_parser_expect(parser, "%}");
    const char *closer;
    zf_jinja_node_add(node, parse_block(parser, "elif else endif", &closer));
    if (strcmp(closer, "elif") == 0) {
        parser->depth++;
        zf_jinja_node_add(node, parse_if(parser));
        parser->depth--;
        return node;
    }
    return zf_jinja_node_add(node, strcmp(closer, "else") == 0
                                       ? parse_body(parser, "endif")
                                       : zf_jinja_node_literal(parser, NULL));
}

static zf_jinja_node *parse_variable(zf_parser *parser) {
    return zf_jinja_node_new(parser, ZF_NODE_VARIABLE, zf_parser_name(parser), NULL, NULL);
}

static zf_jinja_node *parse_for(zf_parser *parser) {
    zf_jinja_node *variables =
        zf_jinja_node_new(parser, ZF_NODE_BLOCK, NULL, parse_variable(parser), NULL);
    while (zf_parser_accept(parser, ","))
        zf_jinja_node_add(variables, parse_variable(parser));
    zf_parser_expect(parser, "in");
    zf_jinja_node *node =
        zf_jinja_node_new(parser, ZF_NODE_FOR, NULL, variables, zf_parse_unconditional(parser));
    zf_jinja_node_add(node, zf_parser_accept(parser, "if")
                                ? zf_parse_expression(parser)
                                : zf_jinja_node_literal(parser, json_true()));
    return zf_jinja_node_add(node, parse_body(parser, "endfor"));
}

static zf_jinja_node *parse_set(zf_parser *parser) {
    const char *name = zf_parser_name(parser);
    zf_jinja_node *space = NULL;
    if (zf_parser_accept(parser, ".")) {
        space = zf_jinja_node_new(parser, ZF_NODE_VARIABLE, name, NULL, NULL);
        name = zf_parser_name(parser);
    }
    zf_jinja_node *value =
        zf_parser_accept(parser, "=")
            ? zf_parse_expression(parser)
            : zf_jinja_node_new(parser, ZF_NODE_CAPTURE, NULL, parse_body(parser, "endset"), NULL);
    return zf_jinja_node_new(parser, ZF_NODE_SET, name, value, space);
}

static zf_jinja_node *parse_macro(zf_parser *parser) {
    zf_jinja_node *node =
        zf_jinja_node_new(parser, ZF_NODE_MACRO, zf_parser_name(parser), NULL, NULL);
    zf_parser_expect(parser, "(");
    zf_jinja_node *parameters = zf_parse_arguments(parser, node, ")")->child;
    for (const zf_jinja_node *parameter = parameters; parameter; parameter = parameter->next)
        if (parameter->kind != ZF_NODE_VARIABLE && parameter->kind != ZF_NODE_KEYWORD)
            zf_parser_refuse(parser, "names for parameters");
    node->child =
        zf_jinja_node_new(parser, ZF_NODE_CAPTURE, NULL, parse_body(parser, "endmacro"), NULL);
    node->child->next = parameters;
    return node;
}

/* transformers' own tag, which marks an answer and prints nothing. */
static zf_jinja_node *parse_generation(zf_parser *parser) {
    return parse_body(parser, "endgeneration");
}

static zf_jinja_node *parse_statement(zf_parser *parser) {
    static const struct {
        const char *word;
        zf_jinja_node *(*parse)(zf_parser *parser);
    } STATEMENTS[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"generation", parse_generation},
    };
    for (int64_t i = 0; i < ZF_COUNT(STATEMENTS); i++)
        if (zf_parser_accept(parser, STATEMENTS[i].word))
            return STATEMENTS[i].parse(parser);
    const char *jump = zf_parser_accept(parser, "break continue");
    if (!jump)
        zf_parser_refuse(parser, "if, for, set or macro");
    return zf_jinja_node_new(parser, ZF_NODE_JUMP, jump, NULL, NULL);
}

static zf_jinja_node *print(zf_parser *parser, zf_jinja_node *value) {
    return zf_jinja_node_new(parser, ZF_NODE_PRINT, NULL, value, NULL);
}

/* Reads up to and with one of `closers`, or for "" to the end. */
static zf_jinja_node *parse_block(zf_parser *parser, const char *closers, const char **closer) {
    zf_jinja_node *block = zf_jinja_node_new(parser, ZF_NODE_BLOCK, NULL, NULL, NULL);
    zf_parser_descend(parser);
    const char *found = NULL;
    while (parser->at->kind != ZF_LEXEME_END) {
        if (parser->at->kind == ZF_LEXEME_TEXT) {
            zf_jinja_node_add(block,
                              print(parser, zf_jinja_node_literal(parser, parser->at++->value)));
        } else if (zf_parser_accept(parser, "{{")) {
            zf_jinja_node_add(block, print(parser, zf_parse_expression(parser)));
            zf_parser_expect(parser, "}}");
        } else {
            zf_parser_expect(parser, "{%");
            found = zf_parser_accept(parser, closers);
            if (found)
                break;
            zf_jinja_node_add(block, parse_statement(parser));
            zf_parser_expect(parser, "%}");
        }
    }
    if (!found && *closers)
        zf_parser_refuse(parser, closers);
    parser->depth--;
    *closer = found ? found : "";
    return block;
}

zf_jinja *zf_jinja_parse(const char *source, zf_error *error) {
    if (!zf_check_size("it", (int64_t)strlen(source), ZF_LARGEST_SMALL_FILE, error))
        return NULL;
    zf_jinja *program = ZF_NEW(zf_jinja, 1);
    if (zf_jinja_lex(source, &program->lexemes, error)) {
        zf_parser parser = {program, program->lexemes.items, .error = error};
        const char *closer;
        program->root = parse_block(&parser, "", &closer);
        if (!parser.has_failed)
            return program;
    }
    zf_jinja_free(program);
    return NULL;
}

void zf_jinja_free(zf_jinja *program) {
    if (!program)
        return;
    for (zf_jinja_node *node = program->newest, *older; node; node = older) {
        older = node->older;
        free(node);
    }
    zf_lexemes_free(&program->lexemes);
    free(program);
}
