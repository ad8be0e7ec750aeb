/* Encodes with a BPE vocabulary. Short words are remembered, and a heap keeps long ones quick. */
#include <omp.h>
#include <string.h>

#include "io/bpe_tables.h"

enum { SHORT_WORD = 15, FEW_IDS = 4, MEMO_BITS = 16, JIT_STACK_BYTES = 256 << 20 };

typedef struct {
    uint64_t key[2];       /* the word's bytes, and its length in the last one */
    uint32_t ids[FEW_IDS]; /* NO_ID after the last */
} Memo;

typedef struct {
    uint32_t id, before, after;
} Symbol;

struct Worker {
    Memo *memos;
    Symbol *symbols;
    uint64_t *heap; /* rank << 32 | the left symbol's place */
    size_t room, heap_size;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
    const char *failure;
    char apart[64]; /* threads must not share a cache line */
};

static void heap_push(Worker *worker, uint64_t entry) {
    size_t at = worker->heap_size++;
    for (; at > 0 && worker->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        worker->heap[at] = worker->heap[(at - 1) / 2];
    worker->heap[at] = entry;
}

static uint64_t heap_pop(Worker *worker) {
    uint64_t *heap = worker->heap, least = heap[0], last = heap[--worker->heap_size];
    size_t at = 0;
    for (size_t child = 1; child < worker->heap_size; at = child, child = 2 * child + 1) {
        if (child + 1 < worker->heap_size && heap[child + 1] < heap[child]) child++;
        if (last <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

static const Merge *merge_at(const Bpe *bpe, const Symbol *symbols, uint32_t at) {
    if (at == NO_ID || symbols[at].id == NO_ID || symbols[at].after == NO_ID) return NULL;
    const Merge *merge = bpe_find_merge(bpe, symbols[at].id, symbols[symbols[at].after].id);
    return merge->rank > 0 ? merge : NULL;
}

static void offer(const Bpe *bpe, Worker *worker, uint32_t at) {
    const Merge *merge = merge_at(bpe, worker->symbols, at);
    if (merge) heap_push(worker, (uint64_t)merge->rank << 32 | at);
}

static bool make_room(Worker *worker, size_t size) {
    if (size <= worker->room) return true;
    free(worker->symbols);
    free(worker->heap);
    worker->symbols = calloc(size, sizeof *worker->symbols);
    worker->heap = calloc(size, 3 * sizeof *worker->heap); /* each merge offers two more */
    worker->room = worker->symbols && worker->heap ? size : 0;
    return worker->room > 0;
}

/* `out` has room for an id a byte. A byte that the vocabulary lacks is left out, as it is by the
 * reference tokenizers. */
static bool merge_word(const Bpe *bpe, Worker *worker, Text word, Ids *out) {
    if (!make_room(worker, word.size)) return false;
    Symbol *symbols = worker->symbols;
    uint32_t count = 0;
    for (size_t i = 0; i < word.size; i++) {
        symbols[count] = (Symbol){bpe->byte_ids[(uint8_t)word.bytes[i]], count - 1, count + 1};
        count += symbols[count].id != NO_ID;
    }
    if (count == 0) return true;
    symbols[count - 1].after = NO_ID;
    for (uint32_t at = 0; at < count; at++)
        offer(bpe, worker, at);
    while (worker->heap_size > 0) {
        uint64_t entry = heap_pop(worker);
        uint32_t at = (uint32_t)entry;
        const Merge *merge = merge_at(bpe, symbols, at);
        if (!merge || merge->rank != entry >> 32) continue; /* a neighbour merged first */
        Symbol *right = &symbols[symbols[at].after];
        symbols[at].id = merge->merged;
        symbols[at].after = right->after;
        right->id = NO_ID;
        if (right->after != NO_ID) symbols[right->after].before = at;
        offer(bpe, worker, symbols[at].before);
        offer(bpe, worker, at);
    }
    for (uint32_t at = 0; at != NO_ID; at = symbols[at].after)
        out->ids[out->count++] = symbols[at].id;
    return true;
}

static bool look_up_word(const Bpe *bpe, Worker *worker, Text word, Ids *out) {
    int64_t id = bpe->whole_words ? bpe_id(bpe, word) : -1;
    if (id < 0) return merge_word(bpe, worker, word, out);
    out->ids[out->count++] = (uint32_t)id;
    return true;
}

static bool encode_word(const Bpe *bpe, Worker *worker, Text word, Ids *out) {
    if (!ids_reserve(out, word.size)) return false;
    if (bpe->merge_count == 0 && !bpe->whole_words) {
        for (size_t i = 0; i < word.size; i++) {
            out->ids[out->count] = bpe->byte_ids[(uint8_t)word.bytes[i]];
            out->count += out->ids[out->count] != NO_ID;
        }
        return true;
    }
    if (word.size > SHORT_WORD) return look_up_word(bpe, worker, word, out);
    uint64_t key[2] = {0, (uint64_t)word.size << 56};
    for (size_t i = 0; i < word.size; i++)
        key[i / 8] |= (uint64_t)(uint8_t)word.bytes[i] << i % 8 * 8;
    uint64_t hash = (key[0] * 0x9e3779b97f4a7c15U ^ key[1]) * 0xff51afd7ed558ccdU;
    Memo *memo = &worker->memos[hash >> (64 - MEMO_BITS)];
    if (memo->key[0] == key[0] && memo->key[1] == key[1]) {
        for (int i = 0; i < FEW_IDS && memo->ids[i] != NO_ID; i++)
            out->ids[out->count++] = memo->ids[i];
        return true;
    }
    size_t start = out->count;
    if (!look_up_word(bpe, worker, word, out)) return false;
    if (out->count - start > FEW_IDS) return true;
    *memo = (Memo){{key[0], key[1]}, {NO_ID, NO_ID, NO_ID, NO_ID}};
    memcpy(memo->ids, out->ids + start, (out->count - start) * sizeof *out->ids);
    return true;
}

/* Cuts by the pattern at `level`, and passes on both the matches and what lies between them. */
/* NOLINTNEXTLINE(misc-no-recursion): at most BPE_MOST_PATTERNS deep */
static bool cut(const Bpe *bpe, Worker *worker, int level, Text text, bool lengths, Ids *out) {
    if (text.size == 0) return true;
    if (!bpe->patterns[level]) {
        if (!lengths) return encode_word(bpe, worker, text, out);
        if (!ids_reserve(out, 1)) return false;
        out->ids[out->count++] = (uint32_t)text.size;
        return true;
    }
    const size_t *span = pcre2_get_ovector_pointer(worker->match);
    for (size_t at = 0; at < text.size;) {
        int found =
            pcre2_match(bpe->patterns[level], (PCRE2_SPTR)text.bytes, text.size, at,
                        PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, worker->match, worker->context);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH) {
            worker->failure = "the tokenizer's pattern gave up on this text";
            return false;
        }
        bool matches = found >= 0 && span[0] >= at && span[1] > span[0];
        size_t start = matches ? span[0] : text.size, end = matches ? span[1] : text.size;
        if (!cut(bpe, worker, level + 1, (Text){text.bytes + at, start - at}, lengths, out) ||
            !cut(bpe, worker, level + 1, (Text){text.bytes + start, end - start}, lengths, out))
            return false;
        at = end;
    }
    return true;
}

static bool start_worker(Worker *worker) {
    if (!worker->memos) worker->memos = calloc((size_t)1 << MEMO_BITS, sizeof *worker->memos);
    if (!worker->match) worker->match = pcre2_match_data_create(1, NULL);
    if (!worker->context) worker->context = pcre2_match_context_create(NULL);
    if (!worker->stack) worker->stack = pcre2_jit_stack_create(1 << 15, JIT_STACK_BYTES, NULL);
    if (worker->context) pcre2_jit_stack_assign(worker->context, NULL, worker->stack);
    return worker->memos && worker->match && worker->context;
}

void bpe_free_workers(Bpe *bpe) {
    for (int i = 0; i < bpe->worker_count; i++) {
        Worker *worker = &bpe->workers[i];
        free(worker->memos);
        free(worker->symbols);
        free(worker->heap);
        pcre2_match_data_free(worker->match);
        pcre2_match_context_free(worker->context);
        pcre2_jit_stack_free(worker->stack);
    }
    free(bpe->workers);
    bpe->workers = NULL;
    bpe->worker_count = 0;
}

bool bpe_encode(Bpe *bpe, const Text *texts, size_t count, bool lengths, Ids *results,
                Error *error) {
    int threads = count > 1 ? omp_get_max_threads() : 1;
    if (threads > bpe->worker_count) {
        bpe_free_workers(bpe);
        bpe->workers = calloc(threads, sizeof *bpe->workers);
        if (!bpe->workers) return error_set(error, "out of memory");
        bpe->worker_count = threads;
    }
#pragma omp parallel for num_threads(threads) schedule(dynamic, count / 256 + 1)
    for (size_t i = 0; i < count; i++) {
        Worker *worker = &bpe->workers[omp_get_thread_num()];
        Ids own = {0};
        bool done = start_worker(worker) && cut(bpe, worker, 0, texts[i], lengths, &own);
        if (!done && !worker->failure) worker->failure = "out of memory";
        results[i] = own;
    }
    const char *failure = NULL;
    for (int i = 0; i < threads; i++) {
        if (bpe->workers[i].failure) failure = bpe->workers[i].failure;
        bpe->workers[i].failure = NULL;
    }
    return !failure || error_set(error, "%s", failure);
}
