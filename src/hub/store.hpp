#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files/file.hpp"
#include "hub/digest.hpp"
#include "hub/partial_file.hpp"
#include "hub/remote_file.hpp"
#include "retain/pull.hpp"

namespace retain::detail {

struct StoredFile {
  std::string name;
  std::filesystem::path content;
};

/// A repository's folder in the Hugging Face cache, which one pull at a time may write. What the
/// file system refuses is thrown as std::filesystem::filesystem_error.
class Store {
 public:
  /// Waits for its turn. `commit` is empty if it is not known.
  Store(const std::filesystem::path& cache, const std::string& folder, std::string commit,
        PullObserver& observer);

  /// Where the cache has `file`, whole and sound.
  std::optional<std::filesystem::path> find(const RemoteFile& file) const;
  /// How many bytes an earlier try has left of it.
  std::uint64_t bytes_begun(const RemoteFile& file) const;
  /// Has `download` complete the file, checks it, and returns where it is.
  std::filesystem::path add(const RemoteFile& file,
                            const std::function<void(PartialFile&)>& download);

  /// Makes the snapshot, in one step, and then points `revision` at it. A snapshot that somebody
  /// else has begun gains the files one by one, in the order given.
  std::filesystem::path publish(const std::vector<StoredFile>& files,
                                const std::vector<std::string>& absent_files,
                                const std::string& revision);

 private:
  void wait_for_lock(const std::string& name, Descriptor& lock) const;
  std::filesystem::path partial_path(const RemoteFile& file) const;
  std::string hash(const std::filesystem::path& path, Digest::Kind kind,
                   const std::string& prefix = "") const;
  bool is_sound(const std::filesystem::path& path, const RemoteFile& file) const;
  void link_snapshot(const std::vector<StoredFile>& files, const std::filesystem::path& snapshot);

  std::filesystem::path folder_;
  std::filesystem::path locks_;
  std::string commit_;
  PullObserver& observer_;
  Descriptor turn_;
};

}  // namespace retain::detail
