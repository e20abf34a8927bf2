/* One `ssh` child with the SFTP server at its other end. One thread uses it at a time. */
#pragma once

#include "base/mem.h"
#include "storage/sftp/packet.h"
#include "storage/store_config.h"

typedef struct channel channel;

/* Here and below, a lost or silent connection is ERR_TRANSIENT. */
MUST_USE err *channel_open(const strings *ssh_arguments, const store_config *config, channel **out);
/* Accepts NULL. */
void channel_close(channel *c);
/* Whether it can serve another job: it is connected, and no reply or open file is outstanding. */
bool channel_is_clean(const channel *c);
bool channel_has_extension(const channel *c, const char *name);

/* Begins a request, whose fields the caller appends to the result. `channel_send` sends it. */
buf *channel_request(channel *c, sftp_type type);
/* Requests are numbered in order. `id` may be NULL. */
MUST_USE err *channel_send(channel *c, uint32_t *id);
/*
 * Waits for the reply to that request. A status comes back as by `packet_status`, and is a success only where
 * one is `expected`. `out` may be NULL, and is valid until the next reply is awaited.
 */
MUST_USE err *channel_await(channel *c, uint32_t id, sftp_type expected, packet_cursor *out);
/* Both of the above. */
MUST_USE err *channel_call(channel *c, sftp_type expected, packet_cursor *out);
/* Awaits and drops every outstanding reply. */
MUST_USE err *channel_drain(channel *c);
/* The error for a reply whose fields cannot be read. The channel is not used again. */
MUST_USE err *channel_malformed(channel *c);
