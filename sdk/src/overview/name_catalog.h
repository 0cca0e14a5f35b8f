#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// The names of one attempt's series, in the order in which they first came. It reads each
/// committed row, or its segment's index, only once.
class NameCatalog {
 public:
  struct Name {
    std::string name;
    std::string mode;
    std::uint32_t name_id = 0;
    std::uint32_t mode_id = 0;
    Kind kind = Kind::tensor;
    StepRange steps = StepRange::none();
  };
  /// A segment as `update` found it.
  struct Part {
    LedgerEntry entry;  ///< with its latest commit
    bool open = false;
    std::optional<unsigned> shift;  ///< of its summary, if it should have one
  };

  /// Returns the series' segments as they are now. Leaves no file open.
  std::vector<Part> update(AttemptView& view, Series series);

  [[nodiscard]] const std::vector<Name>& entries() const noexcept { return entries_; }

 private:
  struct Progress {
    std::uint64_t rows = 0;
    bool sealed = false;
    std::optional<unsigned> shift;
  };

  /// Nothing if retention has just removed a segment.
  std::optional<std::vector<Part>> try_update(AttemptView& view, Series series);
  bool add_index(const NameIndex& index);
  void add_rows(AttemptView& view, const Segment& segment, Progress& progress);

  std::vector<Name> entries_;
  std::unordered_map<std::uint64_t, std::size_t> places_;  // by name_key
  std::map<std::uint64_t, Progress> progress_;             // by the segment's number
};

}  // namespace tensortap::detail
