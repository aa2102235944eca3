/* The job's `options`: the switches of other stacks, under their own names. */
#include <stddef.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/fill.h"

enum {
    DEEPSPEED = 1 << ZF_ENGINE_DEEPSPEED,
    MEGATRON = 1 << ZF_ENGINE_MEGATRON,
    FSDP = 1 << ZF_ENGINE_FSDP | 1 << ZF_ENGINE_FSDP2,
    OTHERS = (1 << ZF_ENGINE_COUNT) - 1 - (1 << ZF_ENGINE_ZF),
};

typedef struct {
    const char *names;
    int engines;
    ptrdiff_t field; /* a bool, an int64_t or a double, as the rule has it */
    zf_rule rule;
    const char *turned_on_by; /* the words that make a bool true */
} option;

enum { READ_ELSEWHERE = -1 };

#define AT(field) offsetof(zf_stack_options, field)
#define NUMBER_OR(others, low)                                                                     \
    { ZF_RULE_WHOLE, low, 1e15, .words = (others) }
#define MEGATRON_SWITCH(name) #name, MEGATRON, AT(megatron.name), .rule = ZF_SWITCH
#define ZERO_SWITCH(name) #name, DEEPSPEED, AT(deepspeed.name), .rule = ZF_SWITCH
#define ZERO_SIZE(name)                                                                            \
#name "|stage3_" #name, DEEPSPEED, AT(deepspeed.name), .rule = NUMBER_OR("auto", 0)

static const option OPTIONS[] = {
    {ZERO_SIZE(reduce_bucket_size)},
    {ZERO_SIZE(allgather_bucket_size)},
    {ZERO_SIZE(sub_group_size)},
    {ZERO_SIZE(prefetch_bucket_size)},
    {ZERO_SIZE(param_persistence_threshold)},
    {ZERO_SIZE(max_live_parameters)},
    {ZERO_SIZE(max_reuse_distance)},
    {ZERO_SWITCH(overlap_comm)},
    {ZERO_SWITCH(contiguous_gradients)},
    {ZERO_SWITCH(pin_memory)},
    {ZERO_SWITCH(zero_init)},
    {"offload_ratio", DEEPSPEED, AT(deepspeed.offload_ratio), .rule = ZF_REAL(0, 1)},
    {"buckets", DEEPSPEED, READ_ELSEWHERE, .rule = ZF_WORD("default|auto")},

    {MEGATRON_SWITCH(deterministic_mode)},
    {MEGATRON_SWITCH(no_gradient_accumulation_fusion)},
    {MEGATRON_SWITCH(overlap_grad_reduce)},
    {MEGATRON_SWITCH(overlap_param_gather)},
    {MEGATRON_SWITCH(moe_grouped_gemm)},
    {MEGATRON_SWITCH(uneven_pipeline)},
    {"moe_pad_to_capacity|moe_pad_expert_input_to_capacity", MEGATRON,
     AT(megatron.moe_pad_to_capacity), .rule = ZF_SWITCH},
    {"expert_tp|etp|expert_tensor_parallel_size", MEGATRON, AT(megatron.expert_tp),
     .rule = ZF_WHOLE(1, 1 << 16)},
    {"moe_capacity_factor|moe_expert_capacity_factor", MEGATRON, AT(megatron.moe_capacity_factor),
     .rule = ZF_REAL(0, 1000)},
    {"moe_dispatcher|moe_token_dispatcher_type", MEGATRON, AT(megatron.moe_all_to_all),
     ZF_WORD("allgather|alltoall|flex"), "alltoall|flex"},
    {"cp_comm|cp_comm_type", MEGATRON, AT(megatron.cp_all_to_all),
     ZF_WORD("p2p|all_gather|allgather|a2a"), "a2a"},
    {"transformer_impl", MEGATRON, AT(megatron.local_transformer),
     ZF_WORD("transformer_engine|local"), "local"},
    {"attention_backend", MEGATRON, READ_ELSEWHERE,
     .rule = ZF_WORD("auto|flash|fused|unfused|local")},

    {"shard_group", FSDP, AT(shard_group), .rule = NUMBER_OR("dp|dp*cp", 1)},
    {"async_tp|tp_comm_overlap", FSDP | MEGATRON, AT(async_tp), .rule = ZF_SWITCH},
    {"dropout", OTHERS, AT(dropout), .rule = ZF_BELOW_ONE},
    {"liger", OTHERS, AT(liger), .rule = ZF_SWITCH},
    {"loss_in_fp32", OTHERS, AT(loss_in_fp32), .rule = ZF_SWITCH},
    {"optimizer_in_backward", OTHERS, AT(optimizer_in_backward), .rule = ZF_SWITCH},
};

