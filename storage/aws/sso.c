/*
 * Credentials from the login that `aws sso login` has left in ~/.aws/sso/cache.
 *
 * The login's access token buys the keys of a role. A profile that names an sso-session also gets a refresh
 * token, with which the access token is renewed. The service may then retire the refresh token, so the new
 * login is written back for AWS's tools and for our other processes, and only one of ours renews at a time.
 */
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/aws/route.h"
#include "storage/aws/service.h"
#include "storage/aws/sources.h"

#define RENEWAL_MARGIN (900 * MICROS_PER_SECOND)
#define LOCK_SECONDS 10

typedef struct {
    const lookup *lookup;
    const char *profile_name, *session; /* the session is NULL in the legacy form */
    const char *start_url, *region, *account, *role;
    char *path; /* of the cached login */
    json_t *login;
} sign_in;

static void sign_in_free(sign_in *s)
{
    free(s->path);
    json_decref(s->login);
}

static err *needs_login(const sign_in *s, err *e)
{
    AUTO_FREE char *name = text_shell_word(s->profile_name);
    return err_hint(
        err_as(ERR_DENIED, e),
        "run `aws sso login --profile %s` as the user who runs wal-c; a server needs a role or keys, "
        "since every login ends",
        name);
}

static err *find_login(sign_in *s)
{
    const char *name = s->session ? s->session : s->start_url;
    AUTO_FREE char *home = process_home();
    unsigned char hash[SHA_DIGEST_LENGTH];
    if (!home)
        return err_new(ERR_INVALID, "this user has no home directory, where the login would be");
    if (!SHA1((const unsigned char *)name, strlen(name), hash))
        return err_new(ERR_SYSTEM, "OpenSSL cannot compute SHA-1, after which the login's file is named");
    buf path = {0};
    buf_printf(&path, "%s/.aws/sso/cache/", home);
    text_append_hex(&path, hash, sizeof hash);
    buf_puts(&path, ".json");
    s->path = buf_take(&path);
    return NULL;
}

static err *read_login(sign_in *s)
{
    AUTO_BUF buf text = {0};
    err *e = file_read_all(s->path, &text);
    if (e)
        return needs_login(s, e);
    json_decref(s->login);
    s->login = NULL;
    /* AWS's CLI rewrites the file in place. */
    TRY(err_wrap(err_as(ERR_TRANSIENT, json_parse(&text, &s->login)), "\"%s\"", s->path));
    const char *token = json_member_text(s->login, "accessToken");
    return token && http_is_word(token)
               ? NULL
               : needs_login(s, err_new(ERR_DENIED, "\"%s\" holds no login", s->path));
}

static instant now_at_aws(const sign_in *s)
{
    return clock_now() + s->lookup->clock_offset;
}

/* Negative if the time is past or unreadable. Older versions of AWS's CLI write "UTC" for "Z". */
static instant time_until(const sign_in *s, const char *member)
{
    const char *text = json_member_text(s->login, member);
    if (!text)
        return -1;
    label time =
        text_ends_with(text, "UTC") ? label_of("%.*sZ", (int)strlen(text) - 3, text) : label_of("%s", text);
    instant when = 0;
    return err_succeeded(parse_instant(time.text, &when)) ? when - now_at_aws(s) : -1;
}

static bool wants_renewal(const sign_in *s)
{
    return s->session && time_until(s, "expiresAt") < RENEWAL_MARGIN &&
           time_until(s, "registrationExpiresAt") > 0 && json_member_text(s->login, "refreshToken") &&
           json_member_text(s->login, "clientId") && json_member_text(s->login, "clientSecret");
}

/* The service's own words are left out, since they may repeat a token. */
static err *read_answer(const http_reply *reply, json_t **out)
{
    err_free(json_parse(&reply->body, out));
    if (reply->status == 200 && json_is_object(*out))
        return NULL;
    label code = aws_exception_name(reply, *out);
    return err_new(aws_refusal_may_pass(reply->status, NULL) || text_equal(code.text, "SlowDownException")
                       ? ERR_TRANSIENT
                       : ERR_DENIED,
                   "the service answered %s (HTTP %d)", *code.text ? code.text : "with no result",
                   reply->status);
}

static err *find_address(const sign_in *s, const char *service, const char *variable, const char *path,
                         url *out)
{
    TRY(aws_find_endpoint(s->lookup->config, service, variable, s->region, out));
    str_replace(&out->path, str_format("%s%s", out->path, path));
    return NULL;
}

static err *ask_for_token(const sign_in *s, json_t **answer)
{
    const lookup *l = s->lookup;
    AUTO_URL url address = {0};
    TRY(find_address(s, "sso_oidc", l->aws->sso_oidc_endpoint, "/token", &address));
    AUTO_JSON json_t *request = json_pack("{ss}", "grantType", "refresh_token");
    static const char *const members[] = {"clientId", "clientSecret", "refreshToken"};
    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_set(request, members[i], json_object_get(s->login, members[i]));
    AUTO_BUF buf body = {0};
    json_print(request, 0, &body);
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(aws_post(l->http,
                 &(aws_request){.endpoint = &address,
                                .content_type = "application/json",
                                .body = &body,
                                .stall_timeout = l->stall_timeout},
                 &reply));
    return read_answer(&reply, answer);
}

