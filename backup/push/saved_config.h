/* Configuration that a server keeps outside its data directory, as Debian's do. */
#pragma once

#include "backup/source/source.h"
#include "postgres/session.h"

/* Adds each file that lies or reaches outside, with its includes folded in, to the still empty `files`. */
MUST_USE err *saved_config_add(session *server, source *files);
/* The same, read over SQL. */
MUST_USE err *saved_config_add_remote(session *server, source *files);
