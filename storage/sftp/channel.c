#include "storage/sftp/channel.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/sftp/askpass.h"

#define POLL_MILLISECONDS 100
/* A packet's length, type and id. */
#define HEADER_SIZE 9

struct channel {
    pid_t ssh;
    int socket;
    int complaints; /* a file that takes ssh's standard error */
    double stall_timeout;
    bool is_broken;
    strings extensions;
    uint32_t next_id;
    size_t outstanding;
    int open_handles;
    buf request, reply; /* a reply is kept without its length */
    VEC(buf) early;     /* replies that came before they were awaited */
};

static err *explain_exit(const channel *c)
{
    char text[2048] = "";
    ssize_t length = pread(c->complaints, text, sizeof text - 1, 0);
    const char *said = length > 0 ? text_trim(text) : "it ended without a word";
    if (strstr(said, "HAS CHANGED"))
        return err_hint(err_new(ERR_DENIED, "the server's host key is not the one that is known for it"),
                        "somebody may be posing as the server; if its key was replaced, correct known_hosts");
    if (strstr(said, "Host key verification failed"))
        return err_hint(err_new(ERR_DENIED, "the server's host key is not known"),
                        "log in once with ssh as this user and compare the fingerprint, or name a file that "
                        "has the key with --ssh-known-hosts");
    if (strstr(said, "Permission denied") || strstr(said, "Too many authentication failures"))
        return err_hint(err_new(ERR_DENIED, "ssh: %s", said),
                        "check --ssh-username, and --ssh-private-key-path or SSH_PASSWORD");
    bool is_setup = strstr(said, "subsystem request failed") || strstr(said, "onfiguration option") ||
                    strstr(said, "user config file") || strstr(said, "Bad owner or permissions") ||
                    strstr(said, "No user exists");
    return err_new(is_setup ? ERR_INVALID : ERR_TRANSIENT, "ssh: %s", said);
}

static err *transfer(channel *c, short direction, char *data, size_t length)
{
    double progress_at = clock_elapsed();
    while (length > 0) {
        ssize_t moved = direction == POLLIN ? recv(c->socket, data, length, MSG_DONTWAIT)
                                            : send(c->socket, data, length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            length -= (size_t)moved;
            progress_at = clock_elapsed();
            continue;
        }
        if (moved == 0 || (errno != EAGAIN && errno != EINTR))
            return explain_exit(c);
        TRY(cancel_check());
        if (c->stall_timeout > 0 && clock_elapsed() - progress_at > c->stall_timeout)
            return err_new(ERR_TRANSIENT, "the server was silent for %s",
                           format_duration(c->stall_timeout).text);
        poll(&(struct pollfd){c->socket, direction}, 1, POLL_MILLISECONDS);
    }
    return NULL;
}

static err *break_on(channel *c, err *e)
{
    c->is_broken |= e != NULL;
    return e;
}

err *channel_malformed(channel *c)
{
    return break_on(c,
                    err_hint(err_new(ERR_SYSTEM, "the server's reply is not one of SFTP"),
                             "see that logging in prints nothing, as a line in a shell's start-up file may"));
}

static err *receive_packet(channel *c, buf *out)
{
    uint32_t length = 0;
    TRY(break_on(c, transfer(c, POLLIN, (char *)&length, sizeof length)));
    length = be32toh(length);
    if (length < HEADER_SIZE - sizeof length || length > SFTP_LARGEST_PACKET)
        return channel_malformed(c);
    buf_truncate(out, 0);
    return break_on(c, transfer(c, POLLIN, buf_extend(out, length), length));
}

/* It stands at the id. */
static packet_cursor after_type(const buf *packet)
{
    return (packet_cursor){(const uint8_t *)packet->data + 1, packet->length - 1};
}

static uint32_t id_of(const buf *packet)
{
    packet_cursor in = after_type(packet);
    return packet_u32(&in);
}

buf *channel_request(channel *c, sftp_type type)
{
    buf_truncate(&c->request, 0);
    packet_put_u32(&c->request, 0);
    buf_putc(&c->request, (char)type);
    packet_put_u32(&c->request, type == SFTP_INIT ? SFTP_VERSION_NUMBER : c->next_id);
    c->open_handles -= type == SFTP_CLOSE;
    return &c->request;
}

err *channel_send(channel *c, uint32_t *id)
{
    if (c->is_broken)
        return err_new(ERR_TRANSIENT, "the connection is lost");
    uint32_t length = htobe32((uint32_t)(c->request.length - sizeof length));
    memcpy(c->request.data, &length, sizeof length);
    if (id)
        *id = c->next_id;
    c->next_id++;
    c->outstanding++;
    return break_on(c, transfer(c, POLLOUT, c->request.data, c->request.length));
}

static err *take_reply(channel *c, uint32_t id)
{
    VEC_EACH (early, &c->early) {
        if (id_of(early) != id)
            continue;
        buf_free(&c->reply);
        c->reply = *early;
        *early = c->early.items[--c->early.count];
        return NULL;
    }
    while (c->early.count < c->outstanding && !c->is_broken) {
        TRY(receive_packet(c, &c->reply));
        if (id_of(&c->reply) == id)
            return NULL;
        VEC_PUSH(&c->early, c->reply);
        c->reply = (buf){0};
    }
    return c->is_broken ? err_new(ERR_TRANSIENT, "the connection is lost") : channel_malformed(c);
}

