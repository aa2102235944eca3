#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/fill.h"
#include "model/objective.h"

const zf_engine_defaults ZF_ENGINE_DEFAULTS[] = {
    [ZF_ENGINE_ZF] = {"zf", "adamw_fused", ZF_LOSS_CHUNKED, .fp32_master = true,
                      .fp32_states = true,
                      .open = {.offload = true,
                               .passes = true,
                               .partial_gradient = true,
                               .zero_stage = true,
                               .dp = true}},
    [ZF_ENGINE_PYTORCH] = {"pytorch", "adamw_foreach", ZF_LOSS_PLAIN, .open = {.dp = true}},
    [ZF_ENGINE_DEEPSPEED] = {"deepspeed", "adam_fused", ZF_LOSS_PLAIN, .fp32_master = true,
                             .fp32_states = true,
                             .open = {.offload = true, .zero_stage = true, .dp = true}},
    [ZF_ENGINE_FSDP] = {"fsdp", "adamw_foreach", ZF_LOSS_PLAIN, .fp32_weights = true,
                        .fp32_grads = true, .fp32_states = true, .zero_stage = 3,
                        .open = {.offload = true, .dp = true}},
    [ZF_ENGINE_FSDP2] = {"fsdp2", "adamw_foreach", ZF_LOSS_PLAIN, .fp32_weights = true,
                         .fp32_grads = true, .fp32_states = true, .zero_stage = 3,
                         .open = {.offload = true, .dp = true, .tp = true, .cp = true}},
    [ZF_ENGINE_MEGATRON] =
        {"megatron", "adam_fused", ZF_LOSS_VOCAB_PARALLEL, .fp32_grads = true, .fp32_master = true,
         .fp32_states = true,
         .open = {.zero_stage = true, .dp = true, .tp = true, .pp = true, .cp = true, .ep = true}},
};

const char *zf_engine_name(zf_engine_kind engine) {
    return ZF_ENGINE_DEFAULTS[engine].name;
}

zf_open_choices zf_usual_choices(zf_engine_kind engine) {
    return ZF_ENGINE_DEFAULTS[engine].open;
}

typedef struct {
    const char *words;
    int meaning;
} spelling;

static const spelling ATTENTIONS[] = {
    {"flash|sdpa|fused|flex|memory_efficient|xformers|flash_attention_2|flash_attention_3",
     ZF_ATTENTION_FLASH},
    {"eager|unfused|math", ZF_ATTENTION_EAGER},
    {0},
};

static const spelling LOSSES[] = {
    {"plain", ZF_LOSS_PLAIN},
    {"compiled", ZF_LOSS_COMPILED},
    {"chunked", ZF_LOSS_CHUNKED},
    {"fused_linear|fused_linear_liger|fused_linear_cce|liger", ZF_LOSS_FUSED_LINEAR},
    {"vocab_parallel", ZF_LOSS_VOCAB_PARALLEL},
    {"vocab_parallel_fused_native|vocab_parallel_fused", ZF_LOSS_VOCAB_PARALLEL_FUSED_NATIVE},
    {"vocab_parallel_fused_te", ZF_LOSS_VOCAB_PARALLEL_FUSED_TE},
    {"classifier", ZF_LOSS_CLASSIFIER},
    {0},
};

/* An optimizer's name is one of these, with any of the words of the next table around it. */
static const spelling ALGORITHMS[] = {
    {"adam|adamw|lamb", ZF_ADAM},
    {"momentum|lion|adagrad|rmsprop|muon", ZF_MOMENTUM},
    {"adafactor", ZF_ADAFACTOR},
    {"sgd", ZF_SGD},
    {0},
};

enum { SAYS_NOTHING = -1 };

static const spelling UPDATES[] = {
    {"fused|cpu|apex|8bit|4bit", ZF_UPDATE_FUSED},
    {"foreach", ZF_UPDATE_FOREACH},
    {"forloop|hf", ZF_UPDATE_FORLOOP},
    {"torch|paged|bnb|32bit", SAYS_NOTHING},
    {0},
};

enum { ATTENTION_INPUTS = ZF_LORA_Q | ZF_LORA_K | ZF_LORA_V };

