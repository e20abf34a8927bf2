#include "recovery/instant/supply.h"

#include <stdio.h>

#include "backup/catalog/readings.h"
#include "base/log.h"
#include "base/text.h"

err *supplier_open(supplier *s)
{
    if (s->finder)
        return NULL;
    pthread_mutex_lock(&s->opening);
    err *e = s->finder ? NULL : fill_source_open(s->source, s->archive, &s->opened);
    if (e)
        opened_source_close(&s->opened);
    else if (!s->finder)
        s->finder = file_finder_new(&s->opened.members, s->index_memory);
    pthread_mutex_unlock(&s->opening);
    return e;
}

void supplier_close(supplier *s)
{
    file_finder_free(s->finder);
    opened_source_close(&s->opened);
    free(s->logged);
}

static bool run_is_missing(const fill_map *map, size_t file, const index_extent *run)
{
    uint64_t first = run_first_page(run);
    return fill_file_next_missing(map, file, &(uint64_t){first}, first + run->length / FILL_PAGE);
}

bool supplier_lacks(const supplier *s, const page_choice *choice, size_t frame)
{
    const fill_map *map = &s->directory->map;
    size_t file;
    for (index_extent extent = {0}; page_choice_next_extent(choice, frame, &extent);)
        for (index_extent run = {0};
             fill_map_find(map, extent.entry->path, &file) && page_choice_next_run(choice, &extent, &run);)
            if (run_is_missing(map, file, &run))
                return true;
    return false;
}

void fill_show_problem(fill_map *map, const err *e, bool is_permanent)
{
    AUTO_FREE char *text = e ? str_format("%s%s%s", err_message(e), err_advice(e) ? "; " : "",
                                          err_advice(e) ? err_advice(e) : "")
                             : str_copy("");
    AUTO_FREE char *line = text_one_line(text);
    snprintf(map->live->problem, sizeof map->live->problem, "%s", line);
    map->live->problem_is_permanent = is_permanent;
}

static void note_progress(supplier *s, uint64_t downloaded)
{
    fill_live *live = s->directory->map.live;
    live->downloaded += downloaded;
    live->supplied_at = time(NULL);
    pthread_mutex_lock(&s->reporting);
    if (*live->problem && !live->problem_is_permanent)
        fill_show_problem(&s->directory->map, NULL, false);
    pthread_mutex_unlock(&s->reporting);
}

static err *write_extent(supplier *s, const page_choice *choice, const index_extent *extent,
                         const uint8_t *bytes)
{
    fill_map *map = &s->directory->map;
    size_t file;
    if (!fill_map_find(map, extent->entry->path, &file))
        return NULL;
    for (index_extent run = {0}; page_choice_next_run(choice, extent, &run);) {
        if (!run_is_missing(map, file, &run))
            continue;
        TRY(chain_part_check(choice->part, run.entry, run.slot, bytes + run.at, run.length));
        TRY(fill_file_error(
            s->directory, file,
            fill_file_supply(map, file, run_first_page(&run), bytes + run.at, run.length / FILL_PAGE)));
    }
    return NULL;
}

/* One file's trouble does not keep the others in the frame from their pages. */
err *supplier_write(supplier *s, const page_choice *choice, size_t frame, const uint8_t *bytes)
{
    err *e = NULL;
    for (index_extent extent = {0}; page_choice_next_extent(choice, frame, &extent);)
        e = err_first(e, write_extent(s, choice, &extent, bytes));
    if (!e)
        note_progress(s, choice->part->index.frames.items[frame].stored_size);
    return e;
}

/* An archive that has vanished altogether is more likely unmounted or misnamed than deleted. */
static bool backup_is_lost(const supplier *s, const err *e)
{
    bool is_there = false;
    return err_is(e, ERR_CORRUPT) ||
           (err_is(e, ERR_NOT_FOUND) && err_succeeded(archive_is_established(s->archive, &is_there)) &&
            is_there);
}

static err *add_advice(const supplier *s, err *e, bool is_lost)
{
    if (is_lost)
        return err_hint(
            e,
            "if a second archive has backup %s, give it with `wal-c fill DIR --archive`; otherwise "
            "restore from another backup",
            s->source->members.items[0]);
    return err_is(e, ERR_DENIED) || err_is(e, ERR_KEY)
               ? err_wrap(e, "correct " FILL_SETTINGS_FILE " in the data directory")
               : e;
}

/* Takes over `e` if it returns true. The server just asks again, so it notices nothing but the wait. */
static bool moves_on(supplier *s, err *e)
{
    pthread_mutex_lock(&s->reporting);
    bool is_new =
        !s->must_move && s->finder && fill_source_moves_on(s->directory->path, s->archive, &s->opened, e);
    if (is_new) {
        e = reading_blame(&s->opened.backups, s->opened.members.items[0].backup, e);
        s->must_move = true;
    }
    bool moves = s->must_move;
    pthread_mutex_unlock(&s->reporting);
    if (moves)
        log_and_free(is_new ? LOG_WARNING : LOG_DEBUG, e);
    return moves;
}

bool supplier_report(supplier *s, err *e)
{
    if (!e || err_is(e, ERR_CANCELLED)) {
        err_free(e);
        return false;
    }
    if (moves_on(s, e))
        return false;
    bool is_lost = backup_is_lost(s, e), permanent = is_lost || err_system_code(e) == FILL_FILE_GONE;
    fill_map *map = &s->directory->map;
    pthread_mutex_lock(&s->reporting);
    bool is_new = !text_equal(s->logged, err_message(e));
    str_replace(&s->logged, str_copy(err_message(e)));
    pthread_mutex_unlock(&s->reporting);
    if (is_lost && is_new && s->finder)
        e = reading_blame(&s->opened.backups, s->opened.members.items[0].backup, e);
    e = add_advice(s, e, is_lost);
    pthread_mutex_lock(&s->reporting);
    if (permanent || !map->live->problem_is_permanent)
        fill_show_problem(map, e, permanent);
    pthread_mutex_unlock(&s->reporting);
    log_and_free(is_new ? LOG_WARNING : LOG_DEBUG, e);
    return permanent;
}
