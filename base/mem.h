/*
 * Heap memory, owned strings and growable arrays.
 * Running out of memory ends the process: large buffers are held within a budget (base/budget.h), and every
 * command is safe to kill at any point.
 */
#pragma once

#include <stdarg.h>
#include <stdlib.h>

#include "base/common.h"

/* Tunes the allocator to reuse large buffers instead of faulting new ones in. Call once, early. */
void mem_setup(void);

/* The tighter of `ulimit -v` and `ulimit -d`; UINT64_MAX if there is neither. */
uint64_t mem_process_limit(void);
/* The exit code for running out. Until it is set, it is one that makes PostgreSQL stop a recovery. */
void mem_set_exit_code(int code);
/* Says that memory has run out and what limits it, and exits. */
_Noreturn void mem_exhausted(void);
/* Passes on what a library has allocated, unless that is NULL. */
void *mem_required(void *memory) __attribute__((returns_nonnull));

void *mem_alloc(size_t size) __attribute__((returns_nonnull));
void *mem_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *mem_resize(void *memory, size_t size) __attribute__((returns_nonnull));
#define NEW(type) ((type *)mem_zeroed(1, sizeof(type)))

/* NULL stays NULL. */
char *str_copy(const char *text);
char *str_copy_n(const char *text, size_t length) __attribute__((returns_nonnull));
char *str_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *str_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0) __attribute__((returns_nonnull));
/* In a function that takes `format, ...`: the formatted text, which the caller frees. */
#define STR_OF_ARGUMENTS(format)                                                                             \
    __extension__({                                                                                          \
        va_list arguments_;                                                                                  \
        va_start(arguments_, format);                                                                        \
        char *text_ = str_vformat(format, arguments_);                                                       \
        va_end(arguments_);                                                                                  \
        text_;                                                                                               \
    })
/* Frees `*slot` and stores `owned` there. */
void str_replace(char **slot, char *owned);

static inline void mem_free_variable(void *variable)
{
    free(*(void **)variable);
}
/* Frees the pointer when its scope ends. */
#define AUTO_FREE __attribute__((cleanup(mem_free_variable)))

/* A growable array; all zeros is empty. */
#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }
void *vec_make_room(void *items, size_t count, size_t *capacity, size_t item_size)
    __attribute__((returns_nonnull));
#define VEC_PUSH(vec, ...)                                                                                   \
    do {                                                                                                     \
        (vec)->items =                                                                                       \
            vec_make_room((vec)->items, (vec)->count, &(vec)->capacity, sizeof(__typeof__(*(vec)->items)));  \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                                          \
        (vec)->count++;                                                                                      \
    } while (0)
#define VEC_EACH(item, vec)                                                                                  \
    for (__typeof__(*(vec)->items) *item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)
#define VEC_LAST(vec) (&(vec)->items[(vec)->count - 1])
#define VEC_SORT(vec, compare)                                                                               \
    do {                                                                                                     \
        if ((vec)->count > 1)                                                                                \
            qsort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare);                   \
    } while (0)
#define VEC_FREE(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

/* An array that owns its strings. */
typedef VEC(char *) strings;
void strings_add(strings *list, char *owned);
bool strings_contain(const strings *list, const char *text);
void strings_sort(strings *list);
char *strings_join(const strings *list, const char *separator);
void strings_free(strings *list);
#define AUTO_STRINGS __attribute__((cleanup(strings_free)))
