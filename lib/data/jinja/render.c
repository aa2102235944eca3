/* Walks a template's tree. */
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/json.h"
#include "data/jinja/values.h"
#include "data/tokenizer/span.h"

/* Each turn of a loop and each call of a macro is a scope. They are numbered by how deep they lie,
 * where 0 is the template's own. */
typedef struct {
    json_t *value; /* even an undefined one hides that of an outer scope */
    int64_t scope;
} binding;

typedef struct {
    binding inner; /* that of the deepest scope to have one; or zeros */
    json_t *top;   /* the value in scope 0, */
    bool has_top;  /* once that has been set or sought */
} variable;

/* A shadowed binding, restored when the scope that hid it ends. */
typedef struct {
    int64_t slot;
    binding was;
} hidden_binding;

typedef struct {
    const json_t *items;
    json_int_t index;
} loop_turn;

typedef struct {
    zf_heap heap;
    const zf_jinja *program;
    const json_t *given;
    variable *variables; /* by slot */
    hidden_binding *hidden;
    int64_t hidden_count, hidden_capacity;
    int64_t scope, first_seen; /* a macro does not see its callers' scopes, but for 0 */
    const loop_turn *turn;     /* of the innermost loop that is seen, or NULL */
    zf_span_buffer output;     /* that of a capture lies at its end, until it is taken off */
    const char *jump;          /* a "break" or a "continue" on its way to its loop */
    int64_t depth;
} renderer;

static json_t *evaluate(renderer *self, const zf_jinja_node *node);

/* Variables */

static json_t *look_up(renderer *self, const zf_jinja_node *name) {
    variable *found = &self->variables[name->slot];
    if (found->inner.scope >= self->first_seen)
        return found->inner.value;
    if (!found->has_top) {
        const zf_jinja_node *macro = self->program->macros[name->slot];
        found->top = macro ? macro->value : json_object_get(self->given, name->name);
        found->has_top = true;
    }
    return found->top;
}

static void define(renderer *self, int64_t slot, json_t *value) {
    variable *found = &self->variables[slot];
    if (self->scope == 0) {
        *found = (variable){.top = value, .has_top = true};
        return;
    }
    if (found->inner.scope != self->scope) {
        ZF_APPEND(self->hidden, self->hidden_count, self->hidden_capacity,
                  (hidden_binding){slot, found->inner});
    }
    found->inner = (binding){value, self->scope};
}

/* Returns what leave_scope needs. */
static int64_t enter_scope(renderer *self) {
    self->scope++;
    return self->hidden_count;
}

static void leave_scope(renderer *self, int64_t entered) {
    while (self->hidden_count > entered) {
        const hidden_binding *last = &self->hidden[--self->hidden_count];
        self->variables[last->slot].inner = last->was;
    }
    self->scope--;
}

static void assign(json_t *mapping, const char *name, json_t *value) {
    if (value)
        json_object_set_nocheck(mapping, name, value);
    else
        json_object_del(mapping, name);
}

static json_t *run_set(renderer *self, const zf_jinja_node *node) {
    json_t *value = evaluate(self, node->child);
    if (!node->child->next) {
        define(self, node->slot, value);
        return NULL;
    }
    json_t *owner = evaluate(self, node->child->next);
    if (!json_is_object(owner) || !zf_is_marked(&self->heap, owner))
        return zf_heap_fail(&self->heap, "only a namespace has attributes to set");
    /* The replaced value may still be borrowed, so the heap keeps it. */
    zf_heap_keep(&self->heap, json_incref(json_object_get(owner, node->name)));
    assign(owner, node->name, value);
    if (!zf_heap_charge_walk(&self->heap, value, false))
        assign(owner, node->name, NULL); /* it may hold itself, and would never be freed */
    return NULL;
}

static json_t *unpack(renderer *self, const zf_jinja_node *first, const json_t *values) {
    size_t count = 0;
    for (const zf_jinja_node *name = first; name && zf_heap_charge(&self->heap, ZF_STEP_BYTES);
         name = name->next)
        define(self, name->slot, json_array_get(values, count++));
    if (count != json_array_size(values))
        zf_heap_fail(&self->heap, "expected %zu values, found %s", count,
                     zf_json_show(values).text);
    return NULL;
}

