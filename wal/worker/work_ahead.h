/* The worker's jobs: the segment that a hook asks for, and those it will ask for next. Thread-safe. */
#pragma once

#include "wal/worker/protocol.h"

#define WORKER_HOOKS_AT_ONCE 16

typedef struct work_ahead work_ahead;
typedef struct worker_job worker_job;

/* Jobs run as tasks of `group`, which must have ended before `work_ahead_free`. */
work_ahead *work_ahead_new(archive *a, const worker_config *config, task_group *group);
void work_ahead_free(work_ahead *work);

/* Finds or starts the job, and starts those that follow it. An earlier failure is never reused. */
worker_job *work_ahead_request(work_ahead *work, const worker_request *request);
/* BUSY if `seconds` pass first. A fetched segment's descriptor becomes the caller's. */
void work_ahead_wait(work_ahead *work, worker_job *job, double seconds, worker_reply *reply, int *segment_fd);
/* Each result serves one request. */
void work_ahead_release(work_ahead *work, worker_job *job);
/* Drops results that no hook has come for. */
void work_ahead_expire(work_ahead *work);
