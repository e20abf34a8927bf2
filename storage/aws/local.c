/*
 * The sources on this machine that answer in JSON: a program, a container's agent, and EC2's metadata
 * service.
 */
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "storage/aws/sources.h"

#define CONTAINER_HOST "169.254.170.2"
#define INSTANCE_ENDPOINT "http://169.254.169.254"
#define INSTANCE_ENDPOINT_IPV6 "http://[fd00:ec2::254]"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

#define PROCESS_SECONDS 60
#define SERVICE_SECONDS 5
/* Off EC2 nothing answers, and everyone without credentials waits this long for the first warning. */
#define FIRST_CONTACT_SECONDS 1

static err *fill_from_json(const json_t *document, const char *source, const char *token_member,
                           credentials *out)
{
    return credentials_fill(
        out, source, json_member_text(document, "AccessKeyId"), json_member_text(document, "SecretAccessKey"),
        json_member_text(document, token_member), json_member_text(document, "Expiration"));
}

err *process_credentials(const char *command, credentials *out)
{
    const char *argv[] = {"/bin/sh", "-c", command, NULL};
    AUTO_BUF buf output = {0};
    err *e = process_run(&(process_spec){.argv = argv, .timeout = PROCESS_SECONDS}, &output);
    TRY(err_is(e, ERR_CANCELLED) ? e : err_as(ERR_TRANSIENT, e));
    AUTO_JSON json_t *document = NULL;
    TRY(err_as(ERR_INVALID, json_parse(&output, &document)));
    uint64_t version = 0;
    if (!json_member_u64(document, "Version", &version) || version != 1)
        return err_new(ERR_INVALID, "its output lacks \"Version\": 1");
    return fill_from_json(document, "credential_process", "SessionToken", out);
}

/*
 * Succeeds only with status 200. `header` may be NULL. Any refusal may pass: an agent that has just restarted
 * does not know its containers yet, and an instance has no role while that is being replaced.
 */
static err *ask(const lookup *l, http_request request, const char *header, http_reply *reply)
{
    AUTO_STRINGS strings headers = {0};
    if (header)
        strings_add(&headers, str_copy(header));
    request.headers = &headers;
    request.direct = true;
    if (request.stall_timeout == 0)
        request.stall_timeout = SERVICE_SECONDS;
    err *e = http_send(l->http, &request, reply);
    if (e || reply->status == 200)
        return e;
    return err_new(ERR_TRANSIENT, "it answered HTTP %d", reply->status);
}

static err *fetch(const lookup *l, const char *target, const char *header, const char *source,
                  credentials *out)
{
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(ask(l, (http_request){.method = "GET", .url = target}, header, &reply));
    AUTO_JSON json_t *document = NULL;
    TRY(err_as(ERR_TRANSIENT, json_parse(&reply.body, &document)));
    const char *token = json_member_text(document, "Token"),
               *key_id = json_member_text(document, "AccessKeyId");
    if (!l->token_will_do || (key_id && *key_id))
        return err_as(ERR_TRANSIENT, fill_from_json(document, source, "Token", out));
    if (!token || !http_is_word(token))
        return err_new(ERR_TRANSIENT, "its answer holds no token");
    *out = (credentials){.token = str_copy(token), .source = str_copy(source), .renewable = true};
    const char *expiry = json_member_text(document, "Expiration");
    return expiry ? err_as(ERR_TRANSIENT, parse_instant(expiry, &out->expires)) : NULL;
}

static bool is_agent(const char *host)
{
    static const char *const names[] = {CONTAINER_HOST, "169.254.170.23", "[fd00:ec2::23]", NULL};
    AUTO_FREE char *name = str_copy_n(host, *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":"));
    return text_among(name, names);
}

err *container_url(const aws_config *aws, char **out)
{
    const char *relative = aws->container_credentials_relative_uri,
               *full = aws->container_credentials_full_uri;
    *out = NULL;
    if (relative) {
        if (*relative != '/' || !http_is_word(relative))
            return err_new(ERR_INVALID,
                           "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI is not a path that starts with \"/\"");
        *out = str_format("http://" CONTAINER_HOST "%s", relative);
        return NULL;
    }
    if (!full)
        return NULL;
    if (!http_is_word(full) || !(text_starts_with(full, "http://") || text_starts_with(full, "https://")))
        return err_new(ERR_INVALID, "AWS_CONTAINER_CREDENTIALS_FULL_URI is not an http or https URL");
    const char *host = strchr(full, '/') + 2;
    AUTO_FREE char *origin = str_copy_n(full, (size_t)(host - full) + strcspn(host, "/?"));
    AUTO_URL url parsed = {0};
    TRY(err_wrap(aws_parse_endpoint(origin, &parsed), "AWS_CONTAINER_CREDENTIALS_FULL_URI"));
    if (!url_is_private(&parsed) && !is_agent(parsed.host))
        return err_new(ERR_INVALID,
                       "AWS_CONTAINER_CREDENTIALS_FULL_URI must use https, since %s is not local",
                       parsed.host);
    *out = str_copy(full);
    return NULL;
}

