#include "wal/hooks/served_again.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"

/* False unless a running server that is no standby asks. A pid is far below 10^9, and so fits the fraction.
 */
static bool time_of_run(const char *destination, struct timespec *out)
{
    if (!text_starts_with(path_base(destination), "RECOVERY") || wal_file_is_of_standby(destination))
        return false;
    AUTO_FREE char *data_directory = wal_file_data_directory(destination);
    postmaster server = postmaster_of(data_directory);
    *out = (struct timespec){.tv_sec = (time_t)server.started_at, .tv_nsec = server.pid};
    return server.pid > 0 && server.started_at > 0;
}

void served_again_allow(const char *destination)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {0}};
    if (time_of_run(destination, &times[1]))
        utimensat(AT_FDCWD, destination, times, 0);
}

/* A link replaces nothing, so a request that nobody waits for any more can do no harm. */
bool served_again(const char *name, const char *destination)
{
    wal_name parsed;
    struct timespec run;
    struct stat kept;
    if (!wal_name_parse(name, &parsed) || !time_of_run(destination, &run))
        return false;
    AUTO_FREE char *path = wal_file_beside(destination, name);
    return lstat(path, &kept) == 0 && kept.st_mtim.tv_sec == run.tv_sec &&
           kept.st_mtim.tv_nsec == run.tv_nsec && link(path, destination) == 0;
}
