#include "postgres/server_files.h"

#include <endian.h>
#include <openssl/sha.h>

#include "base/text.h"
#include "base/wire.h"
#include "postgres/versions.h"

#define SILENCE_LIMIT 120.0
#define LARGEST_WHOLE_FILE (64 * MIB)
#define DIGEST_SIZE 16

enum { BYTEA_OID = 17, INT8_OID = 20, TEXT_OID = 25 };

/* Each row is sent as it is made, so the server holds one range at a time and the link never idles. */
#define PREPARE_SQL                                                                                          \
    "PREPARE read_ranges(text[], int8[], int8[], bytea[]) AS "                                               \
    "SELECT length(bytes), CASE WHEN digests = '' THEN bytes ELSE ("                                         \
    "  SELECT string_agg(int4send(i) || substr(bytes, i * 8192 + 1, 8192), '') "                             \
    "  FROM generate_series(0, (length(bytes) + 8191) / 8192 - 1) i "                                        \
    "  WHERE substr(sha256(substr(bytes, i * 8192 + 1, 8192)), 1, 16) <> substr(digests, i * 16 + 1, 16)"    \
    ") END FROM (SELECT pg_read_binary_file(path, start, size, true) AS bytes, digests "                     \
    "  FROM unnest($1, $2, $3, $4) AS ranges(path, start, size, digests) OFFSET 0) AS pieces"
_Static_assert(COMPARED_PAGE == 8192 && DIGEST_SIZE == 16, "the query spells them out");

/* After the backend has freed one large block, glibc reuses later buffers. That halves the server's work. */
#define PRIME_SQL                                                                                            \
    "SELECT set_config('jit', 'off', false), set_config('plan_cache_mode', 'force_generic_plan', false), "   \
    "length(pg_read_binary_file('PG_VERSION', 0, 8388608, true))"

#define GRANTS_SQL                                                                                           \
    "SELECT concat_ws(' ', (SELECT 'GRANT EXECUTE ON FUNCTION ' || string_agg(name, ', ') || ' TO ' || "     \
    "  quote_ident(current_user) || ';' FROM unnest(string_to_array($1, ';')) name "                         \
    "  WHERE NOT has_function_privilege(name, 'execute')), "                                                 \
    "(SELECT format('GRANT pg_read_all_settings TO %I;', current_user) "                                     \
    "  WHERE NOT pg_has_role('pg_read_all_settings', 'usage')))"

err *server_files_missing_grants(session *s, char **statements)
{
    AUTO_FREE char *functions =
        str_format("pg_ls_dir(text, boolean, boolean);pg_stat_file(text, boolean);"
                   "pg_read_binary_file(text, bigint, bigint, boolean);%s",
                   version_has(session_version(s), PG_HAS_BACKUP_START)
                       ? "pg_backup_start(text, boolean);pg_backup_stop(boolean)"
                       : "pg_start_backup(text, boolean, boolean);pg_stop_backup(boolean, boolean)");
    TRY(session_value(s, GRANTS_SQL, functions, statements));
    if (text_equal(*statements, ""))
        str_replace(statements, NULL);
    return NULL;
}

/* A standby cancels queries that are in the way of its replay. */
static err *row_error(const PGresult *row)
{
    static const char *const passing[] = {"40001", "40P01", "57014", NULL};
    const char *state = PQresultErrorField(row, PG_DIAG_SQLSTATE);
    err *e = session_result_error(row);
    return state && text_among(state, passing) ? err_as(ERR_TRANSIENT, e) : e;
}

typedef err *(*row_receiver)(void *context, const PGresult *row);

/* Follows the call that sent a query for binary results, and returned `sent`. */
static err *each_row(session *s, int sent, row_receiver receive, void *context)
{
    if (!sent || !PQsetSingleRowMode(session_connection(s)))
        return session_broken(s);
    for (err *failure = NULL;;) {
        AUTO_ROWS PGresult *row = NULL;
        err *e = session_next_result(s, SILENCE_LIMIT, &row);
        if (e || !row)
            return err_first(failure, e);
        failure = err_first(failure, row_error(row));
        if (!failure && PQntuples(row) > 0)
            TRY(receive(context, row));
    }
}

