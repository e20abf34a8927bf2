#include "wal/hooks/unreplayable.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "postgres/versions.h"
#include "postgres/wal_record.h"
#include "wal/timeline/gap_evidence.h"

static err *cut_off(int fd, const char *name, const segment_header *header, lsn record)
{
    lsn start = header->page.address;
    if (ftruncate(fd, (off_t)(MAX(record, start + SEGMENT_HEADER_SIZE) - start)) != 0 ||
        ftruncate(fd, header->segment_size) != 0)
        return err_errno("cut %s short", name);
    return NULL;
}

err *unreplayable_guard(archive *a, const fetch_request *request, int fd, const segment_header *header,
                        const guard_reading *reading)
{
    lsn record = reading->minimal;
    wal_name name;
    if (!wal_file_is_for_replay(request->destination) || !wal_name_parse(request->name, &name))
        return NULL;
    if (!reading->was_read &&
        (request->accept_gap || !wal_has(header->page.magic, PG_STOPS_AT_MINIMAL_WAL))) {
        AUTO_WAL_READER wal_reader *reader = wal_reader_new_finding_minimal(&record);
        TRY(file_stream(fd, request->name, 0, UINT64_MAX, wal_reader_sink(reader)));
    }
    if (!record)
        return NULL;
    unreplayable_note(a, name.timeline, record, header->segment_size);
    if (reading->is_past_target)
        return cut_off(fd, request->name, header, record);
    err *e = unreplayable_error(name.timeline, record, header->segment_size);
    if (!request->accept_gap)
        return err_hint(e,
                        "restore from a backup taken after that; to end recovery there and give up all that "
                        "follows, add --accept-gap to wal-fetch in restore_command");
    log_and_free(LOG_WARNING, e);
    return cut_off(fd, request->name, header, record);
}
