/*
 * Google's application default credentials: the file that is named, else gcloud's, else the metadata server.
 * Each kind of file is traded for an access token in its own way, and some then act as a service account.
 */
#include "storage/gcs/login.h"

#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "storage/http/url.h"

#define STORAGE_SCOPE "https://www.googleapis.com/auth/devstorage.read_write"
/* What it takes to act as a service account. */
#define PLATFORM_SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define TOKEN_SERVICE "https://oauth2.googleapis.com/token"
#define METADATA_HOST "169.254.169.254"
#define GCLOUD_FILE ".config/gcloud/application_default_credentials.json"
#define IMPERSONATION_MEMBER "service_account_impersonation_url"
#define ASSERTION_SECONDS 3600
#define TOLERATED_SKEW (60 * MICROS_PER_SECOND)

typedef struct {
    token_search *search;
    const char *path; /* of the file */
    const json_t *file;
    const char *scope;
} login;

static err *require(const json_t *object, const char *name, const char **out)
{
    *out = json_member_text(object, name);
    return *out && **out ? NULL : err_new(ERR_INVALID, "it lacks \"%s\"", name);
}

static err *copy_to_form(const login *l, const char *name, buf *form)
{
    const char *value = NULL;
    TRY(require(l->file, name, &value));
    url_add_parameter(form, name, value);
    return NULL;
}

static const char *token_service(const login *l)
{
    const char *named = json_member_text(l->file, "token_uri");
    return named ? named : TOKEN_SERVICE;
}

static err *trade(const login *l, const char *service, const buf *form, const char *secret, credentials *out)
{
    token_request request = {.url = service, .body = form, .secret = secret};
    return err_wrap(token_fetch(l->search, request, l->path, out), "ask %s", service);
}

static err *trade_assertion(const login *l, credentials *out)
{
    const char *email = NULL, *key = NULL;
    TRY(require(l->file, "client_email", &email));
    TRY(require(l->file, "private_key", &key));
    json_int_t now = (clock_now() + l->search->service_offset) / MICROS_PER_SECOND;
    AUTO_JSON json_t *claims = json_pack("{ss ss ss sI sI}", "iss", email, "scope", l->scope, "aud",
                                         token_service(l), "iat", now, "exp", now + ASSERTION_SECONDS);
    AUTO_FREE char *assertion = NULL;
    TRY(jwt_sign(claims, key, json_member_text(l->file, "private_key_id"), &assertion));
    AUTO_BUF buf form = {0};
    url_add_parameter(&form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
    url_add_parameter(&form, "assertion", assertion);
    return trade(l, token_service(l), &form, assertion, out);
}

/* An assertion is dated, so a refusal that shows our clock to be wrong earns another try. */
static err *as_service_account(const login *l, credentials *out)
{
    instant assumed = l->search->service_offset;
    err *e = trade_assertion(l, out);
    if (!err_is(e, ERR_DENIED) || llabs(l->search->service_offset - assumed) < TOLERATED_SKEW)
        return e;
    err_free(e);
    return trade_assertion(l, out);
}

static err *as_user(const login *l, credentials *out)
{
    AUTO_BUF buf form = {0};
    url_add_parameter(&form, "grant_type", "refresh_token");
    TRY(copy_to_form(l, "client_id", &form));
    TRY(copy_to_form(l, "client_secret", &form));
    TRY(copy_to_form(l, "refresh_token", &form));
    return trade(l, token_service(l), &form, json_member_text(l->file, "refresh_token"), out);
}

static err *read_subject(const login *l, const json_t *source, buf *out)
{
    const char *path = json_member_text(source, "file"), *address = json_member_text(source, "url");
    if (json_object_get(source, "environment_id") || (!path && !address))
        return err_hint(
            err_new(ERR_INVALID, "its \"credential_source\" is neither a file nor a URL with a token"),
            "have the other provider's token written to a file, and name that");
    l->search->is_provided = true;
    if (path)
        return err_as(ERR_INVALID, file_read_all(path, out));
    AUTO_STRINGS strings headers = {0};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (json_object_get(source, "headers"), name, value) {
        if (json_is_string(value))
            strings_add(&headers, str_format("%s:%s", name, json_string_value(value)));
    }
    token_request request = {
        .url = address, .headers = &headers, .is_local = text_starts_with(address, "http:")};
    return err_wrap(token_ask(l->search, request, out), "ask for the other provider's token");
}

/* The token by which another provider, such as Kubernetes, vouches for us. */
static err *subject_token(const login *l, char **out)
{
    const json_t *source = json_object_get(l->file, "credential_source"),
                 *format = json_object_get(source, "format");
    AUTO_BUF buf content = {0};
    AUTO_JSON json_t *document = NULL;
    TRY(read_subject(l, source, &content));
    const char *token = NULL, *member = NULL;
    if (text_equal(json_member_text(format, "type"), "json")) {
        TRY(require(format, "subject_token_field_name", &member));
        TRY(err_as(ERR_INVALID, err_wrap(json_parse(&content, &document), "the other provider's token")));
        token = json_member_text(document, member);
    } else if (content.data) {
        token = text_trim(content.data);
    }
    if (!token || !*token)
        return err_new(ERR_INVALID, "the other provider's token is empty");
    *out = str_copy(token);
    return NULL;
}

static err *as_external_account(const login *l, credentials *out)
{
    const char *service = NULL, *project = json_member_text(l->file, "workforce_pool_user_project");
    AUTO_BUF buf form = {0}, options = {0};
    TRY(require(l->file, "token_url", &service));
    url_add_parameter(&form, "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange");
    url_add_parameter(&form, "requested_token_type", "urn:ietf:params:oauth:token-type:access_token");
    url_add_parameter(&form, "scope", PLATFORM_SCOPE);
    TRY(copy_to_form(l, "audience", &form));
    TRY(copy_to_form(l, "subject_token_type", &form));
    if (project) {
        AUTO_JSON json_t *billing = json_pack("{ss}", "userProject", project);
        json_print(billing, 0, &options);
        url_add_parameter(&form, "options", options.data);
    }
    AUTO_FREE char *subject = NULL;
    TRY(subject_token(l, &subject));
    url_add_parameter(&form, "subject_token", subject);
    return trade(l, service, &form, subject, out);
}

static err *by_type(const login *l, credentials *out)
{
    const char *type = NULL, *universe = json_member_text(l->file, "universe_domain");
    TRY(require(l->file, "type", &type));
    if (universe && !text_equal(universe, "googleapis.com"))
        return err_new(ERR_INVALID, "it is for the universe \"%.80s\", and wal-c knows only googleapis.com",
                       universe);
    if (text_equal(type, "service_account"))
        return as_service_account(l, out);
    if (text_equal(type, "authorized_user"))
        return as_user(l, out);
    if (text_equal(type, "external_account"))
        return as_external_account(l, out);
    return err_hint(err_new(ERR_INVALID, "wal-c cannot log in with the type \"%.80s\"", type),
                    "use a file of the type service_account, authorized_user or external_account");
}

static err *impersonate(const login *l, const char *service, const credentials *caller, credentials *out)
{
    AUTO_JSON json_t *wish =
        json_pack("{s[s] sO*}", "scope", STORAGE_SCOPE, "delegates", json_object_get(l->file, "delegates"));
    AUTO_BUF buf body = {0};
    json_print(wish, 0, &body);
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_format("authorization:Bearer %s", caller->token));
    token_request request = {service, &headers, &body, "application/json", caller->token};
    return err_hint(
        err_wrap(token_fetch(l->search, request, l->path, out), "ask %s", service),
        "the caller needs the role Workload Identity User or Service Account Token Creator on that account");
}

