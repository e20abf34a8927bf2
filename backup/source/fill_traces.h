/* Recognising what an instant restore keeps in a data directory, which no backup or clone may take. */
#pragma once

#include "postgres/session.h"

/* Whether the path is its state's folder, a guard or a side file. */
bool path_is_fill_trace(const char *path);
/* Whether it has the state or a guard. A program that failed to remove the directory may have left either. */
bool directory_has_fill_traces(const char *data_directory);

/* The refusal to read a server whose files lack pages. `data_directory` is NULL if it is not known. */
MUST_USE err *fill_refusal(const char *data_directory);
/*
 * These two refuse a running server unless its directory is whole. The state is the last trace to go, and
 * never comes back under a running server, so one look before the files are listed is enough.
 */
MUST_USE err *fill_refuse_local(const char *data_directory);
MUST_USE err *fill_refuse_remote(session *server, const char *data_directory);
