/* How far each mirror and the first archive are from having the same WAL and backups. */
#pragma once

#include "archive/mirror_list.h"
#include "base/clock.h"

typedef struct {
    uint64_t files, bytes; /* of WAL */
    uint64_t backups;
    double seconds; /* the age of the oldest of these */
} mirror_lag;

typedef struct {
    char name[LONGEST_MIRROR_NAME + 1];
    bool is_reached;
    mirror_lag behind; /* what it lacks; if it is not reached, the most that this can be */
    mirror_lag ahead;  /* what only it has */
} mirror_health;

typedef struct {
    mirror_health items[MOST_MIRRORS];
    size_t count;
} mirror_healths;
