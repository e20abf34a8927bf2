/* Profiles in ~/.aws/credentials and ~/.aws/config. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"
#include "storage/store_config.h"

/* The settings of one profile in one file. */
typedef struct {
    bool found;
    strings names, values;
} profile_section;

typedef struct {
    char *name;
    profile_section credentials, config;
} profile;

/* Adds the settings of profile `name` in `text`, which it cuts up. A config file says "[profile name]". */
void profile_parse(char *text, const char *name, bool is_config, profile_section *out);
/* NULL if the setting is missing or empty. */
const char *profile_section_get(const profile_section *section, const char *setting);

/* Reads both files, either of which may be absent. A NULL `name` is the configured or the default profile. */
MUST_USE err *profile_load(const aws_config *aws, const char *name, profile *out);
/* From the credentials file, or else the config file. */
const char *profile_get(const profile *p, const char *setting);
void profile_free(profile *p);
#define AUTO_PROFILE __attribute__((cleanup(profile_free)))

/* The configured profile's region, or NULL. The string is the caller's. */
char *profile_region(const aws_config *aws);
