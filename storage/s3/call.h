/* What S3 adds to the requests of storage/cloud/call.h. */
#pragma once

#include "storage/cloud/call.h"
#include "storage/s3/bucket.h"

#define XML_TYPE "application/xml"

static inline cloud_call s3_call_new(s3_bucket *bucket, const char *method, const char *key)
{
    return cloud_call_new(&bucket->cloud, method, key);
}

static inline s3_bucket *bucket_of(const cloud_call *call)
{
    return (s3_bucket *)call->cloud;
}

/* Whether the refusal is of the sort that stores give to a header or an operation that they lack. */
bool call_may_be_unsupported(const cloud_call *call);
