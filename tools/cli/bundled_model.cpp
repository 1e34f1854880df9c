#include "bundled_model.hpp"

#include <system_error>

namespace retain::cli {

namespace fs = std::filesystem;

std::optional<fs::path> find_bundled_model() {
  std::error_code ignored;
  const fs::path folder = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  // Installed, under any prefix; in a checkout, wherever it has moved; and copied out of one.
  for (const fs::path& models :
       {folder / RETAIN_INSTALLED_MODELS, folder / "../models", fs::path(RETAIN_SOURCE_MODELS)}) {
    if (fs::exists(models / "austen/config.json", ignored)) {
      return (models / "austen").lexically_normal();
    }
  }
  return std::nullopt;
}

}  // namespace retain::cli
