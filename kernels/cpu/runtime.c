#include "kernels/cpu/runtime.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { HUGE_PAGE = 2 << 20, PARALLEL_WORK = 16384 };

static size_t reserved_bytes;

void *cpu_reserve(size_t bytes) {
    /* Linux would grant more than it has, and kill the process when the pages are touched. */
    size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > physical - reserved_bytes) return NULL;
    char *mapped =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE;
    if (lead > 0) munmap(mapped, lead);
    munmap(mapped + lead + bytes, HUGE_PAGE - lead);
    madvise(mapped + lead, bytes, MADV_HUGEPAGE); /* a hint: small pages work too */
    reserved_bytes += bytes;
    return mapped + lead;
}

void cpu_unreserve(void *segment, size_t bytes) {
    munmap(segment, bytes);
    reserved_bytes -= bytes;
}

KernelError cpu_copy(Stream stream, void *to, const void *from, size_t bytes) {
    (void)stream;
    if (bytes > 0) memcpy(to, from, bytes);
    return NULL;
}

KernelError cpu_synchronize(Stream stream) {
    (void)stream;
    return NULL;
}

KernelError cpu_load(const char *path, const char *name, const void **function) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *function = library ? dlsym(library, name) : NULL;
    return *function ? NULL : cpu_error("%s", dlerror());
}

void *cpu_scratch(size_t bytes) {
    static void *scratch;
    static size_t size;
    if (scratch && bytes <= size) return scratch;
    if (scratch) cpu_unreserve(scratch, size);
    size = (bytes / HUGE_PAGE + 1) * HUGE_PAGE;
    scratch = cpu_reserve(size);
    return scratch;
}

int cpu_threads_for(int64_t work) {
    return work < PARALLEL_WORK ? 1 : omp_get_max_threads();
}

static int64_t second_cache;

/* Asked once: a virtual machine takes microseconds to answer. */
__attribute__((constructor)) static void find_second_cache(void) {
    long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    second_cache = bytes > 0 ? bytes : 0;
}

int64_t cpu_second_cache(void) {
    return second_cache;
}

unsigned cpu_flush_subnormals(void) {
#ifdef __x86_64__
    unsigned mode = _MM_GET_FLUSH_ZERO_MODE();
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    return mode;
#else
    return 0;
#endif
}

void cpu_restore_subnormals(unsigned mode) {
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(mode);
#else
    (void)mode;
#endif
}

KernelError cpu_error(const char *format, ...) {
    static char message[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return message;
}
