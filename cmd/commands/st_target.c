#include "cmd/commands/st_target.h"

#include <strings.h>

#include "archive/mirrors.h"
#include "base/log.h"
#include "base/text.h"

err *st_open_storage(archive *first, const char *name, archive **out)
{
    mirror_set others = {0};
    AUTO_BUF buf known = {0};
    *out = first;
    if (text_equal(name, FIRST_ARCHIVE_NAME))
        return NULL;
    TRY(archive_mirrors(first, &others));
    for (size_t i = 0; i < others.count; i++) {
        const char *own = mirror_name(others.items[i]);
        if (mirror_is_failover(others.items[i]) ? strcasecmp(name, own) == 0 : text_equal(name, own))
            return mirror_open(others.items[i], out);
        buf_printf(&known, ", %s", own);
    }
    return err_hint(err_new(ERR_INVALID, "no storage is named \"%s\"", name),
                    "the names are " FIRST_ARCHIVE_NAME "%s", buf_text(&known));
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
