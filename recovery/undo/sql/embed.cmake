# Turns each NAME.sql of this folder into the C string `undo_NAME_sql`, and adds the result to SOURCES.
file(GLOB UNDO_SQL CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${UNDO_SQL})
foreach(path ${UNDO_SQL})
    get_filename_component(name ${path} NAME_WE)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/undo_${name}_sql.c
         CONTENT "const char undo_${name}_sql[] = \"${bytes}\";\n")
    list(APPEND SOURCES ${PROJECT_BINARY_DIR}/undo_${name}_sql.c)
endforeach()
