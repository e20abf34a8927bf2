#include "backup/push/names.h"

#include "backup/format/relation_names.h"
#include "base/log.h"
#include "base/text.h"

/* Bounds the memory that a convenience may take. The largest relations come first. */
#define MAX_NAMES 200000

/* A TOAST table goes by its owner's name. A cast to regclass would cost the server four times as much. */
#define NAMES_SQL                                                                                            \
    "SELECT c.relfilenode, c.relkind, format('%I.%I', n.nspname, coalesce(o.relname, c.relname)) "           \
    "FROM pg_class c LEFT JOIN pg_class o ON o.reltoastrelid = c.oid AND o.reltoastrelid <> 0 "              \
    "JOIN pg_namespace n ON n.oid = coalesce(o.relnamespace, c.relnamespace) "                               \
    "WHERE c.relfilenode >= 16384 AND c.relpersistence <> 't' ORDER BY c.relpages DESC LIMIT $1"

static err *ask(session *connection, uint32_t database, relation_names *names)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(connection, "SET statement_timeout = '5s'", NULL, NULL));
    /* The server cannot convert from these two. */
    TRY(session_query(connection,
                      "SELECT set_config('client_encoding', 'UTF8', false) "
                      "WHERE getdatabaseencoding() NOT IN ('SQL_ASCII', 'MULE_INTERNAL')",
                      NULL, NULL));
    TRY(session_query(connection, NAMES_SQL, label_of("%zu", MAX_NAMES - names->count).text, &rows));
    for (int i = 0; i < PQntuples(rows); i++)
        VEC_PUSH(names, (relation_name){database, (uint32_t)strtoul(PQgetvalue(rows, i, 0), NULL, 10),
                                        *PQgetvalue(rows, i, 1), str_copy(PQgetvalue(rows, i, 2))});
    return NULL;
}

err *names_store(archive *a, const char *backup, const session *server, const index_items *databases)
{
    AUTO_RELATION_NAMES relation_names names = {0};
    VEC_EACH (database, databases) {
        VEC_PUSH(&names, (relation_name){database->oid, 0, 'd', str_copy(database->text)});
        /* A connection to a template would hold up CREATE DATABASE. */
        if (text_equal(database->text, "template0") || text_equal(database->text, "template1") ||
            names.count >= MAX_NAMES || cancel_requested())
            continue;
        session *connection = NULL;
        err *e = session_open_beside(server, database->text, &connection);
        if (!e)
            e = ask(connection, database->oid, &names);
        session_close(connection);
        log_and_free(LOG_DEBUG, err_wrap(e, "no relation names from database \"%s\"", database->text));
    }
    return relation_names_put(a, backup, &names);
}
