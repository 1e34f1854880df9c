#include "generate/serving/state_directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <map>
#include <random>

#include "base/fail.hpp"
#include "base/files/file.hpp"
#include "base/files/hash.hpp"
#include "base/shortages.hpp"
#include "retain/state_file.hpp"
#include "runtime/fingerprint.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kScopeNote = "cache.scope";
constexpr const char* kPrefixNote = "cache.tokens";
constexpr const char* kStateEnd = ".prefix";
constexpr const char* kDraftEnd = ".prefix-draft";
constexpr std::size_t kHashDigits = 16;
constexpr std::size_t kMostBranches = 5;
/// Loading a file costs about as much as reading this share of its tokens.
constexpr Index kLoadingShare = 16;
constexpr std::chrono::hours kAbandonedAfter(1);

std::string_view bytes_of(std::span<const Token> tokens) {
  return {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()};
}

std::string hash_of_both(std::string_view first, std::string_view second = {}) {
  Hash hash;
  hash.add(first);
  hash.add(second);
  return hexadecimal(hash.value());
}

std::string scope_note(const Scope& scope) { return concat(scope.description, "\n", scope.tenant); }

/// The hashes of a text's first tokens, each taken once.
class PrefixHashes {
 public:
  PrefixHashes(const Scope& scope, std::span<const Token> tokens)
      : scope_(hash_of_both(scope_note(scope))), tokens_(tokens) {}

  /// Empty if there are fewer tokens.
  const std::string& of(Index length) {
    std::string& hash = known_[length];
    if (hash.empty() && length <= std::ssize(tokens_)) {
      hash = hash_of_both(scope_, bytes_of(tokens_.first(length)));
    }
    return hash;
  }

 private:
  std::string scope_;
  std::span<const Token> tokens_;
  std::map<Index, std::string> known_;
};

/// OWNER, then -LENGTH.HASH for all its tokens, and then that for each place where it may be cut.
/// With + in the place of -, a state that has those tokens and can be cut outdates it.
struct PrefixFile {
  struct Key {
    Index length = 0;
    std::string hash = {};
    bool outdates = false;
  };

  /// With no keys if the name is not one of ours.
  explicit PrefixFile(fs::path of_file) : path(std::move(of_file)) {
    const std::string name = path.stem();
    if (path.extension() != kStateEnd || name.size() < kHashDigits) return;
    owner = name.substr(0, kHashDigits);
    const char* end = name.data() + name.size();
    for (const char* next = name.data() + kHashDigits; next != end; next += 1 + kHashDigits) {
      Key key = {.outdates = *next == '+'};
      next = std::from_chars(next + 1, end, key.length).ptr;
      if (key.length <= 0 || end - next <= Index{kHashDigits} || *next != '.') {
        keys.clear();
        return;
      }
      key.hash.assign(next + 1, kHashDigits);
      keys.push_back(std::move(key));
    }
  }

  fs::path path;
  std::string owner;
  std::vector<Key> keys;
};

std::string file_name_for(const Prefix& prefix) {
  PrefixHashes hashes(prefix.scope, prefix.tokens);
  std::string name = hash_of_both(prefix.scope.tenant);
  const auto add = [&](char sign, Index length) {
    if (length > 0 && length <= std::ssize(prefix.tokens)) {
      name += concat(sign, length, ".", hashes.of(length));
    }
  };
  add('-', std::ssize(prefix.tokens));
  if (prefix.can_be_cut()) {
    add(prefix.is_landmark ? '-' : '+', prefix.lasting);
    const std::span branches = prefix.branches;
    for (const Index length : branches.last(std::min(branches.size(), kMostBranches))) {
      add('-', length);
    }
  }
  return name + kStateEnd;
}

/// As much as can be listed, since the folder may go or change at any moment.
std::vector<fs::path> paths_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

/// Whether it is there.
bool mark_as_used(const fs::path& path) {
  std::error_code error;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return !error;
}

/// Whether it was there.
bool discard(const fs::path& path) {
  std::error_code ignored;
  return fs::remove(path, ignored);
}

/// A hash only finds a file. What the file itself says decides.
Prefix load_prefix(const fs::path& path, const Scope& scope, const Stream& like) {
  Prefix prefix = {scope, like, {}};
  StreamExtras extras = load_state(prefix.stream, path);
  const std::string& tokens = extras.notes[kPrefixNote];
  require(extras.notes[kScopeNote] == scope_note(scope) && tokens.size() % sizeof(Token) == 0 &&
              tokens.size() / sizeof(Token) == prefix.stream.position(),
          "it is another's");
  prefix.tokens.resize(prefix.stream.position());
  tokens.copy(reinterpret_cast<char*>(prefix.tokens.data()), tokens.size());
  prefix.lasting = std::ssize(prefix.tokens);
  return prefix;
}

}  // namespace

