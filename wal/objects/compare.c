#include "wal/objects/compare.h"

#include <string.h>

#include "archive/wal_notes.h"
#include "archive/wal_objects.h"
#include "base/file.h"
#include "postgres/wal_digest.h"
#include "postgres/wal_record.h"
#include "wal/blanked_records.h"

typedef struct {
    int fd;
    const char *path;
    wal_reader *reader; /* NULL for a text file */
    uint64_t equal_bytes;
    bool differs;
} comparer;

static err *compare_bytes(void *context, const void *data, size_t length)
{
    comparer *c = context;
    if (c->reader)
        TRY(sink_write(wal_reader_sink(c->reader), data, length));
    if (c->differs)
        return NULL;
    AUTO_FREE char *local = mem_alloc(length);
    size_t got = 0;
    TRY(file_read_at(c->fd, c->path, local, length, c->equal_bytes, &got));
    size_t same = memcmp(local, data, got) == 0 ? got : 0;
    while (same < got && local[same] == ((const char *)data)[same])
        same++;
    c->equal_bytes += same;
    c->differs = same < length;
    return NULL;
}

static err *note_tablespace(void *found, const wal_record *record)
{
    *(bool *)found |= wal_record_creates_tablespace(record, &(uint32_t){0}, &(const char *){NULL});
    return NULL;
}

static err *conclude(const comparer *c, wal_comparison *out)
{
    char beyond = 0;
    size_t longer = 0;
    TRY(file_read_at(c->fd, c->path, &beyond, 1, c->equal_bytes, &longer));
    out->identical = !c->differs && !longer;
    out->first_difference = c->equal_bytes;
    return NULL;
}

static err *compare_unblanked(archive *a, const char *name, int fd, const char *path, wal_comparison *out)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    TRY(segment_scratch_open(&ours));
    TRY(segment_scratch_open(&theirs));
    TRY(file_stream(fd, path, 0, UINT64_MAX, file_writer_sink(&(file_writer){ours, path})));
    TRY(wal_object_read(a, name, file_writer_sink(&(file_writer){theirs, name})));
    TRY(blanked_records_undo_all(name, ours));
    TRY(blanked_records_undo_all(name, theirs));
    comparer c = {.fd = ours, .path = path};
    TRY(file_stream(theirs, name, 0, UINT64_MAX, (sink){compare_bytes, &c}));
    return conclude(&c, out);
}

static err *hash_bytes(void *hash, const void *data, size_t length)
{
    hasher_add(hash, data, length);
    return NULL;
}

/* As a note has it. Zeros for a segment whose records are not sound. */
static err *digest_file(const wal_name *name, int fd, const char *path, digest *out)
{
    if (name->kind != WAL_SEGMENT) {
        hasher *h = hasher_new();
        err *e = file_stream(fd, path, 0, UINT64_MAX, (sink){hash_bytes, h});
        *out = hasher_finish(h);
        return e;
    }
    segment_header header;
    TRY(segment_file_check(fd, path, name, &header));
    wal_digest *d = wal_digest_new(header.page.address);
    err *e = file_stream(fd, path, 0, UINT64_MAX, wal_digest_sink(d));
    digest content = wal_digest_finish(d);
    *out = e ? (digest){0} : content;
    return err_ignore(ERR_CORRUPT, e);
}

err *wal_compare_prepare(wrapper *w, const wal_name *name, int fd, const char *path)
{
    cipher_note *note = encryptor_note(wrapper_encryptor(w));
    if (!note || name->kind != WAL_TIMELINE_HISTORY)
        return note ? digest_file(name, fd, path, &note->content) : NULL;
    AUTO_BUF buf text = {0};
    TRY(file_stream(fd, path, 0, UINT64_MAX, collector_sink(&(collector){&text, HISTORY_FILE_LIMIT})));
    wal_note_set_history(w, &text);
    return NULL;
}

/* Without a note we cannot know, and must not report success. */
static err *compare_with_note(archive *a, const char *name, int fd, const char *path, err *refusal,
                              wal_comparison *out)
{
    wal_name parsed;
    digest theirs, ours;
    err *e = wal_note_read_digest(a, name, refusal, &theirs);
    if (key_failure_is_for_public_key(e)) {
        err_free(e);
        return err_hint(
            err_new(ERR_KEY, "it was stored by another program, and this host has only the public key"),
            "run this push once with the secret key; or, if no other server writes this archive, "
            "remove the archived copy with `wal-c st rm`, so that this one is stored");
    }
    TRY(e);
    wal_name_parse(name, &parsed);
    TRY(digest_file(&parsed, fd, path, &ours));
    out->identical = digest_equal(ours, theirs);
    return NULL;
}

err *wal_compare(archive *a, const char *name, int fd, const char *path, wal_comparison *out)
{
    wal_name parsed;
    bool holds_records = wal_name_parse(name, &parsed) && wal_name_holds_records(&parsed);
    bool creates_tablespace = false;
    wal_visitor visitor = {note_tablespace, &creates_tablespace, TABLESPACE_RECORD_LIMIT};
    AUTO_WAL_READER wal_reader *reader = holds_records ? wal_reader_new(&visitor) : NULL;
    comparer c = {.fd = fd, .path = path, .reader = reader};
    *out = (wal_comparison){0};
    err *e = wal_object_read(a, name, (sink){compare_bytes, &c});
    if (key_failure_is_for_public_key(e))
        return compare_with_note(a, name, fd, path, e, out);
    TRY(e);
    if (reader)
        out->archived_extent = wal_reader_extent(reader);
    return c.differs && creates_tablespace ? compare_unblanked(a, name, fd, path, out) : conclude(&c, out);
}
