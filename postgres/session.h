/* A libpq connection whose waits can be cancelled. One thread uses it at a time. */
#pragma once

#include "base/err.h"
#include "postgres/libpq.h"

/* NULL fields follow libpq's variables, service files and defaults. `database` may be a connection string. */
typedef struct {
    const char *database, *host, *port, *user;
    const char *application_name; /* used unless the user gave one; NULL is "wal-c" */
    bool wants_primary;           /* unless the user gave target_session_attrs */
} connection_config;

/* Accepts NULL. */
bool session_is_connection_string(const char *database);
/* What a connection string gives this keyword, for the caller to free; NULL if nothing. */
char *session_string_value(const char *connection_string, const char *keyword);
/* Whether it, or libpq's variables, choose the role. */
bool session_names_user(const connection_config *config);
/* Whether it, or PGHOST, has a list of hosts. */
bool session_names_several_hosts(const connection_config *config);
/* Whether libpq takes a setting from this environment variable. */
bool session_reads_variable(const char *name);

typedef struct session session;

/*
 * Refuses servers of unknown versions and poolers that share a session among clients, and lifts the timeouts
 * that would end a long job. If no database is named it takes "postgres", or another where that cannot be
 * used.
 */
MUST_USE err *session_open(const connection_config *config, session **out);
/* The same for a physical replication connection, which takes commands but no SQL. */
MUST_USE err *session_open_replication(const connection_config *config, session **out);
/*
 * Another session at the address that `s` reached, even if its settings name several hosts. A NULL `database`
 * is the configured one. These may be called while another thread uses `s`.
 */
MUST_USE err *session_open_beside(const session *s, const char *database, session **out);
MUST_USE err *session_open_replication_beside(const session *s, session **out);
void session_close(session *s);
/* Such as 150004. */
int session_version(const session *s);

static inline void rows_free(PGresult **rows)
{
    PQclear(*rows);
}
#define AUTO_ROWS __attribute__((cleanup(rows_free)))

/*
 * `parameter` fills $1, or is NULL. `rows` may be NULL. A missing privilege is ERR_DENIED. A query that a
 * standby's replay cancels is repeated.
 */
MUST_USE err *session_query(session *s, const char *sql, const char *parameter, PGresult **rows);
/* The first value of the result, for the caller to free; NULL if it is null or there is no row. */
MUST_USE err *session_value(session *s, const char *sql, const char *parameter, char **value);
/* In its base unit, and as configured even where SHOW says "(disabled)". NULL if unknown or hidden. */
MUST_USE err *session_setting(session *s, const char *name, char **value);
/* Like `session_setting`, but a setting that the role may not see is ERR_DENIED. */
MUST_USE err *session_required_setting(session *s, const char *name, char **value);
/* No row counts as false. */
MUST_USE err *session_is_true(session *s, const char *sql, bool *is_true);
MUST_USE err *session_in_recovery(session *s, bool *in_recovery);
/* DROP DATABASE, if it exists. */
MUST_USE err *session_drop_database(session *s, uint32_t oid);
/* ALTER SYSTEM. `name` is trusted. */
MUST_USE err *session_alter_system(session *s, const char *name, const char *value);

/* For the parts of the protocol that the calls above do not cover. */

PGconn *session_connection(const session *s);
/* libpq's last complaint, as ERR_TRANSIENT. */
MUST_USE err *session_broken(const session *s);
/* NULL unless the result reports an error. One that ends the connection is ERR_TRANSIENT. */
MUST_USE err *session_result_error(const PGresult *result);
/* A cancellable PQgetResult. If `patience` is above 0, so many silent seconds are ERR_TRANSIENT. */
MUST_USE err *session_next_result(session *s, double patience, PGresult **result);
