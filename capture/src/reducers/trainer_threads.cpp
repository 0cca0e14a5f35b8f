#include "reducers/trainer_threads.h"

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace tensortap::detail {
namespace {

/// Found at run time, through the LibTorch that is loaded, so that this is the very runtime whose
/// threads it uses. GNU's, LLVM's and Intel's all have these functions.
struct OpenMp {
  int (*torch_threads)();  ///< also applies `torch.set_num_threads` to a thread that is new to it
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*team_size)();
  int (*team_member)();
};

template <typename Function>
bool find_function(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

std::optional<OpenMp> find_open_mp() {
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (torch == nullptr) return std::nullopt;
  OpenMp found{};
  if (find_function(torch, "_ZN2at15get_num_threadsEv", found.torch_threads) &&
      find_function(torch, "GOMP_parallel", found.parallel) &&
      find_function(torch, "omp_get_num_threads", found.team_size) &&
      find_function(torch, "omp_get_thread_num", found.team_member)) {
    return found;
  }
  dlclose(torch);
  return std::nullopt;
}

/// There GNU OpenMP waits for ever for the parent's threads. Only the kernel knows of a fork that
/// came before this library was loaded.
bool is_forked_without_exec() {
  constexpr unsigned forked_flag = 0x40;  // PF_FORKNOEXEC
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  return !(fields >> flags) || (flags & forked_flag) != 0;
}

/// Null if the calling thread is to work alone. Each thread looks for itself, which needs no lock.
const OpenMp* usable_open_mp() {
  struct Search {
    pid_t process = 0;
    std::uint64_t tries = 0;
    std::optional<OpenMp> found{};
  };
  thread_local Search search;
  if (const pid_t process = getpid(); search.process != process) search = {.process = process};
  // PyTorch may be loaded later, but looking for it is slow, so the tries get rarer.
  if (!search.found && std::has_single_bit(++search.tries) && !is_forked_without_exec()) {
    search.found = find_open_mp();
  }
  return search.found && search.found->torch_threads() > 1 ? &*search.found : nullptr;
}

struct TeamWork {
  const OpenMp& open_mp;
  std::size_t parts;
  const std::function<void(std::size_t)>& work;
};

/// Neighbouring parts go to one thread, as in ATen, whose cache may still hold what it wrote there.
void do_own_share(void* data) {
  const auto& team = *static_cast<const TeamWork*>(data);
  const auto size = static_cast<std::size_t>(team.open_mp.team_size());
  const auto member = static_cast<std::size_t>(team.open_mp.team_member());
  const std::size_t end = team.parts * (member + 1) / size;
  for (std::size_t part = team.parts * member / size; part < end; ++part) team.work(part);
}

}  // namespace

void run_on_trainer_threads(std::size_t parts, const std::function<void(std::size_t)>& work) {
  if (const OpenMp* open_mp = usable_open_mp()) {
    TeamWork team{*open_mp, parts, work};
    // The usual number of threads, since OpenMP would end those that a smaller team leaves out.
    open_mp->parallel(do_own_share, &team, 0, 0);
  } else {
    for (std::size_t part = 0; part < parts; ++part) work(part);
  }
}

}  // namespace tensortap::detail
