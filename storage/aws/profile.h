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

/*
 * Adds the settings of one section of `text`, which it cuts up. A config file has headings such as "[profile
 * name]", whose first word is the `kind`; for a credentials file that is NULL. A setting that is indented
 * under another is named as in "s3.addressing_style".
 */
void profile_parse(char *text, const char *kind, const char *name, profile_section *out);
/* NULL if the setting is missing or empty. */
const char *profile_section_get(const profile_section *section, const char *setting);
/* A section of the config file that a profile refers to, such as a "services" one. It must exist. */
MUST_USE err *profile_section_load(const aws_config *aws, const char *kind, const char *name,
                                   profile_section *out);
void profile_section_free(profile_section *section);
#define AUTO_PROFILE_SECTION __attribute__((cleanup(profile_section_free)))

/* Reads both files, either of which may be absent. A NULL `name` is the configured or the default profile. */
MUST_USE err *profile_load(const aws_config *aws, const char *name, profile *out);
/* Gives a failure to find credentials a hint, if a file is unreadable or has the wrong kind of heading. */
MUST_USE err *profile_explain(err *e, const aws_config *aws, const char *name);
/* From the credentials file, or else the config file. */
const char *profile_get(const profile *p, const char *setting);
/* `configured` unless it is NULL, and otherwise the profile's `setting`. If both are missing, `*out` stays.
 */
MUST_USE err *profile_switch(const profile *p, const char *configured, const char *setting, bool *out);
/* ERR_INVALID if it was asked for by `name` or by the settings, and neither file has it. */
MUST_USE err *profile_require(const aws_config *aws, const char *name, const profile *p);
void profile_free(profile *p);
#define AUTO_PROFILE __attribute__((cleanup(profile_free)))

/* One setting of the configured profile, or NULL. The string is the caller's. */
char *profile_setting(const aws_config *aws, const char *setting);
