/*
 * Finds an archive's mirrors, and opens them.
 *
 * They are named in the first archive's policy, which cannot be read just when they are needed most. So each
 * process that reads the list leaves it in a note for the others on this host, and `init` and `restore` save
 * it as a fallback.
 *
 * The list and the settings files can change while a resident process runs. A mirror that is outdated stays
 * open until the first archive is closed, since another thread may be using it.
 */
#include "archive/mirrors.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "archive/outages.h"
#include "archive/policy.h"
#include "archive/state.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"

#define LIST_NOTE "mirrors"
/* Each comparison lists both archives. */
#define SECONDS_BETWEEN_COMPARISONS 600

struct mirror {
    archive *first;
    char *name, *place;
    char *address;                  /* that its settings file named when the policy was stored; may be NULL */
    const archive_config *failover; /* NULL for a mirror proper */
    mirror *of_main;                /* for a branch's, that of the main archive; else NULL */
    instant edited; /* its settings file's time; a file that has changed gives another mirror */

    pthread_mutex_t lock; /* guards all below */
    archive *opened;
    archive_config config;
    void *loaded; /* holds the strings of a settings file */
};

/* The two entries of the policy. */
typedef struct {
    char *places, *addresses;
} listed;

static void listed_free(listed *list)
{
    free(list->places);
    free(list->addresses);
}
#define AUTO_LISTED __attribute__((cleanup(listed_free)))

static listed listed_in(const policy_in_force *policy)
{
    return (listed){str_copy(policy->text[POLICY_MIRRORS]), str_copy(policy->text[POLICY_MIRROR_ADDRESSES])};
}

static bool read_note(const archive *main, listed *out)
{
    AUTO_FREE char *path = NULL;
    AUTO_BUF buf text = {0};
    if (!err_succeeded(archive_note_path(main, LIST_NOTE, &path)) ||
        !err_succeeded(file_read_all(path, &text)))
        return false;
    AUTO_JSON json_t *note = json_loads(buf_text(&text), 0, NULL);
    *out =
        (listed){str_copy(json_member_text(note, "places")), str_copy(json_member_text(note, "addresses"))};
    return true;
}

static err *write_note(archive *main, const listed *list)
{
    AUTO_FREE char *path = NULL;
    AUTO_LISTED listed noted = {0};
    read_note(main, &noted);
    if (text_equal(noted.places, list->places) && text_equal(noted.addresses, list->addresses))
        return NULL;
    AUTO_JSON json_t *note =
        json_pack("{so so}", "places", json_text(list->places), "addresses", json_text(list->addresses));
    AUTO_FREE char *text = mem_required(json_dumps(note, JSON_COMPACT));
    TRY(archive_note_path(main, LIST_NOTE, &path));
    return file_replace(path, text, strlen(text));
}

/* Returns whether the list is as good as a fresh reading of the policy. */
static bool list_without_request(archive *main, listed *out)
{
    pthread_mutex_lock(&main->policy.lock);
    bool was_read = main->policy.known_until > 0, is_recent = clock_elapsed() < main->policy.known_until;
    AUTO_POLICY policy_in_force policy =
        policy_resolve(&main->config->policy, json_incref(main->policy.record));
    pthread_mutex_unlock(&main->policy.lock);
    bool is_own = policy.source[POLICY_MIRRORS] == POLICY_FROM_HOST;
    if (is_own || was_read || !read_note(main, out))
        *out = listed_in(&policy);
    uint64_t version = policy_version(policy.record) + 1;
    if (is_recent && !is_own && (out->places || policy.record) &&
        atomic_exchange(&main->mirrors.noted_after, version) != version)
        log_and_free(LOG_DEBUG, write_note(main, out));
    return is_own || is_recent;
}

/* Takes over `wanted`'s strings, and returns the mirror of its archive that equals it. */
static mirror *find_or_add(mirror wanted)
{
    archive *a = wanted.first;
    mirror *found = NULL;
    pthread_mutex_lock(&a->mirrors.lock);
    VEC_EACH (m, &a->mirrors.met)
        if (text_equal((*m)->name, wanted.name) && text_equal((*m)->place, wanted.place) &&
            text_equal((*m)->address, wanted.address) && (*m)->failover == wanted.failover &&
            (*m)->edited == wanted.edited)
            found = *m;
    if (found) {
        free(wanted.name);
        free(wanted.place);
        free(wanted.address);
    } else {
        found = NEW(mirror);
        *found = wanted;
        found->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        VEC_PUSH(&a->mirrors.met, found);
    }
    pthread_mutex_unlock(&a->mirrors.lock);
    return found;
}

