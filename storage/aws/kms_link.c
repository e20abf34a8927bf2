#include "storage/aws/kms_link.h"

#include "storage/aws/service.h"
#include "storage/crypto/kms.h"

static err *call(void *service, const char *operation, const json_t *input, json_t **output, label *code)
{
    return aws_service_call(service, operation, input, output, code);
}

static void close_service(void *service)
{
    aws_service_close(service);
}

err *kms_link(const keyring *ring, const store_config *config)
{
    const cipher_key *key = keyring_find(ring, CIPHER_KMS, 0);
    aws_service *service = NULL;
    if (!key)
        return NULL;
    TRY(err_wrap(aws_service_open(config, "kms", kms_endpoint(key->kms), kms_region(key->kms), &service),
                 "KMS"));
    kms_connect(key->kms, (kms_service){service, call, close_service});
    return NULL;
}
