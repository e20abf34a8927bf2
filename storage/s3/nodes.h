/*
 * Reaching a store's nodes directly, past its load balancer. A service names a node for each new connection.
 * Requests still carry the endpoint's name, and the node's certificate must be for that name.
 */
#pragma once

#include "storage/http/http.h"
#include "storage/http/url.h"
#include "storage/store_config.h"

typedef struct node_source node_source;

/* Leaves `*out` NULL if none is configured. Otherwise gives `endpoint` the nodes' protocol. */
MUST_USE err *node_source_open(const store_config *config, url *endpoint, node_source **out);
/* These two accept NULL. */
node_chooser node_source_chooser(node_source *source);
void node_source_free(node_source *source);