static void add(archive *a, const char *name, const char *place, const char *address,
                const archive_config *failover, mirror_set *out)
{
    struct stat file;
    bool is_file = *place == '/' && stat(place, &file) == 0 && S_ISREG(file.st_mode);
    instant edited = is_file ? file.st_mtim.tv_sec * MICROS_PER_SECOND + file.st_mtim.tv_nsec / 1000 : 0;
    mirror *m = find_or_add(
        (mirror){a->main, str_copy(name), str_copy(place), str_copy(address), failover, NULL, edited});
    if (a != a->main)
        m = find_or_add((mirror){a, str_copy(name), str_copy(place), str_copy(address), failover, m, edited});
    out->items[out->count++] = m;
}

static err *collect(archive *a, const listed *list, mirror_set *out)
{
    const archive_config *config = a->main->config;
    AUTO_NAMED_PLACES named_places places = {0};
    AUTO_NAMED_PLACES named_places addresses = {0};
    TRY(err_hint(err_wrap(named_places_parse(list->places, &places), "the policy's mirrors"),
                 "correct them with `wal-c policy --mirrors`"));
    log_and_free(LOG_DEBUG, named_places_parse(list->addresses, &addresses));
    VEC_EACH (p, &places) {
        const named_place *address = named_places_find(&addresses, p->name);
        /* A command that is pointed at a mirror still has this host's settings for the first archive. */
        if (!text_equal(p->place, config->store.location))
            add(a, p->name, p->place, address ? address->place : NULL, NULL, out);
    }
    for (size_t i = 0; i < MIN(config->mirrors.failover_count, MOST_MIRRORS); i++) {
        const failover_storage *storage = &config->mirrors.failover[i];
        add(a, storage->name, storage->config->store.location, NULL, storage->config, out);
    }
    return NULL;
}

err *archive_mirrors_known(archive *a, mirror_set *out)
{
    AUTO_LISTED listed list = {0};
    out->count = 0;
    if (a->main->config->mirrors.is_alone)
        return NULL;
    list_without_request(a->main, &list);
    return collect(a, &list, out);
}

err *archive_mirrors(archive *a, mirror_set *out)
{
    AUTO_LISTED listed list = {0};
    AUTO_POLICY policy_in_force policy = {0};
    out->count = 0;
    if (a->main->config->mirrors.is_alone)
        return NULL;
    bool is_sure = list_without_request(a->main, &list);
    TRY(collect(a, &list, out));
    if (is_sure || (out->count > 0 && archive_is_down(a)))
        return NULL;
    err *e = archive_policy(a, &policy);
    if (!e)
        return archive_mirrors_known(a, out);
    if (out->count == 0 || err_is(e, ERR_CANCELLED))
        return e;
    archive_note_outage(a);
    log_and_free(LOG_DEBUG, e);
    return NULL;
}

err *archive_find_mirror(archive *a, const char *name, mirror **out)
{
    mirror_set set = {0};
    AUTO_BUF buf names = {0};
    buf_puts(&names, FIRST_ARCHIVE_NAME);
    TRY(archive_mirrors_known(a, &set));
    for (int looks = 0; looks < 2; looks++) {
        TRY(looks > 0 ? archive_mirrors(a, &set) : NULL);
        for (size_t i = 0; i < set.count; i++) {
            *out = set.items[i];
            if (text_equal(mirror_name(*out), name) ||
                (mirror_is_failover(*out) && strcasecmp(mirror_name(*out), name) == 0))
                return NULL;
        }
    }
    for (size_t i = 0; i < set.count; i++)
        buf_printf(&names, ", %s", mirror_name(set.items[i]));
    return err_hint(err_new(ERR_INVALID, "there is no archive named \"%s\"", name), "the archives are %s",
                    names.data);
}

const char *mirror_name(const mirror *m)
{
    return m->name;
}

const char *mirror_place(const mirror *m)
{
    return m->place;
}

bool mirror_is_failover(const mirror *m)
{
    return m->failover != NULL;
}

/* This host's rules of retention were meant for the first archive, and the mirror has its own. */
static void reach_by_address(mirror *m, const char *address)
{
    m->config = *m->first->config;
    m->config.store.location = address;
    host_policy *host = &m->config.policy;
    EACH_POLICY_ENTRY (entry) {
        if (policy_entries_belong_together(entry, POLICY_KEEP_FULL))
            host->own[entry] = host->fallback[entry] = NULL;
    }
}

