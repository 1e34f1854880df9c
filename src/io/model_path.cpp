// The Hugging Face cache keeps a repository as models--OWNER--NAME/snapshots/COMMIT/, a folder of
// symbolic links, and the commit of each branch or tag in the file refs/REVISION.
#include "io/model_path.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/model_files.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// One step of a repository's or a revision's name, which cannot lead out of the cache.
bool is_plain(std::string_view part) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.' || c == '+';
  };
  return !part.empty() && part.front() != '.' && std::ranges::all_of(part, is_allowed);
}

bool has_plain_parts(const fs::path& name) {
  return !name.empty() && std::all_of(name.begin(), name.end(),
                                      [](const fs::path& part) { return is_plain(part.native()); });
}

/// With a leading ~ expanded, as huggingface_hub does.
std::optional<fs::path> folder_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const char* home = std::getenv("HOME");
  if (home == nullptr || !std::string_view(value).starts_with("~/")) return value;
  return fs::path(home) / (value + 2);
}

std::optional<fs::path> cache_folder() {
  if (auto folder = folder_in("HF_HUB_CACHE")) return folder;
  if (auto folder = folder_in("HUGGINGFACE_HUB_CACHE")) return folder;
  if (const auto folder = folder_in("HF_HOME")) return *folder / "hub";
  if (const auto folder = folder_in("XDG_CACHE_HOME")) return *folder / "huggingface/hub";
  if (const auto folder = folder_in("HOME")) return *folder / ".cache/huggingface/hub";
  return std::nullopt;
}

fs::path snapshot_in_ref(const fs::path& repository, const fs::path& ref) {
  const MappedFile file(ref);
  const std::string_view commit = file.bytes().substr(0, file.bytes().find_first_of(" \r\n"));
  require(commit.size() <= 64 && is_plain(commit), ref.native(), " does not hold a commit's id");
  fs::path snapshot = repository / "snapshots" / commit;
  require(is_folder(snapshot), ref.native(), " names the snapshot ", commit, ", which is missing");
  return snapshot;
}

/// `revision` is a branch, a tag, or the start of a commit's id. Without one it is main, or else
/// the only snapshot there is.
fs::path snapshot_of(const fs::path& repository, const std::string& revision) {
  const fs::path ref = repository / "refs" / (revision.empty() ? "main" : revision);
  if (is_file(ref)) return snapshot_in_ref(repository, ref);
  std::vector<fs::path> matches;
  std::error_code ignored;
  for (const fs::path& snapshot : fs::directory_iterator(repository / "snapshots", ignored)) {
    if (is_folder(snapshot) && snapshot.filename().native().starts_with(revision)) {
      matches.push_back(snapshot);
    }
  }
  require(!matches.empty(), repository.native(), " has no revision ", ref.filename().native());
  require(matches.size() == 1, repository.native(),
          " has several snapshots that may be meant; name one, as OWNER/NAME@COMMIT");
  return matches.front();
}

/// The folder that a cache would keep the repository in, if `name` can be a repository's.
std::optional<std::string> folder_name(const fs::path& name) {
  if (!has_plain_parts(name) || std::distance(name.begin(), name.end()) > 2) return std::nullopt;
  std::string folder = "models";
  for (const fs::path& part : name) folder += "--" + part.native();
  return folder;
}

fs::path path_of(const fs::path& name) {
  std::error_code error;
  if (fs::exists(fs::status(name, error))) {
    const bool is_repository = is_folder(name / "snapshots") && !is_file(name / kModelConfig);
    return is_repository ? snapshot_of(name, "") : name;
  }

  const std::string& text = name.native();
  const std::size_t at = text.find('@');
  const std::string revision = at == std::string::npos ? "" : text.substr(at + 1);
  const std::optional<std::string> folder = folder_name(text.substr(0, at));
  const std::optional<fs::path> cache = cache_folder();
  require(folder && cache && (revision.empty() || has_plain_parts(revision)),
          "cannot open the model ", text, ": ", error.message());
  require(is_folder(*cache / *folder), "cannot open the model ", text, ": ", error.message(),
          ", and no such repository is in the Hugging Face cache ", cache->native());
  return snapshot_of(*cache / *folder, revision);
}

}  // namespace

fs::path locate_model(const fs::path& name) {
  fs::path path = path_of(name);
  if (path.filename() == kModelConfig && is_file(path)) {
    path = path.has_parent_path() ? path.parent_path() : ".";
  }
  return holds_converted_model(path / kModelWeights) ? path / kModelWeights : path;
}

}  // namespace retain::detail
