#include "wal/archive.h"

err *archive_open(const archive_config *config, archive **out)
{
    bool is_branch = config->branch && *config->branch;
    store *s = NULL;
    if (is_branch)
        TRY(branch_check_name(config->branch));
    keyring keys;
    err *e = keyring_load(&config->encryption, &keys);
    if (e || (e = store_open(&config->store, &s))) {
        keyring_free(&keys);
        return e;
    }
    archive *main = NEW(archive);
    *main = (archive){.store = s,
                      .engine = engine_new(&config->engine),
                      .form = {codec_named(config->compression), (int)config->compression_level, &main->keys},
                      .keys = keys,
                      .likely_codec = codec_named(config->compression),
                      .main = main,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    *out = is_branch ? archive_open_branch(main, config->branch) : main;
    (*out)->owns_main = is_branch;
    return NULL;
}

void archive_close(archive *a)
{
    if (!a)
        return;
    if (a->parent != a->main)
        archive_close(a->parent);
    if (a->main == a)
        engine_free(a->engine);
    store_close(a->store);
    if (a->owns_main)
        archive_close(a->main);
    keyring_free(&a->keys);
    branch_record_free(&a->branch);
    free(a->branch_name);
    free(a);
}
