#include "cmd/commands/st_target.h"

#include "archive/mirrors.h"
#include "base/log.h"
#include "base/text.h"

err *st_open_storage(archive *first, const char *name, archive **out)
{
    mirror *named = NULL;
    *out = first;
    if (text_equal(name, FIRST_ARCHIVE_NAME))
        return NULL;
    TRY(archive_find_mirror(first, name, &named));
    return mirror_open(named, out);
}

err *st_on_storages(const invocation *call, const char *name, err *(*run)(archive *a, const void *arguments))
{
    archive *a = NULL;
    mirror_set others = {0};
    if (!text_equal(name, EVERY_STORAGE)) {
        TRY(st_open_storage(call->archive, name, &a));
        return run(a, call->arguments);
    }
    TRY(archive_mirrors(call->archive, &others));
    err *first = err_wrap(run(call->archive, call->arguments), "storage " FIRST_ARCHIVE_NAME);
    for (size_t i = 0; i < others.count; i++) {
        err *e = mirror_open(others.items[i], &a);
        e = err_wrap(e ? e : run(a, call->arguments), "storage %s", mirror_name(others.items[i]));
        log_and_free(LOG_ERROR, first ? e : NULL);
        first = first ? first : e;
    }
    return first;
}
