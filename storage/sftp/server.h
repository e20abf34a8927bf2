/* The SFTP store's state, and its operations, which have the contracts of storage/store_impl.h. */
#pragma once

#include <pthread.h>

#include "storage/sftp/address.h"
#include "storage/sftp/files.h"
#include "storage/store_impl.h"

typedef struct {
    store base;
    const store_config *config;
    sftp_address address;
    strings ssh_arguments;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    VEC(channel *) idle;
    unsigned logins;       /* that are under way */
    strings known_folders; /* that this process has seen to be durable */
    store_clock clock;
    double clock_known_until;
} sftp_server;

/* One attempt. It may be run again on another channel, and keeps in `context` how far it has come. */
typedef err *(*sftp_job)(sftp_server *server, channel *c, void *context);

/* Runs the job until it ends in anything but ERR_TRANSIENT. Raising `*progress`, unless NULL, earns more
 * time. */
MUST_USE err *sftp_run(store *s, sftp_job job, void *context, const uint64_t *progress);
/* The caller frees it. */
char *sftp_path_of(const sftp_server *server, const char *key);
/* For whoever finds something absent: fails unless the folder that holds the archive exists. */
MUST_USE err *sftp_require_parent(sftp_server *server, channel *c);

/* What WAL-G calls its unfinished files too, and hides from its listings. The caller frees it. */
char *sftp_temporary_name(const char *path);
bool sftp_is_temporary(const char *name);

err *sftp_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
err *sftp_copy(store *s, const char *from, const char *to);
err *sftp_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
err *sftp_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
err *sftp_multipart_commit(multipart *m, unsigned piece_count);
err *sftp_multipart_abort(multipart *m);
void sftp_multipart_free(multipart *m);
err *sftp_list(store *s, const store_query *query, store_listing *out);
err *sftp_list_temporary(store *s, const char *prefix, store_listing *out);
void sftp_prune_folder(store *s, const char *folder);