static err *configure(mirror *m)
{
    const archive_config *first = m->first->config;
    const mirror_file_reader *reader = first->mirrors.reader;
    if (m->failover)
        m->config = *m->failover;
    else if (!place_is_settings_file(m->place))
        reach_by_address(m, m->place);
    else if (m->address && !file_exists(m->place))
        reach_by_address(m, m->address);
    else if (reader)
        TRY(reader->read(m->place, first, &m->config, &m->loaded));
    else
        return err_new(ERR_INVALID, "\"%s\" cannot be read here", m->place);
    m->config.branch = NULL;
    m->config.engine = first->engine;
    m->config.store.retry_timeout = MIN(m->config.store.retry_timeout, first->store.retry_timeout);
    m->config.mirrors =
        (mirror_settings){.is_alone = true, .runtime_directory = first->mirrors.runtime_directory};
    m->config.policy.own[POLICY_MIRRORS] = m->config.policy.fallback[POLICY_MIRRORS] = NULL;
    m->config.policy.own[POLICY_MIRROR_ADDRESSES] = m->config.policy.fallback[POLICY_MIRROR_ADDRESSES] = NULL;
    return NULL;
}

static void unload(mirror *m)
{
    if (m->loaded)
        m->first->config->mirrors.reader->free(m->loaded);
    m->loaded = NULL;
}

static err *open_main(mirror *m)
{
    err *e = configure(m);
    if (e || (e = archive_open_on(m->first->engine, &m->config, &m->opened)))
        unload(m);
    return err_wrap(e, "the mirror %s", m->name);
}

err *mirror_open(mirror *m, archive **out)
{
    archive *main = NULL;
    TRY(m->of_main ? mirror_open(m->of_main, &main) : NULL);
    pthread_mutex_lock(&m->lock);
    err *e = m->opened || main ? NULL : open_main(m);
    if (main && !m->opened)
        m->opened = archive_open_branch(main, m->first->branch_name);
    if (m->opened && !m->opened->mirrors.opened_as)
        m->opened->mirrors.opened_as = m;
    *out = m->opened;
    pthread_mutex_unlock(&m->lock);
    return e;
}

err *archive_open_apart(const archive *a, uint64_t memory, double retry_timeout, archive **out)
{
    archive_config *config = NEW(archive_config);
    *config = *a->main->config;
    config->branch = a->branch_name;
    config->engine.memory = MAX(memory, ENGINE_MIN_MEMORY);
    config->store.retry_timeout = MIN(config->store.retry_timeout, retry_timeout);
    config->store.stall_timeout = MIN(config->store.stall_timeout, retry_timeout);
    err *e = archive_open(config, out);
    if (e) {
        free(config);
        return e;
    }
    (*out)->main->mirrors.own_config = config;
    (*out)->main->mirrors.opened_as = a->main->mirrors.opened_as;
    (*out)->mirrors.opened_as = a->mirrors.opened_as;
    return NULL;
}

archive *archive_first(const archive *a)
{
    const mirror *m = a->mirrors.opened_as ? a->mirrors.opened_as : a->main->mirrors.opened_as;
    return m ? m->first : (archive *)a;
}

bool archive_is_mirror(const archive *a)
{
    return a->main->mirrors.opened_as && !archive_is_failover(a);
}

bool archive_is_failover(const archive *a)
{
    return a->main->mirrors.opened_as && a->main->mirrors.opened_as->failover;
}

bool mirrors_are_due(archive *first)
{
    mirror_set mirrors;
    err_free(archive_mirrors_known(first, &mirrors));
    bool has_mirror = mirrors.count > 0 && !mirror_is_failover(mirrors.items[0]);
    return archive_has_note(first, DIFFERENCE_NOTE, INFINITY) ||
           (has_mirror && !archive_has_note(first, COMPARISON_NOTE, SECONDS_BETWEEN_COMPARISONS));
}

const char *archive_mirror_name(const archive *a)
{
    return a->main->mirrors.opened_as ? a->main->mirrors.opened_as->name : FIRST_ARCHIVE_NAME;
}

void mirrors_close(archive *a)
{
    VEC_EACH (slot, &a->mirrors.met) {
        mirror *m = *slot;
        archive_close(m->opened);
        unload(m);
        free(m->name);
        free(m->place);
        free(m->address);
        free(m);
    }
    VEC_FREE(&a->mirrors.met);
}
