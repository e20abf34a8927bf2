#include "archive/beside.h"

#include "archive/state.h"

archive *archive_open_beside(archive *original, store *s)
{
    archive *a = NEW(archive);
    *a = (archive){.config = original->main->config,
                   .store = s,
                   .engine = original->engine,
                   .form = original->form,
                   .likely_codec = original->likely_codec,
                   .main = a,
                   .policy.lock = PTHREAD_MUTEX_INITIALIZER,
                   .mirrors.lock = PTHREAD_MUTEX_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    return a;
}
