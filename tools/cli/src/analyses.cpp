#include "commands.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

template <typename Report>
Exit present(const Report& report, const Options& options) {
  print((options.json ? report.json() : report.text()) + '\n');
  return report.has_finding() ? Exit::finding : Exit::done;
}

}  // namespace

Exit diagnose(const Options& options) {
  return present(tensortap::diagnose(Reader(options.run), options.query), options);
}

Exit diff(const Options& options) {
  DiffOptions how{.exclude = options.exclude, .query = options.query};
  how.rtol = options.rtol.value_or(how.rtol);
  how.atol = options.atol.value_or(how.atol);
  how.patterns = {options.pattern};
  return present(tensortap::diff(Reader(options.run), Reader(options.other_run), how), options);
}

}  // namespace tensortap::cli
