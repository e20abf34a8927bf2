/*
 * The bytes that a job's large buffers may hold between them. Taking comes before allocating, and
 * waiting here is the back-pressure that keeps a fast disk from outrunning a slow store. Thread-safe.
 */
#pragma once

#include "base/err.h"

typedef struct budget budget;

budget *budget_new(size_t bytes);
/* Waits until `bytes` are free. Fails if cancelled, or if they exceed all that is not reserved. */
MUST_USE err *budget_take(budget *b, size_t bytes);
bool budget_try_take(budget *b, size_t bytes);
void budget_return(budget *b, size_t bytes);
/*
 * Taking and returning for memory that is held to the end of a job. A request that cannot fit beside the
 * reserved memory then fails, instead of waiting for ever.
 */
MUST_USE err *budget_reserve(budget *b, size_t bytes);
void budget_release(budget *b, size_t bytes);
size_t budget_unreserved(const budget *b);
size_t budget_total(const budget *b);
void budget_free(budget *b);
