#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "tensortap/ringbuffer/ring_layout.h"

namespace tensortap::detail::ring {

/// One side's hold on a ring's POSIX shared memory: its descriptors, its liveness lock and its
/// mapping. Failures throw std::system_error or std::runtime_error. Destroying it leaves the name.
class Memory {
 public:
  /// For the producers: a new, empty object that only this user can open. Call `initialise` next.
  static Memory create(const std::string& name);
  /// For the consumer. Call `lock_as_consumer` and `attach` next.
  static Memory open(const std::string& name);
  /// Likewise, from an inherited descriptor, which works even after the name is unlinked.
  static Memory adopt(int fd);

  static bool exists(const std::string& name) noexcept;
  static void remove(const std::string& name) noexcept;
  /// Whether a process holds either side's lock on it, or that cannot be told.
  static bool is_in_use(const std::string& name) noexcept;
  /// Bytes free in the file system that holds shared memory.
  static std::uint64_t free_space();

  Memory(Memory&&) noexcept;
  Memory& operator=(Memory&&) noexcept;
  ~Memory();

  /// Allocates and maps `size` bytes, all at once so that no later touch can raise SIGBUS.
  void initialise(std::uint64_t size);

  /// False if there is a consumer already.
  [[nodiscard]] bool lock_as_consumer();
  /// Maps the ring, or returns false if it is not initialised yet.
  [[nodiscard]] bool attach();
  [[nodiscard]] bool producer_alive() const noexcept;

  [[nodiscard]] const Regions& regions() const noexcept { return regions_; }
  /// For a consumer to inherit. It holds no lock.
  [[nodiscard]] int fd() const noexcept;

  /// Makes the annex's first `size` bytes safe to touch. False if there is no room.
  [[nodiscard]] bool allocate_annex(std::size_t size) noexcept;
  /// How much of the annex is safe to touch.
  [[nodiscard]] std::size_t allocated_annex() const noexcept;

  /// Lets go of the ring. The addresses stay valid, as private zeros, for threads that are still
  /// in the middle of a record.
  void detach() noexcept;
  /// Never unmaps, for when something outside this process may still use the addresses.
  void keep_addresses() noexcept;
  /// In a forked child, which inherits no mapping: closes the descriptors. Never destroy it there.
  void close_after_fork() noexcept;

 private:
  struct Handles;
  explicit Memory(std::unique_ptr<Handles> handles) noexcept;
  void map(std::uint32_t slot_count, std::uint32_t arena_units);

  std::unique_ptr<Handles> handles_;
  Regions regions_;
};

}  // namespace tensortap::detail::ring
