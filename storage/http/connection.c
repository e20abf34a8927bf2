/*
 * Keeps the idle connections, and keeps requests away from addresses that do not answer.
 *
 * A store's name often has several addresses. libcurl remembers their order for a minute, and always starts
 * with the first. So the client notes each address at which connecting failed or a request stalled. New
 * connections pass over those, and idle connections to them are closed, since each would stall in its turn.
 */
#include "storage/http/connection.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/task.h"
#include "base/text.h"

/* The first with curl_multi_poll. */
#define LEAST_LIBCURL 0x074200
#define LEAST_LIBCURL_NAME "7.66.0"
_Static_assert(LIBCURL_VERSION_NUM >= LEAST_LIBCURL, "wal-c needs libcurl " LEAST_LIBCURL_NAME " or later");

#define AVOIDED_SECONDS 300
/* The kernel then gives an address some seven seconds, after which libcurl tries the next. */
#define SYN_RETRIES 2

typedef struct {
    struct sockaddr_in6 address;
    double until; /* by `clock_elapsed` */
} avoided_peer;

struct http_client {
    http_config config;
    char *ca_file; /* what `config` points to */
    atomic_bool needs_bundle;
    pthread_mutex_t lock; /* guards all below */
    connection *idle;     /* the most recently used first, since its connection is the warmest */
    pid_t owner;
    avoided_peer avoided[16];
};

static CURLcode library_status;
static const char *outdated_version;
/*
 * Parsing the system's bundle costs each connection tens of milliseconds and a megabyte. From this
 * directory, if there is one, OpenSSL reads only the authority that it needs.
 */
static const char *certificate_directory;

static void start_library(void)
{
    library_status = curl_global_init(CURL_GLOBAL_DEFAULT);
    const curl_version_info_data *about = curl_version_info(CURLVERSION_NOW);
    if (about->version_num < LEAST_LIBCURL)
        outdated_version = about->version;
#if LIBCURL_VERSION_NUM >= 0x074600
    if (about->age >= CURLVERSION_SEVENTH && about->ssl_version &&
        text_starts_with(about->ssl_version, "OpenSSL"))
        certificate_directory = about->capath;
#endif
}

http_client *http_client_new(http_config config)
{
    http_client *client = NEW(http_client);
    *client = (http_client){
        .config = config, .ca_file = str_copy(config.ca_file), .lock = PTHREAD_MUTEX_INITIALIZER};
    client->config.ca_file = client->ca_file;
    return client;
}

void connection_discard(connection *c)
{
    curl_easy_cleanup(c->easy);
    curl_multi_cleanup(c->multi);
    curl_slist_free_all(c->node);
    free(c);
}

static connection *take_idle(http_client *client)
{
    pid_t self = getpid();
    pthread_mutex_lock(&client->lock);
    /* After a fork they are the parent's, and even closing them would end its TLS sessions. */
    connection *c = client->owner == self ? client->idle : NULL;
    client->idle = c ? c->next_idle : NULL;
    client->owner = self;
    pthread_mutex_unlock(&client->lock);
    return c;
}

void http_client_free(http_client *client)
{
    if (!client)
        return;
    for (connection *c; (c = take_idle(client));)
        connection_discard(c);
    pthread_mutex_destroy(&client->lock);
    free(client->ca_file);
    free(client);
}

static bool is_avoided(http_client *client, const struct sockaddr_in6 *address)
{
    bool found = false;
    double now = clock_elapsed();
    pthread_mutex_lock(&client->lock);
    for (size_t i = 0; i < COUNT_OF(client->avoided); i++)
        found |= client->avoided[i].until > now &&
                 memcmp(&client->avoided[i].address, address, sizeof *address) == 0;
    pthread_mutex_unlock(&client->lock);
    return found;
}

/* 0 `seconds` ends that. */
static void avoid(http_client *client, const struct sockaddr_in6 *address, double seconds)
{
    pthread_mutex_lock(&client->lock);
    avoided_peer *place = client->avoided;
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(client->avoided) && !is_known; i++) {
        is_known = memcmp(&client->avoided[i].address, address, sizeof *address) == 0;
        if (is_known || client->avoided[i].until < place->until)
            place = &client->avoided[i];
    }
    if (is_known || seconds > 0)
        *place = (avoided_peer){*address, clock_elapsed() + seconds};
    pthread_mutex_unlock(&client->lock);
}

void connection_avoid_peers(connection *c)
{
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++)
        if (c->sockets[i].fd >= 0)
            avoid(c->client, &c->sockets[i].peer, AVOIDED_SECONDS);
}

static bool leads_to_avoided_peer(const connection *c)
{
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++)
        if (c->sockets[i].fd >= 0 && is_avoided(c->client, &c->sockets[i].peer))
            return true;
    return false;
}

/* NULL if there is none. */
static open_socket *socket_with(connection *c, int fd)
{
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++)
        if (c->sockets[i].fd == fd)
            return &c->sockets[i];
    return NULL;
}

