#include <cstddef>
#include <string>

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
  return present(tensortap::diagnose(Reader(options.run), options.query, options.step), options);
}

Exit diff(const Options& options) {
  DiffOptions how{.exclude = options.exclude, .query = options.query};
  how.rtol = options.rtol.value_or(how.rtol);
  how.atol = options.atol.value_or(how.atol);
  how.patterns = {options.pattern};
  if (options.match == "order") how.match = DiffOptions::Match::order;
  for (const std::string& rule : options.rename) {
    const std::size_t sign = rule.find('=');
    if (sign == std::string::npos) {
      throw BadValueError("--rename takes OLD=NEW, such as 'blocks.*=h.*', not '" + rule + "'");
    }
    how.rename.emplace_back(rule.substr(0, sign), rule.substr(sign + 1));
  }
  return present(tensortap::diff(Reader(options.run), Reader(options.other_run), how), options);
}

}  // namespace tensortap::cli
