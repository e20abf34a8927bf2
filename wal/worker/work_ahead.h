/* The worker's jobs: the segment that a hook asks for, and those it will ask for next. Thread-safe. */
#pragma once

#include "wal/worker/protocol.h"

#define WORKER_HOOKS_AT_ONCE 16

typedef struct ahead ahead;
typedef struct ahead_job ahead_job;

/* Jobs run as tasks of `group`, which must have ended before `ahead_free`. */
ahead *ahead_new(archive *a, const worker_config *config, task_group *group);
void ahead_free(ahead *work);

/* Finds or starts the job, and starts those that follow it. An earlier failure is never reused. */
ahead_job *ahead_request(ahead *work, const worker_request *request);
/* BUSY if `seconds` pass first. A fetched segment's descriptor becomes the caller's. */
void ahead_wait(ahead *work, ahead_job *job, double seconds, worker_reply *reply, int *segment_fd);
/* Each result serves one request. */
void ahead_release(ahead *work, ahead_job *job);
/* Drops results that no hook has come for. */
void ahead_expire(ahead *work);
