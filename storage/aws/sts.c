/* Roles, assumed through AWS's Security Token Service. */
#include <string.h>

#include "base/text.h"
#include "storage/aws/route.h"
#include "storage/aws/service.h"
#include "storage/aws/sources.h"
#include "storage/http/xml.h"

typedef struct {
    const char *action;
    const role *role;
    const credentials *caller; /* NULL with a web identity, whose request is not signed */
    const char *web_token;
} sts_request;

static void build_form(const sts_request *request, buf *form)
{
    const role *r = request->role;
    url_add_parameter(form, "Action", request->action);
    url_add_parameter(form, "Version", "2011-06-15");
    url_add_parameter(form, "RoleArn", r->arn);
    url_add_parameter(form, "RoleSessionName", r->session_name ? r->session_name : "wal-c");
    if (r->duration_seconds)
        url_add_parameter(form, "DurationSeconds", r->duration_seconds);
    if (r->external_id && request->caller)
        url_add_parameter(form, "ExternalId", r->external_id);
    if (request->web_token)
        url_add_parameter(form, "WebIdentityToken", request->web_token);
}

static err *post(const lookup *l, const sts_request *request, http_reply *reply)
{
    AUTO_URL url endpoint = {0};
    TRY(aws_find_endpoint(l->config, "sts", l->aws->sts_endpoint, l->region, &endpoint));
    AUTO_BUF buf form = {0};
    build_form(request, &form);
    return aws_post(l->http,
                    &(aws_request){.endpoint = &endpoint,
                                   .service = "sts",
                                   .region = l->region,
                                   .keys = request->caller,
                                   .content_type = "application/x-www-form-urlencoded",
                                   .body = &form,
                                   .clock_offset = l->clock_offset,
                                   .stall_timeout = l->stall_timeout},
                    reply);
}

static bool quotes_a_secret(const sts_request *request, const char *message)
{
    const char *token = request->caller ? request->caller->token : request->web_token;
    return (token && strstr(message, token)) || (request->caller && strstr(message, request->caller->secret));
}

static err *explain(const sts_request *request, int status, const xml *document)
{
    /* STS says that a good token is invalid when it cannot fetch the issuer's keys. */
    static const char *const passing[] = {"IDPCommunicationError", "InvalidIdentityToken", NULL};
    const xml *error = xml_child(document, "Error");
    const char *code = xml_text(error, "Code"), *message = xml_text(error, "Message");
    bool stays_expired =
        code && text_starts_with(code, "ExpiredToken") && request->caller && !request->caller->renewable;
    bool may_pass =
        !stays_expired && (aws_refusal_may_pass(status, code) || (code && text_among(code, passing)));
    bool quotable = message && !quotes_a_secret(request, message);
    err *e =
        err_new(may_pass ? ERR_TRANSIENT : ERR_DENIED, "STS answered %.80s (HTTP %d)%s%.300s",
                code ? code : "without credentials", status, quotable ? ": " : "", quotable ? message : "");
    return http_status_may_pass(status)
               ? e
               : err_hint(e, "check the role's trust policy, and the %s that it is assumed with",
                          request->caller ? "keys" : "web identity token");
}

static err *ask(const lookup *l, const sts_request *request, credentials *out)
{
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(post(l, request, &reply));
    AUTO_XML xml *document = NULL;
    err_free(xml_parse(&reply.body, &document));
    const xml *keys =
        xml_child(xml_child(document, label_of("%sResult", request->action).text), "Credentials");
    if (reply.status != 200 || !keys)
        return explain(request, reply.status, document);
    AUTO_FREE char *source = str_format("role %s", request->role->arn);
    return credentials_fill(out, source, xml_text(keys, "AccessKeyId"), xml_text(keys, "SecretAccessKey"),
                            xml_text(keys, "SessionToken"), xml_text(keys, "Expiration"));
}

err *sts_assume_role(const lookup *l, const role *r, const credentials *caller, credentials *out)
{
    return err_wrap(ask(l, &(sts_request){"AssumeRole", r, caller, NULL}, out), "assume role %s", r->arn);
}

err *sts_web_identity(const lookup *l, const role *r, const char *token_file, credentials *out)
{
    AUTO_FREE char *token = NULL;
    err *e = credentials_await_token(token_file, &token);
    if (!e)
        e = ask(l, &(sts_request){"AssumeRoleWithWebIdentity", r, NULL, token}, out);
    return err_wrap(e, "assume role %s with a web identity", r->arn);
}
