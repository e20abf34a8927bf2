#include "cmd/commands/st_target.h"

#include "base/text.h"

err *st_open_storage(archive *first, const char *name, archive **out)
{
    *out = first;
    return text_equal(name, "default") ? NULL : err_new(ERR_INVALID, "no storage is named \"%s\"", name);
}

err *st_on_storages(const invocation *call, const char *name, err *(*run)(archive *a, const void *arguments))
{
    archive *a = call->archive;
    TRY(text_equal(name, EVERY_STORAGE) ? NULL : st_open_storage(call->archive, name, &a));
    return run(a, call->arguments);
}