/* Loops */

static const char *const LOOP_ATTRIBUTES[] = {"index0", "index", "revindex0", "revindex", "length",
                                              "first",  "last",  "previtem",  "nextitem"};

static json_t *loop_attribute(renderer *self, const char *name) {
    const json_t *items = self->turn->items;
    json_int_t at = self->turn->index, count = (json_int_t)json_array_size(items);
    const json_int_t numbers[] = {at, at + 1, count - at - 1, count - at, count};
    json_t *others[] = {json_boolean(at == 0), json_boolean(at == count - 1),
                        json_array_get(items, (size_t)at - 1),
                        json_array_get(items, (size_t)at + 1)};
    for (int64_t i = 0; i < ZF_COUNT(LOOP_ATTRIBUTES); i++)
        if (strcmp(name, LOOP_ATTRIBUTES[i]) == 0)
            return i < ZF_COUNT(numbers) ? zf_heap_keep(&self->heap, json_integer(numbers[i]))
                                         : others[i - ZF_COUNT(numbers)];
    return NULL;
}

/* `loop` is made only where a template takes it whole, as in "set outer = loop". */
static json_t *whole_loop(renderer *self) {
    json_t *loop = zf_heap_keep(&self->heap, json_object());
    for (int64_t i = 0; i < ZF_COUNT(LOOP_ATTRIBUTES); i++)
        assign(loop, LOOP_ATTRIBUTES[i], loop_attribute(self, LOOP_ATTRIBUTES[i]));
    return loop;
}

static bool is_loop(const renderer *self, const zf_jinja_node *node) {
    return self->turn && node && node->kind == ZF_NODE_VARIABLE && node->slot == ZF_LOOP_SLOT;
}

/* Evaluates a loop's condition or its body. */
static json_t *take_turn(renderer *self, const zf_jinja_node *loop, json_t *item,
                         const zf_jinja_node *part) {
    int64_t entered = enter_scope(self);
    const zf_jinja_node *first = loop->child->child;
    if (first->next)
        unpack(self, first, item);
    else
        define(self, first->slot, item);
    json_t *value = evaluate(self, part);
    leave_scope(self, entered);
    return value;
}

static json_t *run_loop(renderer *self, const zf_jinja_node *loop) {
    const zf_jinja_node *source = loop->child->next, *condition = source->next;
    const zf_jinja_node *body = condition->next;
    json_t *all = zf_as_list(&self->heap, evaluate(self, source));
    json_t *items = json_is_true(condition->value) ? all : zf_heap_keep(&self->heap, json_array());
    for (size_t i = 0; items != all && i < json_array_size(all) && !self->heap.has_failed; i++)
        if (zf_is_truthy(take_turn(self, loop, json_array_get(all, i), condition)))
            json_array_append(items, json_array_get(all, i));
    const loop_turn *outer = self->turn;
    loop_turn turn = {items, 0};
    self->turn = &turn;
    bool is_broken = false;
    for (size_t i = 0; i < json_array_size(items) && !is_broken && !self->heap.has_failed; i++) {
        turn.index = (json_int_t)i;
        take_turn(self, loop, json_array_get(items, i), body);
        is_broken = self->jump && strcmp(self->jump, "break") == 0;
        self->jump = NULL;
    }
    self->turn = outer;
    return body->next && json_array_size(items) == 0 ? evaluate(self, body->next) : NULL;
}

/* Calls */

/* The macro that a value stands for, or NULL. */
static const zf_jinja_node *macro_of(const renderer *self, const json_t *value) {
    const char *name = zf_string_at(value, "name");
    const json_t *slot = json_object_get(self->program->slots, name);
    const zf_jinja_node *macro = slot ? self->program->macros[json_integer_value(slot)] : NULL;
    return macro && macro->value == value ? macro : NULL;
}

