/* Checks on keys and tokens, wherever they came from. */
#include <string.h>

#include "base/text.h"
#include "storage/aws/sources.h"

static err *malformed(const char *what, const char *source)
{
    return err_hint(err_new(ERR_INVALID, "the %s from %s has characters that it cannot have", what, source),
                    "look for a stray space or line break");
}

err *credentials_fill(credentials *out, const char *source, const char *key_id, const char *secret,
                      const char *token, const char *expiry)
{
    if (!key_id || !*key_id)
        return err_new(ERR_INVALID, "the credentials from %s lack an access key ID", source);
    if (!secret || !*secret)
        return err_new(ERR_INVALID, "the credentials from %s lack a secret access key", source);
    if (token && !*token)
        token = NULL;
    if (!http_is_word(key_id))
        return malformed("access key ID", source);
    if (strpbrk(secret, "\r\n"))
        return malformed("secret access key", source);
    if (token && !http_is_word(token))
        return malformed("session token", source);
    *out = (credentials){str_copy(key_id), str_copy(secret), str_copy(token), str_copy(source), 0, true};
    if (!expiry || !*expiry)
        return NULL;
    return err_wrap(parse_instant(expiry, &out->expires), "the expiry of the credentials from %s", source);
}

err *credentials_await_token(const char *path, char **out)
{
    return err_as(ERR_TRANSIENT, credentials_read_token(path, out));
}
