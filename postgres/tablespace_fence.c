#include "postgres/tablespace_fence.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "base/volumes.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/primary.h"
#include "postgres/server_processes.h"
#include "postgres/versions.h"

bool fence_paths_may_be_shared(const char *data_directory, uint64_t system_id, bool is_disposable)
{
    AUTO_STRINGS strings servers = {0};
    server_processes_list_directories(&servers);
    VEC_EACH (server, &servers) {
        control cluster = {0};
        err_free(control_read(*server, &cluster, NULL));
        if (cluster.system_id == system_id && !path_is_same(*server, data_directory) &&
            (is_disposable || !dir_has(*server, DISPOSABLE_FILE)))
            return true;
    }
    return volumes_include_shared();
}

static bool reaches(const struct sockaddr *address, const struct sockaddr *own)
{
    if (!own || address->sa_family != own->sa_family)
        return false;
    if (address->sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)address)->sin6_addr,
                                  &((const struct sockaddr_in6 *)own)->sin6_addr);
    in_addr_t number = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    return number == ((const struct sockaddr_in *)own)->sin_addr.s_addr ||
           ntohl(number) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool is_this_host(const char *host)
{
    struct addrinfo *addresses = NULL;
    struct ifaddrs *interfaces = NULL;
    bool is_ours = !*host || *host == '/' || *host == '@';
    if (is_ours || getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses) != 0)
        return is_ours;
    if (getifaddrs(&interfaces) == 0) {
        for (const struct addrinfo *address = addresses; address; address = address->ai_next)
            for (const struct ifaddrs *own = interfaces; own; own = own->ifa_next)
                is_ours |= reaches(address->ai_addr, own->ifa_addr);
        freeifaddrs(interfaces);
    }
    freeaddrinfo(addresses);
    return is_ours;
}

bool fence_primary_is_here(const char *primary)
{
    AUTO_BUF buf conninfo = {0};
    AUTO_BUF buf password = {0};
    err_free(primary_conninfo_prepare(primary, "", &conninfo, &password));
    AUTO_FREE char *service = session_string_value(buf_text(&conninfo), "service");
    AUTO_FREE char *hosts = session_string_value(buf_text(&conninfo), "hostaddr");
    if (!hosts)
        hosts = session_string_value(buf_text(&conninfo), "host");
    if (!hosts)
        return !service;
    /*
     * Of several, one is usually the standby's own host. A neighbour that runs there is found by its process.
     */
    for (char *rest = hosts, *host; (host = strsep(&rest, ","));)
        if (!is_this_host(host))
            return false;
    return true;
}

err *fence_check_version(int server_version)
{
    int major = major_of(server_version), minor = minor_of(server_version);
    int since = pg_version_of_major(major)->fence_since;
    if (!major_is_known(major) || minor >= since)
        return NULL;
    return err_hint(err_new(ERR_INVALID,
                            "a standby of PostgreSQL %d.%d that streams beside its primary would erase the "
                            "primary's files when it replays CREATE TABLESPACE",
                            major, minor),
                    "update to %d.%d or later and take a new backup, or restore a standby without --primary",
                    major, since);
}

/* pg_rewind removes the file and leaves the mode, and a hook that is killed can leave the opposite. */
bool fence_stands(const char *data_directory)
{
    AUTO_FREE char *links = path_join(data_directory, "pg_tblspc");
    struct stat status;
    return dir_has(data_directory, FENCE_FILE) || (stat(links, &status) == 0 && !(status.st_mode & S_IWUSR));
}

static err *set_writable(const char *data_directory, bool writable)
{
    AUTO_FREE char *links = path_join(data_directory, "pg_tblspc");
    struct stat status;
    if (stat(links, &status) != 0)
        return err_errno("examine \"%s\"", links);
    mode_t mode = writable ? status.st_mode | S_IWUSR : status.st_mode & ~(mode_t)0222;
    if (mode == status.st_mode)
        return NULL;
    return chmod(links, mode & 07777) != 0 ? err_errno("set the mode of \"%s\"", links) : dir_sync(links);
}

err *fence_raise(const char *data_directory)
{
    static const char text[] =
        "This standby streams on the same host as another server of its cluster. wal-c keeps pg_tblspc\n"
        "read-only, so that replaying CREATE TABLESPACE cannot link it to that server's files.\n\n"
        "If the standby has stopped with \"could not create symbolic link\", start it again. Its\n"
        "restore_command then gives the tablespace a place of its own. Do not change the mode.\n\n"
        "Promotion ends this. If CREATE TABLESPACE is refused afterwards, run `wal-c recovery-end` here.\n";
    AUTO_FREE char *path = path_join(data_directory, FENCE_FILE);
    if (!file_exists(path))
        TRY(file_replace(path, text, sizeof text - 1));
    return set_writable(data_directory, false);
}

/* An unmounted volume lacks the folder too, but also the owner file beside it. */
bool fence_kept_dropped_link(const char *data_directory, const char *link)
{
    label name = ownership_version_folder(data_directory);
    AUTO_FREE char *folder = path_join(link, name.text);
    AUTO_FREE char *owner_file = str_format("%s" OWNER_FILE_SUFFIX, folder);
    return fence_stands(data_directory) && *name.text && !file_exists(folder) &&
           (file_exists(owner_file) || path_is_within(link, data_directory));
}

err *fence_open(const char *data_directory)
{
    return set_writable(data_directory, true);
}

/*
 * Dropped tablespaces' links stay until the fence is lifted. A restart may replay older records of such a
 * tablespace, and behind the fence could not make its folder.
 */
static err *open_and_remove_dropped(const char *data_directory)
{
    AUTO_FREE char *links = path_join(data_directory, "pg_tblspc");
    AUTO_STRINGS strings oids = {0};
    TRY(fence_open(data_directory));
    TRY(dir_list(links, &oids));
    VEC_EACH (oid, &oids) {
        AUTO_FREE char *link = path_join(links, *oid);
        if (fence_kept_dropped_link(data_directory, link) && unlink(link) != 0)
            rmdir(link);
    }
    return NULL;
}

err *fence_lift(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, FENCE_FILE);
    if (!fence_stands(data_directory))
        return NULL;
    TRY(err_ignore(ERR_NOT_FOUND, open_and_remove_dropped(data_directory)));
    TRY(path_remove_all(path));
    return dir_sync(data_directory);
}
