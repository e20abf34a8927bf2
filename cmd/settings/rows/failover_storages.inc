/* The settings of WAL-G's failover storages. */
{"target-storage", 0, OPTION_CHOICE, AT(target_storage), .value = "default|all", .groups = SETTINGS_ONE_RUN,
 .aliases = "WALG_TARGET_STORAGE"},
