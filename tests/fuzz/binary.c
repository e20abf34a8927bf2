/* The parsers of binary formats. Checksums are put right first, or few inputs would get past them. */
#include <stdio.h>
#include <sys/socket.h>

#include "backup/format/tar_fields.h"
#include "backup/tar_stream/part_reader.h"
#include "base/crc32c.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "postgres/catalog_files.h"
#include "postgres/control.h"
#include "postgres/database_locales.h"
#include "postgres/heap_rows.h"
#include "postgres/versions.h"
#include "postgres/wal_record.h"
#include "tests/fuzz/target.h"
#include "wal/daemon/request.h"
#include "wal/read/ddl_events.h"

#define WAL_MAGIC 0xD118U
#define WAL_PAGE 8192

static err *read_record(void *unused, const wal_record *record)
{
    (void)unused;
    block_reference blocks[WAL_RECORD_MAX_BLOCKS];
    char name[RESTORE_POINT_NAME_SIZE];
    const char *location = NULL;
    transaction_end ended;
    server_limits limits;
    relation_id relation;
    row_change change;
    instant time;
    size_t count;
    uint32_t a, b;
    wal_record_blocks(record, blocks, &count);
    wal_record_transaction_end(record, &ended);
    wal_record_time(record, &time);
    wal_record_running_transactions(record, &a, &b);
    wal_record_row_change(record, &change, &relation);
    wal_record_creates_main_fork(record, &relation);
    wal_record_truncates(record, &relation, &a);
    wal_record_creates_database(record, &a);
    wal_record_drops_database(record, &a);
    wal_record_turns_minimal(record);
    wal_record_changes_limits(record, &limits);
    if (wal_record_restore_point(record, &time, name))
        require(strlen(name) < sizeof name);
    if (wal_record_creates_tablespace(record, &a, &location))
        require(strlen(location) < record->body_kept);
    return NULL;
}

/* Its kind, its version's magic, and its body. */
static void parse_record(buf *input)
{
    if (input->length < 4)
        return;
    size_t length = input->length - 4;
    AUTO_FREE uint8_t *body = memcpy(mem_alloc(length), input->data + 4, length);
    err_free(read_record(NULL, &(wal_record){.magic = load_u16(input->data + 2),
                                             .info = (uint8_t)input->data[0],
                                             .resource_manager = (uint8_t)input->data[1],
                                             .body_length = (uint32_t)length,
                                             .body = body,
                                             .body_kept = length}));
}

static void record_seed(unsigned number, buf *out)
{
    if (number > 10)
        return;
    wire_put(out, 0x80 | number << 8 | WAL_MAGIC << 16, 4);
    wire_put(out, 0xFF | 80 << 8, 2);
    memset(buf_extend(out, 80), 1, 80);
}

static bool read_no_file(void *unused, uint32_t database, const char *name, size_t largest, buf *out)
{
    (void)unused, (void)database, (void)name, (void)largest, (void)out;
    return false;
}

static const char *note_no_name(void *unused, uint32_t database, uint32_t node, char *kind)
{
    (void)unused, (void)database, (void)node;
    *kind = 'r';
    return NULL;
}

/* The records of one transaction, each after its kind and its length, and then the events of its commit. */
static void parse_catalog_records(buf *input)
{
    catalog_source source = {read_no_file, .noted_name = note_no_name, .start = UINT64_MAX};
    catalog_follower follower = {&source, 18};
    committed_transaction t = {{true, 1000}, .catalogs = &follower};
    wal_events events = {0};
    for (wire in = {(const uint8_t *)buf_text(input), input->length}; in.left > 4;) {
        wal_record record = {WAL_MAGIC, .start = ++t.position, .xid = t.end.xid};
        record.info = (uint8_t)wire_get(&in, 1);
        record.resource_manager = (uint8_t)wire_get(&in, 1);
        size_t length = wire_get(&in, 2);
        record.body_kept = record.body_length = (uint32_t)MIN(length, in.left);
        AUTO_FREE uint8_t *body = mem_alloc(record.body_kept);
        record.body = memcpy(body, wire_take(&in, record.body_kept), record.body_kept);
        follower_apply(&follower, &record);
    }
    follower_end(&follower, &t.end, &t.changes);
    ddl_events_add(&t, true, &events);
    follower_commit(&follower, &t.end, &t.changes);
    events_free(&events);
    VEC_FREE(&t.changes);
    follower_free(&follower);
}

