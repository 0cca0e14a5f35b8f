add_subdirectory(writer)
add_subdirectory(cli)
