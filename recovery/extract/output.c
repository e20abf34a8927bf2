#include "recovery/extract/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/task.h"

#define FLUSH_BYTES (256 * KIB)
#define POLL_MILLISECONDS 100

static err *refuse_existing(const char *path, bool is_directory, bool overwrites)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT ? NULL : err_errno("look for \"%s\"", path);
    if (is_directory)
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" exists", path),
                        "CSV of several tables goes into a new directory, so name another with --output");
    if (!S_ISREG(status.st_mode))
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" exists, and is not a plain file", path),
                        "name a file with --output, or - for the standard output");
    return overwrites ? NULL
                      : err_hint(err_new(ERR_CONFLICT, "\"%s\" exists", path),
                                 "name another file with --output, or add --overwrite");
}

err *output_open(const char *path, bool is_directory, bool overwrites, extract_output *out)
{
    *out = (extract_output){path, overwrites, STAGED_NONE};
    if (!path)
        return NULL;
    AUTO_FREE char *parent = path_parent(path);
    TRY(refuse_existing(path, is_directory, overwrites));
    err *e = is_directory ? scratch_directory_open(parent, "extract", &out->staging) : NULL;
    if (!e && is_directory)
        e = dir_create_all(out->staging.data);
    if (!e)
        e = staged_open(is_directory ? out->staging.data : parent, &out->file);
    return err_hint(err_wrap(e, "write \"%s\"", path),
                    "name a place where this user can write with --output");
}

static const char *name_of(const extract_output *o)
{
    return o->path ? o->path : "the standard output";
}

/* A reader that has stopped reading a pipe must not keep a signal from ending us. */
static err *flush(extract_output *o)
{
    int fd = o->path ? o->file.fd : STDOUT_FILENO;
    for (size_t done = 0; done < o->pending.length;) {
        TRY(cancel_check());
        if (poll(&(struct pollfd){fd, POLLOUT}, 1, POLL_MILLISECONDS) <= 0)
            continue;
        size_t left = o->pending.length - done;
        ssize_t n = write(fd, o->pending.data + done, o->path ? left : MIN(left, PIPE_BUF));
        if (n < 0 && errno != EINTR && errno != EAGAIN)
            return err_errno("write %s", name_of(o));
        done += n < 0 ? 0 : (size_t)n;
    }
    buf_truncate(&o->pending, 0);
    return NULL;
}

static err *append(void *context, const void *data, size_t length)
{
    extract_output *o = context;
    buf_append(&o->pending, data, length);
    o->bytes += length;
    return o->pending.length >= FLUSH_BYTES ? flush(o) : NULL;
}

sink output_sink(extract_output *o)
{
    return (sink){append, o};
}

err *output_end_file(extract_output *o, const char *name)
{
    AUTO_FREE char *path = path_join(o->staging.data, name);
    TRY(flush(o));
    TRY(staged_commit(&o->file, path, STAGED_DURABLE));
    staged_close(&o->file);
    return staged_open(o->staging.data, &o->file);
}

/* A rename replaces only an empty directory, so it can destroy nothing that has appeared meanwhile. */
static err *commit_directory(extract_output *o)
{
    AUTO_FREE char *parent = path_parent(o->path);
    staged_close(&o->file);
    if (rename(o->staging.data, o->path) != 0)
        return err_errno("create \"%s\"", o->path);
    return dir_sync(parent);
}

err *output_commit(extract_output *o)
{
    TRY(flush(o));
    if (o->staging.path)
        return commit_directory(o);
    return o->path ? staged_commit(&o->file, o->path, STAGED_DURABLE | (o->overwrites ? STAGED_REPLACE : 0))
                   : NULL;
}

void output_close(extract_output *o)
{
    staged_close(&o->file);
    if (o->staging.path)
        log_and_free(LOG_WARNING, scratch_directory_close(&o->staging));
    buf_free(&o->pending);
}
