#include "fillmap/requests.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wake(_Atomic uint32_t *word, int count)
{
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE, count, NULL, NULL, 0);
}

static void await(_Atomic uint32_t *word, uint32_t seen, unsigned millis)
{
    struct timespec limit = {millis / 1000, millis % 1000 * 1000000L};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &limit, NULL, 0);
}

/* Both sides start at the cursor, so requests are taken about in the order in which they came. */
void fill_queue_post(fill_queue *queue, fill_request request)
{
    uint64_t value = (uint64_t)(request.file + 1) << 32 | request.page;
    for (size_t i = 0, first = queue->cursor; i < FILL_QUEUE_SLOTS; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&queue->slots[(first + i) % FILL_QUEUE_SLOTS], &found, value) ||
            found == value)
            break;
    }
    wake(&queue->posted, 1);
}

bool fill_queue_take(fill_queue *queue, unsigned millis, fill_request *out)
{
    uint32_t seen = queue->posted;
    for (size_t i = 0, first = queue->cursor; i < FILL_QUEUE_SLOTS; i++) {
        size_t slot = (first + i) % FILL_QUEUE_SLOTS;
        uint64_t value = queue->slots[slot] ? atomic_exchange(&queue->slots[slot], 0) : 0;
        if (value) {
            queue->cursor = (uint32_t)slot + 1;
            *out = (fill_request){(value >> 32) - 1, (uint32_t)value};
            return true;
        }
    }
    await(&queue->posted, seen, millis);
    return false;
}

void fill_queue_wake_all(fill_queue *queue)
{
    wake(&queue->posted, INT_MAX);
}

void fill_announce(fill_map *map, size_t file)
{
    wake(&map->records[file].arrivals, INT_MAX);
}

void fill_await_announcement(fill_map *map, size_t file, uint32_t seen, unsigned millis)
{
    await(&map->records[file].arrivals, seen, millis);
}

void fill_refuse(fill_map *map, fill_request request)
{
    _Atomic uint64_t *refusal = &map->records[request.file].refusal;
    *refusal = ((*refusal >> 32) + 1) << 32 | request.page;
    fill_announce(map, request.file);
}

bool fill_was_refused(const fill_map *map, fill_request request, uint64_t seen)
{
    uint64_t refusal = map->records[request.file].refusal;
    return refusal != seen && (uint32_t)refusal == request.page;
}
