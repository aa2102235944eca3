/* A template on its way from text to a tree: its lexemes, its nodes, and the parser's state. */
#ifndef ZF_DATA_JINJA_TREE_H
#define ZF_DATA_JINJA_TREE_H

#include "data/jinja.h"

/* The white space around tags is already trimmed. */
typedef struct {
    enum {
        ZF_LEXEME_TEXT,    /* outside any tag */
        ZF_LEXEME_LITERAL, /* a string or a number */
        ZF_LEXEME_NAME,
        ZF_LEXEME_SIGN, /* an operator, a bracket, "{{", "}}", "{%" or "%}" */
        ZF_LEXEME_END,
    } kind;
    json_t *value; /* a string, but for a number */
    int64_t line;
} zf_lexeme;

typedef struct {
    zf_lexeme *items;
    int64_t count, capacity;
} zf_lexemes;

/* Fills an empty list, which is to be freed after a failure too. It closes with ZF_LEXEME_END. */
bool zf_jinja_lex(const char *source, zf_lexemes *lexemes, zf_error *error);
void zf_lexemes_free(zf_lexemes *lexemes);

/* Each comment lists a node's children. One that was left out is an undefined ZF_NODE_LITERAL. */
typedef enum {
    ZF_NODE_LITERAL,
    ZF_NODE_VARIABLE,
    ZF_NODE_KEYWORD,  /* the value of an argument or a parameter that has a name */
    ZF_NODE_FUNCTION, /* the arguments; operators, lists and subscripts are functions too */
    ZF_NODE_CALL,     /* a macro, then the arguments */
    ZF_NODE_SPREAD,   /* a list of arguments, as in f(*list) */
    ZF_NODE_FILTER,   /* the arguments, the subject first; methods are filters too */
    ZF_NODE_TEST,     /* likewise */
    ZF_NODE_AND,      /* left, right */
    ZF_NODE_OR,       /* left, right */
    ZF_NODE_IF,       /* condition, then, otherwise: expressions, or blocks */
    ZF_NODE_CAPTURE,  /* a block, whose output is the value */
    ZF_NODE_BLOCK,    /* statements */
    ZF_NODE_PRINT,    /* a value */
    ZF_NODE_SET,      /* a value, and the namespace that it goes into */
    ZF_NODE_UNPACK,   /* a block of variables, and a list with a value for each */
    ZF_NODE_FOR,      /* a block of variables, the items, a condition, the body, "else" */
    ZF_NODE_JUMP,     /* named "break" or "continue" */
    ZF_NODE_MACRO,    /* the body, then parameters */
} zf_jinja_node_kind;

typedef struct zf_jinja_node {
    zf_jinja_node_kind kind;
    const char *name;
    json_t *value; /* a literal's; or the one that stands for a macro, which owns it */
    const struct zf_builtin *builtin; /* that has the name, once the template is parsed; */
    int64_t slot;                     /* or else the name's number, from 0 */
    int64_t line;
    struct zf_jinja_node *child, *last_child, *next;
    struct zf_jinja_node *older; /* chains every node of a template, to free them */
} zf_jinja_node;

struct zf_jinja {
    zf_lexemes lexemes; /* which own the nodes' names and values */
    zf_jinja_node *root, *newest;
    json_t *slots;          /* by name */
    zf_jinja_node **macros; /* by slot; NULL where a name is no macro's */
};

/* The names that the renderer itself gives a value. */
enum { ZF_LOOP_SLOT, ZF_STRFTIME_SLOT, ZF_CALLER_SLOT };

/* After a failure the parser stands at the end, so that its callers unwind without checks. */
typedef struct {
    zf_jinja *program;
    const zf_lexeme *at;
    int64_t depth;
    bool has_failed;
    zf_error *error;
} zf_parser;

enum { ZF_DEEPEST_TEMPLATE = 200 };

/* A node with up to two children; NULL is none. */
zf_jinja_node *zf_jinja_node_new(zf_parser *parser, zf_jinja_node_kind kind, const char *name,
                                 zf_jinja_node *first, zf_jinja_node *second);
zf_jinja_node *zf_jinja_node_literal(zf_parser *parser, json_t *value);

/* Adds a last child, and returns the parent. */
zf_jinja_node *zf_jinja_node_add(zf_jinja_node *parent, zf_jinja_node *child);

/* Takes the next lexeme if it is a name or a sign among `words`, which read "a b"; else NULL. */
const char *zf_parser_accept(zf_parser *parser, const char *words);
void zf_parser_expect(zf_parser *parser, const char *word);
const char *zf_parser_name(zf_parser *parser);
void zf_parser_refuse(zf_parser *parser, const char *wanted);

/* Adds a level to `depth`, and fails if that is one too many. */
void zf_parser_descend(zf_parser *parser);

zf_jinja_node *zf_parse_expression(zf_parser *parser);

/* An expression that leaves a following "if" alone. */
zf_jinja_node *zf_parse_unconditional(zf_parser *parser);

/* One filter or more, from the first one's name on. */
zf_jinja_node *zf_parse_filter(zf_parser *parser, zf_jinja_node *subject);

/* Adds the arguments, up to and with `closer`, to `call`, and returns it. */
zf_jinja_node *zf_parse_arguments(zf_parser *parser, zf_jinja_node *call, const char *closer);

#endif
