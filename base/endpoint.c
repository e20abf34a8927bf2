#include "base/endpoint.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/accept.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#define TICK_MILLISECONDS 100
#define CLIENTS_AT_ONCE 32
#define PATIENCE_SECONDS 5
#define LONGEST_REQUEST (16 * KIB)

struct endpoint {
    VEC(struct pollfd) listeners;
    task_group *group;
    page_writer write;
    void *context;
    pool *threads;
    atomic_int clients;
};

typedef struct {
    endpoint *server;
    int fd;
    double deadline;
} client;

/* `*host` is NULL for every interface. */
static err *split_address(const char *address, char **host, label *port)
{
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : 0;
    size_t brackets = length >= 2 && address[0] == '[' && address[length - 1] == ']';
    uint64_t number = 0;
    bool has_port = err_succeeded(parse_number(colon ? colon + 1 : address, &number));
    if (!has_port || number < 1 || number > UINT16_MAX || (!brackets && memchr(address, ':', length)))
        return err_new(ERR_INVALID, "\"%s\" is not HOST:PORT, such as 127.0.0.1:9351 or [::1]:9351", address);
    *port = label_of("%u", (unsigned)number);
    if (length > 0)
        *host = str_copy_n(address + brackets, length - 2 * brackets);
    else if (!colon)
        *host = str_copy("localhost");
    return NULL;
}

static bool listen_at(const struct addrinfo *at, int fd)
{
    int on = 1;
    return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
           (at->ai_family != AF_INET6 || setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
           bind(fd, at->ai_addr, at->ai_addrlen) == 0 && listen(fd, CLIENTS_AT_ONCE) == 0;
}

/* A hosts file may give one address twice. */
static bool repeats(const struct addrinfo *first, const struct addrinfo *at)
{
    while (first->ai_addrlen != at->ai_addrlen || memcmp(first->ai_addr, at->ai_addr, at->ai_addrlen) != 0)
        first = first->ai_next;
    return first != at;
}

static err *listen_at_each(endpoint *server, const struct addrinfo *first, const char *address)
{
    int cause = 0;
    for (const struct addrinfo *at = first; at && cause != EADDRINUSE; at = at->ai_next) {
        if (repeats(first, at))
            continue;
        int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0 && listen_at(at, fd)) {
            VEC_PUSH(&server->listeners, (struct pollfd){fd, POLLIN});
            continue;
        }
        cause = errno;
        file_close(&fd);
    }
    /* A name may have addresses of a family that this host lacks. */
    errno = cause;
    return server->listeners.count == 0 || cause == EADDRINUSE ? err_errno("listen on %s", address) : NULL;
}

err *endpoint_listen(const char *address, endpoint **out)
{
    AUTO_FREE char *host = NULL;
    label port;
    struct addrinfo wanted = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found;
    TRY(split_address(address, &host, &port));
    int code = getaddrinfo(host, port.text, &wanted, &found);
    if (code != 0)
        return err_new(ERR_INVALID, "look up the host of \"%s\": %s", address, gai_strerror(code));
    endpoint *server = NEW(endpoint);
    server->threads = pool_new(1 + CLIENTS_AT_ONCE, 0);
    err *e = listen_at_each(server, found, address);
    freeaddrinfo(found);
    if (e)
        endpoint_free(server);
    else
        *out = server;
    return e;
}

static bool await_client(const client *c, short event)
{
    while (!cancel_requested() && clock_elapsed() < c->deadline)
        if (poll(&(struct pollfd){c->fd, event}, 1, TICK_MILLISECONDS) > 0)
            return true;
    return false;
}

static bool read_head(const client *c, buf *head)
{
    while (!strstr(buf_text(head), "\r\n\r\n") && !strstr(buf_text(head), "\n\n")) {
        char buffer[KIB];
        ssize_t got = head->length < LONGEST_REQUEST && await_client(c, POLLIN)
                          ? recv(c->fd, buffer, sizeof buffer, 0)
                          : 0;
        if (got <= 0)
            return false;
        buf_append(head, buffer, (size_t)got);
    }
    return true;
}

static void compose_reply(const endpoint *server, char *head, buf *reply)
{
    const char *method = strsep(&head, " "), *path = strsep(&head, " ?\r\n"), *status = "200 OK";
    AUTO_BUF buf body = {0};
    if (!text_equal(method, "GET") && !text_equal(method, "HEAD"))
        status = "405 Method Not Allowed";
    else if (!text_equal(path, "/metrics"))
        status = "404 Not Found";
    if (*status == '2')
        server->write(server->context, &body);
    else
        buf_puts(&body, "Try GET /metrics\n");
    buf_printf(reply,
               "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\n"
               "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
               status, body.length, text_equal(method, "HEAD") ? "" : buf_text(&body));
}

static err *answer(void *task)
{
    AUTO_FREE client *c = task;
    AUTO_BUF buf head = {0};
    AUTO_BUF buf reply = {0};
    if (read_head(c, &head))
        compose_reply(c->server, head.data, &reply);
    for (size_t sent = 0; sent < reply.length && await_client(c, POLLOUT);) {
        ssize_t count = send(c->fd, reply.data + sent, reply.length - sent, MSG_NOSIGNAL);
        if (count <= 0)
            break;
        sent += (size_t)count;
    }
    close(c->fd);
    c->server->clients--;
    return NULL;
}

static err *accept_clients(void *task)
{
    endpoint *server = task;
    for (;;) {
        TRY(cancel_check());
        bool has_room = server->clients < CLIENTS_AT_ONCE;
        if (poll(server->listeners.items, has_room ? server->listeners.count : 0, TICK_MILLISECONDS) <= 0)
            continue;
        VEC_EACH (listener, &server->listeners) {
            int fd = accept_connection(listener->fd);
            if (fd < 0)
                continue;
            client *c = NEW(client);
            *c = (client){server, fd, clock_elapsed() + PATIENCE_SECONDS};
            server->clients++;
            pool_submit(server->threads, server->group, answer, c);
        }
    }
}

void endpoint_serve(endpoint *server, task_group *group, page_writer write, void *context)
{
    server->group = group;
    server->write = write;
    server->context = context;
    pool_submit(server->threads, group, accept_clients, server);
}

void endpoint_free(endpoint *server)
{
    pool_free(server->threads);
    VEC_EACH (listener, &server->listeners)
        close(listener->fd);
    VEC_FREE(&server->listeners);
    free(server);
}
