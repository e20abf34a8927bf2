# The tarball, and the .deb and the .rpm where their tools are installed. Neither package has scripts, so installing
# one enables and starts nothing.
set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
endif()
find_program(RPMBUILD rpmbuild)
if(RPMBUILD)
    list(APPEND CPACK_GENERATOR RPM)
endif()
set(CPACK_PACKAGE_CONTACT "The wal-c developers" CACHE STRING "The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION
    "It archives WAL, takes full and incremental backups, rebuilds lost nodes and
replicas, recovers to a point in time, and branches from any LSN. It serves
PostgreSQL 13 to 19, and writes WAL-G's archive layout.")
set(CPACK_PACKAGE_FILE_NAME wal-c-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see what is loaded at run time (base/lazy.h). HTTPS to S3 needs the certificates.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4 (>= 7.66) | libcurl4t64, libpq5, ca-certificates")
# For OpenPGP, WAL-E's archives and SFTP.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "librnp0, liblzo2-2, openssh-client")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS postgresql)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_GROUP Applications/Databases)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
# By the libraries' names, since several packages provide each.
set(CPACK_RPM_PACKAGE_REQUIRES "libcurl.so.4()(64bit), libpq.so.5()(64bit), ca-certificates")
set(CPACK_RPM_PACKAGE_SUGGESTS "librnp.so.0()(64bit), liblzo2.so.2()(64bit), openssh-clients")
# The library is loaded by its path, and is nothing that other packages could link.
set(CPACK_RPM_PACKAGE_AUTOPROV no)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
# Other packages own these folders, and rpm refuses a second owner that gives them another mode.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/lib/systemd/system-preset
    /usr/share/man /usr/share/man/man1 /usr/share/man/man5
    /usr/share/bash-completion /usr/share/bash-completion/completions
    /usr/share/fish /usr/share/fish/vendor_completions.d
    /usr/share/zsh /usr/share/zsh/site-functions /usr/share/zsh/vendor-completions)

include(CPack)
