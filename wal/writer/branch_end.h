/* Stopping the server of a branch that `expire` has ended from another host. */
#pragma once

#include "archive/archive.h"

/*
 * Halts the server if its branch is past its time and no longer exists. It could never archive
 * again, so its WAL would fill the disk. Before that time this makes no request.
 */
MUST_USE err *branch_end_stop_server(archive *a, const char *data_directory, bool *has_ended);
