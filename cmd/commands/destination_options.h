/* The rows of every command that fills a data directory. `at` is the offset of its destination_request. */
#pragma once

#include "backup/unpack/destination.h"

/* clang-format off */
#define DIRECTORY_ARGUMENT(at) \
    {"DIR", 0, OPTION_PATH, (at) + offsetof(destination_request, directory), .positional = true, \
     .required = true, .help = "an empty or new directory, or an unfinished restore to resume"}

#define DESTINATION_OPTIONS(at) \
    {"tablespace-mapping", 'T', OPTION_LIST, (at) + offsetof(destination_request, tablespace_mappings), \
     .value = "OLD=NEW", .help = "put the tablespace that was at OLD at NEW; may be repeated"}, \
    {"wal-dir", 0, OPTION_PATH, (at) + offsetof(destination_request, wal_directory), .value = "DIR", \
     .help = "make pg_wal a link to this directory"}, \
    {"delta", 0, OPTION_SWITCH, (at) + offsetof(destination_request, delta), \
     .help = "reuse a stopped directory of this cluster, downloading only what differs"}, \
    {"ignore-space", 0, OPTION_SWITCH, (at) + offsetof(destination_request, ignore_space), \
     .help = "go ahead even if the backup is larger than the free space"}
/* clang-format on */
