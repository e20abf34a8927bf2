/*
 * The clusters of Debian and Ubuntu, as postgresql-common keeps them.
 *
 * A cluster is a folder /etc/postgresql/VERSION/NAME with a postgresql.conf, whose data_directory says where
 * the data is. The data directory has no configuration of its own but postgresql.auto.conf, and does not
 * point back. Like Debian's tools, we look under PG_CLUSTER_CONF_ROOT instead if that is set.
 */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/units.h"

typedef struct {
    int version; /* 0 in an empty value */
    char *name;
    char *title; /* "18/main" */
    char *config_directory;
    char *data_directory; /* NULL if there is no such cluster */
    buf config;           /* its postgresql.conf, with what that includes */
} debian_cluster;
typedef VEC(debian_cluster) debian_clusters;

void debian_cluster_free(debian_cluster *c);
#define AUTO_CLUSTER __attribute__((cleanup(debian_cluster_free)))

/* From "18/main" or "18-main". The cluster need not exist. */
MUST_USE err *debian_cluster_named(const char *text, debian_cluster *out);
/* False, leaving `out` empty, if the directory is no cluster's. It need not exist. */
bool debian_cluster_of(const char *data_directory, debian_cluster *out);
void debian_clusters_list(debian_clusters *out);
void debian_clusters_free(debian_clusters *list);
#define AUTO_CLUSTERS __attribute__((cleanup(debian_clusters_free)))

/* These return a string that is the caller's. */
/* The postgresql.conf of the cluster that has this data directory; NULL if none has. */
char *debian_main_file(const char *data_directory);
char *debian_programs(const debian_cluster *c);
char *debian_log_path(const debian_cluster *c);
/* With what ALTER SYSTEM has set; NULL if nothing sets it. */
char *debian_setting(const debian_cluster *c, const char *name);
/* Where pg_createcluster would put the data. */
char *debian_usual_data_directory(const debian_cluster *c);

label debian_port(const debian_cluster *c);
/* Its first one. The caller frees it. */
char *debian_socket_directory(const debian_cluster *c);
/* The user whom it runs as, or would if root created it. */
MUST_USE err *debian_owner(const debian_cluster *c, uid_t *owner);

/* Runs pg_createcluster, and reads `c` again. `data_directory` is absent or empty, or NULL for the usual. */
MUST_USE err *debian_cluster_create(debian_cluster *c, const char *data_directory);
/* Makes its configuration name another data directory. No file moves. */
MUST_USE err *debian_cluster_move(debian_cluster *c, const char *data_directory);
/* Runs pg_dropcluster, which deletes the data too. */
MUST_USE err *debian_cluster_drop(const debian_cluster *c);
/* Runs pg_ctlcluster, bypassing systemd. */
MUST_USE err *debian_cluster_control(const debian_cluster *c, const char *action);
