/* Requests to AWS's services other than S3, such as STS and KMS. */
#pragma once

#include "base/json.h"
#include "storage/aws/address.h"
#include "storage/aws/credentials.h"

/* A service of AWS's JSON protocol, with the credentials of the S3 store. Threads may share one. */
typedef struct aws_service aws_service;

/*
 * Makes no request. `name` is as in "kms", and like `config` must outlive the service. `endpoint` is the
 * value of its AWS_ENDPOINT_URL_* variable. If that or `region` is NULL, AWS's shared configuration decides.
 */
MUST_USE err *aws_service_open(const store_config *config, const char *name, const char *endpoint,
                               const char *region, aws_service **out);
/*
 * Calls an operation such as "TrentService.Decrypt", and repeats it while its failure may pass. A final
 * refusal is ERR_DENIED, and sets `*code` to the name of the exception, which is otherwise empty.
 */
MUST_USE err *aws_service_call(aws_service *service, const char *operation, const json_t *input,
                               json_t **output, label *code);
void aws_service_close(aws_service *service);

typedef struct {
    const url *endpoint;
    const char *service, *region;
    const credentials *keys; /* NULL sends the request unsigned */
    const char *content_type;
    const char *operation; /* for x-amz-target; may be NULL */
    const buf *body;
    instant clock_offset; /* AWS's clock less ours, as far as is known */
    double stall_timeout;
} aws_request;

/* One POST, as for `http_send`. If it is refused and the clocks differ, it is signed with AWS's time. */
MUST_USE err *aws_post(http_client *http, const aws_request *request, http_reply *reply);
/* The name of the exception in a JSON service's refusal, or "". `document` may be NULL. */
label aws_exception_name(const http_reply *reply, const json_t *document);
/* Whether any service may later accept the request that it refused so. `code` may be NULL. */
bool aws_refusal_may_pass(int status, const char *code);
