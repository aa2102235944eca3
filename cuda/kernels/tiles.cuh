/* Matrices of 16-bit elements on their way through the tensor cores: tiles in shared memory, sums
 * in a warp's registers, and the two products between them. */
#ifndef ZF_CUDA_KERNELS_TILES_CUH
#define ZF_CUDA_KERNELS_TILES_CUH

#include "launch.cuh"
#include "primitives.cuh"

/* Every loop over registers must be unrolled, or they would become an array in memory. */
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

DEVICE int lane() {
    return int(threadIdx.x % WARP);
}

/* Two elements, rounded into one word. */
template <typename T> DEVICE uint32_t word_of(float first, float second) {
    uint32_t word;
    if constexpr (std::is_same_v<T, __half>) {
        __half2 pair = __floats2half2_rn(first, second);
        memcpy(&word, &pair, sizeof word);
    } else {
        __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
        memcpy(&word, &pair, sizeof word);
    }
    return word;
}

constexpr int64_t LONGEST_STRIDE = 1 << 22; /* so that offsets in a tile fit 32 bits */

/* A matrix in global memory, whose rows start on 16-byte boundaries. */
template <typename T> struct Matrix {
    char *first;
    uint32_t stride_bytes;
    int rows;

    /* Unsigned 32-bit factors make this one instruction. */
    DEVICE T *row(int index) const {
        return reinterpret_cast<T *>(first + uint64_t(uint32_t(index)) * stride_bytes);
    }

    /* A row past the end is never read or written, but its address should still be a good one. */
    DEVICE T *nearest_row(int index) const {
        return row(min(index, rows - 1));
    }
};

/* A warp's ROWS x COLUMNS sums. A lane has two neighbours in every eight columns, of one row in
 * every eight. Those rows are its `slots`, and it shares them with the other lanes of its quad. */
template <int ROWS, int COLUMNS> struct Sums {
    static constexpr int SLOTS = ROWS / 8;
    float at[ROWS / 16][COLUMNS / 8][4] = {};

    static DEVICE int row(int slot) {
        return 8 * slot + lane() / 4;
    }

    static DEVICE int column(int index) {
        return index / 2 * 8 + lane() % 4 * 2 + index % 2;
    }

    /* The lane's element in row(slot) and column(index). */
    DEVICE float &operator()(int slot, int index) {
        return at[slot / 2][index / 2][slot % 2 * 2 + index % 2];
    }

    /* The 16 x 16 block at [16 i][16 j], rounded to be a left factor. No element changes lanes. */
    template <typename T> DEVICE uint4 left(int i, int j) const {
        const float *near = at[i][2 * j], *far = at[i][2 * j + 1];
        return {word_of<T>(near[0], near[1]), word_of<T>(near[2], near[3]),
                word_of<T>(far[0], far[1]), word_of<T>(far[2], far[3])};
    }

    /* To rows `first` on of `to`, as far as it has rows. */
    DEVICE void write(Matrix<float> to, int first) {
        UNROLLED (slot, SLOTS)
            UNROLLED (pair, COLUMNS / 8)
                if (first + row(slot) < to.rows)
                    *reinterpret_cast<float2 *>(to.row(first + row(slot)) + column(2 * pair)) = {
                        (*this)(slot, 2 * pair), (*this)(slot, 2 * pair + 1)};
    }

    template <typename Visit> DEVICE void for_each(Visit visit) {
        UNROLLED (index, COLUMNS / 4)
            UNROLLED (slot, SLOTS)
                visit((*this)(slot, index), slot, index);
    }
};

