/* Keeps an archive's health up to date in the background, for as long as someone asks for it. */
#pragma once

#include "upkeep/health/health.h"

typedef struct health_watch health_watch;

typedef struct {
    bool tried, succeeded; /* the latter is about the last try */
    archive_health health; /* of the last success; zeros before the first, and never any text */
} health_reading;

/* Works as a task of `group` until that is cancelled. The strings in the settings must outlive it. */
health_watch *health_watch_start(const archive_config *config, const health_request *request,
                                 task_group *group);
/* Never waits. Thread-safe. */
health_reading health_watch_read(health_watch *watch);
/* After the group has ended. */
void health_watch_free(health_watch *watch);
