#include "gpu/cuda/compiler.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "gpu/cuda/symbols.h"
#include "gpu/kernel_source.h"
#include "tensortap/core/file.h"
#include "tensortap/error.h"

namespace tensortap::detail::gpu {
namespace {

/// The part of nvrtc.h that capture uses.
struct Nvrtc {
  int (*version)(int* major, int* minor);
  int (*create)(void** program, const char* source, const char* name, int headers,
                const char* const* header_sources, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int count, const char* const* options);
  int (*log_size)(void* program, std::size_t* size);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, std::size_t* size);
  int (*cubin)(void* program, char* image);
};

/// PyTorch loads NVRTC only when it needs it, but keeps it beside the CUDA runtime.
std::vector<std::filesystem::path> nvrtc_folders() {
  std::vector<std::filesystem::path> loaded;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* paths) {
        static_cast<decltype(loaded)*>(paths)->emplace_back(library->dlpi_name);
        return 0;
      },
      &loaded);
  std::vector<std::filesystem::path> folders;
  for (const std::string_view name : {"libnvrtc", "libcudart"}) {
    for (const std::filesystem::path& path : loaded) {
      if (!path.filename().string().starts_with(name)) continue;
      folders.push_back(path.parent_path());
      folders.push_back(path.parent_path() / "../../cuda_nvrtc/lib");  // in CUDA 12's wheels
    }
  }
  return folders;
}

void* open_nvrtc_in(const std::filesystem::path& folder) {
  std::filesystem::path compiler;
  std::vector<std::filesystem::path> builtins;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("libnvrtc") || name.find(".so") == std::string::npos) continue;
    if (name.find(".alt") != std::string::npos) continue;
    if (name.starts_with("libnvrtc-builtins")) {
      builtins.push_back(entry.path());
    } else if (entry.path() > compiler) {
      compiler = entry.path();
    }
  }
  if (compiler.empty()) return nullptr;
  // NVRTC asks for these by name alone, and a wheel's folder is not on the loader's path.
  for (const std::filesystem::path& path : builtins) ::dlopen(path.c_str(), RTLD_LAZY);
  return ::dlopen(compiler.c_str(), RTLD_LAZY);
}

Nvrtc load_nvrtc() {
  Symbols bind;
  for (const std::filesystem::path& folder : nvrtc_folders()) {
    if (bind.library == nullptr) bind.library = open_nvrtc_in(folder);
  }
  for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    if (bind.library == nullptr) bind.library = ::dlopen(name, RTLD_LAZY);
  }
  Nvrtc nvrtc{};
  bind(nvrtc.version, "nvrtcVersion");
  bind(nvrtc.create, "nvrtcCreateProgram");
  bind(nvrtc.destroy, "nvrtcDestroyProgram");
  bind(nvrtc.compile, "nvrtcCompileProgram");
  bind(nvrtc.log_size, "nvrtcGetProgramLogSize");
  bind(nvrtc.log, "nvrtcGetProgramLog");
  bind(nvrtc.cubin_size, "nvrtcGetCUBINSize");
  bind(nvrtc.cubin, "nvrtcGetCUBIN");
  if (!bind.complete) throw Error("libnvrtc.so, which comes with PyTorch, was not found");
  return nvrtc;
}

std::string compile_kernels(const Nvrtc& nvrtc, int architecture) {
  void* program = nullptr;
  if (nvrtc.create(&program, "#include \"platform.cuh\"\n#include \"kernels.cuh\"\n",
                   "tensortap.cu", static_cast<int>(kernel_files.size()), kernel_files.data(),
                   kernel_file_names.data()) != 0) {
    throw Error("NVRTC does not start");
  }
  const std::unique_ptr<void*, decltype(nvrtc.destroy)> owner(&program, nvrtc.destroy);
  const auto fetch = [&](auto size_of, auto get) {
    std::size_t size = 0;
    std::string bytes(size_of(program, &size) == 0 ? size : 0, '\0');
    return !bytes.empty() && get(program, bytes.data()) == 0 ? bytes : std::string();
  };
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++17", "--disable-warnings"};
  const bool compiled = nvrtc.compile(program, options.size(), options.data()) == 0;
  std::string image = compiled ? fetch(nvrtc.cubin_size, nvrtc.cubin) : "";
  if (!image.empty()) return image;
  const std::string log = fetch(nvrtc.log_size, nvrtc.log);
  throw Error(fmt::format("NVRTC cannot compile for sm_{}: {}", architecture, log.c_str()));
}

/// Empty if the user has no home.
std::filesystem::path cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (cache != nullptr && *cache == '/') return std::filesystem::path(cache) / "tensortap";
  return home != nullptr && *home == '/' ? std::filesystem::path(home) / ".cache/tensortap" : "";
}

constexpr std::size_t digest_length = 16;

std::string digest_of(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

/// A file begins with a digest of the rest, since the driver trusts an image to be whole.
std::optional<std::string> read_cached(const std::filesystem::path& path) {
  try {
    const std::optional<std::string> file = read_file(path);
    if (!file || file->size() <= digest_length) return std::nullopt;
    std::string image = file->substr(digest_length);
    if (file->starts_with(digest_of(image))) return image;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is compiled again
  }
  return std::nullopt;
}

void write_cached(const std::filesystem::path& path, const std::string& image) {
  try {
    std::filesystem::create_directories(path.parent_path());
    replace_file(path, digest_of(image) + image);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the cache only saves seconds
  }
}

}  // namespace

std::string kernel_image(int architecture) {
  const Nvrtc nvrtc = load_nvrtc();
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return compile_kernels(nvrtc, architecture);
  int major = 0;
  int minor = 0;
  nvrtc.version(&major, &minor);
  std::string source;
  for (const char* file : kernel_files) source += file;
  const std::filesystem::path path =
      folder /
      fmt::format("kernels-{}-nvrtc{}.{}-sm_{}", digest_of(source), major, minor, architecture);
  if (std::optional<std::string> image = read_cached(path)) return std::move(*image);
  std::string image = compile_kernels(nvrtc, architecture);
  write_cached(path, image);
  return image;
}

}  // namespace tensortap::detail::gpu
