#include "loss_advice.h"

#include <algorithm>
#include <array>

namespace tensortap::cli {
namespace {

constexpr auto known = std::to_array<Advice>({
    {"ring_full", "The ring was full, and ring.on_full is drop.",
     "Capture less, raise ring.size, or set ring.on_full to block."},
    {"too_large", "The tensor is larger than the ring, and ring.on_full is drop.",
     "Raise ring.size, or set ring.on_full to block, which passes any size."},
    {"writer_stalled", "The ring stayed full for ring.block_timeout, so training went on.",
     "Check the disk and the writer, capture less, or raise ring.block_timeout."},
    {"cannot_store", "The writer could not write to the disk, and the ring filled up.",
     "Make room on the disk, set store.max_size, or lower store.min_free."},
    {"unsupported", "The tensor had no values that can be captured, as a meta tensor has none.",
     "Leave the name out with a listener's `exclude`."},
    {"no_memory", "The trainer had no memory left for capture, or no room for more names.",
     "Capture fewer names, or leave the trainer more memory."},
    {"too_many_names", "A Recorder takes at most 1,000,000 names, and these came after that.",
     "Keep steps and counters out of names."},
    {"over_budget", "Their listeners sat out steps, to keep within capture.max_overhead.",
     "Raise capture.max_overhead, or capture less."},
    {"cuda_graph", "A CUDA graph was being captured, and its replays run no hooks.",
     "Run the steps that you want to see without the graph."},
    {"gpu_failed", "The GPU reported an error, or did not finish within ring.block_timeout.",
     "See the trainer's warning. Raise ring.block_timeout if the GPU is only slow."},
    {"half_written", "The trainer died while it was recording.",
     "They cannot be recovered. All that it had finished recording is stored."},
    {"left_in_ring", "They were still in the ring when the writer ended.",
     "`tensortap recover` stores them, on the trainer's host and before it reboots."},
    {"expired", "They were stored, then deleted to keep within store.max_size.",
     "Raise store.max_size, or store whole tensors less often."},
    {"thinned", "Old statistics were thinned out to keep within store.max_size.",
     "Raise store.max_size. Extremes and non-finite values were kept."},
});

}  // namespace

Advice advice_for(std::string_view reason) noexcept {
  const auto* found = std::ranges::find(known, reason, &Advice::reason);
  return found == known.end() ? Advice{.reason = reason, .cause = {}, .way_out = {}} : *found;
}

}  // namespace tensortap::cli
