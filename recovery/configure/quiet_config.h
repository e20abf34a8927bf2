/*
 * Keeps a copy or a branch from disturbing production, which often runs next to it.
 *
 * It has production's configuration and data, so production's schedulers would run its jobs a second time,
 * against the same outside systems. It would also write into production's log, and take as much memory again.
 * These are only defaults: what --set gives is applied afterwards.
 */
#pragma once

#include "recovery/host/fit.h"

/*
 * `keeps_worker_slots` is for a server that cannot do without them, as one that takes queries during its
 * recovery cannot. Each change is added to the configuration's notes.
 */
void quiet_config_apply(server_config *config, host_fit *fit, bool keeps_worker_slots);
/* Whether this line of a server's postgresql.auto.conf can be one that was written to keep it quiet. */
bool quiet_config_may_have_written(const char *name, const char *value, bool has_worker_slots);
