/* Parsing: the parser's tools, and the statements. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/jinja/values.h"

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
        zf_refuse(parser->error, "line %" PRId64 ": expected %s, found %s", parser->at->line,
                  wanted, zf_json_show(parser->at->value).text);
    give_up(parser);
}

void zf_parser_descend(zf_parser *parser) {
    if (++parser->depth <= ZF_DEEPEST_TEMPLATE || parser->has_failed)
        return;
    zf_refuse(parser->error, "line %" PRId64 ": " ZF_TOO_DEEP, parser->at->line,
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

static zf_jinja_node *parse_variables(zf_parser *parser) {
    bool is_parenthesized = zf_parser_accept(parser, "(");
    zf_jinja_node *variables =
        zf_jinja_node_new(parser, ZF_NODE_BLOCK, NULL, parse_variable(parser), NULL);
    while (zf_parser_accept(parser, ","))
        zf_jinja_node_add(variables, parse_variable(parser));
    if (is_parenthesized)
        zf_parser_expect(parser, ")");
    return variables;
}

static zf_jinja_node *parse_for(zf_parser *parser) {
    zf_jinja_node *variables = parse_variables(parser);
    zf_parser_expect(parser, "in");
    zf_jinja_node *node =
        zf_jinja_node_new(parser, ZF_NODE_FOR, NULL, variables, zf_parse_unconditional(parser));
    zf_jinja_node_add(node, zf_parser_accept(parser, "if")
                                ? zf_parse_expression(parser)
                                : zf_jinja_node_literal(parser, json_true()));
    zf_parser_expect(parser, "%}");
    const char *closer;
    zf_jinja_node_add(node, parse_block(parser, "else endfor", &closer));
    return zf_jinja_node_add(node,
                             strcmp(closer, "else") == 0 ? parse_body(parser, "endfor") : NULL);
}

/* A block whose output is a value, after any filters that the opening tag names. */
static zf_jinja_node *parse_capture(zf_parser *parser, bool has_filter, const char *closer) {
    zf_jinja_node *capture = zf_jinja_node_new(parser, ZF_NODE_CAPTURE, NULL, NULL, NULL);
    zf_jinja_node *value = has_filter ? zf_parse_filter(parser, capture) : capture;
    zf_jinja_node_add(capture, parse_body(parser, closer));
    return value;
}

static zf_jinja_node *parse_set(zf_parser *parser) {
    zf_jinja_node *variables = parse_variables(parser), *space = NULL;
    if (variables->child->next) {
        zf_parser_expect(parser, "=");
        return zf_jinja_node_new(parser, ZF_NODE_UNPACK, NULL, variables,
                                 zf_parse_expression(parser));
    }
    const char *name = variables->child->name;
    if (zf_parser_accept(parser, ".")) {
        space = zf_jinja_node_new(parser, ZF_NODE_VARIABLE, name, NULL, NULL);
        name = zf_parser_name(parser);
    }
    zf_jinja_node *value = zf_parser_accept(parser, "=")
                               ? zf_parse_expression(parser)
                               : parse_capture(parser, zf_parser_accept(parser, "|"), "endset");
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
    node->child = parse_capture(parser, false, "endmacro");
    node->child->next = parameters;
    return node;
}

static zf_jinja_node *print(zf_parser *parser, zf_jinja_node *value) {
    return zf_jinja_node_new(parser, ZF_NODE_PRINT, NULL, value, NULL);
}

static zf_jinja_node *parse_filter_block(zf_parser *parser) {
    return print(parser, parse_capture(parser, true, "endfilter"));
}

/* The block takes no arguments, so its text is made first, and goes to the macro as one. */
static zf_jinja_node *parse_call_block(zf_parser *parser) {
    zf_jinja_node *call =
        zf_jinja_node_new(parser, ZF_NODE_FUNCTION, zf_parser_name(parser), NULL, NULL);
    zf_parser_expect(parser, "(");
    zf_parse_arguments(parser, call, ")");
    zf_jinja_node *text = parse_capture(parser, false, "endcall");
    return print(parser, zf_jinja_node_add(call, zf_jinja_node_new(parser, ZF_NODE_KEYWORD,
                                                                   "caller", text, NULL)));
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
        {"call", parse_call_block},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };
    for (int64_t i = 0; i < ZF_COUNT(STATEMENTS); i++)
        if (zf_parser_accept(parser, STATEMENTS[i].word))
            return STATEMENTS[i].parse(parser);
    const char *jump = zf_parser_accept(parser, "break continue");
    if (!jump)
        zf_parser_refuse(parser, "if, for, set, macro, call or filter");
    return zf_jinja_node_new(parser, ZF_NODE_JUMP, jump, NULL, NULL);
}

/* Parses through one of the tags in `closers`, or for "" to the end. */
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

static int64_t slot_of(json_t *slots, const char *name) {
    if (!json_object_get(slots, name))
        zf_set_integer(slots, name, (json_int_t)json_object_size(slots));
    return zf_integer_at(slots, name);
}

/* Finds once what each name stands for. The first macro of a name wins, wherever it is defined. */
static void resolve_names(zf_jinja *program) {
    program->slots = json_pack("{s:i, s:i, s:i}", "loop", ZF_LOOP_SLOT, "strftime_now",
                               ZF_STRFTIME_SLOT, "caller", ZF_CALLER_SLOT);
    for (zf_jinja_node *node = program->newest; node; node = node->older) {
        if (node->kind == ZF_NODE_FILTER)
            node->builtin = zf_find_filter(node->name);
        else if (node->kind == ZF_NODE_FUNCTION || node->kind == ZF_NODE_TEST)
            node->builtin = zf_find_builtin(
                node->kind == ZF_NODE_TEST ? zf_jinja_tests : zf_jinja_functions, node->name);
        if (node->name && !node->builtin)
            node->slot = slot_of(program->slots, node->name);
    }
    program->macros = ZF_NEW(zf_jinja_node *, (int64_t)json_object_size(program->slots));
    for (zf_jinja_node *node = program->newest; node; node = node->older)
        if (node->kind == ZF_NODE_MACRO) {
            node->value = json_pack("{s:s}", "name", node->name);
            program->macros[node->slot] = node;
        }
}

zf_jinja *zf_jinja_parse(const char *source, zf_error *error) {
    if (!zf_check_size("it", (int64_t)strlen(source), ZF_LARGEST_SMALL_FILE, error))
        return NULL;
    zf_jinja *program = ZF_NEW(zf_jinja, 1);
    if (zf_jinja_lex(source, &program->lexemes, error)) {
        zf_parser parser = {program, program->lexemes.items, .error = error};
        const char *closer;
        program->root = parse_block(&parser, "", &closer);
        if (!parser.has_failed) {
            resolve_names(program);
            return program;
        }
    }
    zf_jinja_free(program);
    return NULL;
}

void zf_jinja_free(zf_jinja *program) {
    if (!program)
        return;
    for (zf_jinja_node *node = program->newest, *older; node; node = older) {
        older = node->older;
        if (node->kind == ZF_NODE_MACRO)
            json_decref(node->value);
        free(node);
    }
    zf_lexemes_free(&program->lexemes);
    json_decref(program->slots);
    free(program->macros);
    free(program);
}
