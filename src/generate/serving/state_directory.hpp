#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generate/serving/prefix.hpp"
#include "retain/prefix_cache.hpp"

namespace retain::detail {

/// The prefix cache's files. Their names are the only index, so processes can share them with no
/// lock, and any may be killed.
class StateDirectory {
 public:
  struct Size {
    Index files = 0;
    std::size_t bytes = 0;
  };

  /// Throws Error unless files can be made there.
  explicit StateDirectory(const PrefixCacheOptions& options);

  /// The file that covers the most of `prompt`, if that is over `known`, loaded into a stream that
  /// is like `like`. One that cannot be used is removed, and counted in `failures`.
  std::optional<Prefix> read(const Scope& scope, const Stream& like, std::span<const Token> prompt,
                             Index known, Index& failures) const;
  /// Leaves out a state that is over its tenant's share. Throws if the writing fails.
  void write(const Prefix& prefix) const;
  /// Removes the files that were used longest ago, until the budget holds with `room` to spare for
  /// the tenant whose name has the hash `owner`.
  Size trim(const std::string& owner = {}, std::size_t room = 0) const;

 private:
  std::filesystem::path make_private_file() const;
  void remove_outdated_by(const Prefix& prefix, const std::filesystem::path& own) const;

  std::filesystem::path path_;
  std::vector<std::string> owners_;
  std::size_t budget_;
  std::size_t share_;
};

}  // namespace retain::detail
