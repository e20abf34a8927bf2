#include "wal/hooks/standby_retry.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/lsn.h"
#include "postgres/pg_wal.h"
#include "wal/worker/protocol.h"

#define ABSENT_SIGN '-'

bool fetch_is_for_rewind(const char *destination)
{
    AUTO_FREE char *folder = path_parent(destination);
    return text_equal(path_base(folder), "pg_wal") && !text_starts_with(path_base(destination), "RECOVERY");
}

/* The file that names the failed segment. Stays NULL unless a standby asks for a segment. */
static err *find_note(const worker_config *config, const fetch_request *request, wal_name *name, char **path)
{
    if (!wal_name_parse(request->name, name) || name->kind != WAL_SEGMENT ||
        !wal_file_is_of_standby(request->destination) || fetch_is_for_rewind(request->destination))
        return NULL;
    AUTO_FREE char *directory = NULL;
    AUTO_FREE char *server = wal_destination_data_directory(request->destination);
    TRY(worker_private_directory(config, &directory));
    *path = str_format("%s/%016" PRIx64 ".failed", directory, hash64(server, strlen(server), 0));
    return NULL;
}

err *standby_refuse_fallback(const worker_config *config, const fetch_request *request, bool *is_absent)
{
    wal_name asked, failed;
    AUTO_FREE char *path = NULL;
    AUTO_BUF buf note = {0};
    err_free(find_note(config, request, &asked, &path));
    if (!path)
        return NULL;
    err_free(file_read_all(path, &note));
    bool was_absent = *buf_text(&note) == ABSENT_SIGN;
    if (!wal_name_parse(buf_text(&note) + was_absent, &failed) || failed.timeline <= asked.timeline ||
        failed.high != asked.high || failed.low != asked.low)
        return NULL;
    /* Tails that end before the fork are served under the parent's name. */
    *is_absent = was_absent && !fetch_follows_tail(request);
    if (was_absent)
        return NULL;
    return err_new(ERR_TRANSIENT, "not serving %s in place of %s, which failed: it goes on past their fork",
                   request->name, buf_text(&note));
}

void standby_note_outcome(const worker_config *config, const fetch_request *request, bool failed, bool found)
{
    wal_name name;
    AUTO_FREE char *path = NULL;
    err *e = find_note(config, request, &name, &path);
    label note = failed ? label_of("%s", request->name) : label_of("%c%s", ABSENT_SIGN, request->name);
    if (path && (failed || (!found && name.timeline > 1)))
        e = file_replace(path, note.text, strlen(note.text));
    else if (path)
        unlink(path);
    log_and_free(failed ? LOG_WARNING : LOG_DEBUG, err_wrap(e, "remember the outcome for the next fetch"));
}
