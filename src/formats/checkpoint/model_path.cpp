// The Hugging Face cache keeps a repository as models--OWNER--NAME/snapshots/COMMIT/, a folder of
// symbolic links, and the commit of each branch or tag in the file refs/REVISION.
#include "formats/checkpoint/model_path.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/fail.hpp"
#include "base/files/file.hpp"
#include "formats/checkpoint/model_files.hpp"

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

bool is_of_a_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// One step of a repository's or a revision's name, which cannot lead out of the cache.
bool is_plain(std::string_view part) {
  const auto is_allowed = [](char c) {
    return is_of_a_word(c) || c == '-' || c == '.' || c == '+';
  };
  return !part.empty() && part.front() != '.' && std::ranges::all_of(part, is_allowed);
}

bool has_plain_parts(const fs::path& name) {
  return !name.empty() && std::all_of(name.begin(), name.end(),
                                      [](const fs::path& part) { return is_plain(part.native()); });
}

/// Of `user`, or with no name of our own.
std::optional<std::string> home_of(const std::string& user) {
  const char* home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home != '\0') return home;
#if !defined(__EMSCRIPTEN__)
  passwd entry = {};
  passwd* found = nullptr;
  std::vector<char> texts(std::size_t{1} << 14);
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, texts.data(), texts.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, texts.data(), texts.size(), &found);
  }
  if (found != nullptr) return found->pw_dir;
#endif
  return std::nullopt;
}

/// As Python's expandvars(expanduser(text)), which leave alone what they do not know.
std::string expand_path(std::string text) {
  if (text.starts_with('~')) {
    const std::size_t end = std::min(text.find('/'), text.size());
    if (const auto home = home_of(text.substr(1, end - 1))) text.replace(0, end, *home);
  }
  for (std::size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const bool is_braced = text[at + 1] == '{';
    const std::size_t first = at + (is_braced ? 2 : 1);
    std::size_t end = first;
    while (end < text.size() && (is_braced ? text[end] != '}' : is_of_a_word(text[end]))) ++end;
    const char* value = std::getenv(text.substr(first, end - first).c_str());
    if (value == nullptr || (is_braced && end == text.size())) {
      at = first;
    } else {
      text.replace(at, end + (is_braced ? 1 : 0) - at, value);
      at += std::string_view(value).size();
    }
  }
  return text;
}

std::optional<fs::path> path_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return expand_path(value);
}

std::optional<fs::path> hub_home() {
  if (auto folder = path_in("HF_HOME")) return folder;
  if (const auto folder = path_in("XDG_CACHE_HOME")) return *folder / "huggingface";
  if (const auto home = home_of("")) return fs::path(*home) / ".cache/huggingface";
  return std::nullopt;
}

fs::path snapshot_in_ref(const fs::path& repository, const fs::path& ref,
                         const std::string& advice) {
  const WholeFile file(ref);
  const std::string_view commit = file.bytes().substr(0, file.bytes().find_first_of(" \r\n"));
  require(is_commit(commit), ref.native(), " does not hold a commit's id", advice);
  fs::path snapshot = repository / "snapshots" / commit;
  require(is_folder(snapshot), ref.native(), " names the snapshot ", commit, ", which is missing",
          advice);
  return snapshot;
}

/// `revision` is a branch, a tag, or the start of a commit's id. Without one it is main, or else
/// the only snapshot there is. `advice` ends the message if there is none.
fs::path snapshot_of(const fs::path& repository, const std::string& revision,
                     const std::string& advice) {
  const std::string branch = revision.empty() ? "main" : revision;
  const fs::path ref = repository / "refs" / branch;
  if (is_file(ref)) return snapshot_in_ref(repository, ref, advice);
  std::vector<fs::path> matches;
  std::error_code ignored;
  for (const fs::path& snapshot : fs::directory_iterator(repository / "snapshots", ignored)) {
    if (is_folder(snapshot) && snapshot.filename().native().starts_with(revision)) {
      matches.push_back(snapshot);
    }
  }
  require(!matches.empty(), repository.native(), " has no revision ", branch, advice);
  require(matches.size() == 1, repository.native(),
          " has several snapshots that may be meant; name one, as OWNER/NAME@COMMIT");
  return matches.front();
}

