# The .deb and the tarball. The .deb has no maintainer scripts: installing it enables and starts nothing.
set(CPACK_GENERATOR DEB TGZ)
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
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4 | libcurl4t64, libpq5, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS postgresql)

include(CPack)