static err *query_rows(session *s, const char *sql, const char *const *parameters, int count,
                       row_receiver receive, void *context)
{
    int sent = PQsendQueryParams(session_connection(s), sql, count, NULL, parameters, NULL, NULL, 1);
    return each_row(s, sent, receive, context);
}

/* An integer or boolean of any width; 0 for null. */
static uint64_t number_in(const PGresult *row, int column)
{
    const uint8_t *bytes = (const uint8_t *)PQgetvalue(row, 0, column);
    uint64_t value = 0;
    for (int i = 0; i < PQgetlength(row, 0, column); i++)
        value = value << 8 | bytes[i];
    return value;
}

static err *add_listed(void *context, const PGresult *row)
{
    const char *name = PQgetvalue(row, 0, 0);
    if (!*name || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
        return err_new(ERR_CORRUPT, "the server lists a file named \"%s\"", name);
    VEC_PUSH((file_listing *)context, (listed_file){.name = str_copy(name),
                                                    .size = number_in(row, 1),
                                                    .modified = (int64_t)number_in(row, 2),
                                                    .is_directory = number_in(row, 3),
                                                    .is_missing = PQgetisnull(row, 0, 1)});
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const listed_file *)a)->name, ((const listed_file *)b)->name);
}

err *server_files_list(session *s, const char *directory, file_listing *out)
{
    const char *path = *directory ? directory : ".";
    file_listing_free(out);
    TRY(query_rows(s,
                   "SELECT name, size, date_part('epoch', modification)::int8, isdir "
                   "FROM pg_ls_dir($1, true, false) name, pg_stat_file($1 || '/' || name, true)",
                   &path, 1, add_listed, out));
    VEC_SORT(out, compare_names);
    return NULL;
}

void file_listing_free(file_listing *listing)
{
    VEC_EACH (file, listing)
        free(file->name);
    VEC_FREE(listing);
}

typedef struct {
    size_t limit;
    uint64_t size;
    buf *content;
    bool found;
} small_read;

static err *take_small(void *context, const PGresult *row)
{
    small_read *read = context;
    read->size = number_in(row, 0);
    read->found = read->size > read->limit || !PQgetisnull(row, 0, 1);
    if (read->size <= read->limit) {
        read->size = (uint64_t)PQgetlength(row, 0, 1);
        buf_append(read->content, PQgetvalue(row, 0, 1), read->size);
    }
    return NULL;
}

err *server_files_read_small(session *s, const char *path, size_t limit, uint64_t *size, buf *content)
{
    label limit_text = label_of("%zu", limit);
    small_read read = {.limit = limit, .content = content};
    /* The file may be replaced by a larger one between the two calls. Reading a pipe would never end. */
    TRY(query_rows(s,
                   "SELECT size, CASE WHEN size = 0 THEN '' WHEN size <= $2::int8 "
                   "THEN pg_read_binary_file($1, 0, size + 1048576, true) END FROM pg_stat_file($1, true)",
                   (const char *[]){path, limit_text.text}, 2, take_small, &read));
    *size = read.size;
    return read.found ? NULL : err_new(ERR_NOT_FOUND, "the server has no file \"%s\"", path);
}

err *server_files_read_all(session *s, const char *path, buf *content)
{
    uint64_t size = 0;
    TRY(server_files_read_small(s, path, LARGEST_WHOLE_FILE, &size, content));
    return size <= LARGEST_WHOLE_FILE ? NULL : err_new(ERR_INVALID, "the server's \"%s\" is too large", path);
}

static err *read_file(void *s, const char *path, buf *content)
{
    return server_files_read_all(s, path, content);
}

err *server_files_read_control(session *s, control *out, buf *bytes)
{
    return control_read_with(read_file, s, CONTROL_PATH, out, bytes);
}

static err *as_missing_if_denied(err *e, const char *path)
{
    if (!err_is(e, ERR_DENIED))
        return e;
    return err_hint(err_wrap(err_as(ERR_NOT_FOUND, e), "read \"%s\"", path),
                    "a role that is granted pg_read_server_files can read outside the data directory");
}

static err *read_configuration(void *s, const char *path, buf *content)
{
    return as_missing_if_denied(server_files_read_all(s, path, content), path);
}