/* An insert into pg_class, whose row comes by itself or in a compressed image of its page. */
static void catalog_records_seed(unsigned number, buf *out)
{
    enum { ROW = 140, HEADERS = 22, IMAGE_HEADER = 5, MAIN = 3, HEAP = 10 };
    if (number > 1)
        return;
    wire_put(out, HEAP << 8 | (HEADERS + number * IMAGE_HEADER + ROW + MAIN) << 16, 4);
    wire_put(out, number ? 0x10 << 8 : 0x20 << 8 | ROW << 16, 4);
    wire_put(out, ROW | UINT64_C(0x04) << 32, number * IMAGE_HEADER);
    wire_put(out, id_pair(5, 1663), 8);
    wire_put(out, PG_CLASS, 8);
    wire_put(out, 0xFF | MAIN << 8, 2);
    wire_put(out, UINT64_C(24) << 32, 6);
    memset(buf_extend(out, ROW - 6), 'r', ROW - 6);
    wire_put(out, 1, MAIN);
}

static void parse_segment(buf *input)
{
    for (size_t at = SEGMENT_HEADER_SIZE, length; at + WAL_RECORD_HEADER_SIZE <= input->length;
         at += round_up(length, 8)) {
        char *record = input->data + at;
        if ((length = load_u32(record)) < WAL_RECORD_HEADER_SIZE || length > input->length - at)
            break;
        uint32_t crc = crc32c(crc32c(0, record + WAL_RECORD_HEADER_SIZE, length - WAL_RECORD_HEADER_SIZE),
                              record, WAL_RECORD_CRC_OFFSET);
        memcpy(record + WAL_RECORD_CRC_OFFSET, &crc, sizeof crc);
    }
    wal_reader *reader = wal_reader_new(&(wal_visitor){read_record, NULL, 64});
    err *e = sink_write(wal_reader_sink(reader), input->data, input->length);
    err_free(e ? e : sink_write_zeros(wal_reader_sink(reader), WAL_PAGE));
    wal_reader_free(reader);
}

/* A short record, and one that goes on over the next page. */
static void segment_seed(unsigned number, buf *out)
{
    const uint64_t opening[] = {WAL_MAGIC | 2 << 16 | UINT64_C(1) << 32,
                                MIB,
                                0,
                                7,
                                MIB | (uint64_t)WAL_PAGE << 32,
                                24,
                                0,
                                0,
                                WAL_PAGE - 64 + 16,
                                MIB + SEGMENT_HEADER_SIZE};
    const uint64_t next[] = {WAL_MAGIC | 1 << 16 | UINT64_C(1) << 32, MIB + WAL_PAGE, 16, 0, 0};
    if (number > 0)
        return;
    memcpy(memset(buf_extend(out, WAL_PAGE), 0, WAL_PAGE), opening, sizeof opening);
    buf_append(out, next, sizeof next);
}

static err *admit_all(void *unused, const stored_part *part, tar_entry_type type, streamed_file *file,
                      bool *taken)
{
    (void)unused;
    (void)part;
    (void)type;
    AUTO_FREE char *framed = str_format("/%s/", file->path);
    require(*file->path != '/' && !strstr(framed, "/../"));
    file->is_increment = *file->path == 'i';
    *taken = true;
    return NULL;
}

static err *open_any(void *size, const streamed_file *file, void **handle)
{
    *(uint64_t *)(*handle = size) = file->size;
    return NULL;
}

static err *write_within(void *size, uint64_t offset, const uint8_t *bytes, size_t length)
{
    hash64(bytes, length, 0);
    require(offset + length <= *(uint64_t *)size);
    return NULL;
}

/* Files whose names start with "i" are increments. */
static void parse_tar(buf *input)
{
    static archive *a;
    static archive_config config;
    static char *path;
    if (!a) {
        config.store.location = getenv("FUZZ_SCRATCH");
        path = path_join(config.store.location, "part.tar");
        require(!archive_open(&config, &a));
    }
    for (char *block = input->data; block + TAR_BLOCK <= input->data + input->length; block += TAR_BLOCK)
        if (text_starts_with(block + TAR_MAGIC, "ustar"))
            snprintf(block + TAR_SUM, 8, "%06o", tar_header_sum(block));
    FILE *file = fopen(path, "w");
    require(file && fwrite(input->data, 1, input->length, file) == input->length && fclose(file) == 0);
    uint64_t size = 0;
    err_free(part_read(&(part_reading){&(chain_member){&(backup_info){.home = a}}, &(stored_part){"part.tar"},
                                       admit_all, NULL,
                                       &(file_visitor){NULL, open_any, write_within, NULL, &size}}));
}

static void tar_seed(unsigned number, buf *out)
{
    static const char increment[20] = "wi1\x55\0\x40\0\0\0\0\0\0\1\0\0\0\1";
    AUTO_FREE char *long_name = str_format("%0300d", 1);
    size_t length = number == 0 ? sizeof increment + HASHED_PAGE : 3;
    if (number > 1)
        return;
    tar_append_header(out, &(tar_entry){"/d", true, 0700});
    tar_append_header(out, &(tar_entry){number == 0 ? "/i" : long_name, false, 0600, length});
    memcpy(memset(buf_extend(out, round_up(length, TAR_BLOCK)), 0, round_up(length, TAR_BLOCK)), increment,
           MIN(length, sizeof increment));
}

