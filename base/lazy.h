/*
 * Libraries that are loaded at their first use. libcurl and libpq bring some thirty others with them, which
 * would cost each hook 8 ms, though the resident worker does its requests.
 */
#pragma once

#include <stdatomic.h>

#include "base/common.h"

/* Looks it up unless `*found` has it. Aborts, with a message, if the library or the function is not there. */
void *lazy_symbol(void *_Atomic *found, const char *library, const char *name)
    __attribute__((returns_nonnull));

/* Stands for a declared function. Use it as `#define f LAZY("libf.so.1", f)`. */
#define LAZY(library, function)                                                                              \
    __extension__({                                                                                          \
        static void *_Atomic found_;                                                                         \
        (__typeof__(&(function)))lazy_symbol(&found_, library, #function);                                   \
    })