StateDirectory::StateDirectory(const PrefixCacheOptions& options)
    : path_(fs::absolute(options.directory)),
      budget_(options.disk_bytes),
      share_(budget_ / options.tenants.size()) {
  for (const std::string& tenant : options.tenants) owners_.push_back(hash_of_both(tenant));
  if (!path_.has_filename()) path_ = path_.parent_path();
  std::error_code reported_below;
  fs::create_directories(path_.parent_path(), reported_below);
  require_system(mkdir(path_.c_str(), S_IRWXU) == 0 || errno == EEXIST || errno == ENOSPC, "make",
                 path_);
  try {
    discard(make_private_file());
  } catch (const std::system_error& error) {
    // A full disk may have room later.
    const int reason = error.code().value();
    require(reason == ENOSPC || reason == EDQUOT, error.what());
  }
}

std::optional<Prefix> StateDirectory::read(const Scope& scope, const Stream& like,
                                           std::span<const Token> prompt, Index known,
                                           Index& failures) const {
  PrefixHashes hashes(scope, prompt);
  const std::string owner = hash_of_both(scope.tenant);
  std::multimap<std::pair<Index, Index>, fs::path> best_first;
  for (const fs::path& path : paths_in(path_)) {
    const PrefixFile file(path);
    if (file.owner != owner) continue;
    Index length = 0;
    for (const PrefixFile::Key& key : file.keys) {
      if (key.length > known && hashes.of(key.length) == key.hash) {
        length = std::max(length, key.length);
      }
    }
    // One that can be cut leaves a token to read.
    if (file.keys.size() > 1) length = std::min<Index>(length, std::ssize(prompt) - 1);
    if (length > known && length >= file.keys.front().length / kLoadingShare) {
      best_first.emplace(std::pair(-length, file.keys.front().length), path);
    }
  }
  for (const auto& [order, path] : best_first) {
    try {
      Prefix prefix = load_prefix(path, scope, like);
      require(Match::length_for(prefix, prompt) > known, "it has other tokens");
      mark_as_used(path);
      return prefix;
    } catch (const NoDeviceMemory&) {
      break;  // No fault of the file's.
    } catch (const Error&) {
      if (discard(path)) ++failures;
    }
  }
  return std::nullopt;
}

void StateDirectory::write(const Prefix& prefix) const {
  const fs::path path = path_ / file_name_for(prefix);
  if (mark_as_used(path) || prefix.stream.bytes() > share_) return;
  trim(hash_of_both(prefix.scope.tenant), prefix.stream.bytes());
  mkdir(path_.c_str(), S_IRWXU);  // In case it has been cleared away.
  // Saving keeps the permissions of the file that it replaces.
  const fs::path draft = make_private_file();
  try {
    save_state(prefix.stream, draft,
               {.notes = {{kScopeNote, scope_note(prefix.scope)},
                          {kPrefixNote, std::string(bytes_of(prefix.tokens))}}});
    mark_as_used(draft);
    fs::rename(draft, path);
  } catch (...) {
    discard(draft);
    throw;
  }
  if (prefix.can_be_cut()) remove_outdated_by(prefix, path);
}

StateDirectory::Size StateDirectory::trim(const std::string& owner, std::size_t room) const {
  struct Found {
    fs::path path;
    std::string owner;
    std::size_t bytes;
  };
  // Those of tenants that are not ours come last, and have what is left.
  std::multimap<std::pair<bool, fs::file_time_type>, Found, std::greater<>> worthiest_first;
  for (const fs::path& path : paths_in(path_)) {
    const PrefixFile file(path);
    const bool is_draft = path.extension() == kDraftEnd;
    if (file.keys.empty() && !is_draft) continue;
    std::error_code gone;
    const fs::file_time_type used = fs::last_write_time(path, gone);
    const auto bytes = static_cast<std::size_t>(fs::file_size(path, gone));
    if (gone) continue;
    if (!is_draft) {
      const bool is_ours = std::ranges::count(owners_, file.owner) > 0;
      worthiest_first.emplace(std::pair(is_ours, used), Found{path, file.owner, bytes});
    } else if (fs::file_time_type::clock::now() - used > kAbandonedAfter) {
      discard(path);
    }
  }
  Size size;
  std::map<std::string, std::size_t> taken = {{owner, room}};
  for (const auto& [order, file] : worthiest_first) {
    const bool fits = order.first ? taken[file.owner] + file.bytes <= share_
                                  : size.bytes + room + file.bytes <= budget_;
    if (fits) {
      taken[file.owner] += file.bytes;
      size = {size.files + 1, size.bytes + file.bytes};
    } else {
      discard(file.path);
    }
  }
  return size;
}

fs::path StateDirectory::make_private_file() const {
  std::random_device random;
  fs::path path = path_ / concat(random(), "-", random(), kDraftEnd);
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (const int reason = errno; file.get() < 0) {
    throw std::system_error(reason, std::generic_category(), "cannot write in " + path_.native());
  }
  return path;
}

void StateDirectory::remove_outdated_by(const Prefix& prefix, const fs::path& own) const {
  PrefixHashes hashes(prefix.scope, prefix.tokens);
  const auto is_outdated = [&](const PrefixFile::Key& key) {
    return key.outdates && hashes.of(key.length) == key.hash;
  };
  for (const fs::path& path : paths_in(path_)) {
    if (path != own && std::ranges::any_of(PrefixFile(path).keys, is_outdated)) discard(path);
  }
}

}  // namespace retain::detail
