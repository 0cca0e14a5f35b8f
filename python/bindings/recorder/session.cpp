// The C++ Recorder and its listeners, for the Python classes of the same names to build on. Names
// arrive as bytes, so that it is the Recorder that refuses one that is not UTF-8.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "bindings.h"
#include "device_value.h"
#include "outermost_calls.h"
#include "python_listener.h"
#include "pytorch.h"
#include "shield.h"
#include "site.h"
#include "tensortap/core/text.h"
#include "tensortap/recorder.h"
#include "value_view.h"

namespace tensortap::bindings {
namespace {

using detail::ListenerType;
using Texts = std::vector<std::string>;
using ListenerList = std::vector<std::shared_ptr<PythonListener>>;

std::string_view text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::str readable(std::string_view message) {
  const std::string utf8(detail::is_utf8(message) ? message : detail::printable(message));
  return nb::str(utf8.data(), utf8.size());
}

nb::object host_function(const char* name) {
  return nb::module_::import_("tensortap._capture.host").attr(name);
}

detail::Host python_host(std::string meta, const nb::bytes& writer, std::optional<int> rank,
                         std::optional<int> world_size) {
  detail::Host host{.writer = text(writer), .rank = rank, .world_size = world_size};
  host.meta = std::move(meta);
  // Looked up now, since nothing can be imported late in the interpreter's exit. Never freed.
  static const nb::handle warn = host_function("warn").release();
  host.warn = [](std::string_view message) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    try {
      call_uncompiled(warn, readable(message));
    } catch (...) {
      describe_failure();  // passes Ctrl-C on; a broken standard error leaves nobody to tell
    }
  };
  host.run_blocking = [](const std::function<void()>& wait) {
    if (!nb::is_alive()) return wait();
    const nb::gil_scoped_acquire held;
    const nb::gil_scoped_release released;
    wait();
  };
  host.ask = [](std::string_view question) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::optional<std::string>>(host_function("ask")(readable(question)));
  };
  return host;
}

/// A layer is JSON text, or the bytes of a file's path.
Config config_from(const nb::list& layers) {
  Config config;
  for (const nb::handle layer : layers) {
    if (nb::isinstance<nb::bytes>(layer)) {
      config.add_file(text(nb::borrow<nb::bytes>(layer)));
    } else {
      config.add(Value::parse(nb::cast<std::string_view>(layer)));
    }
  }
  return config;
}

struct Session {
  Session(const nb::bytes& path, const ListenerList& listeners, const nb::list& layers,
          std::string meta, const nb::bytes& writer, std::optional<int> rank,
          std::optional<int> world_size)
      : recorder(text(path), Listeners(listeners.begin(), listeners.end()), config_from(layers),
                 python_host(std::move(meta), writer, rank, world_size)),
        engine(detail::engine_of(recorder)) {}

  Recorder recorder;
  std::shared_ptr<detail::Engine> engine;
};

/// Python does not tell its exit handlers the status, so the run ends once the C library does.
void close_by_exit_status(nb::pointer_and_handle<Session> session) {
  const auto at_exit = [](int status, void* engine) {
    static_cast<detail::Engine*>(engine)->close_at_exit(
        status == 0 ? "" : "SystemExit: the process exited with status " + std::to_string(status));
  };
  session.h.inc_ref();  // for good, since freeing it would close the run
  session.p->engine->prepare_for_exit();
  if (::on_exit(at_exit, session.p->engine.get()) != 0) session.p->engine->close("");
}

struct Overrides {
  std::optional<Scope> scope;
};

/// Logs a float, an int64, a plain tensor, described memory, or a DeviceValue that need not be
/// waited for. False for anything else.
template <typename Log, typename LogOnDevice>
bool log_value(nb::handle value, const Log& log, const LogOnDevice& log_on_device) {
  Outcome outcome{};
  if (std::int64_t integer = 0; PyLong_CheckExact(value.ptr())) {
    if (!nb::try_cast(value, integer)) return false;
    outcome = log(TensorView{.data = &integer, .dtype = DType::int64});
  } else if (PyFloat_CheckExact(value.ptr())) {
    const double number = PyFloat_AsDouble(value.ptr());
    outcome = log(TensorView{.data = &number, .dtype = DType::float64});
  } else if (const ValueView view(value); view) {
    outcome = log(*view);
  } else if (nb::isinstance<DeviceValue>(value)) {
    const std::optional<Outcome> started = log_on_device(nb::cast<DeviceValue&>(value));
    if (!started) return false;
    outcome = *started;
  } else {
    return false;
  }
  if (is_refusal(outcome)) throw BadValueError(std::string(describe(outcome)));
  return true;
}

