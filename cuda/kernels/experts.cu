/* Routing, in which a warp takes a token, and the sums of the experts' results. */
#include "rows.cuh"

constexpr int TOKENS_A_BLOCK = 4;

static Grid warp_for_each(int64_t tokens) {
    return {zf_divide_up(tokens, TOKENS_A_BLOCK), WARP, TOKENS_A_BLOCK};
}

/* Spare warps repeat the last token for the shuffles' sake, and write nothing. */
template <typename T> struct Token {
    int64_t index;
    bool is_real;
    int experts;
    const T *logits;
    float greatest, sum;

    DEVICE explicit Token(const zf_route_op &op) : experts(int(op.experts)) {
        index = int64_t(blockIdx.x) * TOKENS_A_BLOCK + threadIdx.y;
        is_real = index < op.tokens;
        index = is_real ? index : op.tokens - 1;
        logits = elements<T>(op.logits, index * (experts + (op.gates != nullptr)));
        greatest = -INFINITY, sum = 0;
        for (int i = int(threadIdx.x); i < experts; i += WARP)
            greatest = fmaxf(greatest, float(logits[i]));
        greatest = row_max(greatest);
        for (int i = int(threadIdx.x); i < experts; i += WARP)
            sum += expf(float(logits[i]) - greatest);
        sum = row_sum(sum);
    }

    DEVICE float chance(int expert) const {
        return expf(float(logits[expert]) - greatest) / sum;
    }

    /* What the experts are ranked by. */
    DEVICE float key(int expert) const {
        return fminf(float(logits[expert]), INFINITY);
    }
};

/* An expert's place in the ranking. */
struct Rank {
    float key;
    int expert;

    DEVICE bool is_before(Rank other) const {
        return key > other.key || (key == other.key && expert < other.expert);
    }
};

template <typename T> static DEVICE Rank next_after(const Token<T> &token, Rank last) {
    Rank best = {-INFINITY, token.experts};
    for (int i = int(threadIdx.x); i < token.experts; i += WARP) {
        Rank own = {token.key(i), i};
        best = last.is_before(own) && own.is_before(best) ? own : best;
    }
    float key = row_max(best.key);
    return {key, int(-row_max(-float(best.key == key ? best.expert : token.experts)))};
}

template <typename T> ROW_KERNEL route(zf_route_op op) {
    Token<T> token(op);
    Rank last = {INFINITY, -1};
    float chosen_sum = 0;
    for (int j = 0; j < op.top_k; j++) {
        last = next_after(token, last);
        chosen_sum += token.chance(last.expert);
    }
    int64_t choice = token.index * op.top_k;
    for (int first = 0; first < token.experts; first += WARP) {
        int i = first + int(threadIdx.x);
        bool exists = token.is_real && i < token.experts;
        bool is_chosen = exists && !last.is_before({token.key(i), i});
        unsigned lanes = __ballot_sync(WHOLE_WARP, is_chosen);
        if (is_chosen) {
            int64_t own = choice + __popc(lanes & ((1U << threadIdx.x) - 1));
            op.chosen[own] = i;
            op.weights[own] = token.chance(i) / (op.normalizes ? chosen_sum : 1);
        }
        if (exists && op.chances)
            op.chances[token.index * token.experts + i] = token.chance(i);
        choice += __popc(lanes);
    }
    if (op.gates && token.is_real && threadIdx.x == 0)
        op.gates[token.index] = 1 / (1 + expf(-float(token.logits[token.experts])));
}

cudaError_t zf_cuda_route(cudaStream_t stream, const zf_route_op *op) {
    return with_type(op->type, [&](auto element) {
        return launch(stream, warp_for_each(op->tokens), route<decltype(element)>, *op);
    });
}

template <typename T> ROW_KERNEL route_back(zf_route_backward_op op) {
    const zf_route_op &of = op.route;
    Token<T> token(of);
    int64_t first = token.index * of.top_k, end = first + of.top_k;
    float by_weight = 0, by_chance = 0;
    for (int64_t choice = first; choice < end; choice++)
        by_weight += of.weights[choice] * op.d_weights[choice];
    for (int i = int(threadIdx.x); op.d_chances && i < token.experts; i += WARP)
        by_chance += token.chance(i) * op.d_chances[i];
    float mean = row_sum(by_chance) + (of.normalizes ? 0 : by_weight);
    if (!token.is_real)
        return;
    T *d_logits = elements<T>(op.d_logits, token.logits - elements<T>(of.logits));
    for (int i = int(threadIdx.x); i < token.experts; i += WARP) {
        float slope = token.chance(i) * ((op.d_chances ? op.d_chances[i] : 0) - mean);
        for (int64_t choice = first; choice < end; choice++)
            if (of.chosen[choice] == i)
                slope +=
                    of.weights[choice] * (op.d_weights[choice] - (of.normalizes ? by_weight : 0));
        d_logits[i] = T(slope);
    }
    if (of.gates && threadIdx.x == 0) {
        float gate = of.gates[token.index];
        d_logits[token.experts] = T(op.d_gates[token.index] * gate * (1 - gate));
    }
}

cudaError_t zf_cuda_route_backward(cudaStream_t stream, const zf_route_backward_op *op) {
    return with_type(op->route.type, [&](auto element) {
        return launch(stream, warp_for_each(op->route.tokens), route_back<decltype(element)>, *op);
    });
}

/* The first of a token's rows adds them all, so that each sum has one writer. */
template <typename T> ROW_KERNEL combine(Rows<T> rows, zf_combine_op op) {
    int64_t own = rows.index(), first = op.choices ? op.choices[op.first + own] : own;
    int64_t token = first / op.top_k;
    if (first > token * op.top_k && op.places[first - 1] >= op.first)
        return;
    float *sums = op.sums + token * op.width;
    rows.for_each([&](auto at) {
        auto sum = load_or(0, op.overwrites ? nullptr : sums, at);
        for (int64_t choice = first; choice < (token + 1) * op.top_k; choice++) {
            int64_t row = op.choices ? op.places[choice] - op.first : own;
            if (row >= op.rows)
                break;
            float weight = op.weights ? op.weights[choice] : 1;
            sum = sum + load(elements<T>(op.in, row * op.width), at) * weight;
        }
        store(sums, at, sum);
    });
}

cudaError_t zf_cuda_combine(cudaStream_t stream, const zf_combine_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->in, op->sums);
        return launch(stream, rows, combine<T>, *op);
    });
}

template <typename T> ROW_KERNEL weigh(Rows<T> rows, zf_weigh_op op) {
    int64_t row = rows.index(), choice = op.choices ? op.choices[row] : row;
    T *gradient = elements<T>(op.gradient, row * op.width);
    T *values = elements<T>(op.values, op.is_bias ? 0 : row * op.width);
    float weight = op.weights[choice], product = 0;
    rows.for_each([&](auto at) {
        auto g = load(gradient, at), x = load(values, at);
        product += sum_of(g * x);
        store(gradient, at, g * weight);
        if (op.weighs_values)
            store(values, at, x * weight);
    });
    product = row_sum(product);
    if (rows.is_leader())
        op.d_weights[choice] = product + (op.is_bias ? op.d_weights[choice] : 0);
}

cudaError_t zf_cuda_weigh(cudaStream_t stream, const zf_weigh_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->gradient, op->values);
        return launch(stream, rows, weigh<T>, *op);
    });
}
