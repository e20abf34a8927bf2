/* The settings of mirrors. */
{"mirrors", 0, OPTION_MIRRORS, AT(mirrors), .value = "URL|FILE,...", .groups = SETTINGS_POLICY,
 .help = "further archives that get all WAL and backups, each an address or a settings file; or none"},
{"mirror-addresses", 0, OPTION_MIRRORS, AT(mirror_addresses), .value = "NAME=URL,...", .groups = SETTINGS_POLICY},
