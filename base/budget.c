#include "base/budget.h"

#include "base/mem.h"
#include "base/task.h"
#include "base/units.h"

struct budget {
    size_t total;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t available; /* under `lock` */
    atomic_size_t reserved;
};

budget *budget_new(size_t bytes)
{
    budget *b = NEW(budget);
    *b = (budget){bytes, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, bytes};
    return b;
}

static bool take(budget *b, size_t bytes, bool wait)
{
    pthread_mutex_lock(&b->lock);
    while (wait && b->available < bytes && !cancel_requested())
        wait_briefly(&b->returned, &b->lock, 0.05);
    bool enough = b->available >= bytes;
    if (enough)
        b->available -= bytes;
    pthread_mutex_unlock(&b->lock);
    return enough;
}

err *budget_take(budget *b, size_t bytes)
{
    if (bytes > budget_unreserved(b))
        return err_hint(err_new(ERR_INVALID, "the memory budget of %s has no room for a buffer of %s",
                                format_size(b->total).text, format_size(bytes).text),
                        "raise --memory");
    return take(b, bytes, true) ? NULL : cancel_check();
}

bool budget_try_take(budget *b, size_t bytes)
{
    return take(b, bytes, false);
}

void budget_return(budget *b, size_t bytes)
{
    pthread_mutex_lock(&b->lock);
    b->available += bytes;
    pthread_cond_broadcast(&b->returned);
    pthread_mutex_unlock(&b->lock);
}

err *budget_reserve(budget *b, size_t bytes)
{
    TRY(budget_take(b, bytes));
    b->reserved += bytes;
    return NULL;
}

void budget_release(budget *b, size_t bytes)
{
    b->reserved -= bytes;
    budget_return(b, bytes);
}

size_t budget_unreserved(const budget *b)
{
    return b->total - b->reserved;
}

size_t budget_total(const budget *b)
{
    return b->total;
}

void budget_free(budget *b)
{
    free(b);
}
