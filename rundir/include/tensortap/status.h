#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/kind.h"

namespace tensortap {

enum class RunState : std::uint8_t { running, finished, crashed };

std::string_view to_string(RunState state) noexcept;

/// Records by their fate. attempted = stored + dropped + abandoned + pending, and nothing is
/// pending after a flush or once the run has ended.
struct Counts {
  std::uint64_t attempted = 0;
  std::uint64_t stored = 0;
  std::uint64_t dropped = 0;
  std::uint64_t abandoned = 0;
  std::uint64_t pending = 0;
  /// The dropped and abandoned records, by reason.
  std::map<std::string, std::uint64_t> losses;
};

/// One rank. The counts cover all its attempts, and the rest describes the latest.
struct RankStatus : Counts {
  int rank = 0;
  int attempt = 0;
  RunState state = RunState::running;
  std::string cause;    ///< why it crashed
  std::string problem;  ///< why nothing can be stored at present, such as a full disk
  std::string host;
  std::optional<int> trainer_pid;
  std::optional<int> writer_pid;                ///< of the latest writer, once one has started
  std::optional<std::int64_t> step;             ///< of the latest record
  double ring_fill = 0;                         ///< from 0 to 1
  std::int64_t heartbeat_ns = 0;                ///< since the epoch, by the writer's clock
  std::optional<std::int64_t> last_train_step;  ///< the highest step in the mode `train`
  /// Nobody saw its end, as when trainer and writer are killed together. Its last records may be
  /// missing, and the counts do not include them.
  bool last_records_unknown = false;
  // While it runs, once the writer has measured them:
  std::optional<double> bytes_per_second;  ///< by which its files grow
  std::optional<std::uint64_t> disk_room;  ///< the free bytes above `store.min_free`
};

/// The run: `running` while any rank is, else `crashed` if any rank did.
struct Status : Counts {
  RunState state = RunState::running;
  std::vector<RankStatus> ranks;
  std::optional<int> first_crashed;  ///< the rank whose crash most likely brought down the others
  std::optional<double> bytes_per_second;  ///< by which the running ranks' files grow
  /// Until the disk is down to `store.min_free` at that rate. Unset if it is not growing.
  std::optional<double> seconds_until_full;
};

/// Records of one name that are missing.
struct Gap {
  std::string name;  ///< empty if the trainer died before it could say
  Kind kind = Kind::tensor;
  std::string mode;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;  ///< inclusive
  std::uint64_t count = 0;
  std::string reason;
  int rank = 0;
  int attempt = 0;
};

}  // namespace tensortap
