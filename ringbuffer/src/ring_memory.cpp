#include "tensortap/ringbuffer/ring_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/permissions.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace tensortap::detail::ring {
namespace {

namespace ipc = boost::interprocess;

constexpr std::size_t page = 4096;
constexpr std::size_t annex_step = std::size_t{64} << 10U;
constexpr std::uint32_t most_arena_units = 1U << 30U;

[[noreturn]] void fail(const std::string& what, int cause = errno) {
  throw std::system_error(cause, std::generic_category(), what);
}

/// Lets mapped_region map a bare descriptor.
struct Mappable {
  int fd;
  [[nodiscard]] ipc::mapping_handle_t get_mapping_handle() const {
    return {.handle = fd, .is_xsi = false};
  }
};

/// A descriptor that outlives `object`, kept clear of the standard streams and of the number
/// that a consumer inherits it as.
int keep(const ipc::shared_memory_object& object) {
  const int fd = ::fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 10);
  if (fd < 0) fail("cannot keep the ring open");
  return fd;
}

/// Each call gives an open file description, and so locks, of its own.
int open_by_name(const std::string& name) {
  return keep(ipc::shared_memory_object(ipc::open_only, name.c_str(), ipc::read_write));
}

flock byte_lock(int byte) {
  flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = byte;
  lock.l_len = 1;
  return lock;
}

bool try_lock(int fd, int byte) {
  flock lock = byte_lock(byte);
  if (::fcntl(fd, F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  fail("cannot lock the ring");
}

/// Returns errno's value. Goes in steps, because a signal makes tmpfs undo the whole call.
int allocate(int fd, std::uint64_t from, std::uint64_t to) noexcept {
  while (from < to) {
    const std::uint64_t step = std::min<std::uint64_t>(to - from, std::uint64_t{1} << 20U);
    const int cause = ::posix_fallocate(fd, static_cast<off_t>(from), static_cast<off_t>(step));
    if (cause == 0) {
      from += step;
    } else if (cause != EINTR) {
      return cause;
    }
  }
  return 0;
}

std::uint64_t annex_offset(std::uint32_t slot_count, std::uint32_t arena_units) noexcept {
  return sizeof(Header) + (std::uint64_t{slot_count} * sizeof(Descriptor)) +
         (std::uint64_t{arena_units} * unit);
}

std::uint64_t file_size(int fd) noexcept {
  struct stat status{};
  return ::fstat(fd, &status) == 0 ? static_cast<std::uint64_t>(status.st_size) : 0;
}

/// Maps every page now, so that no record pays for a fault.
void prefault(std::byte* start, std::uint64_t size) noexcept {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14
  if (::madvise(start, size, populate_write) == 0) return;
  for (std::uint64_t offset = 0; offset < size; offset += page) {
    *static_cast<volatile std::byte*>(start + offset) = std::byte{0};
  }
}

}  // namespace

struct Memory::Handles {
  int data = -1;
  /// Never mapped or handed on: either would keep the lock alive past this process.
  int lock = -1;
  ipc::mapped_region region;
  bool keeps_addresses = false;

  Handles() = default;
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    close();
    if (!keeps_addresses) return;
    // The region moves into an object whose destructor never runs.
    alignas(ipc::mapped_region) std::array<std::byte, sizeof(ipc::mapped_region)> storage{};
    new (storage.data()) ipc::mapped_region(std::move(region));
  }

  void close() noexcept {
    for (int* fd : {&data, &lock}) {
      if (*fd >= 0) ::close(std::exchange(*fd, -1));
    }
  }
};

Memory::Memory(std::unique_ptr<Handles> handles) noexcept : handles_(std::move(handles)) {}
Memory::Memory(Memory&&) noexcept = default;
Memory& Memory::operator=(Memory&&) noexcept = default;
Memory::~Memory() = default;

Memory Memory::create(const std::string& name) {
  auto handles = std::make_unique<Handles>();
  try {
    handles->data = keep(ipc::shared_memory_object(ipc::create_only, name.c_str(), ipc::read_write,
                                                   ipc::permissions(0600)));
    handles->lock = open_by_name(name);
  } catch (const ipc::interprocess_exception& error) {
    fail("cannot create /dev/shm/" + name, error.get_native_error());
  }
  if (!try_lock(handles->lock, producer_lock_byte)) fail("cannot lock /dev/shm/" + name);
  return Memory(std::move(handles));
}

Memory Memory::open(const std::string& name) {
  auto handles = std::make_unique<Handles>();
  try {
    handles->data = open_by_name(name);
    handles->lock = open_by_name(name);
  } catch (const ipc::interprocess_exception& error) {
    fail("cannot open /dev/shm/" + name, error.get_native_error());
  }
  return Memory(std::move(handles));
}

Memory Memory::adopt(int fd) {
  auto handles = std::make_unique<Handles>();
  handles->data = fd;
  handles->lock = ::open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_RDWR | O_CLOEXEC);
  if (handles->lock < 0) fail("cannot reopen the inherited ring");
  return Memory(std::move(handles));
}

bool Memory::exists(const std::string& name) noexcept {
  const int fd = ::shm_open(name.c_str(), O_RDONLY, 0);
  return fd >= 0 ? ::close(fd) == 0 : errno == EACCES;
}

