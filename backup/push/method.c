#include "backup/push/method.h"

#include "base/log.h"
#include "postgres/page.h"
#include "postgres/summaries.h"

/* A byte of WAL costs about twice a byte scanned: it may have to be downloaded, and its page is read too. */
#define WAL_COST 2

static void scan_because(method_choice *choice, char *reason)
{
    page_map_free(choice->map);
    choice->map = NULL;
    str_replace(&choice->reason, reason);
    if (choice->wanted == BACKUP_WAL)
        log_warning("scanning instead of following the WAL: %s", reason);
}

err *method_ask_server(method_choice *choice, session *server)
{
    const backup_info *parent = choice->parent;
    if (choice->wanted == BACKUP_SCAN)
        scan_because(choice, str_copy("as asked"));
    else if (choice->cluster->page_size != PG_PAGE_SIZE)
        scan_because(choice, str_format("pages have %u bytes", choice->cluster->page_size));
    else if (parent->damaged_pages > 0) /* The WAL does not show whether they are still damaged. */
        scan_because(choice, str_format("backup %s holds damaged pages", parent->name));
    if (choice->reason)
        return NULL;

    choice->map = page_map_new();
    err *e = summaries_read(server, choice->wal.history, parent->start, choice->start, choice->map);
    if (!e)
        choice->reason = str_copy("the server's WAL summaries name the changed pages");
    if (err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(err_is(e, ERR_NOT_FOUND) ? LOG_DEBUG : LOG_INFO, err_wrap(e, "not using WAL summaries"));
    return NULL;
}

static err *read_wal(void *argument)
{
    method_choice *choice = argument;
    uint64_t length = choice->start - choice->parent->start;
    double started = clock_elapsed();
    TRY(wal_changes_read(&choice->wal, choice->parent->start, choice->start, choice->map));
    choice->reason = str_format("%s of WAL, read at %s/s, name the changed pages", format_size(length).text,
                                format_size((uint64_t)((double)length / (clock_elapsed() - started))).text);
    return NULL;
}

static err *check_unsummarized_parent(void *argument)
{
    method_choice *choice = argument;
    return wal_changes_check_parent(&choice->wal, choice->parent, false);
}

err *method_read_wal(method_choice *choice)
{
    uint64_t length = choice->start - choice->parent->start, size = choice->parent->size;
    bool summarized = choice->reason != NULL;
    if (!choice->map)
        return NULL;
    if (!summarized && choice->wanted == BACKUP_AUTO && length > size / WAL_COST) {
        scan_because(choice, str_format("reading the cluster's %s is cheaper than reading %s of WAL",
                                        format_size(size).text, format_size(length).text));
        return NULL;
    }
    err *e = summarized ? wal_changes_check_parent(&choice->wal, choice->parent, true)
                        : RUN_TOGETHER(choice, check_unsummarized_parent, read_wal);
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (e)
        scan_because(choice, str_copy(err_message(e)));
    err_free(e);
    return NULL;
}

void method_free(method_choice *choice)
{
    page_map_free(choice->map);
    free(choice->reason);
}
