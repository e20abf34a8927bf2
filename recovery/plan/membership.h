/* Whether a live server belongs to the cluster whose history an archive holds. */
#pragma once

#include "archive/archive.h"
#include "postgres/replication.h"

/* Fails for another cluster, a copy, another branch, and a timeline that the archive does not know. */
MUST_USE err *membership_check(archive *a, replication *walsender, const server_identity *server);
/* Checks only the role: ERR_INVALID if the server calls itself a copy or another branch. */
MUST_USE err *membership_check_role(archive *a, replication *walsender);
