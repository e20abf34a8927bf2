/* Ending a server at once, without its programs and without a checkpoint. */
#pragma once

#include "base/err.h"

/* An immediate shutdown, waited for. Succeeds only if the directory is then proved stopped, as it may have
 * been already. */
MUST_USE err *server_halt(const char *data_directory);
