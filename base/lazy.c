#include "base/lazy.h"

#include <dlfcn.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"

void *lazy_symbol(void *_Atomic *found, const char *library, const char *name)
{
    void *address = *found;
    if (address)
        return address;
    void *handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
    *found = address = handle ? dlsym(handle, name) : NULL;
    if (address)
        return address;
    const char *reason = dlerror();
    if (reason &&
        (strstr(reason, "failed to map") || strstr(reason, "cannot map") || strstr(reason, "allocate")) &&
        mem_process_limit() != UINT64_MAX)
        mem_exhausted();
    log_line(LOG_ERROR, "%s must be installed: %s", library, reason);
    abort();
}
