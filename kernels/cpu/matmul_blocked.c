/* The matrix product in blocks that fit the caches.
 *
 * A block of b is packed and stays in L2. Down the rows of a, each panel of TILE_ROWS stays in L1
 * while its tiles cross that block. Between tiles, what will be packed next is fetched a few cache
 * lines at a time, so that waiting for memory overlaps with arithmetic. */
#include "kernels/cpu/matmul.h"

enum {
    BLOCK_DEPTH = 256,
    BLOCK_FLOATS = 65536, /* of b: half the smallest L2 of recent processors */
    BLOCK_COLS = 512,
    BLOCK_ROWS = 1536, /* bounds the sums that wait for the next depths */
    STRIP_ROWS = 48,   /* of a transposed a, packed together: whole panels and whole cache lines */
    PADDING = 16, /* floats after a panel: takes the packers' excess, and staggers cache sets */
    ROW_PANEL = BLOCK_DEPTH * TILE_ROWS + PADDING,
    STRIP_FLOATS = STRIP_ROWS / TILE_ROWS * ROW_PANEL,
    PACKED_FLOATS = BLOCK_FLOATS + BLOCK_COLS / TILE_COLS * PADDING,
};

/* How many of a factor's elements a packed float holds. The depths above count such floats. */
static int64_t packing_of(const Factor *x) {
    return HAS_PAIRS && x->dtype == DTYPE_BF16 ? 2 : 1;
}

