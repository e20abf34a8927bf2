/* How far a long job has come: a bar on a terminal, an occasional log line elsewhere. */
#pragma once

#include "base/common.h"

typedef struct progress progress;

/* `activity` is borrowed. Amounts are bytes. */
progress *progress_start(const char *activity, uint64_t total);
/* Any thread may call these. */
void progress_add(progress *p, uint64_t bytes);
void progress_set(progress *p, uint64_t bytes);
/* Removes the bar. Accepts NULL. */
void progress_end(progress *p);
