#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint/model_path.hpp"
#include "hub/http.hpp"
#include "hub/partial_file.hpp"
#include "hub/remote_file.hpp"
#include "hub/settings.hpp"
#include "retain/pull.hpp"

namespace retain::detail {

/// One revision of a repository on a hub. Files are asked for by name, since mirrors list none.
/// What may pass is tried again, and any other failure is an Error that says what to do.
class Remote {
 public:
  /// `name` has its revision.
  Remote(RepositoryName name, PullObserver& observer);

  /// The first file that is found fixes the commit for all the rest.
  std::optional<RemoteFile> find(const std::string& file);
  /// The same for one that must be there.
  RemoteFile get(const std::string& file);
  /// For when no file was found, with the server's reason.
  [[noreturn]] void refuse_repository() const;

  /// Empty if the server names none.
  const std::string& commit() const { return commit_; }
  /// Files that the hub itself says the commit lacks. A mirror may only lack its copy.
  const std::vector<std::string>& absent_files() const { return absent_files_; }

  /// Adds to `partial` until it has all of `file`, or more than there should be. `on_growth` is
  /// called as it grows.
  void download(const RemoteFile& file, PartialFile& partial,
                const std::function<void()>& on_growth);

 private:
  /// The reply of a server that may have been reached through others. Each of those is shown to
  /// `ends_here`, which says whether to stop at it.
  Reply follow(const std::string& file, std::vector<std::string> headers,
               const Http::Receiver& receiver, const std::function<bool(const Reply&)>& ends_here);
  /// The headers that describe a file, gathered along the redirects; or a refusal that will last.
  Reply describe(const std::string& file);
  void hold_to_commit(const std::string& file, const std::string& commit);
  /// Returns when it is time for the next try, or throws if there is to be none.
  void wait_to_retry(const Reply& reply, const std::string& file, int failures);
  [[noreturn]] void refuse(const Reply& reply, const std::string& file) const;

  RepositoryName name_;
  PullObserver& observer_;
  HubSettings settings_;
  Http http_;
  std::string asked_revision_;
  std::string commit_;
  bool has_answered_ = false;
  bool has_found_a_file_ = false;
  Reply last_absence_;
  std::vector<std::string> absent_files_;
};

}  // namespace retain::detail