static err *from_file(token_search *search, const char *path, credentials *out)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *file = NULL;
    TRY(err_as(ERR_INVALID, file_read_all(path, &text)));
    TRY(err_as(ERR_INVALID, json_parse(&text, &file)));
    login l = {search, path, file, STORAGE_SCOPE};
    const char *impersonation = json_member_text(file, IMPERSONATION_MEMBER);
    if (!impersonation)
        return by_type(&l, out);
    const json_t *inner = json_object_get(file, "source_credentials");
    AUTO_CREDENTIALS credentials caller = {0};
    TRY(by_type(&(login){search, path, inner ? inner : file, PLATFORM_SCOPE}, &caller));
    return impersonate(&l, impersonation, &caller, out);
}

static err *from_metadata_server(token_search *search, const char *host, credentials *out)
{
    AUTO_FREE char *target =
        str_format("http://%s/computeMetadata/v1/instance/service-accounts/default/token", host);
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_copy("metadata-flavor:Google"));
    search->is_provided = true;
    err *e = token_fetch(search, (token_request){.url = target, .headers = &headers, .is_local = true},
                         "the metadata server", out);
    return err_hint(
        err_wrap(e, "ask the metadata server at %s", host),
        "off Google Cloud, name a credentials file in GOOGLE_APPLICATION_CREDENTIALS; on it, give this "
        "host or pod a service account");
}

err *gcs_log_in(token_search *search, credentials *out)
{
    const google_config *settings = &search->config->google;
    if (settings->emulator_host && !settings->endpoint) {
        out->source = str_copy("STORAGE_EMULATOR_HOST");
        return NULL;
    }
    const char *path = settings->credentials_file;
    AUTO_FREE char *home = process_home();
    AUTO_FREE char *of_gcloud = home ? path_join(home, GCLOUD_FILE) : NULL;
    /* A renewal keeps to the source that worked, so that a file which comes or goes cannot change who we are.
     */
    bool uses_gcloud = search->has_worked ? search->uses_default_file : of_gcloud && file_exists(of_gcloud);
    search->uses_default_file = uses_gcloud;
    if (!path && uses_gcloud)
        path = of_gcloud;
    if (!path)
        return from_metadata_server(search, settings->metadata_host ? settings->metadata_host : METADATA_HOST,
                                    out);
    return err_hint(
        err_wrap(from_file(search, path, out), "log in with \"%s\"", path),
        "check the file that GOOGLE_APPLICATION_CREDENTIALS names, and that its key is still in force");
}
