#include "backup/source/page_check.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "postgres/data_files.h"
#include "postgres/page.h"

#define REREADS 4
#define PAGES_NAMED 100

typedef struct {
    const char *path;
    uint64_t block; /* within the file */
    lsn changed_at;
} suspect;

struct page_checker {
    uint32_t pages_per_file;
    lsn backup_start;
    atomic_uint_least64_t damaged;
    pthread_mutex_t lock;
    VEC(suspect) recent; /* under `lock`: unsound, but claiming to have changed during the backup */
};

page_checker *page_checker_new(const control *cluster, lsn backup_start)
{
    if (cluster->has_checksums && cluster->page_size != PG_PAGE_SIZE)
        log_warning("not verifying checksums: pages have %u bytes rather than %d", cluster->page_size,
                    PG_PAGE_SIZE);
    if (!cluster->has_checksums || cluster->page_size != PG_PAGE_SIZE)
        return NULL;
    page_checker *c = NEW(page_checker);
    *c = (page_checker){.pages_per_file = cluster->pages_per_file,
                        .backup_start = backup_start,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    return c;
}

static void report(page_checker *c, const suspect *page)
{
    if (++c->damaged <= PAGES_NAMED)
        log_line(LOG_ERROR, "damaged page: \"%s\", block %" PRIu64 ", fails its checksum", page->path,
                 page->block);
}

static err *look_again(page_checker *c, const source_file *file, uint64_t offset, uint8_t *page,
                       uint32_t block)
{
    bool changing = false;
    for (int attempt = 0; attempt < REREADS; attempt++) {
        /*
         * The writer may be descheduled in mid-write, so wait. With much damage, the waits would take too
         * long.
         */
        if (attempt > 0 && c->damaged < PAGES_NAMED)
            TRY(cancel_sleep(0.01 * attempt));
        uint8_t again[PG_PAGE_SIZE];
        TRY(source_read(file, offset, again, sizeof again));
        changing = memcmp(page, again, sizeof again) != 0;
        memcpy(page, again, sizeof again);
        if (page_is_sound(page, block))
            return NULL;
    }
    suspect found = {file->entry->path, offset / PG_PAGE_SIZE, page_lsn(page)};
    if (changing)
        return NULL;
    if (found.changed_at < c->backup_start) {
        report(c, &found);
        return NULL;
    }
    pthread_mutex_lock(&c->lock);
    bool room = c->recent.count < 1000 * PAGES_NAMED;
    if (room)
        VEC_PUSH(&c->recent, found);
    pthread_mutex_unlock(&c->lock);
    if (!room)
        report(c, &found);
    return NULL;
}

/* False if the file has no checksums to verify. */
static bool find_block(const page_checker *c, const source_file *file, uint64_t offset, uint32_t *block)
{
    relation_file relation;
    if (!c || !relation_file_parse(file->entry->path, &relation))
        return false;
    *block = relation.file_number * c->pages_per_file + (uint32_t)(offset / PG_PAGE_SIZE);
    return true;
}

err *page_checker_check(page_checker *c, const source_file *file, uint64_t offset, uint8_t *bytes,
                        size_t length)
{
    uint32_t block = 0;
    if (!find_block(c, file, offset, &block))
        return NULL;
    /* A page that the file holds only part of is being appended. */
    for (size_t at = 0; at + PG_PAGE_SIZE <= length; at += PG_PAGE_SIZE, block++)
        if (!page_is_sound(bytes + at, block))
            TRY(look_again(c, file, offset + at, bytes + at, block));
    return NULL;
}

bool page_checker_passes(const page_checker *c, const source_file *file, uint64_t offset,
                         const uint8_t *bytes, size_t length)
{
    uint32_t block = 0;
    if (!find_block(c, file, offset, &block))
        return true;
    for (size_t at = 0; at + PG_PAGE_SIZE <= length; at += PG_PAGE_SIZE, block++)
        if (!page_is_sound(bytes + at, block))
            return false;
    return true;
}

uint64_t page_checker_report(page_checker *c, lsn backup_finish)
{
    if (!c)
        return 0;
    /* Replay rewrites what changed during the backup. An LSN from the future is itself damage. */
    VEC_EACH (page, &c->recent)
        if (page->changed_at > backup_finish)
            report(c, page);
    c->recent.count = 0;
    return c->damaged;
}

void page_checker_free(page_checker *c)
{
    if (c)
        VEC_FREE(&c->recent);
    free(c);
}
