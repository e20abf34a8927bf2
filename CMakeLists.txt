cmake_minimum_required(VERSION 3.16)
project(wal-c VERSION 0.1.0 DESCRIPTION "keeps the durable copy of a PostgreSQL cluster in S3" LANGUAGES C)

option(WERROR "Treat compiler warnings as errors" OFF)
option(UNIT_TESTS "Build the unit tests, which need cmocka" OFF)
option(FUZZER "Build the fuzzer, which needs clang" OFF)
set(SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers -Wvla -fstack-protector-strong)
if(WERROR)
    add_compile_options(-Werror)
endif()
if(SANITIZE)
    add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # Relocating the sanitizers' tables would slow each of the tests' thousands of short processes.
    add_compile_options(-fno-pie)
    add_link_options(-fsanitize=${SANITIZE} -no-pie)
    # Enough for a report's lines, and much quicker to compile.
    set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g1")
endif()
if(FUZZER)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libcrypto libzstd jansson libxxhash expat
                  libsodium liblz4 libbrotlienc libbrotlidec liblzma zlib yaml-0.1)
# These are loaded at run time (base/lazy.h).
pkg_check_modules(LAZY REQUIRED libcurl>=7.66 libpq librnp)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS
     base/*.c fillmap/*.c storage/*.c postgres/*.c archive/*.c wal/*.c backup/*.c recovery/*.c upkeep/*.c cmd/*.c)
list(REMOVE_ITEM SOURCES ${PROJECT_SOURCE_DIR}/cmd/main.c)
include(recovery/undo/sql/embed.cmake)

add_library(walc STATIC ${SOURCES})
target_include_directories(walc PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(walc PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64 WAL_C_VERSION="${PROJECT_VERSION}")
target_link_libraries(walc PUBLIC PkgConfig::LIBS Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(walc SYSTEM PUBLIC ${LAZY_INCLUDE_DIRS})

# Some builds of xxHash can pick their vector instructions at run time.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::LIBS)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h HAVE_XXH_DISPATCH)
if(HAVE_XXH_DISPATCH)
    target_compile_definitions(walc PRIVATE HAVE_XXH_DISPATCH)
endif()

add_executable(wal-c cmd/main.c)
target_link_libraries(wal-c PRIVATE walc)

# It links nothing but libc, so that it starts in about a millisecond. Building wal-c builds it too.
file(GLOB CLIENT_SOURCES CONFIGURE_DEPENDS client/*.c)
add_executable(wal-c-client ${CLIENT_SOURCES})
target_include_directories(wal-c-client PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(wal-c-client PRIVATE _GNU_SOURCE WAL_C_VERSION="${PROJECT_VERSION}")
add_dependencies(wal-c wal-c-client)

# The library that PostgreSQL loads. It links nothing but libc, and so cannot have a sanitizer's run time.
file(GLOB PRELOAD_SOURCES CONFIGURE_DEPENDS preload/*.c fillmap/*.c)
add_library(wal-c-fill MODULE ${PRELOAD_SOURCES})
set_target_properties(wal-c-fill PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
target_include_directories(wal-c-fill PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(wal-c-fill PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64 WAL_C_VERSION="${PROJECT_VERSION}")
target_link_libraries(wal-c-fill PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(SANITIZE)
    target_compile_options(wal-c-fill PRIVATE -fPIC -fno-sanitize=all -fsanitize=undefined -fsanitize-undefined-trap-on-error)
    set_target_properties(wal-c-fill PROPERTIES LINK_OPTIONS "")
endif()
add_dependencies(wal-c wal-c-fill)

if(NOT FUZZER)
    include(packaging/install.cmake)
    include(packaging/packages.cmake)
endif()

if(UNIT_TESTS)
    enable_testing()
    pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
    file(GLOB UNIT_SOURCES CONFIGURE_DEPENDS tests/unit/test_*.c)
    foreach(source ${UNIT_SOURCES})
        get_filename_component(name ${source} NAME_WE)
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE walc PkgConfig::CMOCKA)
        add_test(NAME ${name} COMMAND ${name})
    endforeach()
    add_test(NAME install COMMAND bash ${PROJECT_SOURCE_DIR}/tests/unit/install.sh ${PROJECT_BINARY_DIR})
endif()

if(FUZZER)
    file(GLOB FUZZ_SOURCES CONFIGURE_DEPENDS tests/fuzz/*.c)
    add_executable(fuzzer ${FUZZ_SOURCES})
    target_link_libraries(fuzzer PRIVATE walc -fsanitize=fuzzer)
endif()