void bind_listener(nb::module_& module) {
  nb::enum_<ListenerType>(module, "ListenerType")
      .value("tensor", ListenerType::tensor)
      .value("stats", ListenerType::stats)
      .value("histogram", ListenerType::histogram)
      .value("norm", ListenerType::norm)
      .value("window", ListenerType::window)
      .value("fingerprint", ListenerType::fingerprint)
      .value("attention", ListenerType::attention)
      .value("custom", ListenerType::custom);
  nb::class_<PythonListener>(module, "Listener")
      .def(
          "__init__",
          [](PythonListener* self, ListenerType type, Texts patterns, std::string name,
             Texts exclude, std::int64_t every, std::int64_t start,
             std::optional<std::int64_t> stop, Texts modes, std::string index, std::string mask,
             std::vector<std::int64_t> per, Texts extra, std::int64_t steps,
             std::optional<std::int64_t> queries) {
            new (self) PythonListener(type, std::move(patterns),
                                      {.name = std::move(name),
                                       .exclude = std::move(exclude),
                                       .every = every,
                                       .start = start,
                                       .stop = stop,
                                       .modes = std::move(modes),
                                       .per = std::move(per),
                                       .extra = std::move(extra),
                                       .index = std::move(index),
                                       .mask = std::move(mask)},
                                      steps, queries);
          },
          nb::arg("type"), nb::arg("patterns"), nb::arg("name"), nb::arg("exclude"),
          nb::arg("every"), nb::arg("start"), nb::arg("stop"), nb::arg("modes"), nb::arg("index"),
          nb::arg("mask"), nb::arg("per") = std::vector<std::int64_t>(), nb::arg("extra") = Texts(),
          nb::arg("steps") = detail::ListenerSpec().window_steps,
          nb::arg("queries").none() = detail::ListenerSpec().queries)
      .def_static("call", &Listener::call)
      .def_rw("target", &PythonListener::target, nb::for_setter(nb::arg().none()))
      .def("log", [](PythonListener& self, const nb::bytes& name, nb::handle value) {
        return log_value(
            value, [&](const TensorView& view) { return self.log(text(name), view); },
            [&](DeviceValue& tensor) { return detail::log_on_device(self, text(name), tensor); });
      });
}

void bind_recording(nb::class_<Session>& session) {
  session
      .def(nb::init<const nb::bytes&, const ListenerList&, const nb::list&, std::string,
                    const nb::bytes&, std::optional<int>, std::optional<int>>(),
           nb::arg("path"), nb::arg("listeners"), nb::arg("layers"), nb::arg("meta"),
           nb::arg("writer"), nb::arg("rank"), nb::arg("world_size"))
      .def(
          "begin_step",
          [](Session& self, std::optional<std::int64_t> step, const nb::bytes& mode) {
            return self.engine->stepper().begin(step, text(mode));
          },
          nb::arg().none(), nb::arg())
      .def("set_first_step",
           [](Session& self, std::int64_t step) { self.recorder.first_step(step); })
      .def("next_training_step",
           [](Session& self) { return self.engine->stepper().next_training_step(); })
      .def("expect_updates", [](Session& self) { self.engine->stepper().expect_updates(); })
      .def("note_update", [](Session& self) { self.engine->stepper().note_update(); })
      .def("end_step", [](Session& self) { self.engine->stepper().end(); })
      .def(
          "log",
          [](Session& self, std::optional<std::int64_t> step, const nb::bytes& name,
             nb::handle value) {
            return log_value(
                value,
                [&](const TensorView& view) { return self.recorder.log(text(name), view, step); },
                [&](DeviceValue& tensor) {
                  return self.engine->taker().log_on_device(text(name), tensor, step);
                });
          },
          nb::arg("step"), nb::arg("name"), nb::arg("value"))
      .def(
          "skip_log",
          [](Session& self, std::optional<std::int64_t> step, const nb::bytes& name,
             std::string_view why) { self.engine->taker().skip_log(text(name), step, why); },
          nb::arg("step"), nb::arg("name"), nb::arg("why"))
      .def("trigger",
           [](Session& self, const nb::bytes& reason) {
             const Outcome outcome = self.recorder.trigger(text(reason));
             if (is_refusal(outcome)) throw BadValueError(std::string(describe(outcome)));
           })
      .def("note_exception",
           [](Session& self, const nb::bytes& description) {
             self.engine->stepper().note_exception(text(description));
           })
      .def("attempt_folder",
           [](Session& self) {
             const std::string folder = self.engine->attempt_folder();
             return nb::bytes(folder.data(), folder.size());
           })
      .def("close_by_exit_status", &close_by_exit_status)
      .def("flush", [](Session& self) { return self.recorder.flush(); })
      .def("close", [](Session& self, const nb::bytes& cause) { self.engine->close(text(cause)); });
}

