/*
 * Asks the sources of credentials in the order of AWS's own tools. A source that has none leaves `out` empty.
 */
#include "base/text.h"
#include "storage/aws/profile.h"
#include "storage/aws/sources.h"

#define MAX_ROLE_DEPTH 8
#define NO_CREDENTIALS_HINT                                                                                  \
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; PostgreSQL runs wal-c with its own "   \
    "environment and home directory, not yours"

static err *from_settings(const lookup *l, credentials *out)
{
    const aws_config *aws = l->aws;
    if (!aws->access_key_id && !aws->secret_access_key)
        return NULL;
    TRY(credentials_fill(out, "the settings (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY)", aws->access_key_id,
                         aws->secret_access_key, aws->session_token, NULL));
    out->renewable = false;
    return NULL;
}

static err *from_section(const profile *p, const profile_section *section, credentials *out)
{
    const char *key_id = profile_section_get(section, "aws_access_key_id");
    const char *secret = profile_section_get(section, "aws_secret_access_key");
    if (!key_id && !secret)
        return NULL;
    AUTO_FREE char *source = str_format("profile \"%s\"", p->name);
    return credentials_fill(out, source, key_id, secret, profile_section_get(section, "aws_session_token"),
                            NULL);
}

static err *from_profile_keys(const lookup *l, const profile *p, credentials *out)
{
    TRY(sso_credentials(l, p, out));
    if (out->key_id)
        return NULL;
    TRY(from_section(p, &p->credentials, out));
    const char *command = profile_get(p, "credential_process");
    if (!out->key_id && command)
        return err_wrap(process_credentials(command, out), "credential_process of profile \"%s\"", p->name);
    return out->key_id ? NULL : from_section(p, &p->config, out);
}

static err *load(const lookup *l, const char *name, profile *out)
{
    TRY(profile_load(l->aws, name, out));
    return profile_require(l->aws, name, out);
}

static err *assume_profile_role(const lookup *l, const profile *p, unsigned depth, credentials *out);

static err *from_credential_source(const lookup *l, const char *source, credentials *out)
{
    if (text_equal(source, "Environment"))
        return from_settings(l, out);
    if (text_equal(source, "EcsContainer"))
        return container_credentials(l, out);
    if (text_equal(source, "Ec2InstanceMetadata"))
        return instance_credentials(l, out);
    return err_new(ERR_INVALID,
                   "credential_source \"%s\" is none of Environment, EcsContainer and Ec2InstanceMetadata",
                   source);
}

/* A source profile's own keys come before its role, which lets a profile be its own source. */
static err *from_source_profile(const lookup *l, const char *name, unsigned depth, credentials *out)
{
    if (depth >= MAX_ROLE_DEPTH)
        return err_new(ERR_INVALID, "the source_profile settings around \"%s\" form a loop", name);
    AUTO_PROFILE profile p = {0};
    TRY(load(l, name, &p));
    if (profile_get(&p, "role_arn") && !profile_get(&p, "aws_access_key_id"))
        return assume_profile_role(l, &p, depth + 1, out);
    return from_profile_keys(l, &p, out);
}

static err *assume_profile_role(const lookup *l, const profile *p, unsigned depth, credentials *out)
{
    role r = {profile_get(p, "role_arn"), profile_get(p, "role_session_name"), profile_get(p, "external_id"),
              profile_get(p, "duration_seconds")};
    const char *token_file = profile_get(p, "web_identity_token_file");
    const char *parent = profile_get(p, "source_profile"), *source = profile_get(p, "credential_source");
    if (token_file)
        return sts_web_identity(l, &r, token_file, out);
    if (profile_get(p, "mfa_serial"))
        return err_new(ERR_INVALID, "profile \"%s\" needs an MFA code, which wal-c cannot ask for", p->name);
    if (!parent == !source)
        return err_new(ERR_INVALID,
                       "profile \"%s\" has a role_arn, and needs either source_profile or credential_source",
                       p->name);
    AUTO_CREDENTIALS credentials caller = {0};
    TRY(parent ? from_source_profile(l, parent, depth, &caller) : from_credential_source(l, source, &caller));
    if (!caller.key_id)
        return err_new(ERR_INVALID,
                       "\"%s\" has no credentials with which to assume the role of profile \"%s\"",
                       parent ? parent : source, p->name);
    return sts_assume_role(l, &r, &caller, out);
}

