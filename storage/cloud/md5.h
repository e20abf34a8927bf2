/* MD5, with which stores check that a request arrived whole. It guards no secret and proves no origin. */
#pragma once

#include "base/buf.h"
#include "base/units.h"

/* In base64, as Content-MD5 has it. It works where OpenSSL refuses MD5, as it does on a FIPS host. */
label md5_label(const struct iovec *buffers, size_t count);
/* The same without OpenSSL, whose code is faster. */
label md5_label_portably(const struct iovec *buffers, size_t count);
