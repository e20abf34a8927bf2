#include "storage/http/connection.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/task.h"
#include "base/text.h"

struct http_client {
    http_config config;
    atomic_bool needs_bundle;
    pthread_mutex_t lock; /* guards all below */
    connection *idle;     /* the most recently used first, since its connection is the warmest */
    pid_t owner;
};

static CURLcode library_status;
/*
 * Parsing the system's bundle costs each connection tens of milliseconds and a megabyte. From this
 * directory, if there is one, OpenSSL reads only the authority that it needs.
 */
static const char *certificate_directory;

static void start_library(void)
{
    library_status = curl_global_init(CURL_GLOBAL_DEFAULT);
#if LIBCURL_VERSION_NUM >= 0x074600
    const curl_version_info_data *about = curl_version_info(CURLVERSION_NOW);
    if (about->age >= CURLVERSION_SEVENTH && about->ssl_version &&
        text_starts_with(about->ssl_version, "OpenSSL"))
        certificate_directory = about->capath;
#endif
}

http_client *http_client_new(http_config config)
{
    http_client *client = NEW(http_client);
    *client = (http_client){.config = config, .lock = PTHREAD_MUTEX_INITIALIZER};
    return client;
}

static void connection_free(connection *c)
{
    curl_easy_cleanup(c->easy);
    curl_multi_cleanup(c->multi);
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
        connection_free(c);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

static void replace_socket(connection *c, int before, int after)
{
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++) {
        if (c->sockets[i] == before) {
            c->sockets[i] = after;
            return;
        }
    }
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    replace_socket(context, -1, fd);
    return fd;
}

static int close_socket(void *context, curl_socket_t fd)
{
    replace_socket(context, fd, -1);
    return close(fd);
}

uint64_t connection_unsent(const connection *c)
{
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(c->sockets); i++) {
        int queued = 0;
        if (c->sockets[i] >= 0 && ioctl(c->sockets[i], SIOCOUTQ, &queued) == 0)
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

bool connection_widen_trust(http_client *client, const connection *c)
{
    if (c->certificates_on_demand)
        client->needs_bundle = true;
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
    curl_easy_setopt(c->easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    curl_easy_setopt(c->easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(c->easy, CURLOPT_OPENSOCKETDATA, c);
    curl_easy_setopt(c->easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(c->easy, CURLOPT_CLOSESOCKETDATA, c);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Otherwise abandoning a request waits for a name lookup that hangs. */
    curl_easy_setopt(c->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
}

err *connection_take(http_client *client, bool tls, connection **out)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_library);
    if (library_status != CURLE_OK)
        return err_new(ERR_SYSTEM, "start libcurl: %s", curl_easy_strerror(library_status));

    connection *c = take_idle(client);
    if (!c) {
        c = NEW(connection);
        *c = (connection){.config = &client->config,
                          .easy = curl_easy_init(),
                          .multi = curl_multi_init(),
                          .sockets = {-1, -1, -1, -1}};
        if (!c->easy || !c->multi) {
            connection_free(c);
            return err_hint(err_new(ERR_SYSTEM, "libcurl cannot make another handle"),
                            "raise the limit on open files, or use fewer connections");
        }
        curl_multi_setopt(c->multi, CURLMOPT_MAXCONNECTS, 1L);
    }
    set_shared_options(c);
    set_trust(client, c, tls);
    *out = c;
    return NULL;
}

void connection_return(http_client *client, connection *c)
{
    curl_easy_reset(c->easy);
    pthread_mutex_lock(&client->lock);
    c->next_idle = client->idle;
    client->idle = c;
    pthread_mutex_unlock(&client->lock);
}
