/* A small HTTP server for Prometheus: one page, /metrics, served in the background. */
#pragma once

#include "base/buf.h"
#include "base/task.h"

typedef struct endpoint endpoint;

/* Appends the page. Several threads may call it at once. */
typedef void (*page_writer)(void *context, buf *out);

/* `address` is HOST:PORT, [IPV6]:PORT, :PORT for every interface, or PORT for localhost. */
MUST_USE err *endpoint_listen(const char *address, endpoint **out);
/* Serves as tasks of `group`, until that is cancelled. */
void endpoint_serve(endpoint *server, task_group *group, page_writer write, void *context);
/* After the group has ended. */
void endpoint_free(endpoint *server);
