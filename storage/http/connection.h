/* The libcurl handles behind an `http_client`, each of which keeps one connection open. For http.c only. */
#pragma once

#include <netinet/in.h>

#include "storage/http/http.h"
#include "storage/http/libcurl.h"

typedef struct {
    int fd;                   /* -1 if the place is free */
    struct sockaddr_in6 peer; /* or an IPv4 address, with zeros after it */
} open_socket;

typedef struct connection {
    struct connection *next_idle;
    http_client *client;
    const http_config *config; /* its client's */
    CURL *easy;
    CURLM *multi;            /* drives `easy` alone, so that waiting can be cut short */
    struct curl_slist *node; /* for CURLOPT_CONNECT_TO */
    open_socket sockets[4];
    bool certificates_on_demand;

    /* Of the current exchange. */
    bool tries_every_address, has_passed_over;
} connection;

/* The handle has the options that all requests share, and no others. A `fresh` one has never been used. */
MUST_USE err *connection_take(http_client *client, bool tls, bool fresh, connection **out);
void connection_return(connection *c);
/* In place of returning one that has failed, since it remembers the addresses that led to the failure. */
void connection_discard(connection *c);
/* For a while, the client's connections go to the peers of `c` only if the host has no other address. */
void connection_avoid_peers(connection *c);
/* Bytes that the kernel has accepted and the peer has not. */
uint64_t connection_unsent(const connection *c);
/* After a certificate was refused: true if later connections will trust more authorities than `c` did. */
bool connection_widen_trust(const connection *c);
