/*
 * Preloaded into wal-c, says at its exit how much of its CPU time could not have been spread over more cores,
 * from the first frame on: the main thread's, which feeds the others, and what the others spent holding a
 * lock or inside the allocator, which has one. Locks that are held over a write belong to one file each and
 * count apart. A small block that misses the thread's own cache is not seen. Last come the CPU seconds before
 * the first frame.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define REAL(name)                                                                                           \
    static __typeof__(name) *real;                                                                           \
    if (!real)                                                                                               \
    real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)
/* Smaller blocks come from a cache of the thread's own. */
enum { LARGEST_CACHED = 1032, SMALLEST_FRAME = 1 << 19 };

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
size_t malloc_usable_size(void *block);
size_t ZSTD_compress2(void *context, void *into, size_t room, const void *from, size_t length);
size_t ZSTD_decompressDCtx(void *context, void *into, size_t room, const void *from, size_t length);

static atomic_llong shared_locks, file_locks;
static atomic_bool counting;
static long long main_before, all_before, clock_cost, main_overhead;
static pthread_t main_thread;
static clockid_t main_clock;
static __thread __attribute__((tls_model("initial-exec"))) struct {
    int depth;
    long long since;
    bool wrote;
} held;

static long long nanoseconds(clockid_t clock)
{
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void enter(void)
{
    if (held.depth++ == 0) {
        held.wrote = false;
        held.since = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    }
}

static void leave(void)
{
    if (--held.depth > 0 || !counting)
        return;
    long long spent = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - held.since - clock_cost;
    if (pthread_equal(pthread_self(), main_thread))
        main_overhead += 2 * clock_cost;
    else
        *(held.wrote ? &file_locks : &shared_locks) += spent;
}

int pthread_mutex_lock(pthread_mutex_t *lock)
{
    REAL(pthread_mutex_lock);
    int result = real(lock);
    enter();
    return result;
}

int pthread_mutex_unlock(pthread_mutex_t *lock)
{
    REAL(pthread_mutex_unlock);
    leave();
    return real(lock);
}

int pthread_cond_wait(pthread_cond_t *changed, pthread_mutex_t *lock)
{
    REAL(pthread_cond_wait);
    leave();
    int result = real(changed, lock);
    enter();
    return result;
}

int pthread_cond_timedwait(pthread_cond_t *changed, pthread_mutex_t *lock, const struct timespec *until)
{
    REAL(pthread_cond_timedwait);
    leave();
    int result = real(changed, lock, until);
    enter();
    return result;
}

ssize_t pwrite64(int fd, const void *data, size_t length, off64_t offset)
{
    REAL(pwrite64);
    held.wrote = true;
    return real(fd, data, length, offset);
}

void *malloc(size_t size)
{
    if (size <= LARGEST_CACHED)
        return __libc_malloc(size);
    enter();
    void *block = __libc_malloc(size);
    leave();
    return block;
}

void *calloc(size_t count, size_t size)
{
    enter();
    void *block = __libc_calloc(count, size);
    leave();
    return block;
}

void *realloc(void *block, size_t size)
{
    enter();
    block = __libc_realloc(block, size);
    leave();
    return block;
}

void free(void *block)
{
    bool locks = malloc_usable_size(block) > LARGEST_CACHED;
    if (locks)
        enter();
    __libc_free(block);
    if (locks)
        leave();
}

static void note_frame(size_t size)
{
    if (size >= SMALLEST_FRAME && !counting && !atomic_exchange(&counting, true)) {
        main_before = nanoseconds(main_clock);
        all_before = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    }
}

size_t ZSTD_compress2(void *context, void *into, size_t room, const void *from, size_t length)
{
    REAL(ZSTD_compress2);
    note_frame(length);
    return real(context, into, room, from, length);
}

size_t ZSTD_decompressDCtx(void *context, void *into, size_t room, const void *from, size_t length)
{
    REAL(ZSTD_decompressDCtx);
    note_frame(room);
    return real(context, into, room, from, length);
}

__attribute__((constructor)) static void begin(void)
{
    enum { READINGS = 1000 };
    main_thread = pthread_self();
    pthread_getcpuclockid(main_thread, &main_clock);
    /* Reading this clock is a system call, and costs more than most locks are held. */
    long long first = nanoseconds(CLOCK_THREAD_CPUTIME_ID), last = first;
    for (int i = 0; i < READINGS; i++)
        last = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    clock_cost = (last - first) / READINGS;
}

__attribute__((destructor)) static void report(void)
{
    double all = (double)(nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - all_before);
    if (counting)
        fprintf(stderr, "serial shares: %f %f %f %f\n",
                (double)(nanoseconds(main_clock) - main_before - main_overhead) / all,
                (double)shared_locks / all, (double)file_locks / all, (double)all_before / 1e9);
}