void Memory::remove(const std::string& name) noexcept {
  ipc::shared_memory_object::remove(name.c_str());
}

bool Memory::is_in_use(const std::string& name) noexcept {
  const int fd = ::shm_open(name.c_str(), O_RDONLY | O_NONBLOCK, 0);
  if (fd < 0) return true;
  flock lock = byte_lock(producer_lock_byte);
  lock.l_len = consumer_lock_byte + 1;
  const bool unused = ::fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  ::close(fd);
  return !unused;
}

std::uint64_t Memory::free_space() {
  struct statvfs status{};
  if (::statvfs("/dev/shm", &status) != 0) fail("cannot use /dev/shm");
  // A tmpfs without a size limit reports no blocks at all.
  return status.f_blocks == 0 ? UINT64_MAX : std::uint64_t{status.f_bavail} * status.f_frsize;
}

void Memory::map(std::uint32_t slot_count, std::uint32_t arena_units) {
  const std::uint64_t annex = annex_offset(slot_count, arena_units);
  // Reaches past the end of the file, so that the annex can grow without moving.
  handles_->region =
      ipc::mapped_region(Mappable{handles_->data}, ipc::read_write, 0, annex + annex_capacity);
  auto* base = static_cast<std::byte*>(handles_->region.get_address());
  ::madvise(base, handles_->region.get_size(), MADV_DONTFORK);
  ::madvise(base, handles_->region.get_size(), MADV_DONTDUMP);
  regions_ = {.header = reinterpret_cast<Header*>(base),
              .slots = reinterpret_cast<Descriptor*>(base + sizeof(Header)),
              .arena = base + annex_offset(slot_count, 0),
              .annex = base + annex,
              .slot_count = slot_count,
              .arena_units = arena_units};
}

void Memory::initialise(std::uint64_t size) {
  const auto slot_count = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(std::bit_floor(size / 1024), 256, 1U << 22U));
  const std::uint64_t fixed = annex_offset(slot_count, 0);
  if (size < fixed + page || (size - fixed) / unit > most_arena_units) {
    throw std::runtime_error("a ring cannot have " + std::to_string(size) + " bytes");
  }
  const auto arena_units = static_cast<std::uint32_t>((size - fixed) / page * page / unit);
  const std::uint64_t total = annex_offset(slot_count, arena_units) + annex_step;
  if (const int cause = allocate(handles_->data, 0, total); cause != 0) {
    fail("cannot allocate the ring", cause);
  }
  map(slot_count, arena_units);
  prefault(reinterpret_cast<std::byte*>(regions_.header), total);
  regions_.header->version = version;
  regions_.header->slot_count = slot_count;
  regions_.header->arena_units = arena_units;
  regions_.header->magic.store(magic, std::memory_order_release);
}

bool Memory::lock_as_consumer() { return try_lock(handles_->lock, consumer_lock_byte); }

bool Memory::attach() {
  if (file_size(handles_->data) < sizeof(Header)) return false;
  const ipc::mapped_region first_page(Mappable{handles_->data}, ipc::read_only, 0, sizeof(Header));
  const auto& header = *static_cast<const Header*>(first_page.get_address());
  const std::uint64_t found = header.magic.load(std::memory_order_acquire);
  if (found == 0) return false;
  if (found != magic || header.version != version) {
    throw std::runtime_error("the ring is of another release of tensortap than this writer");
  }
  const std::uint32_t slot_count = header.slot_count;
  const std::uint32_t arena_units = header.arena_units;
  if (!std::has_single_bit(slot_count) || arena_units == 0 || arena_units > most_arena_units ||
      annex_offset(slot_count, arena_units) > file_size(handles_->data)) {
    throw std::runtime_error("the ring's header is damaged");
  }
  map(slot_count, arena_units);
  // So that the first lap is drained as fast as later ones.
  constexpr int populate_read = 22;  // MADV_POPULATE_READ, from Linux 5.14
  ::madvise(regions_.header, annex_offset(slot_count, arena_units), populate_read);
  return true;
}

bool Memory::producer_alive() const noexcept {
  flock lock = byte_lock(producer_lock_byte);
  return ::fcntl(handles_->data, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

int Memory::fd() const noexcept { return handles_->data; }

bool Memory::allocate_annex(std::size_t size) noexcept {
  if (size > annex_capacity) return false;
  const std::uint64_t start = annex_offset(regions_.slot_count, regions_.arena_units);
  const std::uint64_t rounded = (size + annex_step - 1) / annex_step * annex_step;
  return allocate(handles_->data, start + allocated_annex(), start + rounded) == 0;
}

std::size_t Memory::allocated_annex() const noexcept {
  const std::uint64_t start = annex_offset(regions_.slot_count, regions_.arena_units);
  return std::min(std::max(file_size(handles_->data), start) - start, annex_capacity);
}

void Memory::detach() noexcept {
  if (regions_.header != nullptr) {
    // If this fails the shared pages stay mapped until destruction, which is as safe.
    static_cast<void>(::mmap(regions_.header, handles_->region.get_size(), PROT_READ | PROT_WRITE,
                             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  }
  handles_->close();
}

void Memory::keep_addresses() noexcept { handles_->keeps_addresses = true; }

void Memory::close_after_fork() noexcept { handles_->close(); }

}  // namespace tensortap::detail::ring
