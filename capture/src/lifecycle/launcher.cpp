#include "lifecycle/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

std::string text_from_environment(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): at set-up only
  return value == nullptr ? "" : printable(value).substr(0, 100);
}

std::optional<int> count_from_environment(const char* variable) {
  const std::string text = text_from_environment(variable);
  if (text.empty()) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw BadValueError(
        fmt::format("{} is '{}' in the environment. Unset it, or give a number.", variable, text));
  }
  // Launchers use -1 for "not distributed".
  return number >= 0 ? std::optional(number) : std::nullopt;
}

/// Empty where torchrun has none: its default is the word `none`.
std::string torchrun_id() {
  const std::string id = text_from_environment("TORCHELASTIC_RUN_ID");
  return id == "none" ? "" : id;
}

std::string job_id() {
  // The tasks of an array may be the ranks of one job.
  std::string slurm = text_from_environment("SLURM_ARRAY_JOB_ID");
  if (slurm.empty()) slurm = text_from_environment("SLURM_JOB_ID");
  const std::string torchrun = torchrun_id();
  return slurm + (slurm.empty() || torchrun.empty() ? "" : "/") + torchrun;
}

/// torchrun's process on this host, with the time at which it began, since numbers are reused.
std::string torchrun_agent() {
  if (text_from_environment("TORCHELASTIC_RUN_ID").empty()) return "";
  const std::string stat = read_file(fmt::format("/proc/{}/stat", ::getppid())).value_or("");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string start_time;
  for (int field = 3; field <= 22; ++field) fields >> start_time;
  return fmt::format("{}/{}/{}", describe_this_process().boot_id, ::getppid(), start_time);
}

}  // namespace

Rank find_rank(const Host& host) {
  // Innermost first: under mpirun in a SLURM job, a host's processes inherit one SLURM_PROCID.
  constexpr std::array<std::array<const char*, 2>, 4> launchers{{
      {"RANK", "WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
  }};
  std::optional<int> rank = host.rank;
  std::optional<int> size = host.world_size;
  for (const auto& [rank_variable, size_variable] : launchers) {
    if (rank) break;
    rank = count_from_environment(rank_variable);
    if (rank) size = count_from_environment(size_variable);
  }
  const std::string address = text_from_environment("MASTER_ADDR");
  return {
      .rank = rank.value_or(0),
      .world_size = std::max(size.value_or(1), std::min(rank.value_or(0), 1 << 30) + 1),
      .job = {.id = job_id(),
              .master = address.empty() ? "" : address + ":" + text_from_environment("MASTER_PORT"),
              .size = size.value_or(0),
              .agent = torchrun_agent()}};
}

bool are_different_jobs(const Job& one, const Job& other) {
  if (one.size != other.size) return true;
  // Each host of a job may have been submitted by itself, and a launcher that uses ssh drops the
  // id.
  const bool meet = !one.master.empty() && one.master == other.master;
  return !meet && !one.id.empty() && !other.id.empty() && one.id != other.id;
}

bool is_restart_of(const AttemptInfo& earlier, const Job& job) {
  const bool has_launcher = !job.id.empty() || !job.agent.empty();
  if (!has_launcher || earlier.job.id != job.id) return false;
  if (count_from_environment("TORCHELASTIC_RESTART_COUNT") > 0 ||
      count_from_environment("SLURM_RESTART_COUNT") > 0) {
    return !job.id.empty() || !earlier.job.agent.empty();
  }
  // torchrun counts a restart only on the host whose worker failed, and not when hosts come or go.
  if (!job.agent.empty() && earlier.job.agent == job.agent && earlier.trainer_pid != ::getpid()) {
    return true;
  }
  // A host that replaces another has nothing but the id to go by.
  const bool may_restart = count_from_environment("TORCHELASTIC_MAX_RESTARTS") > 0;
  const bool one_host = count_from_environment("LOCAL_WORLD_SIZE") == job.size;
  return !torchrun_id().empty() && may_restart && !one_host;
}

}  // namespace tensortap::detail