std::string advice_to_pull(const RepositoryName& name) {
  return concat("; to download it, run: retain pull ", name.repository,
                name.revision.empty() ? "" : "@", name.revision);
}

fs::path path_of(const fs::path& name) {
  std::error_code error;
  if (fs::exists(fs::status(name, error))) {
    const bool is_repository = is_folder(name / "snapshots") && !is_file(name / kModelConfig);
    return is_repository ? snapshot_of(name, "", "") : name;
  }

  const std::string& text = name.native();
  const std::optional<RepositoryName> wanted = RepositoryName::parse(text);
  const std::optional<fs::path> cache = hub_cache_folder();
  require(wanted && cache, "cannot open the model ", text, ": ", error.message());
  // A lone word is more likely a mistyped folder.
  const bool has_owner = wanted->repository.find('/') != std::string::npos;
  require(is_folder(*cache / wanted->folder), "cannot open the model ", text, ": ", error.message(),
          ", and no such repository is in the Hugging Face cache ", cache->native(),
          has_owner ? advice_to_pull(*wanted) : "");
  return cached_snapshot(*cache, *wanted);
}

}  // namespace

std::optional<RepositoryName> RepositoryName::parse(const std::string& text) {
  const std::size_t at = text.find('@');
  const fs::path repository = text.substr(0, at);
  const fs::path revision = at == std::string::npos ? "" : text.substr(at + 1);
  if (!has_plain_parts(repository) || std::distance(repository.begin(), repository.end()) > 2 ||
      !(revision.empty() || has_plain_parts(revision))) {
    return std::nullopt;
  }
  std::string folder = "models";
  for (const fs::path& part : repository) folder += "--" + part.native();
  return RepositoryName{repository.lexically_normal(), revision.lexically_normal(), folder};
}

fs::path cached_snapshot(const fs::path& cache, const RepositoryName& name) {
  return snapshot_of(cache / name.folder, name.revision, advice_to_pull(name));
}

std::string advice_to_complete(const fs::path& folder) {
  constexpr std::string_view kPrefix = "models--";
  const fs::path repository = folder.parent_path().parent_path();
  const std::string stored = repository.filename();
  if (folder.parent_path().filename() != "snapshots" || !stored.starts_with(kPrefix)) return "";
  std::string name = stored.substr(kPrefix.size());
  if (const std::size_t at = name.find("--"); at != std::string::npos) {
    name = concat(name.substr(0, at), "/", name.substr(at + 2));
  }
  const std::string commit = folder.filename();
  const fs::path main = repository / "refs/main";
  const bool is_main = is_file(main) && WholeFile(main).bytes() == commit;
  return advice_to_pull({name, is_main ? "" : commit, ""});
}

bool is_commit(std::string_view text) { return text.size() <= 64 && is_plain(text); }

std::optional<fs::path> hub_cache_folder() {
  if (auto folder = path_in("HF_HUB_CACHE")) return folder;
  if (auto folder = path_in("HUGGINGFACE_HUB_CACHE")) return folder;
  if (const auto home = hub_home()) return *home / "hub";
  return std::nullopt;
}

std::optional<fs::path> hub_token_file() {
  if (auto file = path_in("HF_TOKEN_PATH")) return file;
  if (const auto home = hub_home()) return *home / "token";
  return std::nullopt;
}

}  // namespace retain::detail

std::filesystem::path retain::locate_model(const std::filesystem::path& name) {
  std::filesystem::path path = detail::path_of(name);
  if (path.filename() == detail::kModelConfig && detail::is_file(path)) {
    path = path.has_parent_path() ? path.parent_path() : ".";
  }
  const std::filesystem::path weights = path / detail::kModelWeights;
  return kind_of_file(weights) == FileKind::converted_model ? weights : path;
}
