/* libcurl, loaded at its first use. A function that is not listed here fails to link. */
#pragma once

#include <curl/curl.h>

#include "base/lazy.h"

#undef curl_easy_setopt
#undef curl_multi_setopt

#define LIBCURL "libcurl.so.4"
#define curl_easy_cleanup LAZY(LIBCURL, curl_easy_cleanup)
#define curl_easy_init LAZY(LIBCURL, curl_easy_init)
#define curl_easy_reset LAZY(LIBCURL, curl_easy_reset)
#define curl_easy_setopt LAZY(LIBCURL, curl_easy_setopt)
#define curl_easy_strerror LAZY(LIBCURL, curl_easy_strerror)
#define curl_getdate LAZY(LIBCURL, curl_getdate)
#define curl_global_init LAZY(LIBCURL, curl_global_init)
#define curl_multi_add_handle LAZY(LIBCURL, curl_multi_add_handle)
#define curl_multi_cleanup LAZY(LIBCURL, curl_multi_cleanup)
#define curl_multi_info_read LAZY(LIBCURL, curl_multi_info_read)
#define curl_multi_init LAZY(LIBCURL, curl_multi_init)
#define curl_multi_perform LAZY(LIBCURL, curl_multi_perform)
#define curl_multi_poll LAZY(LIBCURL, curl_multi_poll)
#define curl_multi_remove_handle LAZY(LIBCURL, curl_multi_remove_handle)
#define curl_multi_setopt LAZY(LIBCURL, curl_multi_setopt)
#define curl_multi_strerror LAZY(LIBCURL, curl_multi_strerror)
#define curl_slist_append LAZY(LIBCURL, curl_slist_append)
#define curl_slist_free_all LAZY(LIBCURL, curl_slist_free_all)
#define curl_version_info LAZY(LIBCURL, curl_version_info)
