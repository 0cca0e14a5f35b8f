#pragma once

#include <cstdint>

namespace tensortap::detail {

/// While it lives, this thread keeps denormals, rounds to nearest and traps nothing, whatever
/// `torch.set_flush_denormal` or a library built with -ffast-math chose.
class DefaultFloatMode {
 public:
  DefaultFloatMode() noexcept : saved_(read()) {
    if (differs()) write(standard);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (differs()) write(saved_);
  }

 private:
#if defined(__x86_64__)
  using Register = std::uint32_t;
  static constexpr Register standard = 0x1F80;
  static constexpr Register status_flags = 0x3F;
  static Register read() noexcept {
    Register value = 0;
    asm volatile("stmxcsr %0" : "=m"(value) : : "memory");
    return value;
  }
  static void write(Register value) noexcept {
    asm volatile("ldmxcsr %0" : : "m"(value) : "memory");
  }
#elif defined(__aarch64__)
  using Register = std::uint64_t;
  static constexpr Register standard = 0;
  static constexpr Register status_flags = 0;
  static Register read() noexcept {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value) : : "memory");
    return value;
  }
  static void write(Register value) noexcept {
    asm volatile("msr fpcr, %0" : : "r"(value) : "memory");
  }
#else
  using Register = std::uint32_t;
  static constexpr Register standard = 0;
  static constexpr Register status_flags = 0;
  static Register read() noexcept { return standard; }
  static void write(Register /*value*/) noexcept {}
#endif

  [[nodiscard]] bool differs() const noexcept { return (saved_ & ~status_flags) != standard; }

  Register saved_;
};

}  // namespace tensortap::detail
