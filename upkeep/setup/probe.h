/* The questions that both `init` and `check` ask of the server and the store. */
#pragma once

#include "archive/archive.h"
#include "postgres/session.h"

/* How long a store is retried when the question is whether it works, so that a failure is reported soon. */
#define TRIAL_RETRY_SECONDS 5

/* Connects to the server in `data_directory`, or to the one that libpq finds if that is NULL. */
MUST_USE err *setup_connect(const char *data_directory, const connection_config *config, session **out);
MUST_USE err *setup_identify(session *server, cluster_identity *out);
/* ERR_INVALID if the archive is a branch, and the server is not that branch's. */
MUST_USE err *setup_check_branch(archive *a, session *server);
/* Whether the archive is a directory on the data directory's file system. */
bool setup_shares_disk(const archive *a, const char *data_directory);
/* Writes, reads, lists and removes a small object. Not being allowed to remove is only a warning. */
MUST_USE err *setup_probe_store(archive *a);