/* Under `sudo -E`, root must not take the login away from its owner. */
static err *write_login(const sign_in *s)
{
    AUTO_BUF buf text = {0};
    json_print(s->login, 0, &text);
    struct stat before;
    bool keeps_owner = geteuid() == 0 && stat(s->path, &before) == 0;
    AUTO_FREE char *folder = path_parent(s->path);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(folder, &file));
    TRY(file_write_at(file.fd, s->path, text.data, text.length, 0));
    if (keeps_owner && fchown(file.fd, before.st_uid, before.st_gid) != 0)
        return err_errno("set the owner of \"%s\"", s->path);
    return staged_commit(&file, s->path, STAGED_REPLACE | STAGED_DURABLE);
}

/* Where there are no locks, or their holder hangs, renewing twice is better than not at all. */
static err *take_turn(const sign_in *s, int *lock)
{
    AUTO_FREE char *folder = path_parent(s->path);
    TRY(file_open(folder, O_RDONLY | O_DIRECTORY, lock));
    double deadline = clock_elapsed() + LOCK_SECONDS;
    while (flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && clock_elapsed() < deadline)
        TRY(cancel_sleep(0.02));
    return NULL;
}

static err *renew_login(sign_in *s)
{
    AUTO_CLOSE int lock = -1;
    TRY(take_turn(s, &lock));
    TRY(read_login(s));
    if (!wants_renewal(s))
        return NULL;
    AUTO_JSON json_t *answer = NULL;
    TRY(ask_for_token(s, &answer));
    const char *token = json_member_text(answer, "accessToken");
    uint64_t seconds = 0;
    if (!token || !http_is_word(token) || !json_member_u64(answer, "expiresIn", &seconds))
        return err_new(ERR_TRANSIENT, "the service's answer holds no token");
    instant expires = now_at_aws(s) + (instant)MIN(seconds, INT32_MAX) * MICROS_PER_SECOND;
    json_object_set_new(s->login, "accessToken", json_text(token));
    json_object_set_new(s->login, "expiresAt", json_text(format_instant_as(expires, "%FT%TZ").text));
    if (json_member_text(answer, "refreshToken"))
        json_object_set(s->login, "refreshToken", json_object_get(answer, "refreshToken"));
    log_and_free(LOG_WARNING, err_wrap(write_login(s), "save the renewed SSO login"));
    return NULL;
}

static err *require_live_login(sign_in *s)
{
    TRY(find_login(s));
    TRY(read_login(s));
    err *e = wants_renewal(s) ? err_wrap(renew_login(s), "renew the login") : NULL;
    if (time_until(s, "expiresAt") > 0 && !err_is(e, ERR_CANCELLED)) {
        log_and_free(LOG_DEBUG, e);
        return NULL;
    }
    if (e && !err_is(e, ERR_DENIED))
        return e;
    return needs_login(s, e ? e : err_new(ERR_DENIED, "the login has expired"));
}

static err *ask_for_keys(const sign_in *s, json_t **answer)
{
    const lookup *l = s->lookup;
    AUTO_URL url address = {0};
    TRY(find_address(s, "sso", l->aws->sso_endpoint, "/federation/credentials", &address));
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "account_id", s->account);
    url_add_parameter(&query, "role_name", s->role);
    AUTO_FREE char *target = url_text(&address, query.data);
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_format("x-amz-sso_bearer_token:%s", json_member_text(s->login, "accessToken")));
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(http_send(l->http,
                  &(http_request){
                      .method = "GET", .url = target, .headers = &headers, .stall_timeout = l->stall_timeout},
                  &reply));
    err *e = read_answer(&reply, answer);
    if (!err_is(e, ERR_DENIED))
        return e;
    return reply.status == 401 ? needs_login(s, e)
                               : err_hint(e, "check the profile's sso_account_id and sso_role_name");
}

static err *sign_in_and_fill(sign_in *s, credentials *out)
{
    TRY(require_live_login(s));
    AUTO_JSON json_t *answer = NULL;
    TRY(ask_for_keys(s, &answer));
    const json_t *keys = json_object_get(answer, "roleCredentials");
    AUTO_FREE char *source = str_format("the SSO login of profile \"%s\"", s->profile_name);
    TRY(err_as(ERR_TRANSIENT, credentials_fill(out, source, json_member_text(keys, "accessKeyId"),
                                               json_member_text(keys, "secretAccessKey"),
                                               json_member_text(keys, "sessionToken"), NULL)));
    uint64_t milliseconds = 0;
    if (json_member_u64(keys, "expiration", &milliseconds) && milliseconds < INT64_MAX / 2000)
        out->expires = (instant)milliseconds * 1000;
    return NULL;
}

static const char *session_setting(const profile_section *session, const profile *p, const char *setting)
{
    const char *value = profile_section_get(session, setting);
    return value ? value : profile_get(p, setting);
}

err *sso_credentials(const lookup *l, const profile *p, credentials *out)
{
    __attribute__((cleanup(sign_in_free))) sign_in s = {.lookup = l,
                                                        .profile_name = p->name,
                                                        .session = profile_get(p, "sso_session"),
                                                        .account = profile_get(p, "sso_account_id"),
                                                        .role = profile_get(p, "sso_role_name")};
    if (!s.account && !s.role)
        return NULL;
    AUTO_PROFILE_SECTION profile_section session = {0};
    if (s.session)
        TRY(profile_section_load(l->aws, "sso-session", s.session, &session));
    s.start_url = session_setting(&session, p, "sso_start_url");
    s.region = session_setting(&session, p, "sso_region");
    if (!s.account || !s.role || !s.start_url || !s.region)
        return err_new(ERR_INVALID,
                       "profile \"%s\" signs in with SSO, and needs all of sso_account_id, sso_role_name, "
                       "sso_start_url and sso_region",
                       p->name);
    return err_wrap(sign_in_and_fill(&s, out), "sign in with SSO as profile \"%s\"", p->name);
}