err *channel_await(channel *c, uint32_t id, sftp_type expected, packet_cursor *out)
{
    TRY(take_reply(c, id));
    c->outstanding--;
    sftp_type type = (uint8_t)*buf_text(&c->reply);
    packet_cursor in = after_type(&c->reply);
    packet_u32(&in);
    if (type == SFTP_STATUS)
        TRY(packet_status(&in));
    if (type != expected)
        return channel_malformed(c);
    c->open_handles += type == SFTP_HANDLE;
    if (out)
        *out = in;
    return NULL;
}

err *channel_call(channel *c, sftp_type expected, packet_cursor *out)
{
    uint32_t id = 0;
    TRY(channel_send(c, &id));
    return channel_await(c, id, expected, out);
}

err *channel_drain(channel *c)
{
    for (; c->early.count > 0; c->outstanding--)
        buf_free(&c->early.items[--c->early.count]);
    for (; c->outstanding > 0 && !c->is_broken; c->outstanding--)
        TRY(receive_packet(c, &c->reply));
    return NULL;
}

static void make_environment(const char *password, strings *out)
{
    for (char **variable = environ; *variable; variable++)
        if (!password || !text_starts_with(*variable, "SSH_ASKPASS"))
            strings_add(out, str_copy(*variable));
    if (password) {
        AUTO_FREE char *self = process_own_path();
        strings_add(out, str_format("SSH_ASKPASS=%s", self));
        strings_add(out, str_copy("SSH_ASKPASS_REQUIRE=force"));
        strings_add(out, str_format(ASKPASS_VARIABLE "=%s", password));
    }
    VEC_PUSH(out, NULL);
}

/* ssh gets a session of its own, so that Ctrl-C leaves it for our clean-up, and it has no terminal to ask at.
 */
static err *spawn(channel *c, const strings *ssh_arguments, const char *password, int its_end)
{
    AUTO_STRINGS strings environment = {0};
    strings arguments = {0};
    make_environment(password, &environment);
    VEC_EACH (argument, ssh_arguments)
        VEC_PUSH(&arguments, *argument);
    VEC_PUSH(&arguments, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, its_end, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, its_end, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, c->complaints, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int code = posix_spawnp(&c->ssh, "ssh", &actions, &attributes, arguments.items, environment.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    VEC_FREE(&arguments);
    if (code == 0)
        return NULL;
    c->ssh = 0;
    errno = code;
    return err_hint(err_as(ERR_SYSTEM, err_errno("run ssh")), "install OpenSSH's client, and put it on PATH");
}

static err *greet(channel *c)
{
    channel_request(c, SFTP_INIT);
    TRY(channel_send(c, NULL));
    TRY(receive_packet(c, &c->reply));
    c->outstanding = 0;
    packet_cursor in = after_type(&c->reply);
    if (c->reply.data[0] != SFTP_VERSION || packet_u32(&in) != SFTP_VERSION_NUMBER)
        return channel_malformed(c);
    while (in.left > 0 && !in.failed) {
        strings_add(&c->extensions, packet_text(&in));
        packet_bytes(&in);
    }
    return in.failed ? channel_malformed(c) : NULL;
}

static err *connect_to_server(channel *c, const strings *ssh_arguments, const char *password)
{
    int ends[2];
    c->complaints = memfd_create("ssh", MFD_CLOEXEC);
    if (c->complaints < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return err_as(ERR_SYSTEM, err_errno("prepare to run ssh"));
    c->socket = ends[0];
    err *e = spawn(c, ssh_arguments, password, ends[1]);
    close(ends[1]);
    return e ? e : greet(c);
}

err *channel_open(const strings *ssh_arguments, const store_config *config, channel **out)
{
    channel *c = NEW(channel);
    *c = (channel){.socket = -1, .complaints = -1, .stall_timeout = config->stall_timeout};
    err *e = connect_to_server(c, ssh_arguments, config->ssh.password);
    if (e)
        channel_close(c);
    else
        *out = c;
    return e;
}

void channel_close(channel *c)
{
    if (!c)
        return;
    file_close(&c->socket);
    file_close(&c->complaints);
    if (c->ssh) {
        kill(-c->ssh, SIGKILL);
        while (waitpid(c->ssh, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    VEC_EACH (early, &c->early)
        buf_free(early);
    VEC_FREE(&c->early);
    strings_free(&c->extensions);
    buf_free(&c->request);
    buf_free(&c->reply);
    free(c);
}

/* An idle connection has nothing to read, unless it has ended. */
bool channel_is_clean(const channel *c)
{
    return !c->is_broken && c->outstanding == 0 && c->open_handles == 0 &&
           poll(&(struct pollfd){c->socket, POLLIN}, 1, 0) == 0;
}

bool channel_has_extension(const channel *c, const char *name)
{
    return strings_contain(&c->extensions, name);
}
