/*
 * The service that owns a data directory: a Debian cluster, a systemd unit, or both.
 *
 * A server that is started outside its service is not stopped at shutdown, and the service's own start then
 * fails. Only root may ask systemd, but wal-c does its work as the server's user. So when root runs a
 * command, it forks a small process before it changes user. That process starts and stops this one service on
 * request, and does nothing else.
 */
#pragma once

#include "postgres/debian.h"

typedef struct {
    debian_cluster cluster; /* empty unless it is Debian's */
    char *unit;             /* NULL unless systemd is running and has one */
    char *user;             /* that a unit other than Debian's names */
} service;

/* False, leaving `out` empty, if nothing owns the directory. Only one thread may call it at a time. */
bool service_of(const char *data_directory, service *out);
void service_free(service *s);
#define AUTO_SERVICE __attribute__((cleanup(service_free)))

/* Whether systemd manages this host's services. */
bool service_manager_is_running(void);
/* The user whom its server runs as. */
MUST_USE err *service_owner(const service *s, uid_t *owner);

/* Leaves the process described above. Call it as root, at most once, and before there is a second thread. */
MUST_USE err *service_keep_control(const service *s);
/* Whether `service_control` can do anything for this service. */
bool service_is_controllable(const service *s);
/* Whether starting the server would bypass its unit, which only root may start. */
bool service_needs_root(const service *s);
/* `action` is "start" or "stop". A start may succeed though the server has failed. */
MUST_USE err *service_control(const service *s, const char *action);
