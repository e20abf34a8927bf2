/* Ending a server at once, without its programs and without a checkpoint. */
#pragma once

#include "base/err.h"

/*
 * An immediate shutdown, waited for. It succeeds if the directory is then proved stopped, even if it was
 * before.
 */
MUST_USE err *server_halt(const char *data_directory);
