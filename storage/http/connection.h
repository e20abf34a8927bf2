/* The libcurl handles behind an `http_client`, each of which keeps one connection open. For http.c only. */
#pragma once

#include "storage/http/http.h"
#include "storage/http/libcurl.h"

typedef struct connection {
    struct connection *next_idle;
    const http_config *config; /* its client's */
    CURL *easy;
    CURLM *multi;   /* drives `easy` alone, so that waiting can be cut short */
    int sockets[4]; /* those that are open, or -1 */
    bool certificates_on_demand;
} connection;

/* The handle has the options that all requests share, and no others. */
MUST_USE err *connection_take(http_client *client, bool tls, connection **out);
void connection_return(http_client *client, connection *c);
/* Bytes that the kernel has accepted and the peer has not. */
uint64_t connection_unsent(const connection *c);
/* After a certificate was refused: true if later connections will trust more authorities than `c` did. */
bool connection_widen_trust(http_client *client, const connection *c);
