/* Preloaded, it makes OpenSSL refuse MD5, as on a host in FIPS mode. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <openssl/evp.h>

int EVP_DigestInit_ex(EVP_MD_CTX *ctx, const EVP_MD *type, ENGINE *impl)
{
    __typeof__(&EVP_DigestInit_ex) real = dlsym(RTLD_NEXT, "EVP_DigestInit_ex");
    const EVP_MD *(*md5)(void) = dlsym(RTLD_NEXT, "EVP_md5");
    return type == md5() ? 0 : real(ctx, type, impl);
}