static const spelling TARGETS[] = {
    {"q_proj|q|query|q_a_proj|q_b_proj", ZF_LORA_Q},
    {"k_proj|k|key|kv_a_proj_with_mqa", ZF_LORA_K},
    {"v_proj|v|value|kv_b_proj", ZF_LORA_V},
    {"qkv_proj|c_attn|query_key_value", ATTENTION_INPUTS},
    {"o_proj|o|out_proj|output_proj|dense", ZF_LORA_O},
    {"gate_proj|w1", ZF_LORA_GATE},
    {"up_proj|w3|c_fc|fc1|dense_h_to_4h|wi", ZF_LORA_UP},
    {"gate_up_proj", ZF_LORA_GATE | ZF_LORA_UP},
    {"down_proj|w2|fc2|dense_4h_to_h|wo", ZF_LORA_DOWN},
    {"c_proj", ZF_LORA_O | ZF_LORA_DOWN}, /* GPT-2 has one in each half of a block */
    {"attention|attn|self_attn", ATTENTION_INPUTS | ZF_LORA_O},
    {"mlp", ZF_LORA_GATE | ZF_LORA_UP | ZF_LORA_DOWN},
    {"all-linear|all_linear|all", 2 * ZF_LORA_DOWN - 1},
    {0},
};

static const spelling *look_up(const spelling *rows, const char *word) {
    while (rows->words && !(word && zf_is_one_of(word, rows->words)))
        rows++;
    return rows->words ? rows : NULL;
}

static bool read_word(const spelling *rows, const json_t *value, int *meaning, zf_error *error) {
    const spelling *found = look_up(rows, json_string_value(value));
    if (found) {
        *meaning = found->meaning;
        return true;
    }
    zf_error_set(error, ZF_BAD_INPUT, "found %s, expected one of", zf_json_show(value).text);
    for (; rows->words; rows++)
        zf_error_set(error, ZF_BAD_INPUT, "%s %.*s", error->message, (int)strcspn(rows->words, "|"),
                     rows->words);
    return false;
}

static bool read_attention(const json_t *value, zf_job *job, zf_error *error) {
    int meaning = 0;
    bool known = read_word(ATTENTIONS, value, &meaning, error);
    job->stack.attention = (zf_attention_kind)meaning;
    return known;
}

static bool read_loss(const json_t *value, zf_job *job, zf_error *error) {
    static const char prefix[] = "chunked_";
    const char *word = json_string_value(value);
    char *end = NULL;
    long chunks =
        word && zf_starts_with(word, prefix) ? strtol(word + strlen(prefix), &end, 10) : 0;
    int meaning = ZF_LOSS_CHUNKED;
    if (chunks > 0 && chunks <= ZF_LARGEST_BATCH && *end == '\0')
        job->stack.loss_chunks = chunks;
    else if (!read_word(LOSSES, value, &meaning, error))
        return zf_fail(error, ZF_BAD_INPUT, "%s chunked_N", error->message);
    job->stack.loss = (zf_loss_kind)meaning;
    return true;
}

static bool read_optimizer_name(const char *name, zf_stack *stack) {
    char *words = zf_copy_text(name), *rest = words;
    const spelling *algorithm = NULL;
    bool known = true;
    while (known && rest) {
        const char *word = strsep(&rest, "_");
        const spelling *named = look_up(ALGORITHMS, word), *update = look_up(UPDATES, word);
        known = named || update;
        algorithm = named ? named : algorithm;
        if (update && update->meaning != SAYS_NOTHING)
            stack->optimizer.update = (zf_update_kind)update->meaning;
        if (zf_is_one_of(word, "8bit|4bit"))
            stack->recipe.optimizer_states = *word == '8' ? ZF_AS_INT8 : ZF_AS_INT4;
    }
    free(words);
    if (algorithm)
        stack->optimizer.kind = (zf_optimizer_kind)algorithm->meaning;
    if (stack->optimizer.kind == ZF_ADAFACTOR)
        stack->optimizer.update = ZF_UPDATE_FORLOOP;
    return known && algorithm;
}