static void parse_index(buf *input)
{
    backup_index root;
    part_index part;
    err_free(backup_index_decode(input, &root));
    backup_index_free(&root);
    err *e = part_index_decode(input, &part);
    for (size_t frame = 0; !e && frame < part.frames.count; frame++)
        for (index_extent extent = {0}; index_next_extent(&part, frame, &extent);)
            require(extent.at + extent.length <= part.frames.items[frame].size &&
                    extent.entry->first_hash + extent.slot + divide_up(extent.length, HASHED_PAGE) <=
                        part.hashes.count);
    err_free(e);
    part_index_free(&part);
}

static void index_seed(unsigned number, buf *out)
{
    index_frame frames[] = {{9, 8704}, {9, 9000}};
    index_entry entries[] = {{"a", ENTRY_WHOLE, 0600, 8200, 512},
                             {"b", ENTRY_INCREMENT, 0600, 16384, 9216, 2, (uint32_t[]){1}, 1}};
    index_item tablespace = {7, "/x"};
    index_part part = {"part_001", "a"};
    if (number == 0)
        part_index_encode(
            &(part_index){.frames = {frames, 2}, .entries = {entries, 2}, .hashes = {(uint64_t[3]){0}, 3}},
            out);
    if (number == 1)
        backup_index_encode(&(backup_index){.tablespace_folder = "PG_1",
                                            .tablespaces = {&tablespace, 1},
                                            .parts = {&part, 1}},
                            out);
}

static void parse_control(buf *input)
{
    control cluster;
    const control_layout *layout = input->length >= 12 ? control_layout_of(load_u32(input->data + 8)) : NULL;
    if (layout && input->length >= layout->crc + sizeof(uint32_t)) {
        size_t at = layout->crc;
        uint32_t crc = crc32c(0, input->data, at);
        memcpy(input->data + at, &crc, sizeof crc);
    }
    err *e = control_parse(input, &cluster);
    require(e || segment_size_is_valid(cluster.segment_size));
    err_free(e);
}

static void control_seed(unsigned number, buf *out)
{
    const uint32_t fields[74] = {[2] = 1800, [57] = MIB};
    buf_append(out, fields, number == 0 ? sizeof fields : 0);
}

static void parse_databases(buf *input)
{
    shared_catalog_file_number(input, 1262);
    /* Short inputs then count as the start of a page. */
    size_t padding = round_up(input->length, 8 * KIB) - input->length;
    if (padding > 0)
        memset(buf_extend(input, padding), 0, padding);
    AUTO_STRINGS strings superusers = {0};
    catalog_files_parse_superusers(input, &superusers);
    for (int version = PG_OLDEST_MAJOR; version <= PG_NEWEST_MAJOR; version++) {
        database_locales databases = {0};
        database_locales_parse(input, version, &databases);
        database_locales_free(&databases);
    }
}

/* A page with one row of 240 bytes, at 32, of a database that takes connections and has the locale "C". */
static void databases_seed(unsigned number, buf *out)
{
    const uint8_t page[272] = {[12] = 28, [24] = 32, [25] = 0x80, [26] = 0xE0, [27] = 1, [50] = 18, [54] = 24,
                               [134] = 1, [152] = 5, 'C',         5,           'C',      [261] = 1};
    buf_append(out, page, number == 0 ? sizeof page : 0);
}

static void parse_daemon_request(buf *input)
{
    int ends[2];
    daemon_request request;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(send(ends[1], input->data, input->length, 0) >= 0);
    file_close(&ends[1]);
    err *e = daemon_request_read(ends[0], &request);
    require(e || request.type != DAEMON_FETCH || (request.name && request.destination));
    err_free(e);
    daemon_request_free(&request);
    file_close(&ends[0]);
}

static void daemon_seed(unsigned number, buf *out)
{
    if (number < 2)
        buf_append(out, number ? "F\0\4a" : "f\0\12\2\0\1a\0\1b", number ? 4 : 10);
}

const fuzz_target binary_targets[] = {{"wal-record", parse_record, record_seed},
                                      {"catalog-records", parse_catalog_records, catalog_records_seed},
                                      {"wal-segment", parse_segment, segment_seed},
                                      {"tar", parse_tar, tar_seed},
                                      {"index", parse_index, index_seed},
                                      {"control", parse_control, control_seed},
                                      {"databases", parse_databases, databases_seed},
                                      {"daemon", parse_daemon_request, daemon_seed},
                                      {0}};
