/*
 * A loopback TCP relay that makes a local S3 server behave like a distant one:
 * every reply waits DELAY_MS, and each connection carries at most MB_PER_S in
 * each direction. On SIGUSR1 it prints the replies and bytes that it carried.
 *
 *   cc -O2 -pthread slowlink.c -o slowlink
 *   slowlink LISTEN_PORT TARGET_PORT DELAY_MS MB_PER_S
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CHUNK = 1 << 18 };

typedef struct {
    int client, server;
    atomic_bool awaiting_reply;
} Link;

static int target_port;
static double delay_s, bytes_per_s;
static atomic_ullong replies, bytes_up, bytes_down;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static void sleep_until(double when)
{
    double left = when - now();
    if (left > 0)
        usleep((useconds_t)(left * 1e6));
}

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void pump(Link *link, bool upward)
{
    int from = upward ? link->client : link->server, to = upward ? link->server : link->client;
    int one = 1, hop[2];
    double free_at = 0;
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
    if (pipe(hop) == 0) {
        fcntl(hop[1], F_SETPIPE_SZ, CHUNK);
        for (ssize_t n = 0; n == 0 && (n = splice(from, NULL, hop[1], NULL, CHUNK, 0)) > 0;) {
            if (upward) {
                link->awaiting_reply = true;
            } else if (atomic_exchange(&link->awaiting_reply, false)) {
                replies++;
                sleep_until(now() + delay_s);
            }
            *(upward ? &bytes_up : &bytes_down) += (unsigned long long)n;
            /* 5 ms of credit absorbs scheduler jitter without allowing bursts. */
            if (free_at < now() - 0.005)
                free_at = now() - 0.005;
            free_at += (double)n / bytes_per_s;
            sleep_until(free_at);
            for (ssize_t sent; n > 0 && (sent = splice(hop[0], NULL, to, NULL, (size_t)n, 0)) > 0;)
                n -= sent;
        }
        close(hop[0]);
        close(hop[1]);
    }
    shutdown(to, SHUT_WR);
}

static void *pump_up(void *link)
{
    pump(link, true);
    return NULL;
}

static void *relay(void *client)
{
    Link link = {.client = (int)(long)client, .server = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in target = loopback(target_port);
    pthread_t up;
    if (connect(link.server, (struct sockaddr *)&target, sizeof target) == 0 &&
        pthread_create(&up, NULL, pump_up, &link) == 0) {
        pump(&link, false);
        pthread_join(up, NULL);
    }
    close(link.client);
    close(link.server);
    return NULL;
}

static void *report_on_signal(void *signals)
{
    for (int caught; sigwait(signals, &caught) == 0;)
        fprintf(stderr, "replies %llu up %llu down %llu\n", (unsigned long long)replies,
                (unsigned long long)bytes_up, (unsigned long long)bytes_down);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return fputs("usage: slowlink LISTEN_PORT TARGET_PORT DELAY_MS MB_PER_S\n", stderr), 2;
    struct sockaddr_in address = loopback(atoi(argv[1]));
    target_port = atoi(argv[2]);
    delay_s = atof(argv[3]) / 1e3;
    bytes_per_s = atof(argv[4]) * 1e6;

    int one = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 512))
        return perror("slowlink"), 1;

    sigset_t asking;
    pthread_t thread;
    sigemptyset(&asking);
    sigaddset(&asking, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &asking, NULL);
    signal(SIGPIPE, SIG_IGN);
    pthread_create(&thread, NULL, report_on_signal, &asking);
    for (;;) {
        long client = accept(listener, NULL, NULL);
        if (client >= 0 && pthread_create(&thread, NULL, relay, (void *)client) == 0)
            pthread_detach(thread);
    }
}
