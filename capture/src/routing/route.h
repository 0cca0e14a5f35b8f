#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "routing/site.h"
#include "tensortap/core/basic_index.h"
#include "tensortap/core/reducer.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

struct Plan;

/// A set of a Plan's listeners, a bit each.
using ListenerSet = std::uint64_t;

/// The part of a tensor that some listeners look at: by default all of it.
struct Excerpt {
  BasicIndex index{};
  const Site* mask = nullptr;
  ListenerSet listeners = 0;

  [[nodiscard]] bool is_whole() const noexcept { return index.empty() && mask == nullptr; }
};

/// One run of a reducer, however many Outputs need its result.
struct Reduction {
  const Reducer* reducer = nullptr;
  std::vector<std::int64_t> per{};
  std::size_t excerpt = 0;
  ListenerSet listeners = 0;
};

/// One record that a tensor yields, however many listeners ask for it.
struct Output {
  static constexpr std::size_t unreduced = ~std::size_t{0};

  Site* target = nullptr;  ///< the name that it is stored under
  Site* total = nullptr;   ///< `<name>/__all__`, if this is a norm, which is made from statistics
  Kind kind = Kind::tensor;
  std::size_t excerpt = 0;
  std::size_t reduction = unreduced;
  ListenerSet listeners = 0;
  /// Earlier listeners that store something else under the same name and kind. A reader could not
  /// tell the two apart, so this one gives way.
  ListenerSet rivals = 0;

  [[nodiscard]] bool is_reduced() const noexcept { return reduction != unreduced; }
};

/// What a Plan does with one name. Never changes once it is made.
struct Route {
  const Plan* plan = nullptr;
  ListenerSet whole = 0;
  ListenerSet reduced = 0;
  ListenerSet custom = 0;
  ListenerSet masked_by_it = 0;  ///< those whose `mask` this name is
  ListenerSet need_host = 0;     ///< built-in ones that no device can serve
  /// The name in whose calls this one's are counted: `act/x` for `act_grad/x`, else its own.
  const Site* counted_by = nullptr;
  Encoding encoding = Encoding::raw;
  const SelectiveGradRule* selection = nullptr;
  Site* mask = nullptr;  ///< with `selection`, the name that its mask is stored under
  std::vector<Excerpt> excerpts;
  std::vector<Reduction> reductions;
  std::vector<Output> outputs;
  /// `reduced`, in groups that have no work in common.
  std::vector<ListenerSet> work_groups;

  [[nodiscard]] ListenerSet listeners() const noexcept {
    return whole | reduced | custom | masked_by_it;
  }

  /// Adds what a built-in listener stores under `target`. `bit` stands for the listener.
  void add(const ListenerSpec& listener, ListenerSet bit, Excerpt excerpt, Site& target,
           Site* total);

 private:
  void add_output(Output output);
};

}  // namespace tensortap::detail