static err *from_profile_role(const lookup *l, credentials *out)
{
    AUTO_PROFILE profile p = {0};
    TRY(load(l, NULL, &p));
    return profile_get(&p, "role_arn") ? assume_profile_role(l, &p, 0, out) : NULL;
}

static role configured_role(const aws_config *aws)
{
    return (role){.arn = aws->role_arn, .session_name = aws->role_session_name};
}

static err *from_web_identity(const lookup *l, credentials *out)
{
    role r = configured_role(l->aws);
    if (!l->aws->web_identity_token_file)
        return NULL;
    if (!r.arn)
        return err_new(ERR_INVALID, "AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not");
    return sts_web_identity(l, &r, l->aws->web_identity_token_file, out);
}

static err *from_profile(const lookup *l, credentials *out)
{
    AUTO_PROFILE profile p = {0};
    TRY(load(l, NULL, &p));
    return from_profile_keys(l, &p, out);
}

/* Off EC2 this is what people without credentials meet, so its failure must tell them that at once. */
static err *from_instance(const lookup *l, credentials *out)
{
    err *e = instance_credentials(l, out);
    if (l->source > 0 || !err_is(e, ERR_TRANSIENT))
        return e;
    e = err_wrap(e, "no AWS credentials in the settings, a profile or a container");
    return err_hint(profile_explain(e, l->aws, NULL), NO_CREDENTIALS_HINT);
}

static err *(*const sources[])(const lookup *, credentials *) = {
    from_settings, from_profile_role, from_web_identity, from_profile, container_credentials, from_instance,
};

static err *ask_every_source(lookup *l, credentials *out)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        TRY(sources[i](l, out));
        if (out->key_id) {
            l->source = i + 1;
            return NULL;
        }
    }
    err *e = err_new(ERR_INVALID,
                     "no AWS credentials in the settings, a profile, a container or an instance role");
    return err_hint(profile_explain(e, l->aws, NULL), NO_CREDENTIALS_HINT);
}

/* A source that worked before and is malformed now is most likely a file that is being rewritten. */
static err *ask_same_source(const lookup *l, credentials *out)
{
    err *e = sources[l->source - 1](l, out);
    if (!e && !out->key_id)
        e = err_new(ERR_INVALID, "their source no longer has any");
    return err_wrap(err_is(e, ERR_INVALID) ? err_as(ERR_TRANSIENT, e) : e, "renew the credentials");
}

static err *ask_host(const lookup *l, credentials *out)
{
    TRY(container_credentials(l, out));
    TRY(out->source ? NULL : instance_credentials(l, out));
    if (out->token)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "S3_USE_YC_SESSION_TOKEN is set, but this host gave no token"),
                    "give the machine a service account, and do not set AWS_EC2_METADATA_DISABLED");
}

err *chain_find(lookup *l, credentials *out)
{
    if (l->token_will_do)
        return ask_host(l, out);
    role r = configured_role(l->aws);
    /* Without a web identity, the role is assumed with whatever the chain finds, as in WAL-G. */
    bool assumes = r.arn && !l->aws->web_identity_token_file;
    AUTO_CREDENTIALS credentials caller = {0};
    credentials *found = assumes ? &caller : out;
    TRY(l->source > 0 ? ask_same_source(l, found) : ask_every_source(l, found));
    return assumes ? sts_assume_role(l, &r, &caller, out) : NULL;
}

static bool profile_needs_login(const aws_config *aws, const char *name, unsigned depth)
{
    AUTO_PROFILE profile p = {0};
    if (depth > MAX_ROLE_DEPTH || !err_succeeded(profile_load(aws, name, &p)))
        return false;
    const char *parent = profile_get(&p, "source_profile");
    if (profile_get(&p, "role_arn") && (depth == 0 || !profile_get(&p, "aws_access_key_id")))
        return parent && profile_needs_login(aws, parent, depth + 1);
    return profile_get(&p, "sso_role_name") && (depth > 0 || !aws->web_identity_token_file);
}

bool credentials_need_login(const aws_config *aws)
{
    return !aws->access_key_id && profile_needs_login(aws, NULL, 0);
}
