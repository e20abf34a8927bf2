/* pg_hosts.conf, which since PostgreSQL 19 can give each of a server's names its own certificate. */
#pragma once

#include "base/mem.h"

/* Adds the certificate, key and list of authorities of each line. `text` has its includes folded in. */
void hosts_file_list_files(const char *text, strings *files);
