/*
 * Where the server takes connections.
 *
 * No repair here adds a place: the rules in pg_hba.conf may trust whoever reaches a socket or the loopback
 * address, so another directory or address could let in somebody whom the old server kept out.
 */
#include <errno.h>
#include <grp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "postgres/conf_values.h"
#include "recovery/host/inspection.h"

#define SOCKET_NAME ".s.PGSQL."
#define LONGEST_SOCKET_DIRECTORY (sizeof((struct sockaddr_un){0}).sun_path - sizeof("/" SOCKET_NAME "65535"))
/* Away from those that people give their clusters, and below those of outgoing connections. */
#define FIRST_PICKED_PORT 15432
#define PICKED_PORTS 4000
#define GROUP_ENTRY_SIZE (256 * KIB)

static void add_socket_directories(const inspection *in, strings *directories)
{
    const char *name = "unix_socket_directories";
    bool is_set = conf_settings_find(&in->settings, name) != NULL;
    if (is_set || (in->usual_socket_directories && !in->fit->sees_only_some))
        conf_split_list(is_set ? inspection_value(in, name) : in->usual_socket_directories, directories);
}

static const char *why_no_socket_in(const inspection *in, const char *directory)
{
    AUTO_FREE char *path = inspection_path(in, directory);
    AUTO_FREE char *inside = conf_path_inside(in->config->data_directory, path);
    if (strlen(directory) > LONGEST_SOCKET_DIRECTORY)
        return "is too long for a socket";
    return *directory == '@' || inside ? NULL : why_not_writable(path);
}

static void follow_data_directory(inspection *in, const host_setting *row, strings *directories)
{
    bool moved = false;
    VEC_EACH (directory, directories) {
        AUTO_FREE char *inside = inspection_in_old_directory(in, *directory);
        if (inside && !inspection_is_users(in, row->name)) {
            str_replace(directory, path_join(in->config->data_directory, inside));
            moved = true;
        }
    }
    AUTO_FREE char *list = conf_join_list(directories);
    if (moved)
        inspection_report(in, (host_problem){row->name, list, .suits_any_host = true},
                          "it names the old data directory");
}

/* The server stops at a directory in which it cannot make its lock file, even if it has others. */
void check_socket_directories(inspection *in, const host_setting *row, const char *value)
{
    (void)value;
    AUTO_STRINGS strings directories = {0};
    AUTO_STRINGS strings usable = {0};
    AUTO_STRINGS strings problems = {0};
    add_socket_directories(in, &directories);
    follow_data_directory(in, row, &directories);
    VEC_EACH (directory, &directories) {
        const char *why = why_no_socket_in(in, *directory);
        strings_add(why ? &problems : &usable,
                    why ? str_format("\"%s\" %s", *directory, why) : str_copy(*directory));
    }
    AUTO_FREE char *rest = usable.count > 0 ? conf_join_list(&usable) : NULL;
    AUTO_FREE char *described = strings_join(&problems, ", and ");
    if (problems.count > 0)
        inspection_report(in,
                          (host_problem){row->name, rest,
                                         .remedy = "make it a directory that this user can write to, or name "
                                                   "another with --set unix_socket_directories=DIR"},
                          "%s", described);
}

static const char *why_not_our_group(const char *name)
{
    char *rest = NULL;
    gid_t id = (gid_t)strtoul(name, &rest, 10);
    if (*rest) {
        AUTO_FREE char *room = mem_alloc(GROUP_ENTRY_SIZE);
        struct group entry, *found = NULL;
        if (getgrnam_r(name, &entry, room, GROUP_ENTRY_SIZE, &found) != 0 || !found)
            return "does not exist";
        id = found->gr_gid;
    }
    int count = MAX(getgroups(0, NULL), 0);
    AUTO_FREE gid_t *ours = mem_zeroed((size_t)count + 1, sizeof(gid_t));
    bool is_member = id == getegid() || geteuid() == 0;
    for (int i = getgroups(count, ours); i-- > 0;)
        is_member |= ours[i] == id;
    return is_member ? NULL : "does not have this user as a member";
}

/* Without the setting the socket gets the user's own group, which is the same only if no group is special. */
void check_socket_group(inspection *in, const host_setting *row, const char *value)
{
    const char *why = *value ? why_not_our_group(value) : NULL;
    const char *permissions = inspection_value(in, "unix_socket_permissions");
    unsigned long mode = *permissions ? strtoul(permissions, NULL, 0) : 0777;
    bool group_matters = (mode >> 3 & 7) != (mode & 7) || in->fit->sees_only_some;
    if (why)
        inspection_report(in,
                          (host_problem){row->name, group_matters ? NULL : "",
                                         .remedy = "add this user to such a group, or name another with "
                                                   "--set unix_socket_group=GROUP"},
                          "the group \"%s\" %s", value, why);
}

typedef enum { ADDRESS_FOREIGN, ADDRESS_FREE, ADDRESS_BUSY } address_state;

/* Binds as the server would, but never listens. */
static address_state try_binding(const struct addrinfo *address)
{
    const int on = 1;
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return ADDRESS_FOREIGN;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0)
        return ADDRESS_FREE;
    return errno == EADDRINUSE || errno == EACCES ? ADDRESS_BUSY : ADDRESS_FOREIGN;
}