static bool read_optimizer(const json_t *value, zf_job *job, zf_error *error) {
    if (json_is_string(value) && read_optimizer_name(json_string_value(value), &job->stack))
        return true;
    return zf_fail(error, ZF_BAD_INPUT,
                   "found %s, expected adamw, adafactor, lion, sgd or sgd_momentum, perhaps "
                   "ending in _fused, _foreach, _forloop or _8bit; zf-job(5) lists the rest",
                   zf_json_show(value).text);
}

static bool read_targets(const json_t *value, zf_lora *lora, zf_error *error) {
    size_t count = json_array_size(value);
    lora->targets = 0;
    for (size_t i = 0; i == 0 || i < count; i++) {
        int bits;
        if (!read_word(TARGETS, count ? json_array_get(value, i) : value, &bits, error))
            return false;
        lora->targets |= bits;
    }
    return true;
}

static bool read_lora_key(const char *name, const json_t *given, zf_lora *lora, zf_error *error) {
    static const zf_rule rank = ZF_WHOLE(1, 1 << 16), dropout = ZF_BELOW_ONE;
    if (zf_is_one_of(name, "targets|target_modules"))
        return read_targets(given, lora, error);
    if (zf_is_one_of(name, "alpha|lora_alpha"))
        return true; /* a scale, which takes no memory */
    bool is_rank = zf_is_one_of(name, "rank|r");
    if (!is_rank && !zf_is_one_of(name, "dropout|lora_dropout"))
        return zf_fail(error, ZF_BAD_INPUT, "unknown key; lora has rank, targets and dropout");
    json_t *value = zf_rule_apply(is_rank ? &rank : &dropout, given, error);
    if (is_rank)
        lora->rank = json_integer_value(value);
    else
        lora->dropout = json_real_value(value);
    json_decref(value);
    return value != NULL;
}

static bool read_lora(const json_t *value, zf_job *job, zf_error *error) {
    if (!json_is_object(value) && !json_is_boolean(value))
        return zf_fail(error, ZF_BAD_INPUT,
                       "found %s, expected a mapping such as {rank: 16, targets: [q_proj, v_proj]}",
                       zf_json_show(value).text);
    if (!json_is_false(value))
        job->stack.lora = ZF_USUAL_LORA;
    const char *name;
    json_t *item;
    json_object_foreach((json_t *)value, name, item) {
        if (!json_is_null(item) && !read_lora_key(name, item, &job->stack.lora, error))
            return zf_fail_in(error, "%s", name);
    }
    return true;
}

/* What the keys hold when the job leaves them out. Some options and tasks imply a value. */
static void fill_defaults(const zf_claims *claims, zf_job *job) {
    const zf_engine_defaults *usual = &ZF_ENGINE_DEFAULTS[job->engine];
    zf_stack *stack = &job->stack;
    bool classifies = zf_objective_of(&job->model.shape)->has_classes ||
                      zf_value_is(zf_claims_value(claims, "task"), "classify");
    bool is_unfused = stack->options.megatron.local_transformer ||
                      zf_value_is(zf_claims_option(claims, "attention_backend"), "unfused|local");
    read_optimizer_name(usual->optimizer, stack);
    stack->attention = is_unfused ? ZF_ATTENTION_EAGER : ZF_ATTENTION_FLASH;
    stack->loss = classifies             ? ZF_LOSS_CLASSIFIER
                  : stack->options.liger ? ZF_LOSS_FUSED_LINEAR
                                         : usual->loss;
    stack->loss_chunks = 8;
    stack->compile = json_is_true(zf_claims_value(claims, "compile"));
}

bool zf_fill_stack(const zf_claims *claims, zf_console *console, zf_job *job, zf_error *error) {
    static const struct {
        const char *key;
        bool (*read)(const json_t *, zf_job *, zf_error *);
    } READERS[] = {{"attention", read_attention},
                   {"loss", read_loss},
                   {"optimizer", read_optimizer},
                   {"lora", read_lora}};
    if (!zf_fill_recipe(claims, job, error) || !zf_fill_options(claims, console, job, error))
        return false;
    fill_defaults(claims, job);
    for (int64_t i = 0; i < ZF_COUNT(READERS); i++) {
        const zf_claim *claim = zf_claims_find(claims, READERS[i].key);
        if (claim && !READERS[i].read(claim->value, job, error))
            return zf_fail_in(error, "%s", claim->place);
    }
    return true;
}
