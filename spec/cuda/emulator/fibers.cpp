/* Runs a grid. Each warp goes as far as it can before the next one starts, so a missing barrier
 * shows. Shared memory starts as NaN and ends at a guard page, and copies land as late as they may.
 */
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

#include "spec/cuda/emulator/internal.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 256 << 10, SHARED_ROOM = 128 << 10, PAGE = 4096;

enum class State { READY, MEETING, AT_BARRIER, DONE };

struct Copy {
    void *to;
    const void *from;
};

struct Fiber {
    void *resume[5];
    bool made;
    State state;
    int place, meetings;
    std::vector<Copy> copies;
};

Fiber fibers[1024], *current;
Offer offers[2][1024]; /* a lane may reach its next meeting while others still read this one's */
void *scheduler[5];
const std::function<void()> *kernel;
char *shared_start, *shared_end;

/* Unlike swapcontext, these make no system call. The two may not be in one function, and a
 * caller must assume that every register changes. */
[[noreturn]] __attribute__((noipa)) void jump(void **to) {
    __builtin_longjmp(to, 1);
}

__attribute__((noipa)) void pause_as(State state) {
    current->state = state;
    if (__builtin_setjmp(current->resume) == 0) jump(scheduler);
}

void live() {
    for (;;) {
        (*kernel)();
        if (!current->copies.empty()) fail("a thread ended with copies in flight");
        pause_as(State::DONE);
    }
}

[[noreturn]] __attribute__((noipa)) void begin() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp =
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, live, 0);
    current->made = true;
    setcontext(&context);
    abort();
}

__attribute__((noipa)) void resume(int thread) {
    current = &fibers[thread];
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler) == 0) current->made ? jump(current->resume) : begin();
}

void run_warp(int first) {
    for (;;) {
        int meeting = 0;
        for (int thread = first; thread < first + 32; thread++) {
            if (fibers[thread].state == State::READY) resume(thread);
            meeting += fibers[thread].state == State::MEETING;
        }
        if (meeting == 0) return;
        for (int thread = first; thread < first + 32; thread++) {
            if (meeting < 32 || fibers[thread].place != fibers[first].place)
                fail("a warp's lanes did not meet");
            fibers[thread].state = State::READY;
        }
    }
}

void run_block(int threads, bool backwards) {
    memset(shared_start, 0xff, shared_end - shared_start);
    for (int thread = 0; thread < threads; thread++)
        fibers[thread].meetings = 0;
    for (int waiting = threads; waiting > 0;) {
        if (waiting < threads) fail("some threads missed a barrier");
        for (int thread = 0; thread < threads; thread++)
            fibers[thread].state = State::READY;
        for (int first = 0; first < threads; first += 32)
            run_warp(backwards ? threads - 32 - first : first);
        waiting = 0;
        for (int thread = 0; thread < threads; thread++)
            waiting += fibers[thread].state == State::AT_BARRIER;
    }
}

} // namespace

void fail(const char *what) {
    fprintf(stderr, "emulator: %s\n", what);
    _exit(70);
}

void run_grid(unsigned blocks, int threads, size_t shared_bytes,
              const std::function<void()> &body) {
    if (!shared_end) {
        shared_end = (char *)mmap(nullptr, SHARED_ROOM + PAGE, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
                     SHARED_ROOM;
        mprotect(shared_end, PAGE, PROT_NONE);
    }
    shared_start = shared_end - (shared_bytes + 15) / 16 * 16;
    kernel = &body;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        run_block(threads, blockIdx.x % 2);
}

const Offer *meet(const Offer &offer, int place) {
    Offer *all = offers[current->meetings++ % 2];
    all[threadIdx.x] = offer;
    current->place = place;
    pause_as(State::MEETING);
    return all + threadIdx.x / 32 * 32;
}

void barrier() {
    static const bool removed = plants("barrier");
    if (!removed) pause_as(State::AT_BARRIER);
}

char *shared() {
    return shared_start;
}

void check_shared(const void *address) {
    if (address < shared_start || (const char *)address + 16 > shared_end ||
        (uintptr_t)address % 16 != 0)
        fail("an address is not that of 16 aligned bytes of shared memory");
}

void copy_async(void *to, const void *from, bool valid) {
    check_shared(to);
    if ((uintptr_t)from % 16 != 0) fail("cp.async needs a source that is aligned to 16 bytes");
    memset(to, 0xff, 16); /* it might also land at once, over what another warp still reads */
    current->copies.push_back({to, valid ? from : nullptr});
}

void await_copies() {
    for (const Copy &copy : current->copies)
        copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
    current->copies.clear();
}

} // namespace emulator
