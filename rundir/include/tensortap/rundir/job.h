#pragma once

#include <string>

namespace tensortap::detail {

/// What the launchers say about the job that a process belongs to. Unknown parts are empty, or 0.
struct Job {
  std::string id;      ///< stays the same when the job is restarted
  std::string master;  ///< the address at which its ranks meet
  int size = 0;        ///< how many ranks it has
  std::string agent;   ///< the process that starts and restarts this host's ranks
};

}  // namespace tensortap::detail