static json_t *call_macro(renderer *self, const zf_jinja_node *macro, const zf_call *call) {
    const loop_turn *turn = self->turn;
    int64_t first_seen = self->first_seen, entered = enter_scope(self), index = 0;
    self->turn = NULL;
    self->first_seen = self->scope;
    define(self, ZF_CALLER_SLOT, json_object_get(call->keywords, "caller"));
    for (const zf_jinja_node *parameter = macro->child->next;
         parameter && zf_heap_charge(&self->heap, ZF_STEP_BYTES); parameter = parameter->next) {
        json_t *value = zf_named_argument(call, index++, parameter->name);
        if (!value && parameter->child)
            value = evaluate(self, parameter->child);
        define(self, parameter->slot, value);
    }
    json_t *text = evaluate(self, macro->child);
    leave_scope(self, entered);
    self->turn = turn;
    self->first_seen = first_seen;
    return text;
}

static json_t *apply(renderer *self, const zf_jinja_node *node, zf_call call) {
    self->heap.line = node->line;
    const zf_jinja_node *macro = NULL;
    if (node->kind == ZF_NODE_CALL) {
        macro = macro_of(self, zf_argument(&call, 0));
        if (!macro)
            return zf_call_refuse(&call);
        call.arguments++;
        call.count--;
    } else if (node->kind == ZF_NODE_FUNCTION && !node->builtin) {
        json_t *callee = look_up(self, node);
        if (node->slot == ZF_CALLER_SLOT && json_is_string(callee) && !node->child)
            return callee;
        macro = macro_of(self, callee);
        macro = macro ? macro : self->program->macros[node->slot];
    }
    return macro ? call_macro(self, macro, &call) : zf_apply_builtin(node->builtin, &call);
}

/* Most calls have so few arguments that they need no allocation. */
typedef struct {
    json_t *few[4], **many;
    int64_t capacity;
} argument_room;

static void add_argument(zf_call *call, argument_room *room, json_t *value) {
    if (call->count >= ZF_COUNT(room->few)) {
        room->many = zf_grow(room->many, &room->capacity, call->count + 1, sizeof(json_t *));
        call->arguments = memcpy(room->many, room->few, sizeof room->few);
    }
    call->arguments[call->count++] = value;
}

static json_t *evaluate_call(renderer *self, const zf_jinja_node *node) {
    if (*node->name == '.' && is_loop(self, node->child) && json_is_string(node->last_child->value))
        return loop_attribute(self, json_string_value(node->last_child->value));
    argument_room room = {0};
    zf_call call = {&self->heap, node->name, room.few, 0, NULL};
    for (const zf_jinja_node *argument = node->child; argument; argument = argument->next) {
        if (argument->kind == ZF_NODE_KEYWORD) {
            call.keywords = call.keywords ? call.keywords : zf_heap_keep(call.heap, json_object());
            assign(call.keywords, argument->name, evaluate(self, argument->child));
        } else if (argument->kind == ZF_NODE_SPREAD) {
            const json_t *list = zf_as_list(call.heap, evaluate(self, argument->child));
            for (size_t i = 0;
                 i < json_array_size(list) && zf_heap_charge(call.heap, ZF_STEP_BYTES); i++)
                add_argument(&call, &room, json_array_get(list, i));
        } else {
            add_argument(&call, &room, evaluate(self, argument));
        }
    }
    json_t *value = apply(self, node, call);
    free(room.many);
    return value;
}

/* Output */

static json_t *run_block(renderer *self, const zf_jinja_node *block) {
    for (const zf_jinja_node *node = block->child; node && !self->jump; node = node->next)
        evaluate(self, node);
    return NULL;
}

static void write_text(renderer *self, const json_t *text) {
    int64_t size = (int64_t)json_string_length(text);
    if (zf_heap_charge(&self->heap, size))
        zf_span_append(&self->output, zf_span_at(json_string_value(text), size));
}

static json_t *take_output(renderer *self, int64_t start) {
    zf_span own = zf_span_part(zf_span_held(&self->output), start, self->output.size);
    self->output.size = start;
    return zf_heap_keep(&self->heap, json_stringn_nocheck(own.data, (size_t)own.size));
}

