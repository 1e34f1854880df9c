// Downloads a model into the Hugging Face cache. It links from retain::hub, the only part that
// can touch the network.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "retain/export.h"

namespace retain {

class PullObserver {
 public:
  virtual ~PullObserver() = default;

  /// What is going on, and how many bytes of how many are done. `total` is 0 if it is not known.
  virtual void show(std::string_view activity, std::uint64_t done, std::uint64_t total) = 0;
  /// Something that the user should know. It may quote the server, and so hold any bytes.
  virtual void warn(std::string_view message) = 0;
};

/// Gets the files of OWNER/NAME[@REVISION] that we read, and returns their snapshot, which appears
/// only once it has them all. Throws Error, saying what to do; a later call goes on from there.
RETAIN_API std::filesystem::path pull_model(const std::string& name, PullObserver& observer);

}  // namespace retain