static address_state state_of(const char *host, unsigned port)
{
    struct addrinfo *found = NULL, wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    address_state state = ADDRESS_FOREIGN;
    if (getaddrinfo(text_equal(host, "*") ? NULL : host, label_of("%u", port).text, &wanted, &found) != 0)
        return state;
    for (const struct addrinfo *address = found; address; address = address->ai_next) {
        address_state one = try_binding(address);
        state = MAX(state, one);
    }
    freeaddrinfo(found);
    return state;
}

/* The server starts if it gets one of them. The others stay, since such an address may move here later. */
void check_addresses(inspection *in, const host_setting *row, const char *value)
{
    AUTO_STRINGS strings hosts = {0};
    AUTO_STRINGS strings foreign = {0};
    conf_split_list(value, &hosts);
    VEC_EACH (host, &hosts)
        if (state_of(*host, 0) == ADDRESS_FOREIGN)
            strings_add(&foreign, str_copy(*host));
    AUTO_FREE char *list = strings_join(&foreign, ", ");
    if (foreign.count > 0)
        inspection_report(in,
                          (host_problem){row->name, .is_minor = foreign.count < hosts.count,
                                         .remedy = "name this host's with --set listen_addresses=ADDRESS"},
                          "this host does not have the address %s", list);
}

/* A leading "@" stands for the namespace that has no files. */
static socklen_t socket_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){AF_UNIX};
    snprintf(address->sun_path, sizeof address->sun_path, "%s", path);
    if (*path != '@')
        return sizeof *address;
    size_t length = strlen(address->sun_path);
    address->sun_path[0] = '\0';
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
}

/*
 * The server goes by the process id in the lock file, and so would take the socket of one that runs in
 * another container. Only connecting tells. A connection that sends nothing leaves no trace in the log.
 */
static bool socket_is_busy(const char *path)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(path, &address);
    AUTO_FREE char *lock = str_format("%s.lock", path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EAGAIN)
        return true;
    return *path != '@' && file_exists(lock) && access(lock, R_OK) != 0;
}

/* Where the port is taken, for the caller to free; NULL if it is free everywhere. */
static char *where_taken(const inspection *in, unsigned port)
{
    AUTO_STRINGS strings hosts = {0};
    AUTO_STRINGS strings directories = {0};
    if (!in->fit->sees_only_some || conf_settings_find(&in->settings, "listen_addresses"))
        conf_split_list(inspection_value(in, "listen_addresses"), &hosts);
    add_socket_directories(in, &directories);
    VEC_EACH (directory, &directories) {
        AUTO_FREE char *place = **directory == '@' ? str_copy(*directory) : inspection_path(in, *directory);
        AUTO_FREE char *path = str_format("%s/" SOCKET_NAME "%u", place, port);
        if (socket_is_busy(path))
            return str_format("in \"%s\"", *directory);
    }
    VEC_EACH (host, &hosts)
        if (state_of(*host, port) == ADDRESS_BUSY)
            return str_format("on the address %s", *host);
    return NULL;
}

/* Hours may pass before the server has the port. The name is ours until we exit, and leaves no file. */
static int claim_port(unsigned port)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(label_of("@wal-c-port-%u", port).text, &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length) != 0)
        file_close(&fd);
    return fd;
}

/* By chance and not in order, so that directories which are started later are unlikely to share one. */
static void pick_port(inspection *in)
{
    host_fit *fit = in->fit;
    unsigned start = (unsigned)(random64() % PICKED_PORTS);
    for (unsigned i = 0; i < PICKED_PORTS && !fit->picked_port; i++) {
        unsigned port = FIRST_PICKED_PORT + (start + i) % PICKED_PORTS;
        fit->port_claim = claim_port(port);
        AUTO_FREE char *taken = where_taken(in, port);
        if (fit->port_claim >= 0 && !taken)
            fit->picked_port = port;
        else
            file_close(&fit->port_claim);
    }
    if (fit->picked_port)
        inspection_set(in, "port", label_of("%u", fit->picked_port).text);
    else
        inspection_report(in, (host_problem){"port", .remedy = "name one with --listen-port"},
                          "none between %d and %d is free", FIRST_PICKED_PORT,
                          FIRST_PICKED_PORT + PICKED_PORTS - 1);
}

void check_port(inspection *in, const host_setting *row, const char *value)
{
    (void)value;
    bool picks = config_changes_pick_port(in->fit->request.changes);
    if (picks && in->fit->sees_only_some)
        return;
    if (picks)
        pick_port(in);
    in->fit->port = (unsigned)strtoul(inspection_value(in, row->name), NULL, 0);
    AUTO_FREE char *taken = in->fit->request.replaces_neighbour ? NULL : where_taken(in, in->fit->port);
    if (taken)
        inspection_report(in,
                          (host_problem){row->name, .remedy = "name another with --listen-port N or "
                                                              "--listen-port auto, or stop what has it"},
                          "%u is taken %s", in->fit->port, taken);
}

void check_standby_slots(inspection *in, const host_setting *row, const char *value)
{
    if (*value)
        inspection_report(
            in,
            (host_problem){row->name, .is_minor = true,
                           .remedy = "create them again, or add --unset synchronized_standby_slots"},
            "slots do not come back, and logical replication will wait for %s", value);
}
