/* Layer and RMS norms, and the sums over rows that give 1-D parameters their gradients. */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

enum { SUMMED_COLUMNS = 192 }; /* by one task, which walks down all the rows */
enum { ROWS_AHEAD = 4 };

typedef struct {
    float mean, inverse_deviation;
} row_statistics;

static row_statistics measure_row(const zf_norm_op *op, const void *in) {
    int64_t n = op->width;
    vec sum = {0}, squares = {0};
    for (int64_t i = 0; op->centred && i < n; i += LANES)
        sum += vec_load(in, op->type, i, n);
    float mean = vec_sum(sum) / (float)n;
    for (int64_t i = 0; i < n; i += LANES) {
        fetch_ahead(in, (n + i) * zf_dtype_bytes(op->type)); /* the next row */
        vec x = vec_select(vec_before(i, n), vec_load(in, op->type, i, n) - mean, vec_splat(0));
        squares += x * x;
    }
    return (row_statistics){mean, 1 / sqrtf(vec_sum(squares) / (float)n + op->epsilon)};
}

VEC_INLINE vec normalised(vec x, row_statistics statistics) {
    return (x - statistics.mean) * statistics.inverse_deviation;
}

VEC_INLINE vec gain_at(const zf_norm_op *op, int64_t i) {
    return op->weight ? op->offset + vec_load(op->weight, op->type, i, op->width)
                      : vec_splat(op->offset);
}

VEC_INLINE void store_output(const zf_norm_op *op, int64_t row, int64_t i, vec x) {
    int64_t n = op->width;
    x *= gain_at(op, i);
    if (op->bias)
        x += vec_load(op->bias, op->type, i, n);
    if (op->addend)
        x += vec_load(zf_element(op->addend, op->type, row * n), op->type, i, n);
    vec_store(zf_element(op->out, op->type, row * n), op->type, i, n, x);
}

static void normalise_rows(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_norm_op op = *(const zf_norm_op *)arguments;
    int64_t n = op.width;
    for (int64_t row = begin; row < end; row++) {
        const void *in = zf_element(op.in, op.type, ZF_NORM_ROW(op, row));
        row_statistics statistics = measure_row(&op, in);
        for (int64_t i = 0; i < n; i += LANES)
            store_output(&op, row, i, normalised(vec_load(in, op.type, i, n), statistics));
    }
}

ZF_CPU_KERNEL(norm) {
    return (zf_work){normalise_rows, op->rows, zf_grain(op->width)};
}

/* Unless the norm is frozen, a second kernel reads `d_out`, and so only that can write `out`. */
static bool has_sums(const zf_norm_backward_op *backward) {
    return backward->d_weight || backward->d_bias;
}

static void differentiate_row(const zf_norm_backward_op *backward, int64_t row) {
    const zf_norm_op op = backward->norm;
    int64_t n = op.width;
    const void *in = zf_element(op.in, op.type, ZF_NORM_ROW(op, row));
    const void *d_out = zf_element(backward->d_out, op.type, row * n);
    void *d_in = zf_element(backward->d_in, op.type, ZF_NORM_ROW(op, row));
    row_statistics statistics = measure_row(&op, in);
    memcpy(backward->statistics + 2 * row, &statistics, sizeof statistics);

    vec sum = {0}, projection = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        vec d = vec_load(d_out, op.type, i, n) * gain_at(&op, i);
        sum += d;
        projection += d * normalised(vec_load(in, op.type, i, n), statistics);
    }
    float mean = op.centred ? vec_sum(sum) / (float)n : 0, along = vec_sum(projection) / (float)n;
    bool writes_out = op.out && !has_sums(backward);
    for (int64_t i = 0; i < n; i += LANES) {
        vec x = normalised(vec_load(in, op.type, i, n), statistics);
        vec d = vec_load(d_out, op.type, i, n) * gain_at(&op, i);
        d = (d - mean - along * x) * statistics.inverse_deviation;
        if (writes_out)
            store_output(&op, row, i, x);
        vec_store(d_in, op.type, i, n,
                  backward->adds_to_d_in ? d + vec_load(d_in, op.type, i, n) : d);
    }
}

static void differentiate_rows(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    for (int64_t row = begin; row < end; row++)
        differentiate_row(arguments, row);
}

ZF_CPU_KERNEL(norm_backward) {
    return (zf_work){differentiate_rows, op->norm.rows, zf_grain(op->norm.width)};
}

static void start_sums(float *sums, bool accumulate, int64_t begin, int64_t end) {
    if (sums && !accumulate)
        memset(sums + begin, 0, (size_t)(end - begin) * sizeof *sums);
}

static void sum_norm_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_norm_backward_op backward = *(const zf_norm_backward_op *)arguments;
    const zf_norm_op op = backward.norm;
    start_sums(backward.d_weight, backward.accumulate, begin, end);
    start_sums(backward.d_bias, backward.accumulate, begin, end);
    for (int64_t row = 0; row < op.rows; row++) {
        const void *in = zf_element(op.in, op.type, ZF_NORM_ROW(op, row));
        const void *d_out = zf_element(backward.d_out, op.type, row * op.width);
        row_statistics statistics = {backward.statistics[2 * row],
                                     backward.statistics[2 * row + 1]};
        for (int64_t i = begin; i < end; i += LANES) {
            int64_t ahead = (ROWS_AHEAD * op.width + i) * zf_dtype_bytes(op.type);
            fetch_ahead(in, ahead);
            fetch_ahead(d_out, ahead);
            vec x = normalised(vec_load(in, op.type, i, end), statistics);
            vec d = vec_load(d_out, op.type, i, end);
            if (backward.d_weight)
                vec_add_to(backward.d_weight, i, end, d * x);
            if (backward.d_bias)
                vec_add_to(backward.d_bias, i, end, d);
            if (op.out)
                store_output(&op, row, i, x);
        }
    }
}

zf_work ZF_SIMD(zf_cpu_norm_sums)(const zf_op *op) {
    const zf_norm_backward_op *backward = &op->as.norm_backward;
    return (zf_work){sum_norm_columns, has_sums(backward) * backward->norm.width, SUMMED_COLUMNS};
}

static void sum_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_sum_rows_op op = *(const zf_sum_rows_op *)arguments;
    int64_t stride = ZF_OR(op.stride, op.width);
    start_sums(op.sums, op.accumulate, begin, end);
    for (int64_t row = 0; row < op.rows; row++) {
        const void *d_out = zf_element(op.d_out, op.type, row * stride);
        for (int64_t i = begin; i < end; i += LANES) {
            fetch_ahead(d_out, (ROWS_AHEAD * stride + i) * zf_dtype_bytes(op.type));
            vec_add_to(op.sums, i, end, vec_load(d_out, op.type, i, end) * ZF_OR(op.scale, 1));
        }
    }
}

ZF_CPU_KERNEL(sum_rows) {
    return (zf_work){sum_columns, op->width, SUMMED_COLUMNS};
}
