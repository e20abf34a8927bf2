/*
 * PostgreSQL starts only on a directory that its own user owns, and root's files are private to root.
 *
 * The files hold the whole database, so they go only to a user who is evidently meant: the owner of the
 * directory, or else a system account that owns the place where it was made, or else "postgres". That user
 * may be able to plant links meanwhile, so the walk goes by descriptors, follows no link, and leaves alone a
 * file that has a second name.
 */
#include "backup/unpack/handover.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/ownership.h"

#define FIRST_PERSONAL_UID 1000
#define CLOCK_TICK_MICROS 20000

typedef struct {
    uid_t user;
    gid_t group;
    instant began;
} handover;

static bool is_new(const handover *h, const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME | STATX_UID, &status) == 0 &&
           (status.stx_mask & STATX_BTIME) && status.stx_uid == 0 &&
           status.stx_btime.tv_sec * MICROS_PER_SECOND + status.stx_btime.tv_nsec / 1000 >=
               h->began - CLOCK_TICK_MICROS;
}

static bool choose_user(const char *directory, handover *h)
{
    AUTO_FREE char *place = str_copy(directory);
    struct stat status = {0};
    while (is_new(h, place) && !text_equal(place, "/"))
        str_replace(&place, path_parent(place));
    if (stat(place, &status) != 0 || status.st_uid == 0 ||
        (status.st_uid >= FIRST_PERSONAL_UID && !text_equal(place, directory))) {
        struct passwd entry, *found = NULL;
        char space[4 * KIB];
        if (getpwnam_r("postgres", &entry, space, sizeof space, &found) != 0 || !found)
            return false;
        status = (struct stat){.st_uid = found->pw_uid, .st_gid = found->pw_gid};
    }
    h->user = status.st_uid;
    h->group = status.st_gid;
    return true;
}

static err *give_tree(const handover *h, int parent, const char *name, const char *path)
{
    AUTO_CLOSE int fd = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return err_errno("open \"%s\"", path);
    if (status.st_uid == 0 && (S_ISDIR(status.st_mode) || status.st_nlink == 1) &&
        fchownat(fd, "", h->user, h->group, AT_EMPTY_PATH) != 0)
        return err_errno("change the owner of \"%s\"", path);
    if (!S_ISDIR(status.st_mode))
        return NULL;
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(path, &names));
    VEC_EACH (child, &names) {
        AUTO_FREE char *child_path = path_join(path, *child);
        TRY(text_equal(*child, "lost+found") ? NULL : give_tree(h, fd, *child, child_path));
    }
    return NULL;
}

/* `path` may lead through links, which are the ones that the fetch has made. */
static err *give_place(const handover *h, const char *path)
{
    AUTO_FREE char *place = realpath(path, NULL);
    if (!place)
        return err_errno("resolve \"%s\"", path);
    AUTO_FREE char *owner_file = str_format("%s" OWNER_FILE_SUFFIX, place);
    TRY(give_tree(h, AT_FDCWD, place, place));
    TRY(file_exists(owner_file) ? give_tree(h, AT_FDCWD, owner_file, owner_file) : NULL);
    for (str_replace(&place, path_parent(place)); is_new(h, place); str_replace(&place, path_parent(place)))
        if (lchown(place, h->user, h->group) != 0)
            return err_errno("change the owner of \"%s\"", place);
    return NULL;
}

static bool is_roots_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode) && status.st_uid == 0;
}

/*
 * The data directory comes last. Its links then still belong to root when we follow them, which proves that
 * we made them.
 */
static err *give_all(const handover *h, const char *root)
{
    label tablespace_folder = ownership_version_folder(root);
    if (!*tablespace_folder.text)
        return err_new(ERR_CORRUPT, "\"%s\" has no readable pg_control", root);
    AUTO_FREE char *links = path_join(root, "pg_tblspc");
    AUTO_FREE char *wal = path_join(root, "pg_wal");
    AUTO_STRINGS strings tablespaces = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(links, &tablespaces)));
    VEC_EACH (name, &tablespaces) {
        AUTO_FREE char *link = path_join(links, *name);
        AUTO_FREE char *folder = path_join(link, tablespace_folder.text);
        TRY(is_roots_link(link) ? give_place(h, folder) : NULL);
    }
    TRY(is_roots_link(wal) ? give_place(h, wal) : NULL);
    return give_place(h, root);
}

void handover_to_server_user(const char *directory, instant began)
{
    if (geteuid() != 0)
        return;
    handover h = {.began = began};
    AUTO_FREE char *root = path_absolute(directory);
    AUTO_FREE char *word = text_shell_word(root);
    err *e =
        choose_user(root, &h) ? give_all(&h, root) : err_new(ERR_NOT_FOUND, "there is no user \"postgres\"");
    AUTO_FREE char *user = e ? NULL : process_user_name(h.user);
    if (user)
        log_info("the files now belong to %s, since PostgreSQL cannot use root's", user);
    log_and_free(LOG_WARNING,
                 err_hint(err_wrap(e, "the files belong to root, and PostgreSQL cannot use them"),
                          "give them and the tablespaces to the server's user: chown -RL USER: %s", word));
}
