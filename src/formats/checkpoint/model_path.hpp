#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "retain/files.hpp"

namespace retain::detail {

/// OWNER/NAME[@REVISION], no part of which can lead out of a cache.
struct RepositoryName {
  static std::optional<RepositoryName> parse(const std::string& text);

  std::string repository;
  std::string revision;  ///< Empty if none was given.
  std::string folder;    ///< What a cache calls the repository.
};

/// Throws Error if `cache` does not have it.
std::filesystem::path cached_snapshot(const std::filesystem::path& cache,
                                      const RepositoryName& name);

/// The end of a message about a file that `folder` lacks. Empty unless it is a snapshot in a cache.
std::string advice_to_complete(const std::filesystem::path& folder);

/// Whether it will do as the name of a snapshot.
bool is_commit(std::string_view text);

// Where huggingface_hub keeps things. Each is empty if the environment does not say.
std::optional<std::filesystem::path> hub_cache_folder();
std::optional<std::filesystem::path> hub_token_file();

}  // namespace retain::detail
