/* Checking the source's configuration against this host before anything is copied. */
#pragma once

#include "backup/source/source.h"
#include "postgres/replication.h"
#include "recovery/configure/recovery_config.h"

/* `saved` holds the configuration that the server keeps outside its data directory. */
MUST_USE err *preview_over_sql(const recovery_setup *setup, session *server, const source *saved);
/* For a role that may read no files. It sees the few settings that any role may. */
MUST_USE err *preview_over_replication(const recovery_setup *setup, replication *walsender);
