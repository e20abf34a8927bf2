#include "archive/archive.h"

#include <string.h>

#include "archive/mirrors.h"
#include "archive/policy.h"
#include "archive/state.h"
#include "base/path.h"
#include "base/text.h"
#include "storage/aws/kms_link.h"
#include "storage/download.h"

label backup_name_segment(const char *name)
{
    const char *digits = text_starts_with(name, BACKUP_NAME_PREFIX) ? name + strlen(BACKUP_NAME_PREFIX) : "";
    return label_of(
        "%.*s", strspn(digits, "0123456789ABCDEF") == SEGMENT_NAME_LENGTH ? SEGMENT_NAME_LENGTH : 0, digits);
}

err *archive_open(const archive_config *config, archive **out)
{
    return archive_open_on(NULL, config, out);
}

err *archive_open_on(engine *shared, const archive_config *config, archive **out)
{
    bool is_branch = config->branch && *config->branch;
    store *s = NULL;
    if (is_branch)
        TRY(branch_check_name(config->branch));
    keyring keys;
    err *e = keyring_load(&config->encryption, &keys);
    if (e || (e = kms_link(&keys, &config->store)) || (e = store_open(&config->store, &s))) {
        keyring_free(&keys);
        return e;
    }
    archive *main = NEW(archive);
    *main = (archive){.config = config,
                      .store = s,
                      .engine = shared ? shared : engine_new(&config->engine),
                      .owns_engine = !shared,
                      .keys = keys,
                      .main = main,
                      .mirrors.lock = PTHREAD_MUTEX_INITIALIZER,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    policy_attach(main);
    bool has_hint = config->likely_compression && !config->policy.own[POLICY_COMPRESSION];
    main->likely_codec = has_hint ? codec_named(config->likely_compression) : main->form.codec;
    *out = is_branch ? archive_open_branch(main, config->branch) : main;
    (*out)->owns_main = is_branch;
    return NULL;
}

void archive_close(archive *a)
{
    if (!a)
        return;
    mirrors_close(a);
    if (a->parent != a->main)
        archive_close(a->parent);
    if (a->owns_engine)
        engine_free(a->engine);
    store_close(a->store);
    if (a->owns_main)
        archive_close(a->main);
    json_decref(a->policy.record);
    keyring_free(&a->keys);
    err_free(a->lacks_key);
    branch_record_free(&a->branch);
    free(a->branch_name);
    free(a->mirrors.own_config);
    free(a);
}

store *archive_store(const archive *a)
{
    return a->store;
}

const char *archive_location(const archive *a)
{
    return store_location(a->store);
}

const char *archive_directory(const archive *a)
{
    return store_abilities_of(a->store)->is_directory ? store_location(a->store) : NULL;
}

bool archive_lies_in(const archive *a, const char *directory)
{
    return archive_directory(a->main) && path_is_within(archive_directory(a->main), directory);
}

engine *archive_engine(const archive *a)
{
    return a->engine;
}

const keyring *archive_keys(const archive *a)
{
    return a->form.keys;
}

archive *archive_main(const archive *a)
{
    return a->main;
}

const archive_config *archive_settings(const archive *a)
{
    return a->main->config;
}

const char *archive_branch_name(const archive *a)
{
    return a->branch_name;
}

const branch_record *archive_branch(const archive *a)
{
    return &a->branch;
}

archive *archive_parent(const archive *a)
{
    return a->parent;
}

envelope archive_form(const archive *a)
{
    return a->form;
}

envelope archive_own_form(const archive *a)
{
    return archive_form_in(a, CODEC_ZSTD);
}

codec archive_likely_codec(const archive *a)
{
    return a->likely_codec;
}

envelope archive_form_in(const archive *a, codec c)
{
    return (envelope){c, a->form.level, a->form.keys};
}

void archive_begin_backup(archive *a)
{
    a->form = archive_form_now(a);
}

typedef struct {
    unwrapper *unwrapper;
    err *refusal; /* the unwrapper's error, or that of the caller's sink */
} reading;

/*
 * A download names the object only in the errors that its sink returns while a request is running. So the
 * sink keeps its error aside and stops the download, and `archive_read` names the object exactly once.
 */
static err *unwrap_next(void *context, const void *data, size_t length)
{
    reading *r = context;
    r->refusal = sink_write(unwrapper_sink(r->unwrapper), data, length);
    return r->refusal ? err_new(ERR_ENOUGH, "the content was refused") : NULL;
}

err *archive_read(archive *a, const char *key, envelope form, sink out)
{
    reading r = {unwrapper_new(form, out)};
    err *e = err_ignore(ERR_ENOUGH, download_object(a->engine, a->store, key, (sink){unwrap_next, &r}));
    if (!e && !r.refusal)
        r.refusal = unwrapper_finish(r.unwrapper);
    unwrapper_free(r.unwrapper);
    return err_first(e, err_about(err_wrap(r.refusal, "read %s/%s", store_location(a->store), key), key));
}
