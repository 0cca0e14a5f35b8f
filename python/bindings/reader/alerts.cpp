#include <nanobind/nanobind.h>

#include <chrono>

#include "conversions.h"
#include "tensortap/reader.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

nb::dict fields_of(const Alert& alert) {
  nb::dict fields;
  fields["type"] = to_python(alert.type);
  fields["name"] = to_python(alert.name);
  fields["mode"] = to_python(alert.mode);
  fields["step"] = alert.step;
  fields["call"] = alert.call;
  fields["rank"] = alert.rank;
  fields["attempt"] = alert.attempt;
  fields["ns_since_epoch"] = alert.ns_since_epoch;
  fields["message"] = to_python(alert.message);
  fields["names"] = alert.names;
  fields["last_step"] = alert.last_step;
  return fields;
}

}  // namespace

void bind_alerts(nb::module_& module) {
  module.def("alerts", [](const Reader& reader, const Query& query) {
    nb::list list;
    for (const Alert& alert : without_gil([&] { return reader.alerts(query); })) {
      list.append(fields_of(alert));
    }
    return list;
  });
  module.def("follow_alerts",
             [](const Reader& reader, const Query& query) { return reader.follow_alerts(query); });
  nb::class_<AlertFollower>(module, "AlertFollower")
      .def("next",
           [](AlertFollower& follower, double seconds) {
             const auto timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(
                 std::chrono::duration<double>(seconds));
             const auto alert = without_gil([&] { return follower.next(timeout); });
             return alert ? nb::object(fields_of(*alert)) : nb::none();
           })
      .def("ended", &AlertFollower::ended);
}

}  // namespace tensortap::bindings