static err *ask_container(const lookup *l, const char *target, credentials *out)
{
    AUTO_FREE char *from_file = NULL;
    if (l->aws->container_authorization_token_file)
        TRY(credentials_await_token(l->aws->container_authorization_token_file, &from_file));
    const char *token = from_file ? from_file : l->aws->container_authorization_token;
    if (token && strpbrk(token, "\r\n"))
        return err_new(ERR_INVALID, "the authorization token has a line break");
    AUTO_FREE char *header = token ? str_format("authorization:%s", token) : NULL;
    return fetch(l, target, header, "the container's credential service", out);
}

err *container_credentials(const lookup *l, credentials *out)
{
    AUTO_FREE char *target = NULL;
    TRY(container_url(l->aws, &target));
    return target ? err_wrap(ask_container(l, target, out), "ask the container's credential service") : NULL;
}

/* Asks for one word of plain text. */
static err *ask_word(const lookup *l, http_request request, const char *header, int *status, char **word)
{
    AUTO_HTTP_REPLY http_reply reply = {0};
    err *e = ask(l, request, header, &reply);
    *status = reply.status;
    TRY(e);
    const char *text = reply.body.data ? text_trim(reply.body.data) : "";
    if (!http_is_word(text))
        return err_new(ERR_TRANSIENT, "its answer is malformed");
    *word = str_copy(text);
    return NULL;
}

static err *ask_for_role(const lookup *l, const char *base, const char *header, double patience,
                         credentials *out)
{
    AUTO_FREE char *roles_url = str_format("%s" ROLES_PATH, base), *name = NULL;
    TRY(ask_word(l, (http_request){.method = "GET", .url = roles_url, .stall_timeout = patience}, header,
                 &(int){0}, &name));
    AUTO_FREE char *role_url = str_format("%s%s", roles_url, name);
    return fetch(l, role_url, header, "the EC2 instance's role", out);
}

static err *ask_instance(const lookup *l, const char *base, bool needs_session, credentials *out)
{
    AUTO_FREE char *token_url = str_format("%s/latest/api/token", base), *token = NULL;
    double patience = l->rounds > 0 ? SERVICE_SECONDS : FIRST_CONTACT_SECONDS;
    int status = 0;
    err *e = ask_word(l, (http_request){.method = "PUT", .url = token_url, .stall_timeout = patience},
                      "x-aws-ec2-metadata-token-ttl-seconds:300", &status, &token);
    if (!e) {
        AUTO_FREE char *header = str_format("x-aws-ec2-metadata-token:%s", token);
        return ask_for_role(l, base, header, SERVICE_SECONDS, out);
    }
    /* Some services have no sessions, and in a container the reply with the token may run out of hops. */
    bool has_no_sessions = status == 0 || status == 403 || status == 404 || status == 405;
    if (needs_session || !has_no_sessions || !err_is(e, ERR_TRANSIENT))
        return e;
    err *plain = ask_for_role(l, base, NULL, patience, out);
    if (!err_is(plain, ERR_TRANSIENT)) {
        err_free(e);
        return plain;
    }
    e = err_wrap(e, "without a session, %s; for a session", err_message(plain));
    return err_first(e, plain);
}

err *instance_endpoint(const aws_config *aws, const profile *p, url *out)
{
    const char *given = aws->ec2_metadata_service_endpoint, *mode = aws->ec2_metadata_service_endpoint_mode;
    if (!given)
        given = profile_get(p, "ec2_metadata_service_endpoint");
    if (!mode)
        mode = profile_get(p, "ec2_metadata_service_endpoint_mode");
    bool is_ipv6 = mode && strcasecmp(mode, "ipv6") == 0;
    return aws_parse_endpoint(given ? given : is_ipv6 ? INSTANCE_ENDPOINT_IPV6 : INSTANCE_ENDPOINT, out);
}

err *instance_credentials(const lookup *l, credentials *out)
{
    if (l->aws->ec2_metadata_disabled)
        return NULL;
    AUTO_PROFILE profile p = {0};
    AUTO_URL url endpoint = {0};
    bool needs_session = false;
    TRY(profile_load(l->aws, NULL, &p));
    TRY(profile_switch(&p, l->aws->ec2_metadata_v1_disabled, "ec2_metadata_v1_disabled", &needs_session));
    TRY(instance_endpoint(l->aws, &p, &endpoint));
    AUTO_FREE char *base = url_text(&endpoint, NULL);
    return err_wrap(ask_instance(l, base, needs_session, out), "ask the EC2 metadata service at %s",
                    endpoint.host);
}
