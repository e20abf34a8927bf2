#include "storage/object_rules.h"

#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/http/http.h"

#define LONGEST_LOCK_SECONDS (100 * 366 * 86400.0)

static err *check_encryption(const char *sse, const char *kms_key)
{
    static const char *const methods[] = {"AES256", "aws:kms", "aws:kms:dsse", "off", NULL};
    if (sse && !text_among(sse, methods))
        return err_new(ERR_INVALID,
                       "server-side encryption \"%s\" is none of AES256, aws:kms and aws:kms:dsse", sse);
    if (kms_key && !(sse && text_starts_with(sse, "aws:kms")))
        return err_hint(err_new(ERR_INVALID, "a KMS key is set, but server-side encryption with KMS is not"),
                        "set WALG_S3_SSE=aws:kms, or remove the key");
    if (kms_key && !http_is_word(kms_key))
        return err_new(ERR_INVALID, "the KMS key is not an ID, an alias or an ARN");
    return NULL;
}

static err *parse_lock(const s3_config *config, double *seconds)
{
    static const char *const modes[] = {"governance", "compliance", NULL};
    if (!config->retention_period || text_equal(config->retention_period, "-1"))
        return NULL;
    TRY(err_wrap(parse_duration(config->retention_period, seconds), "retention period"));
    if (*seconds > LONGEST_LOCK_SECONDS)
        return err_new(ERR_INVALID, "the retention period %s is over 100 years", config->retention_period);
    if (config->retention_mode && !text_among(config->retention_mode, modes))
        return err_new(ERR_INVALID, "the retention mode \"%s\" is neither governance nor compliance",
                       config->retention_mode);
    return NULL;
}

err *object_rules_parse(const s3_config *config, object_rules *out)
{
    const char *class = config->storage_class;
    double locked_seconds = 0;
    *out = (object_rules){0};
    TRY(parse_lock(config, &locked_seconds));
    TRY(check_encryption(config->sse, config->sse_kms_key));
    /* Vendors have classes of their own, so the store judges the name. */
    if (class && !text_consists_of(class, TEXT_UPPER TEXT_DIGITS "_-"))
        return err_new(ERR_INVALID, "\"%s\" is not a storage class such as STANDARD_IA", class);
    /* A customer's key has headers of its own. */
    bool asks_for_sse = !config->sse_customer_key && !text_equal(config->sse, "off");
    *out = (object_rules){asks_for_sse ? str_copy(config->sse) : NULL, str_copy(config->sse_kms_key),
                          str_copy(class), locked_seconds, text_equal(config->retention_mode, "compliance")};
    return NULL;
}

void object_rules_free(object_rules *rules)
{
    free(rules->sse);
    free(rules->kms_key);
    free(rules->storage_class);
    *rules = (object_rules){0};
}
