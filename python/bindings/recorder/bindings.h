#pragma once

#include <nanobind/nanobind.h>

// The parts of the extension, each in the file of its name.
namespace tensortap::bindings {

void bind_site(nanobind::module_& module);
void bind_device_value(nanobind::module_& module);
void bind_interceptor(nanobind::module_& module);
void bind_module_sites(nanobind::module_& module);
void bind_site_pair(nanobind::module_& module);
void bind_pytorch(nanobind::module_& module);
void bind_session(nanobind::module_& module);
void bind_snapshot(nanobind::module_& module);
void bind_state_table(nanobind::module_& module);

}  // namespace tensortap::bindings
