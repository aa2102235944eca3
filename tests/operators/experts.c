#include "experts.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "plain.h"

static double logit_of(const zf_route_op *op, int64_t token, int64_t expert) {
    return get(op->logits, op->type, token * (op->experts + (op->gates != NULL)) + expert);
}

/* An expert is chosen if fewer than top_k others beat it. */
static bool is_chosen(const zf_route_op *op, int64_t token, int64_t expert) {
    double own = fmin(logit_of(op, token, expert), INFINITY);
    int64_t better = 0;
    EACH (other, op->experts) {
        double logit = fmin(logit_of(op, token, other), INFINITY);
        better += logit > own || (logit == own && other < expert);
    }
    return better < op->top_k;
}

/* The softmax of a token's logits, or of its chosen ones. */
static double *chances_of(const zf_route_op *op, int64_t token, bool of_chosen) {
    double *chances = ZF_NEW(double, op->experts), sum = 0;
    EACH (i, op->experts)
        sum += chances[i] = !of_chosen || is_chosen(op, token, i) ? exp(logit_of(op, token, i)) : 0;
    EACH (i, op->experts)
        chances[i] /= sum;
    return chances;
}

void plain_route(const zf_route_op *op) {
    int64_t choice = 0;
    EACH (token, op->tokens) {
        double *all = chances_of(op, token, false),
               *weights = chances_of(op, token, op->normalizes);
        EACH (i, op->experts) {
            put(op->chances, ZF_FP32, token * op->experts + i, all[i]);
            if (!is_chosen(op, token, i))
                continue;
            op->chosen[choice] = (int32_t)i;
            op->weights[choice++] = (float)weights[i];
        }
        if (op->gates)
            op->gates[token] = (float)(1 / (1 + exp(-logit_of(op, token, op->experts))));
        free(all);
        free(weights);
    }
}

/* By the softmax's Jacobian, element by element. */
void plain_route_backward(const zf_route_backward_op *op) {
    const zf_route_op *of = &op->route;
    int64_t width = of->experts + (of->gates != NULL);
    EACH (token, of->tokens) {
        double *all = chances_of(of, token, false),
               *weights = chances_of(of, token, of->normalizes);
        EACH (i, of->experts) {
            double sum = 0;
            EACH (j, of->experts)
                sum += get(op->d_chances, ZF_FP32, j) * all[j] * ((i == j) - all[i]);
            EACH (j, of->top_k) {
                int64_t choice = token * of->top_k + j, expert = of->chosen[choice];
                sum += op->d_weights[choice] * weights[expert] * ((i == expert) - weights[i]);
            }
            put(op->d_logits, of->type, token * width + i, sum);
        }
        if (of->gates)
            put(op->d_logits, of->type, token * width + of->experts,
                op->d_gates[token] / (2 + 2 * cosh(logit_of(of, token, of->experts))));
        free(all);
        free(weights);
    }
}

void plain_combine(const zf_combine_op *op) {
    EACH (row, op->rows)
        EACH (i, op->width) {
            int64_t choice = op->choices ? op->choices[op->first + row] : row;
            float *sum = &op->sums[choice / op->top_k * op->width + i];
            *sum = (float)((op->overwrites ? 0 : *sum) +
                           (op->weights ? op->weights[choice] : 1) *
                               get(op->in, op->type, row * op->width + i));
        }
}

void plain_weigh(const zf_weigh_op *op) {
    EACH (row, op->rows) {
        int64_t choice = op->choices ? op->choices[row] : row;
        double sum = op->is_bias ? op->d_weights[choice] : 0;
        EACH (i, op->width) {
            int64_t at = row * op->width + i;
            double g = get(op->gradient, op->type, at),
                   x = get(op->values, op->type, op->is_bias ? i : at);
            sum += g * x;
            put(op->gradient, op->type, at, g * op->weights[choice]);
            put(op->weighs_values ? op->values : NULL, op->type, at, x * op->weights[choice]);
        }
        op->d_weights[choice] = (float)sum;
    }
}