#ifdef __AVX512BF16__
#define PACK(what, x, to, stride)                                                                  \
    (packing_of(x) == 2 ? KERNEL(pair_##what) : KERNEL(pack_##what))(x, to, stride)
#else
#define PACK(what, x, to, stride) KERNEL(pack_##what)(x, to, stride)
#endif

/* Fetching ahead ----------------------------------------------------------------------------- */

/* A walk over runs of adjacent bytes, `pace` cache lines at a time. */
typedef struct {
    uintptr_t run, at;
    int64_t runs, length, stride, pace;
} Fetch;

/* A walk that covers x in so many steps. */
static Fetch plan_fetch(Factor x, int64_t steps) {
    bool deep = x.depth_stride == 1;
    int64_t size = dtype_size(x.dtype);
    Fetch fetch = {.run = (uintptr_t)x.data,
                   .at = (uintptr_t)x.data / CACHE_LINE * CACHE_LINE,
                   .runs = deep ? x.lines : x.depth,
                   .length = (deep ? x.depth : x.lines) * size,
                   .stride = (deep ? x.line_stride : x.depth_stride) * size};
    fetch.pace = divide_up(fetch.runs * (fetch.length / CACHE_LINE + 1), steps);
    return fetch;
}

INLINE void step_fetch(Fetch *fetch) {
    for (int64_t i = 0; i < fetch->pace && fetch->runs > 0; i++) {
        __builtin_prefetch((const void *)fetch->at, 0, 2);
        fetch->at += CACHE_LINE;
        if (fetch->at < fetch->run + fetch->length) continue;
        fetch->runs--;
        fetch->run += fetch->stride;
        fetch->at = fetch->run / CACHE_LINE * CACHE_LINE;
    }
}

/* Fetches the end of each row of a tile; its start came with the tile before. */
INLINE void fetch_tile(const void *data, DType dtype, int64_t stride, int64_t rows, int64_t cols) {
    for (int64_t last = cols * dtype_size(dtype) - 1; last >= 0; last -= CACHE_LINE)
        for (int64_t i = 0; i < rows; i++)
            __builtin_prefetch((char *)element_at(data, dtype, i * stride) + last, 1, 2);
}

/* One block ---------------------------------------------------------------------------------- */

/* A rectangle of the product, over one range of its depth. */
typedef struct {
    Product product;
    bool first, last; /* among the ranges */
} Block;

typedef struct {
    float *strip, *packed, *sums;
    Fetch next_strip, next_block;
} Workspace;

/* Whether tiles can sum straight into c, with nothing left to do afterwards. */
static bool sums_in_place(const Product *product) {
    return product->c.dtype == DTYPE_F32 && product->activation == MAP_COPY && !product->before &&
           !(product->accumulate && product->bias);
}

static int64_t col_panel_size(int64_t depth) {
    return depth * TILE_COLS + PADDING;
}

/* Points a tile at where the block's sums from `row` on start from and go. */
static void aim_tile(Tile *tile, const Block *block, int64_t row, float *sums) {
    const Product *product = &block->product;
    bool in_place = sums_in_place(product);
    tile->out_stride = in_place ? product->c.stride : round_up(product->c.cols, PADDING);
    if (in_place)
        tile->out = matrix_row(&product->c, row);
    else /* sums that are finished at once share their memory */
        tile->out = block->first && block->last ? sums : sums + row * tile->out_stride;
    bool resumes = !block->first || (in_place && product->accumulate);
    tile->add = resumes ? tile->out : in_place ? product->bias : NULL;
    tile->add_stride = resumes ? tile->out_stride : 0;
}

/* Crosses the packed block with the panel of a that `tile` points at. */
static void multiply_panel(const Block *block, int64_t row, Tile tile, Workspace *work) {
    const Product panel = product_part(&block->product, row, TILE_ROWS, 0, INT64_MAX);
    const Matrix *c = &panel.c;
    bool finishes = block->last && !sums_in_place(&panel);
    aim_tile(&tile, block, row, work->sums);
    float *sums = tile.out;
    const float *add = tile.add;
    tile.rows = c->rows;
    for (int64_t col = 0; col < c->cols; col += TILE_COLS) {
        tile.cols = min64(TILE_COLS, c->cols - col);
        tile.b = work->packed + col / TILE_COLS * col_panel_size(tile.depth);
        tile.out = sums + col;
        tile.add = add ? add + col : NULL;
        fetch_tile(tile.out, DTYPE_F32, tile.out_stride, tile.rows, tile.cols);
        if (finishes)
            fetch_tile(element_at(c->data, c->dtype, col), c->dtype, c->stride, c->rows, tile.cols);
        if (finishes && panel.before)
            fetch_tile(element_at(panel.before, c->dtype, col), c->dtype, c->stride, c->rows,
                       tile.cols);
        step_fetch(&work->next_strip);
        step_fetch(&work->next_block);
        KERNEL(matmul_tile)(&tile);
    }
    if (finishes) KERNEL(matmul_finish)(&panel, sums, tile.out_stride);
}

/* Makes a strip of a readable as f32 panels, and gives a tile that points at the first. */
static Tile prepare_strip(const Factor *a, float *buffer) {
    int64_t packing = packing_of(a);
    Tile tile = {.depth = divide_up(a->depth, packing),
                 .paired = packing == 2,
                 .a = buffer,
                 .a_row_stride = BLOCK_DEPTH,
                 .a_depth_stride = 1};
    bool whole_pairs = tile.paired && a->depth % 2 == 0 && a->line_stride % 2 == 0 &&
                       (uintptr_t)a->data % sizeof(float) == 0;
    if (a->depth_stride != 1) {
        PACK(row_panels, a, buffer, ROW_PANEL);
        tile.a_row_stride = 1;
        tile.a_depth_stride = TILE_ROWS;
    } else if (a->dtype != DTYPE_F32 && !whole_pairs) {
        PACK(lines, a, buffer, BLOCK_DEPTH);
    } else {
        tile.a = a->data;
        tile.a_row_stride = a->line_stride / packing;
    }
    return tile;
}

static void multiply_block(const Block *block, const Block *next, Workspace *work) {
    const Factor *a = &block->product.a;
    const Factor *b = &block->product.b;
    int64_t height = a->depth_stride == 1 ? TILE_ROWS : STRIP_ROWS;
    int64_t across = divide_up(b->lines, TILE_COLS);
    PACK(col_panels, b, work->packed, col_panel_size(divide_up(b->depth, packing_of(b))));
    work->next_block =
        next ? plan_fetch(next->product.b, divide_up(a->lines, TILE_ROWS) * across) : (Fetch){0};

    for (int64_t row = 0; row < a->lines; row += height) {
        Factor strip = factor_lines(*a, row, height);
        int64_t tiles = divide_up(strip.lines, TILE_ROWS) * across;
        if (row + height < a->lines)
            work->next_strip = plan_fetch(factor_lines(*a, row + height, height), tiles);
        else if (next)
            work->next_strip = plan_fetch(factor_lines(next->product.a, 0, height), tiles);
        Tile tile = prepare_strip(&strip, work->strip);
        tile.alpha = block->product.alpha;
        for (int64_t i = 0; i < strip.lines; i += TILE_ROWS) {
            if (i > 0) tile.a += ROW_PANEL;
            multiply_panel(block, row + i, tile, work);
        }
    }
}

/* All blocks --------------------------------------------------------------------------------- */

/* The size of the fewest equal pieces of `total`, each a multiple of `unit` and at most `limit`. */
static int64_t even_piece(int64_t total, int64_t limit, int64_t unit) {
    return round_up(divide_up(total, divide_up(total, limit / unit * unit)), unit);
}

typedef struct {
    int64_t rows, cols, depth;  /* of a block */
    int64_t down, across, deep; /* how many */
} Blocking;

/* The depth of a block, which alone decides the rounding, depends on k alone. */
static Blocking plan_blocks(const Product *product) {
    int64_t k = max64(product->a.depth, 1), packing = packing_of(&product->a);
    Blocking plan = {.depth = even_piece(k, BLOCK_DEPTH * packing, PADDING * packing)};
    plan.rows = even_piece(product->c.rows, BLOCK_ROWS, STRIP_ROWS);
    plan.cols = even_piece(product->c.cols, min64(BLOCK_FLOATS * packing / plan.depth, BLOCK_COLS),
                           TILE_COLS);
    plan.down = divide_up(product->c.rows, plan.rows);
    plan.across = divide_up(product->c.cols, plan.cols);
    plan.deep = divide_up(k, plan.depth);
    return plan;
}

static Block block_at(const Product *product, const Blocking *plan, int64_t index) {
    int64_t range = index % plan->deep;
    int64_t col = index / plan->deep % plan->across * plan->cols;
    int64_t row = index / plan->deep / plan->across * plan->rows;
    Product part = product_part(product, row, plan->rows, col, plan->cols);
    part.a = factor_depth(part.a, range * plan->depth, plan->depth);
    part.b = factor_depth(part.b, range * plan->depth, plan->depth);
    return (Block){.product = part, .first = range == 0, .last = range == plan->deep - 1};
}

static int64_t scratch_size(const Product *product) {
    int64_t rows = product->a.depth > BLOCK_DEPTH ? min64(product->c.rows, BLOCK_ROWS) : TILE_ROWS;
    return STRIP_FLOATS + PACKED_FLOATS + (sums_in_place(product) ? 0 : rows * BLOCK_COLS);
}

static void multiply(const Product *product, float *scratch) {
    Workspace work = {.strip = scratch,
                      .packed = scratch + STRIP_FLOATS,
                      .sums = scratch + STRIP_FLOATS + PACKED_FLOATS};
    Blocking plan = plan_blocks(product);
    int64_t count = plan.down * plan.across * plan.deep;
    Block next = block_at(product, &plan, 0);
    for (int64_t index = 1; index <= count; index++) {
        Block block = next;
        if (index < count) next = block_at(product, &plan, index);
        multiply_block(&block, index < count ? &next : NULL, &work);
    }
}

const Method KERNEL(matmul_blocked) = {scratch_size, multiply};