static const zf_stack_options DEFAULTS = {
    .deepspeed = {.reduce_bucket_size = 500000000,
                  .allgather_bucket_size = 500000000,
                  .sub_group_size = 1000000000,
                  .prefetch_bucket_size = 50000000,
                  .param_persistence_threshold = 100000,
                  .max_live_parameters = 1000000000,
                  .max_reuse_distance = 1000000000,
                  .contiguous_gradients = true,
                  .pin_memory = true,
                  .zero_init = true,
                  .offload_ratio = 1},
    .dropout = -1,
};

/* What transformers writes over "auto". */
static zf_stack_options automatic_options(const zf_shape *shape) {
    zf_stack_options options = DEFAULTS;
    options.deepspeed.reduce_bucket_size = shape->hidden * shape->hidden;
    options.deepspeed.prefetch_bucket_size =
        (int64_t)(0.9 * (double)(shape->hidden * shape->hidden));
    options.deepspeed.param_persistence_threshold = 10 * shape->hidden;
    return options;
}

static void store(const option *row, const json_t *value, zf_job *job) {
    void *field = (char *)&job->stack.options + row->field;
    if (row->rule.kind == ZF_RULE_REAL) {
        *(double *)field = json_real_value(value);
    } else if (row->rule.kind != ZF_RULE_WHOLE) {
        *(bool *)field = zf_value_is(value, row->turned_on_by ? row->turned_on_by : "true");
    } else if (json_is_integer(value)) {
        *(int64_t *)field = json_integer_value(value);
    } else {
        zf_stack_options automatic = automatic_options(&job->model.shape);
        *(int64_t *)field = *(int64_t *)((char *)&automatic + row->field);
    }
    if (row->field == AT(deepspeed.overlap_comm))
        job->stack.options.deepspeed.overlap_comm_is_set = true;
}

static const option *find_option(const char *name, zf_engine_kind engine) {
    for (int64_t i = 0; i < ZF_COUNT(OPTIONS); i++)
        if (OPTIONS[i].engines & 1 << engine && zf_is_one_of(name, OPTIONS[i].names))
            return &OPTIONS[i];
    return NULL;
}

static void note_unknown(const char *place, const char *name, zf_engine_kind engine,
                         zf_console *console) {
    zf_suggestion suggestion = {.word = name};
    for (int64_t i = 0; i < ZF_COUNT(OPTIONS); i++)
        if (OPTIONS[i].engines & 1 << engine)
            zf_suggestion_offer_each(&suggestion, OPTIONS[i].names);
    const char *nearest = suggestion.nearest;
    zf_console_note(console, "%s.%s is not modelled for the %s engine, and has no effect%s%s",
                    place, name, zf_engine_name(engine), nearest ? "; perhaps you meant " : "",
                    nearest ? nearest : "");
}

/* Other stacks have more options, and more words for them, than can be known here. */
static bool read_option(const char *place, const char *name, const json_t *given,
                        zf_console *console, zf_job *job, zf_error *error) {
    const option *row = find_option(name, job->engine);
    json_t *value = row ? zf_rule_apply(&row->rule, given, error) : NULL;
    if (value && row->field != READ_ELSEWHERE)
        store(row, value, job);
    else if (!row && job->engine == ZF_ENGINE_ZF)
        zf_console_note(console, "%s.%s has no effect on the zf engine", place, name);
    else if (!row)
        note_unknown(place, name, job->engine, console);
    else if (!value && row->rule.words && json_is_string(given))
        zf_console_note(console, "%s.%s has no effect: %s", place, name, error->message);
    else if (!value)
        return zf_fail_in(error, "%s.%s", place, name);
    json_decref(value);
    return true;
}

static bool read_options(const char *place, json_t *options, zf_console *console, zf_job *job,
                         zf_error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(options, name, value) {
        if (!json_is_null(value) && !read_option(place, name, value, console, job, error))
            return false;
    }
    return true;
}

const json_t *zf_claims_option(const zf_claims *claims, const char *name) {
    return json_object_get(zf_claims_value(claims, "options"), name);
}

bool zf_fill_options(const zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    const zf_claim *own = zf_claims_find(claims, "options");
    job->stack.options = zf_value_is(zf_claims_option(claims, "buckets"), "auto")
                             ? automatic_options(&job->model.shape)
                             : DEFAULTS;
    job->stack.options.loss_in_fp32 = job->model.shape.quirks.loss_type == ZF_LOSS_IS_WIDENED;
    return read_options(claims->config_options_place, claims->config_options, console, job,
                        error) &&
           (!own || read_options(own->place, own->value, console, job, error));
}
