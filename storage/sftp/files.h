/* Files and folders on an SFTP server. Errors are those of storage/sftp/channel.h, and name no path. */
#pragma once

#include "storage/sftp/channel.h"

#define SFTP_FSYNC "fsync@openssh.com"
#define SFTP_POSIX_RENAME "posix-rename@openssh.com"
#define SFTP_HARDLINK "hardlink@openssh.com"

typedef enum { OPEN_TO_READ, OPEN_TO_WRITE, OPEN_NEW, OPEN_TO_LIST } open_purpose;

typedef struct {
    channel *channel; /* NULL unless it is open */
    buf handle;
} remote_file;

MUST_USE err *remote_open(channel *c, const char *path, open_purpose purpose, remote_file *out);
/* Also drops the replies that are outstanding. Does nothing to a file that is not open. */
MUST_USE err *remote_close(remote_file *file);
void remote_close_quietly(remote_file *file);
#define AUTO_REMOTE_FILE __attribute__((cleanup(remote_close_quietly)))

MUST_USE err *remote_examine(const remote_file *file, sftp_attributes *out);
/* Streams from `*position` to `end`, which the file must reach. `*position` follows what the sink has had. */
MUST_USE err *remote_read(const remote_file *file, uint64_t *position, uint64_t end, sink out);
MUST_USE err *remote_write(const remote_file *file, uint64_t offset, const struct iovec *buffers,
                           size_t count);
MUST_USE err *remote_sync(const remote_file *file);
MUST_USE err *remote_sync_folder(channel *c, const char *path);

/* Follows a symbolic link. */
MUST_USE err *remote_stat(channel *c, const char *path, sftp_attributes *out);
MUST_USE err *remote_exists(channel *c, const char *path, bool *exists);
/* For SFTP_REMOVE, SFTP_MKDIR and SFTP_RMDIR. */
MUST_USE err *remote_act(channel *c, sftp_type action, const char *path);
/* A plain rename if `extension` is NULL, which must refuse a name that exists. */
MUST_USE err *remote_link(channel *c, const char *extension, const char *from, const char *to);
/* False too if the server does not tell. */
bool remote_is_full(channel *c, const char *path);

typedef struct {
    char *name;
    sftp_attributes attributes; /* of a symbolic link itself */
} remote_entry;
typedef VEC(remote_entry) remote_entries;

/* In any order, without "." and "..". Free `out` after a failure too. */
MUST_USE err *remote_list(channel *c, const char *path, remote_entries *out);
/* Appends the entries of one reply. False if it is malformed. */
bool remote_entries_parse(packet_cursor in, remote_entries *out);
void remote_entries_free(remote_entries *entries);
#define AUTO_REMOTE_ENTRIES __attribute__((cleanup(remote_entries_free)))