static err *list_files(void *s, const char *directory, strings *names)
{
    file_listing listing = {0};
    err *e = server_files_list(s, directory, &listing);
    VEC_EACH (file, &listing)
        if (!file->is_directory)
            strings_add(names, str_copy(file->name));
    file_listing_free(&listing);
    return as_missing_if_denied(e, directory);
}

conf_reader server_files_conf_reader(session *s)
{
    return (conf_reader){read_configuration, list_files, s};
}

void file_range_digest(file_range *range, const uint8_t *bytes, size_t length)
{
    buf_truncate(&range->digests, 0);
    for (size_t at = 0; at < length; at += COMPARED_PAGE) {
        uint8_t digest[SHA256_DIGEST_LENGTH];
        buf_append(&range->digests, SHA256(bytes + at, MIN(length - at, COMPARED_PAGE), digest), DIGEST_SIZE);
    }
}

/* Each page follows its number. Only the last of a range can be short. */
bool range_reply_next_page(range_reply *reply, size_t *offset, const uint8_t **page, size_t *length)
{
    if (reply->data_length < 4)
        return false;
    *offset = be32toh(load_u32(reply->data)) * COMPARED_PAGE;
    *length = *offset < reply->length ? MIN(reply->length - *offset, COMPARED_PAGE) : 0;
    if (*length == 0 || 4 + *length > reply->data_length)
        return false;
    *page = reply->data + 4;
    reply->data += 4 + *length;
    reply->data_length -= 4 + *length;
    return true;
}

err *server_files_prepare(session *s)
{
    TRY(session_query(s, PRIME_SQL, NULL, NULL));
    return session_query(s, PREPARE_SQL, NULL, NULL);
}

static void begin_array(buf *array, uint32_t element_type, size_t count)
{
    const uint32_t header[] = {htobe32(1), 0, htobe32(element_type), htobe32((uint32_t)count), htobe32(1)};
    buf_append(array, header, sizeof header);
}

static void add_element(buf *array, const void *value, size_t length)
{
    wire_put(array, htobe32((uint32_t)length), 4);
    buf_append(array, value, length);
}

static int send_ranges(session *s, const file_range *ranges, size_t count)
{
    static const uint32_t types[] = {TEXT_OID, INT8_OID, INT8_OID, BYTEA_OID};
    buf arrays[COUNT_OF(types)] = {0};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        begin_array(&arrays[i], types[i], count);
    for (const file_range *range = ranges; range < ranges + count; range++) {
        add_element(&arrays[0], range->path, strlen(range->path));
        add_element(&arrays[1], &(uint64_t){htobe64(range->offset)}, 8);
        add_element(&arrays[2], &(uint64_t){htobe64(range->length)}, 8);
        add_element(&arrays[3], buf_text(&range->digests), range->digests.length);
    }
    const char *values[COUNT_OF(types)];
    int lengths[COUNT_OF(types)], formats[COUNT_OF(types)];
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        values[i] = arrays[i].data;
        lengths[i] = (int)arrays[i].length;
        formats[i] = 1;
    }
    int sent = PQsendQueryPrepared(session_connection(s), "read_ranges", COUNT_OF(types), values, lengths,
                                   formats, 1);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        buf_free(&arrays[i]);
    return sent;
}

typedef struct {
    const file_range *ranges;
    size_t count, received;
    range_receiver receive;
    void *context;
} range_read;

static err *take_range(void *context, const PGresult *row)
{
    range_read *read = context;
    range_reply reply = {number_in(row, 0), (uint8_t *)PQgetvalue(row, 0, 1), (size_t)PQgetlength(row, 0, 1)};
    const file_range *range = &read->ranges[read->received];
    if (read->received == read->count || reply.length > range->length ||
        (range->digests.length == 0 && reply.data_length != reply.length))
        return err_new(ERR_CORRUPT, "the server sent more than was asked for");
    return read->receive(read->context, read->received++, &reply);
}

err *server_files_read(session *s, const file_range *ranges, size_t count, range_receiver receive,
                       void *context)
{
    range_read read = {ranges, count, 0, receive, context};
    TRY(each_row(s, send_ranges(s, ranges, count), take_range, &read));
    return read.received == count ? NULL : err_new(ERR_CORRUPT, "the server sent less than was asked for");
}