void bind_settings(nb::module_& module, nb::class_<Session>& session) {
  module.def("predicate", [](nb::object test) {
    // Never freed, like the library's own hold on it.
    const auto ask = [kept = test.release()](std::string_view name) {
      const nb::gil_scoped_acquire gil;
      try {
        return nb::cast<bool>(call_uncompiled(kept, readable(name)));
      } catch (...) {
        throw Error(describe_failure());
      }
    };
    return predicate(ask).dump();
  });
  nb::class_<Overrides>(module, "Overrides").def("end", [](Overrides& self) {
    self.scope.reset();
  });
  session
      .def("get",
           [](Session& self, const nb::bytes& key) { return self.recorder.get(text(key)).dump(); })
      .def("set", [](Session& self, const nb::bytes& key,
                     std::string_view json) { self.recorder.set(text(key), Value::parse(json)); })
      .def("scoped", [](Session& self, std::string_view json) {
        return Overrides{self.recorder.scoped(Value::parse(json))};
      });
}

void bind_hooks(nb::class_<Session>& session) {
  session
      .def("site",
           [](Session& self, const nb::bytes& name) { return Site(self.engine, text(name)); })
      .def("outermost_calls",
           [](Session& self, nb::handle watcher) {
             return std::make_shared<OutermostCalls>(self.engine, watcher);
           })
      .def("step_token", [](Session& self) { return self.engine->router().step_token(); })
      .def("any_due", [](Session& self) { return self.engine->router().any_due(); })
      .def("is_discovery_step",
           [](Session& self) { return self.engine->router().is_discovery_step(); })
      .def("selection_token", [](Session& self) { return self.engine->router().selection_token(); })
      .def("mask_names", [](Session& self) { return self.engine->router().mask_names(); })
      .def("note_input",
           [](Session& self, const nb::bytes& name, const std::vector<std::int64_t>& shape) {
             self.engine->note_input(text(name), shape);
           })
      .def("attention_requests",
           [](Session& self, const nb::bytes& module) {
             std::vector<std::tuple<std::string, std::optional<std::int64_t>, std::string>> found;
             for (const auto& listener : self.engine->attention().listeners_of(text(module))) {
               found.emplace_back(listener.name, listener.queries, listener.mask);
             }
             return found;
           })
      .def("drop_attention",
           [](Session& self, const Site& site, std::string_view reducer, std::string_view why) {
             const std::optional<Kind> kind = detail::parse_kind(reducer);
             if (site.handle() != nullptr && kind) {
               self.engine->attention().drop(*site.handle(), *kind, why);
             }
           })
      .def("prefix_is_due",
           [](Session& self, const nb::bytes& prefix) {
             return self.engine->router().prefix_is_due(text(prefix));
           })
      .def("prefix_is_selected",
           [](Session& self, const nb::bytes& prefix) {
             return self.engine->router().prefix_is_selected(text(prefix));
           })
      .def("note_compiled", [](Session& self) { self.engine->router().note_compiled(); })
      .def("flush_pending_gradients", [](Session& self) { self.engine->taker().flush_pending(); })
      .def("warn_once", [](Session& self, std::string_view key,
                           std::string_view message) { self.engine->warn_once(key, message); })
      .def("shield", [](Session& self, nb::handle function, const nb::args& arguments) {
        nb::object result = nb::none();
        shield(*self.engine, [&] { result = call_uncompiled(function, *arguments); });
        return result;
      });
}

}  // namespace

void bind_session(nb::module_& module) {
  bind_listener(module);
  nb::class_<OutermostCalls>(module, "OutermostCalls")
      .def_rw("changing_step", &OutermostCalls::changing_step)
      .def("clear", &OutermostCalls::clear);
  nb::class_<Session> session(module, "Session");
  bind_recording(session);
  bind_settings(module, session);
  bind_hooks(session);
}

}  // namespace tensortap::bindings