static curl_socket_t make_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    connection *c = context;
    struct sockaddr_in6 peer = {0};
    memcpy(&peer, (const char *)address + offsetof(struct curl_sockaddr, addr),
           MIN(address->addrlen, sizeof peer));
    if (c->tries_every_address) {
        avoid(c->client, &peer, 0);
    } else if (is_avoided(c->client, &peer)) {
        c->has_passed_over = true;
        return CURL_SOCKET_BAD;
    }
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    if (fd < 0)
        return CURL_SOCKET_BAD;
    setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES}, sizeof(int));
    open_socket *place = socket_with(c, -1);
    if (place)
        *place = (open_socket){fd, peer};
    return fd;
}

static bool has_never_connected(int fd)
{
    struct tcp_info about;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &about, &(socklen_t){sizeof about}) == 0 &&
           (about.tcpi_state == TCP_SYN_SENT || (about.tcpi_state == TCP_CLOSE && about.tcpi_rtt == 0));
}

static int close_socket(void *context, curl_socket_t fd)
{
    connection *c = context;
    open_socket *place = socket_with(c, fd);
    if (place && has_never_connected(fd))
        avoid(c->client, &place->peer, AVOIDED_SECONDS);
    if (place)
        place->fd = -1;
    return close(fd);
}

uint64_t connection_unsent(const connection *c)
{
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++) {
        int queued = 0;
        if (c->sockets[i].fd >= 0 && ioctl(c->sockets[i].fd, SIOCOUTQ, &queued) == 0)
            total += (uint64_t)queued;
    }
    return total;
}

static void set_trust(const http_client *client, connection *c, bool tls)
{
    c->certificates_on_demand =
        tls && !client->config.ca_file && certificate_directory && !client->needs_bundle;
    if (client->config.ca_file || c->certificates_on_demand) {
        curl_easy_setopt(c->easy, CURLOPT_CAINFO, client->config.ca_file);
        curl_easy_setopt(c->easy, CURLOPT_CAPATH, client->config.ca_file ? NULL : certificate_directory);
    }
}

bool connection_widen_trust(const connection *c)
{
    if (c->certificates_on_demand)
        c->client->needs_bundle = true;
    return c->certificates_on_demand;
}

static void set_shared_options(connection *c)
{
    curl_easy_setopt(c->easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(c->easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(c->easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(c->easy, CURLOPT_USERAGENT, "wal-c/" WAL_C_VERSION);
    curl_easy_setopt(c->easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(c->easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(c->easy, CURLOPT_CONNECT_TO, c->node);
    curl_easy_setopt(c->easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    curl_easy_setopt(c->easy, CURLOPT_OPENSOCKETFUNCTION, make_socket);
    curl_easy_setopt(c->easy, CURLOPT_OPENSOCKETDATA, c);
    curl_easy_setopt(c->easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(c->easy, CURLOPT_CLOSESOCKETDATA, c);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Otherwise abandoning a request waits for a name lookup that hangs. */
    curl_easy_setopt(c->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
}

static err *connection_new(http_client *client, connection **out)
{
    node_chooser nodes = client->config.nodes;
    AUTO_FREE char *node = NULL;
    TRY(nodes.choose ? nodes.choose(nodes.context, &node) : NULL);
    connection *c = NEW(connection);
    *c = (connection){.client = client,
                      .config = &client->config,
                      .easy = curl_easy_init(),
                      .multi = curl_multi_init(),
                      .sockets = {{-1}, {-1}, {-1}, {-1}}};
    if (!c->easy || !c->multi) {
        connection_discard(c);
        return err_hint(err_new(ERR_SYSTEM, "libcurl cannot make another handle"),
                        "raise the limit on open files, or use fewer connections");
    }
    curl_multi_setopt(c->multi, CURLMOPT_MAXCONNECTS, 1L);
    if (node) {
        AUTO_FREE char *for_any_host = str_format("::%s", node);
        c->node = mem_required(curl_slist_append(NULL, for_any_host));
    }
    *out = c;
    return NULL;
}

err *connection_take(http_client *client, bool tls, bool fresh, connection **out)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_library);
    if (outdated_version)
        return err_hint(err_new(ERR_SYSTEM,
                                "this host's libcurl is %s, and wal-c needs " LEAST_LIBCURL_NAME " or later",
                                outdated_version),
                        "upgrade libcurl, or name a newer one's folder in LD_LIBRARY_PATH");
    if (library_status != CURLE_OK)
        return err_new(ERR_SYSTEM, "start libcurl: %s", curl_easy_strerror(library_status));

    connection *c = NULL;
    while ((c = take_idle(client)) && leads_to_avoided_peer(c))
        connection_discard(c);
    if (c && fresh) {
        connection_discard(c);
        c = NULL;
    }
    if (!c)
        TRY(connection_new(client, &c));
    c->tries_every_address = c->has_passed_over = false;
    set_shared_options(c);
    set_trust(client, c, tls);
    *out = c;
    return NULL;
}

void connection_return(connection *c)
{
    http_client *client = c->client;
    curl_easy_reset(c->easy);
    pthread_mutex_lock(&client->lock);
    c->next_idle = client->idle;
    client->idle = c;
    pthread_mutex_unlock(&client->lock);
}
