/* What comes from AWS's files, from the settings of S3 and from objects' metadata. */
#include <string.h>

#include "storage/aws/profile.h"
#include "storage/cloud/spare_copy.h"
#include "storage/s3/extra_headers.h"
#include "tests/fuzz/target.h"

static void parse_profile(buf *input)
{
    AUTO_FREE char *text = str_copy(buf_text(input));
    AUTO_PROFILE_SECTION profile_section section = {0};
    profile_parse(text, "services", "a", &section);
    require(section.names.count == section.values.count);
}
SEEDS(profile_seed, "[default]\nservices = a\n[services a]\ns3 =\n  endpoint_url = 'b' # c\nd = e\n")

static void parse_headers(buf *input)
{
    AUTO_STRINGS strings headers = {0};
    err_free(extra_headers_parse(buf_text(input), &headers));
    VEC_EACH (header, &headers)
        require(strchr(*header, ':') && !strpbrk(*header, "\r\n"));
}
SEEDS(headers_seed, "{\"a\": \"b\\\"c\", d: e}", "- a: 'b''c'\n- d: e\n")

#define RECORD "{\"format\": 1}"

static void parse_spare_copy(buf *input)
{
    AUTO_BUF buf content = {0};
    spare_copy_open(buf_text(input), strlen(RECORD), &content);
}

static void spare_copy_seed(unsigned number, buf *out)
{
    AUTO_FREE char *copy = spare_copy_make(&(struct iovec){RECORD, strlen(RECORD)}, 1, SIZE_MAX);
    buf_puts(out, number == 0 ? copy : "");
}

const fuzz_target aws_targets[] = {{"aws-profile", parse_profile, profile_seed},
                                   {"s3-headers", parse_headers, headers_seed},
                                   {"spare-copy", parse_spare_copy, spare_copy_seed},
                                   {0}};
