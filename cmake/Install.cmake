# What `cmake --install` installs. The Python package has its own rules, in python/.

include(CMakePackageConfigHelpers)
set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tensortap")

foreach(name core settings rundir ringbuffer protocol storage sdk capture)
  install(TARGETS tensortap_${name} EXPORT tensortapTargets)
endforeach()
# The ring, the protocol and the store are linked through the others, and have no public header.
install(DIRECTORY core/include/ settings/include/ rundir/include/ sdk/include/ capture/include/
        TYPE INCLUDE)
install(EXPORT tensortapTargets NAMESPACE tensortap:: DESTINATION "${config_folder}")
install(TARGETS ${tensortap_programs})

if(TENSORTAP_TORCH)
  install(TARGETS tensortap_torch EXPORT tensortapTorchTargets)
  install(DIRECTORY capture/torch/include/ TYPE INCLUDE)
  install(EXPORT tensortapTorchTargets NAMESPACE tensortap:: DESTINATION "${config_folder}")
endif()

configure_file(cmake/tensortapConfig.cmake.in package/tensortapConfig.cmake @ONLY)
write_basic_package_version_file(package/tensortapConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES cmake/Libraries.cmake "${PROJECT_BINARY_DIR}/package/tensortapConfig.cmake"
              "${PROJECT_BINARY_DIR}/package/tensortapConfigVersion.cmake"
        DESTINATION "${config_folder}")
