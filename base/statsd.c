#include "base/statsd.h"

#include <inttypes.h>
#include <netdb.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

#define STATUS_COUNT 600
/* What fits into one Ethernet frame. */
#define DATAGRAM_SIZE 1432

typedef struct {
    bool has_news;
    uint64_t uploads, failed_uploads, bytes_sent, bytes_received;
    uint64_t replies[STATUS_COUNT];
    VEC(uint64_t) push_milliseconds;
} tally;

static char *server, *common_tags;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tally counted;  /* under `lock` */
static double sent_at; /* under `lock` */

/* The format has no quoting, so its separators become underscores. */
static void append_word(buf *out, const char *text)
{
    for (; *text; text++)
        buf_putc(out, (unsigned char)*text <= ' ' || strchr(",=:|", *text) ? '_' : *text);
}

static err *format_tags(const char *tags, buf *out)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *object = NULL;
    buf_puts(&text, tags);
    if (!err_succeeded(json_parse(&text, &object)) || !json_is_object(object))
        return err_hint(err_new(ERR_INVALID, "the statsd tags are left out, since they are no JSON object"),
                        "write them as {\"cluster\": \"main\"}");
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        AUTO_FREE char *printed = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        buf_putc(out, ',');
        append_word(out, name);
        buf_putc(out, '=');
        append_word(out, json_is_string(value) ? json_string_value(value) : mem_required(printed));
    }
    return NULL;
}

void statsd_configure(const char *address, const char *tags)
{
    buf formatted = {0};
    str_replace(&server, address && *address ? str_copy(address) : NULL);
    if (server && tags)
        log_and_free(LOG_WARNING, format_tags(tags, &formatted));
    str_replace(&common_tags, buf_take(&formatted));
}

bool statsd_is_on(void)
{
    return server != NULL;
}

static void add(uint64_t *counter, uint64_t amount)
{
    if (!server)
        return;
    pthread_mutex_lock(&lock);
    *counter += amount;
    counted.has_news = true;
    pthread_mutex_unlock(&lock);
}

void statsd_count_uploads(uint64_t files)
{
    add(&counted.uploads, files);
}

void statsd_count_failed_upload(void)
{
    add(&counted.failed_uploads, 1);
}

void statsd_time_push(double seconds)
{
    if (!server)
        return;
    pthread_mutex_lock(&lock);
    VEC_PUSH(&counted.push_milliseconds, (uint64_t)(seconds * 1000));
    counted.has_news = true;
    pthread_mutex_unlock(&lock);
}

void statsd_count_reply(int status, uint64_t bytes_sent, uint64_t bytes_received)
{
    if (status <= 0 || status >= STATUS_COUNT)
        return;
    add(&counted.replies[status], 1);
    add(&counted.bytes_sent, bytes_sent);
    add(&counted.bytes_received, bytes_received);
}

/* Adds the metric's line to the last datagram, or begins another. */
static void add_line(strings *datagrams, const char *name, uint64_t value, const char *type)
{
    char *line = str_format("walg_%s%s:%" PRIu64 "|%s", name, common_tags, value, type);
    if (datagrams->count == 0 || strlen(*VEC_LAST(datagrams)) + 1 + strlen(line) > DATAGRAM_SIZE) {
        strings_add(datagrams, line);
        return;
    }
    str_replace(VEC_LAST(datagrams), str_format("%s\n%s", *VEC_LAST(datagrams), line));
    free(line);
}

static void format_tally(const tally *t, strings *datagrams)
{
    add_line(datagrams, "s3_bytes_read", t->bytes_received, "g");
    add_line(datagrams, "s3_bytes_written", t->bytes_sent, "g");
    for (int status = 0; status < STATUS_COUNT; status++)
        if (t->replies[status] > 0)
            add_line(datagrams, label_of("s3_response_,code=%d", status).text, t->replies[status], "g");
    VEC_EACH (milliseconds, &t->push_milliseconds)
        add_line(datagrams, "s3_upload_time", *milliseconds, "ms");
    add_line(datagrams, "uploader_uploaded_files_failed_total", t->failed_uploads, "c");
    add_line(datagrams, "uploader_uploaded_files_total", t->uploads, "c");
}

static err *send_to(const struct addrinfo *address, const strings *datagrams)
{
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    VEC_EACH (datagram, datagrams)
        if (fd < 0 || sendto(fd, *datagram, strlen(*datagram), 0, address->ai_addr, address->ai_addrlen) < 0)
            return err_errno("send a datagram");
    return NULL;
}

static err *deliver(const strings *datagrams)
{
    const char *colon = strrchr(server, ':');
    /* getaddrinfo() would take a larger number modulo 65536. */
    if (!colon || strchr(server, '/') || strtoul(colon + 1, NULL, 10) > UINT16_MAX)
        return err_hint(err_new(ERR_INVALID, "the address is not HOST:PORT"),
                        "write it as in 127.0.0.1:8125");
    bool is_bracketed = *server == '[' && colon[-1] == ']';
    size_t brackets = is_bracketed ? 2 : 0;
    AUTO_FREE char *host = str_copy_n(server + is_bracketed, (size_t)(colon - server) - brackets);
    struct addrinfo *found = NULL;
    int code =
        getaddrinfo(*host ? host : NULL, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    if (code != 0 || !found)
        return err_new(ERR_TRANSIENT, "%s", gai_strerror(code));
    /* No reply tells us where the server listens. WAL-G takes a name's IPv4 address if it has one. */
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET)
        chosen = chosen->ai_next;
    err *e = send_to(chosen ? chosen : found, datagrams);
    freeaddrinfo(found);
    return e;
}

static void send_tally(bool only_news)
{
    if (!server)
        return;
    AUTO_STRINGS strings datagrams = {0};
    pthread_mutex_lock(&lock);
    if (!only_news || (counted.has_news && clock_elapsed() - sent_at >= 1)) {
        format_tally(&counted, &datagrams);
        VEC_FREE(&counted.push_milliseconds);
        counted = (tally){0};
        sent_at = clock_elapsed();
    }
    pthread_mutex_unlock(&lock);
    if (datagrams.count > 0)
        log_and_free(LOG_WARNING, err_wrap(deliver(&datagrams), "send metrics to statsd at %s", server));
}

void statsd_send(void)
{
    send_tally(false);
}

void statsd_send_news(void)
{
    send_tally(true);
}
