/* Fetching the pages that the server asks for, on threads and connections that nothing else uses. */
#pragma once

#include "recovery/instant/supply.h"

typedef struct demand demand;

/* Serves the map's queues as tasks of `group`, until that fails. Its buffers stay within about `memory`. */
demand *demand_start(supplier *s, task_group *group, size_t memory);
/* Fetches the missing pages of a range on the calling thread. */
MUST_USE err *demand_fetch(demand *d, size_t file, uint64_t first, uint64_t end);
/* Call it once the group has failed, so that it ends at once. */
void demand_wake(demand *d);
/* After the group has ended. */
void demand_free(demand *d);
