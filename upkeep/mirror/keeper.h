/*
 * The keeper catches the mirrors up without the operator. It acts when a writer on this host has noted a
 * difference, and every ten minutes while WAL is written, for those that other hosts have left.
 *
 * A hook starts it as a process of its own, which leaves when the archives are level or the server has
 * stopped. The daemon and the receiver run it on a thread. A lock lets one keeper at a time work on an
 * archive.
 */
#pragma once

#include "base/task.h"
#include "wal/worker/config.h"

/* It forks, so the process must have no other thread. A failure is only logged. */
void keeper_start(const worker_config *config, const char *data_directory);
/* Runs `work`, and a keeper beside it. */
MUST_USE err *keeper_during(const archive_config *config, task_function work, void *argument);
