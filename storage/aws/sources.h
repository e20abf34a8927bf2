/*
 * The places that credentials come from. Each fills an empty `out`, which the caller frees even after an
 * error, and rereads its files every time. No error quotes a secret.
 *
 * Each run of a hook is a new process, which cannot know that a source worked a moment ago, and a fetch that
 * fails ends a recovery. So a failure of a service or a program is ERR_TRANSIENT unless it shows that the
 * settings are wrong, and silence is never taken for proof that there is no such service.
 */
#pragma once

#include "storage/aws/address.h"
#include "storage/aws/credentials.h"
#include "storage/aws/profile.h"

typedef struct {
    const s3_config *config;
    const aws_config *aws; /* of `config` */
    http_client *http;
    double stall_timeout;
    const char *region;
    instant clock_offset; /* AWS's clock less ours */
    /* The source of the chain that answered, counted from 1. Renewal asks no other, so that a file which is
     * empty for a moment cannot change who we are. */
    size_t source;
    unsigned rounds;    /* how often credentials have been looked for before */
    bool token_will_do; /* a service on this machine need not give keys */
} lookup;

/* Walks the whole chain. */
MUST_USE err *chain_find(lookup *l, credentials *out);

typedef struct {
    const char *arn;
    const char *session_name, *external_id, *duration_seconds; /* each may be NULL */
} role;

MUST_USE err *sts_assume_role(const lookup *l, const role *r, const credentials *caller, credentials *out);
MUST_USE err *sts_web_identity(const lookup *l, const role *r, const char *token_file, credentials *out);
/* Leaves `out` empty unless the profile signs in with SSO. */
MUST_USE err *sso_credentials(const lookup *l, const profile *p, credentials *out);

/* Where the container's service is; NULL if none is set. Refuses plain HTTP beyond the local host. */
MUST_USE err *container_url(const aws_config *aws, char **out);
MUST_USE err *instance_endpoint(const aws_config *aws, const profile *p, url *out);
/* These two leave `out` empty if the settings name no such service, or disable it. */
MUST_USE err *container_credentials(const lookup *l, credentials *out);
MUST_USE err *instance_credentials(const lookup *l, credentials *out);
MUST_USE err *process_credentials(const char *command, credentials *out);

/* Copies the keys, which must be complete and fit for a header. `token` and `expiry` may be NULL. */
MUST_USE err *credentials_fill(credentials *out, const char *source, const char *key_id, const char *secret,
                               const char *token, const char *expiry);
/* `credentials_read_token` for a file that another program renews, and may be rewriting. */
MUST_USE err *credentials_await_token(const char *path, char **out);
