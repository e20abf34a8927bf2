#include "wal/timeline/skipped.h"

#include <string.h>
#include <sys/stat.h>

#include "archive/terms.h"
#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"

/* More failovers than one archive is likely to miss. Each skipped number costs a call of wal-fetch. */
#define BLOCK 10
/* Keeps a damaged term from filling pg_wal. */
#define LONGEST_RUN 1000

timeline_id skipped_next_timeline(timeline_id newest, size_t rank, size_t count)
{
    uint64_t block = divide_up((uint64_t)newest + BLOCK, BLOCK);
    while (block % count != rank)
        block++;
    return (timeline_id)MIN(block * BLOCK, UINT32_MAX);
}

err *skipped_write(const char *data_directory, timeline_id first, timeline_id end)
{
    for (timeline_id id = first; id < end && id - first < LONGEST_RUN; id++) {
        AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, history_name(id).text);
        TRY(file_exists(path) ? NULL : file_replace(path, SKIPPED_HISTORY, strlen(SKIPPED_HISTORY)));
    }
    return NULL;
}

bool skipped_is_stand_in(const char *path)
{
    AUTO_BUF buf text = {0};
    struct stat status;
    return text_ends_with(path, ".history") && stat(path, &status) == 0 &&
           (size_t)status.st_size == strlen(SKIPPED_HISTORY) && err_succeeded(file_read_all(path, &text)) &&
           text_equal(buf_text(&text), SKIPPED_HISTORY);
}

err *skipped_find_end(archive *a, const timeline_tree *tree, timeline_id id, timeline_id *end)
{
    AUTO_TERM_BOOK term_book book = {0};
    bool was_skipped = false;
    *end = id;
    TRY(term_book_load(a, &book));
    VEC_EACH (t, &book.terms) {
        timeline_id known = MAX(t->heads.count ? VEC_LAST(&t->heads)->timeline : 1, t->beside);
        was_skipped |=
            term_is_partial(t) && known < id && id < t->timeline && timeline_tree_find(tree, t->timeline);
    }
    for (size_t i = tree->timelines.count; was_skipped && i-- > 0 && tree->timelines.items[i].id >= id;)
        *end = tree->timelines.items[i].id;
    return NULL;
}
