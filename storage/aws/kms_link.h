/* Gives a keyring's KMS client its way to AWS. */
#pragma once

#include "storage/crypto/keyring.h"
#include "storage/store_config.h"

/* Makes no request, and does nothing unless KMS is set. `config` must outlive the keyring. */
MUST_USE err *kms_link(const keyring *ring, const store_config *config);
