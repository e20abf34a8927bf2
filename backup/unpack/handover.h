/* Giving the files that root has fetched or cloned to the user whose server will run on them. */
#pragma once

#include "base/clock.h"
#include "base/err.h"

/*
 * Does nothing unless root runs it. Covers the data directory, its tablespaces and WAL directory, and the
 * parents that were made for them after `began`. If there is no such user, or the file system refuses, it
 * only warns, since scripts that were written for WAL-G or pg_basebackup change the owner themselves.
 */
void handover_to_server_user(const char *directory, instant began);