static json_t *capture(renderer *self, const zf_jinja_node *block) {
    int64_t start = self->output.size;
    evaluate(self, block);
    return take_output(self, start);
}

/* Most of what templates print is a sum of plain strings. Those are written one by one, with no
 * string for each partial sum. Anything else is not written, and becomes the `value`. */
static bool write_sum(renderer *self, const zf_jinja_node *node, json_t **value) {
    int64_t start = self->output.size;
    bool is_sum =
        node->kind == ZF_NODE_FUNCTION && *node->name == '+' && self->depth < ZF_DEEPEST_TEMPLATE;
    json_t *terms[2] = {0};
    self->depth += is_sum;
    bool is_written = !is_sum || write_sum(self, node->child, &terms[0]);
    *value = terms[1] = evaluate(self, is_sum ? node->last_child : node);
    self->depth -= is_sum;
    if (is_written && json_is_string(*value) && !zf_is_marked(&self->heap, *value)) {
        write_text(self, *value);
        return true;
    }
    if (is_sum) {
        terms[0] = is_written ? take_output(self, start) : terms[0];
        *value = apply(self, node, (zf_call){&self->heap, node->name, terms, 2, NULL});
    }
    return false;
}

static json_t *dispatch(renderer *self, const zf_jinja_node *node) {
    const zf_jinja_node *first = node->child;
    json_t *value;
    switch (node->kind) {
    case ZF_NODE_LITERAL:
        return node->value;
    case ZF_NODE_VARIABLE:
        return is_loop(self, node) ? whole_loop(self) : look_up(self, node);
    case ZF_NODE_FUNCTION:
    case ZF_NODE_CALL:
    case ZF_NODE_FILTER:
    case ZF_NODE_TEST:
        return evaluate_call(self, node);
    case ZF_NODE_AND:
    case ZF_NODE_OR:
        value = evaluate(self, first);
        return zf_is_truthy(value) == (node->kind == ZF_NODE_OR) ? value
                                                                 : evaluate(self, first->next);
    case ZF_NODE_IF:
        value = evaluate(self, first);
        return evaluate(self, zf_is_truthy(value) ? first->next : first->next->next);
    case ZF_NODE_CAPTURE:
        return capture(self, first);
    case ZF_NODE_BLOCK:
        return run_block(self, node);
    case ZF_NODE_PRINT:
        if (!write_sum(self, first, &value))
            write_text(self, zf_as_text(&self->heap, value));
        return NULL;
    case ZF_NODE_SET:
        return run_set(self, node);
    case ZF_NODE_UNPACK:
        return unpack(self, first->child, evaluate(self, first->next));
    case ZF_NODE_FOR:
        return run_loop(self, node);
    case ZF_NODE_JUMP:
        self->jump = node->name;
        return NULL;
    default:
        return NULL;
    }
}

static json_t *evaluate(renderer *self, const zf_jinja_node *node) {
    if (!zf_heap_charge(&self->heap, ZF_STEP_BYTES))
        return NULL;
    self->heap.line = node->line;
    if (self->depth > ZF_DEEPEST_TEMPLATE)
        return zf_heap_fail(&self->heap, ZF_TOO_DEEP, ZF_DEEPEST_TEMPLATE);
    self->depth++;
    json_t *value = dispatch(self, node);
    self->depth--;
    return value;
}

json_t *zf_jinja_render(const zf_jinja *program, json_t *variables, const struct tm *now,
                        zf_error *error) {
    renderer self = {zf_heap_open(variables, now, error), program, variables,
                     ZF_NEW(variable, (int64_t)json_object_size(program->slots)), .first_seen = 1};
    define(&self, ZF_STRFTIME_SLOT, json_true()); /* templates ask whether it is defined */
    json_t *text = capture(&self, program->root);
    text = self.heap.has_failed ? NULL : json_incref(text);
    json_decref(self.heap.kept);
    free(self.variables);
    free(self.hidden);
    free(self.output.data);
    return text;
}
