# What `cmake --install` and the packages hold. No file names the prefix, so the tree can be moved.
include(GNUInstallDirs)

# The program writes its own man pages and completion scripts.
set(GENERATED ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
    OUTPUT ${GENERATED}/wal-c.fish
    COMMAND ${CMAKE_COMMAND} -E remove_directory ${GENERATED}
    COMMAND wal-c manual man ${GENERATED}/man
    COMMAND wal-c completion bash > ${GENERATED}/wal-c
    COMMAND wal-c completion zsh > ${GENERATED}/_wal-c
    COMMAND wal-c completion fish > ${GENERATED}/wal-c.fish
    DEPENDS wal-c
    COMMENT "Writing man pages and completion scripts")
add_custom_target(generated-files ALL DEPENDS ${GENERATED}/wal-c.fish)

install(TARGETS wal-c wal-c-client)
# wal-c looks for it in ../lib/wal-c from its own file, whatever the distribution calls its libraries' folder.
install(TARGETS wal-c-fill LIBRARY DESTINATION lib/wal-c)
install(DIRECTORY ${GENERATED}/man/ DESTINATION ${CMAKE_INSTALL_MANDIR})
install(FILES packaging/wal-c-client.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

install(FILES ${GENERATED}/wal-c DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${GENERATED}/wal-c.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
# Under /usr, Debian's zsh looks only in the second; elsewhere, and under /usr/local, zsh looks in the first.
install(FILES ${GENERATED}/_wal-c DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES ${GENERATED}/_wal-c DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)

install(DIRECTORY packaging/systemd/ DESTINATION lib/systemd/system)
install(FILES packaging/50-wal-c.preset DESTINATION lib/systemd/system-preset)
