#include "base/mem.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "base/buf.h"

void mem_setup(void)
{
#ifdef M_ARENA_MAX
    /* Buffers are freed by other threads than made them, so each further arena would keep its own peak. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
#endif
}

static void *or_abort(void *memory)
{
    if (memory)
        return memory;
    fputs("ERROR: out of memory; lower --memory\n", stderr);
    abort();
}

void *mem_alloc(size_t size)
{
    return or_abort(malloc(MAX(size, 1)));
}

void *mem_zeroed(size_t count, size_t size)
{
    return or_abort(calloc(MAX(count, 1), size));
}

void *mem_resize(void *memory, size_t size)
{
    return or_abort(realloc(memory, MAX(size, 1)));
}

char *str_copy(const char *text)
{
    return text ? or_abort(strdup(text)) : NULL;
}

char *str_copy_n(const char *text, size_t length)
{
    return or_abort(strndup(text, length));
}

char *str_vformat(const char *format, va_list arguments)
{
    char *text = NULL;
    return or_abort(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *str_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = str_vformat(format, arguments);
    va_end(arguments);
    return text;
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