/* Combines the values of a quad, that is, of one row of sums. All four get the same bits. */
template <typename Combine> DEVICE float reduce_quad(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return combine(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

/* Rows of WIDTH elements in shared memory, in chunks of 16 bytes. Among each eight, chunk c of row
 * r lies at place c xor r, so that eight rows of one column fall in eight different banks. */
template <typename T, int WIDTH> struct Tile {
    static constexpr int ROW_BYTES = WIDTH * sizeof(T);
    uint32_t start;

    /* `rows` is a multiple of 8. */
    DEVICE Tile after(int rows) const {
        return {start + rows * ROW_BYTES};
    }

    /* The address of chunk `chunk ^ lane_chunk` of row `row + lane_row`. The first two are known to
     * the compiler, and most of them becomes a constant in the instruction. */
    DEVICE uint32_t address(int row, int chunk, int lane_row, int lane_chunk) const {
        uint32_t of_lane = lane_row * ROW_BYTES + (lane_chunk ^ lane_row % 8) * 16;
        return start + (of_lane ^ chunk % 8 * 16) + row * ROW_BYTES + chunk / 8 * 128;
    }

    /* THREADS threads start copying ROWS rows, from row `first` on. Past the end they get zeros. */
    template <int ROWS, int THREADS> DEVICE void fetch(Matrix<T> from, int first) const {
        constexpr int AT_ONCE = THREADS / 8;
        static_assert(AT_ONCE % 8 == 0 && ROWS % AT_ONCE == 0);
        int own_row = int(threadIdx.x / 8), own_chunk = int(threadIdx.x % 8);
        const char *base = reinterpret_cast<const char *>(from.row(first));
        int rows = from.rows - first;
        UNROLLED (turn, ROWS / AT_ONCE) {
            int row = turn * AT_ONCE + own_row;
            const char *source = base + (min(row, rows - 1) * from.stride_bytes + 16 * own_chunk);
            UNROLLED (line, WIDTH / 64)
                copy_async<16>(address(turn * AT_ONCE, 8 * line, own_row, own_chunk),
                               source + 128 * line, row < rows);
        }
    }

    /* The 16 x 16 block at [16 i][16 j]: as a left factor; as two right factors, of 8 columns each;
     * and as two right factors when transposed, of 8 rows each. */
    DEVICE uint4 left(int i, int j) const {
        return load_matrices<false>(address(16 * i, 2 * j, lane() % 16, lane() / 16));
    }

    DEVICE uint4 right(int i, int j) const {
        return load_matrices<true>(address(16 * i, 2 * j, lane() % 16, lane() / 16));
    }

    DEVICE uint4 right_transposed(int i, int j) const {
        int row = lane() % 8 + lane() / 16 * 8;
        return load_matrices<false>(address(16 * i, 2 * j, row, lane() / 8 % 2));
    }

    /* A warp rounds its sums into rows `first` on of `to`, as far as it has rows. They pass through
     * this tile, which no other warp may be using, so that global memory gets whole cache lines. */
    template <int ROWS> DEVICE void write(Sums<ROWS, WIDTH> &sums, Matrix<T> to, int first) const {
        UNROLLED (slot, ROWS / 8)
            UNROLLED (chunk, WIDTH / 8)
                store_shared_word(address(8 * slot, chunk, lane() / 4, 0) + lane() % 4 * 4,
                                  word_of<T>(sums(slot, 2 * chunk), sums(slot, 2 * chunk + 1)));
        __syncwarp();
        UNROLLED (turn, ROWS / 4)
            UNROLLED (line, WIDTH / 64) {
                int row = 4 * turn + lane() / 8;
                uint4 chunk = load_shared_chunk(address(0, 8 * line, row, lane() % 8));
                if (first + row < to.rows)
                    reinterpret_cast<uint4 *>(to.row(first + row))[8 * line + lane() % 8] = chunk;
            }
    }
};

/* Adds a left factor times two right factors to the 16 x 16 block of sums at [16 i][16 j]. */
template <typename T, int ROWS, int COLUMNS>
DEVICE void add_block(Sums<ROWS, COLUMNS> &sums, int i, int j, uint4 left, uint4 right) {
    multiply_add<T>(sums.at[i][2 * j], left, uint2{right.x, right.y});
    multiply_add<T>(sums.at[i][2 * j + 1], left, uint2{right.z, right.w});
}

/* sums[m][n] += a[m][WIDTH] b[n][WIDTH]' */
template <typename T, int ROWS, int COLUMNS, int WIDTH>
DEVICE void add_dot_products(Sums<ROWS, COLUMNS> &sums, Tile<T, WIDTH> a, Tile<T, WIDTH> b) {
    UNROLLED (k, WIDTH / 16) {
        uint4 left[ROWS / 16];
        UNROLLED (m, ROWS / 16)
            left[m] = a.left(m, k);
        UNROLLED (n, COLUMNS / 16) {
            uint4 right = b.right_transposed(n, k);
            UNROLLED (m, ROWS / 16)
                add_block<T>(sums, m, n, left[m], right);
        }
    }
}

/* sums[m][WIDTH] += a[m][k] b[k][WIDTH], with `a` rounded to T */
template <typename T, int ROWS, int INNER, int WIDTH>
DEVICE void add_weighted_rows(Sums<ROWS, WIDTH> &sums, const Sums<ROWS, INNER> &a,
                              Tile<T, WIDTH> b) {
    UNROLLED (k, INNER / 16) {
        uint4 left[ROWS / 16];
        UNROLLED (m, ROWS / 16)
            left[m] = a.template left<T>(m, k);
        UNROLLED (n, WIDTH / 16) {
            uint4 right = b.right(k, n);
            UNROLLED (m, ROWS / 16)
                add_block<T>(sums, m, n, left[m], right);
        }
    }
}

#endif
