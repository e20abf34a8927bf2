#include "base/mem.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/buf.h"

/* Above 125. PostgreSQL takes a lower code from wal-fetch for the end of the archive, and promotes. */
#define CAUTIOUS_EXIT_CODE 200
/* The default of 8 MiB, hardly touched, counts in full against a limit on address space. */
#define LIMITED_STACK_SIZE (512 * KIB)

static int exit_code = CAUTIOUS_EXIT_CODE;

uint64_t mem_process_limit(void)
{
    struct rlimit space = {RLIM_INFINITY}, data = {RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return MIN(space.rlim_cur, data.rlim_cur);
}

static void shrink_stacks(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, LIMITED_STACK_SIZE);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void mem_setup(void)
{
#ifdef M_ARENA_MAX
    /* Buffers are freed by other threads than made them, so each further arena would keep its own peak. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
#endif
    if (mem_process_limit() != UINT64_MAX)
        shrink_stacks();
}

void mem_set_exit_code(int code)
{
    exit_code = code;
}

/* It allocates nothing, and runs no exit handlers under the other threads. */
void mem_exhausted(void)
{
    static pthread_mutex_t first_only = PTHREAD_MUTEX_INITIALIZER;
    uint64_t limit = mem_process_limit();
    pthread_mutex_lock(&first_only);
    if (limit == UINT64_MAX)
        fputs("ERROR: out of memory; lower --memory, and run the same command again\n", stderr);
    else
        fprintf(stderr,
                "ERROR: out of memory under this process's limit of %" PRIu64 " MiB; raise `ulimit -v` and "
                "`ulimit -d` (LimitAS and LimitDATA in systemd) or lower --memory, and run the same command "
                "again\n",
                (uint64_t)(limit / MIB));
    _exit(exit_code);
}

void *mem_required(void *memory)
{
    if (!memory)
        mem_exhausted();
    return memory;
}

void *mem_alloc(size_t size)
{
    return mem_required(malloc(MAX(size, 1)));
}

void *mem_zeroed(size_t count, size_t size)
{
    return mem_required(calloc(MAX(count, 1), size));
}

void *mem_resize(void *memory, size_t size)
{
    return mem_required(realloc(memory, MAX(size, 1)));
}

char *str_copy(const char *text)
{
    return text ? mem_required(strdup(text)) : NULL;
}

char *str_copy_n(const char *text, size_t length)
{
    return mem_required(strndup(text, length));
}

char *str_vformat(const char *format, va_list arguments)
{
    char *text = NULL;
    return mem_required(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *str_format(const char *format, ...)
{
    return STR_OF_ARGUMENTS(format);
}

void str_replace(char **slot, char *owned)
{
    free(*slot);
    *slot = owned;
}

void *vec_make_room(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(*capacity + *capacity / 2, 8);
    return mem_resize(items, *capacity * item_size);
}

void strings_add(strings *list, char *owned)
{
    VEC_PUSH(list, owned);
}

bool strings_contain(const strings *list, const char *text)
{
    VEC_EACH (item, list)
        if (strcmp(*item, text) == 0)
            return true;
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(strings *list)
{
    VEC_SORT(list, compare_strings);
}

char *strings_join(const strings *list, const char *separator)
{
    buf joined = {0};
    VEC_EACH (item, list)
        buf_printf(&joined, "%s%s", item == list->items ? "" : separator, *item);
    return buf_take(&joined);
}

void strings_free(strings *list)
{
    VEC_EACH (item, list)
        free(*item);
    VEC_FREE(list);
}
