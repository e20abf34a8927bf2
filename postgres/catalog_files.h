/* What a data directory's shared catalogs say, read from their files for want of a connection. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/*
 * Adds the names of the superusers that can log in, with the one that initdb made first. These are names to
 * try: one may have been dropped since, and a change that no checkpoint has written yet is missed. Adds
 * nothing if the files cannot be read.
 */
void catalog_files_superusers(const char *data_directory, strings *names);
/* The same from the pages of pg_authid, which may hold anything. */
void catalog_files_parse_superusers(const buf *pages, strings *names);
