// The layout is huggingface_hub's. Under models--OWNER--NAME:
//
//   blobs/CHECKSUM           a file's content, and CHECKSUM.incomplete while it comes
//   snapshots/COMMIT/FILE    a relative link to a blob
//   refs/REVISION            a commit's id
//   .no_exist/COMMIT/FILE    empty, for a file that the commit is known to lack
//
// Whoever writes a blob holds .locks/models--OWNER--NAME/CHECKSUM.lock.
#include "hub/store.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "formats/lookalike.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kHashedAtOnce = std::size_t{1} << 20;

/// What servers with no checksums are known to send in place of a file.
void refuse_stand_in(PartialFile& partial, const std::string& name) {
  std::string buffer(256, '\0');
  const std::string_view start = InputFile(partial.path()).read(buffer);
  if (!start.starts_with('<') && !start.starts_with("version ")) return;
  try {
    refuse_lookalike(start, "what the server sends as " + name);
  } catch (const Error&) {
    partial.cut_to(0);
    throw;
  }
}

/// For a server that names no commit.
std::string commit_for(const std::vector<StoredFile>& files) {
  Digest digest(Digest::Kind::sha1);
  for (const StoredFile& file : files) {
    digest.add(concat(file.name, "/", file.content.filename().native(), "/"));
  }
  return digest.finish();
}

}  // namespace

Store::Store(const fs::path& cache, const std::string& folder, std::string commit,
             PullObserver& observer)
    : folder_(cache / folder),
      locks_(cache / ".locks" / folder),
      commit_(std::move(commit)),
      observer_(observer) {
  // huggingface_hub takes a repository with no snapshots/ for a damaged one.
  for (const fs::path& part : {locks_, folder_ / "blobs", folder_ / "snapshots"}) {
    fs::create_directories(part);
  }
  wait_for_lock("retain", turn_);
}

void Store::wait_for_lock(const std::string& name, Descriptor& lock) const {
  const fs::path path = locks_ / (name + ".lock");
  lock.reset(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  require_file_call(lock.get() >= 0, path);
  // Where the file system has no locks, the checksums are left to guard the files.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  observer_.show("waiting for another download of this model", 0, 0);
  require_file_call(flock(lock.get(), LOCK_EX) == 0, path);
}

fs::path Store::partial_path(const RemoteFile& file) const {
  return folder_ / "blobs" /
         concat(file.checksum.empty() ? "retain" : file.checksum, ".incomplete");
}

std::string Store::hash(const fs::path& path, Digest::Kind kind, const std::string& prefix) const {
  Digest digest(kind);
  digest.add(prefix);
  InputFile input(path);
  std::string buffer(kHashedAtOnce, '\0');
  std::uint64_t done = 0;
  for (std::string_view piece = input.read(buffer); !piece.empty(); piece = input.read(buffer)) {
    digest.add(piece);
    done += piece.size();
    if (input.size() > kHashedAtOnce) observer_.show("checking", done, *input.size());
  }
  return digest.finish();
}

bool Store::is_sound(const fs::path& path, const RemoteFile& file) const {
  std::error_code missing;
  const std::uint64_t size = fs::file_size(path, missing);
  if (missing || size != file.size.value_or(size)) return false;
  if (file.checksum.empty()) return true;
  if (file.checksum.size() == 64) return hash(path, Digest::Kind::sha256) == file.checksum;
  // The hub's is git's, which starts with the length. Other servers hash the bytes alone.
  return hash(path, Digest::Kind::sha1, concat("blob ", size, '\0')) == file.checksum ||
         hash(path, Digest::Kind::sha1) == file.checksum;
}

std::optional<fs::path> Store::find(const RemoteFile& file) const {
  if (file.checksum.empty()) return std::nullopt;
  // Where it makes no links, huggingface_hub keeps the content in the snapshot itself.
  fs::path in_snapshot = folder_ / "snapshots" / commit_ / file.name;
  if (!commit_.empty() && is_sound(in_snapshot, file)) return in_snapshot;
  const fs::path blob = folder_ / "blobs" / file.checksum;
  return is_sound(blob, file) ? std::optional(blob) : std::nullopt;
}

std::uint64_t Store::bytes_begun(const RemoteFile& file) const {
  std::error_code missing;
  const std::uint64_t size = fs::file_size(partial_path(file), missing);
  return missing ? 0 : size;
}

fs::path Store::add(const RemoteFile& file, const std::function<void(PartialFile&)>& download) {
  Descriptor lock;
  if (!file.checksum.empty()) wait_for_lock(file.checksum, lock);
  if (const std::optional<fs::path> found = find(file)) return *found;

  PartialFile partial(partial_path(file));
  // What was resumed may have been damaged, so a second try starts from nothing.
  for (int tries = 0; tries < 2; ++tries) {
    download(partial);
    const bool is_too_large = partial.size() > file.most_bytes;
    if (!is_too_large && is_sound(partial.path(), file)) {
      if (file.checksum.empty()) refuse_stand_in(partial, file.name);
      fs::path blob =
          folder_ / "blobs" /
          (file.checksum.empty() ? hash(partial.path(), Digest::Kind::sha256) : file.checksum);
      partial.move_to(blob);
      return blob;
    }
    partial.cut_to(0);
    if (is_too_large) file.refuse_as_too_large();
  }
  const char* measure = file.checksum.size() == 64 ? "SHA-256 checksum" : "SHA-1 checksum";
  fail(file.name, " came twice with another ", file.checksum.empty() ? "size" : measure,
       " than the server gives for it, and was discarded; a proxy or mirror may be altering it, ",
       "so run this again later, or with another HF_ENDPOINT");
}

void Store::link_snapshot(const std::vector<StoredFile>& files, const fs::path& snapshot) {
  const fs::path staging = folder_ / "snapshot.incomplete";
  fs::remove_all(staging);
  fs::create_directory(staging);
  std::vector<std::string> names;
  for (const StoredFile& file : files) {
    if (file.content == snapshot / file.name || fs::is_symlink(staging / file.name)) continue;
    fs::create_symlink("../../blobs" / file.content.filename(), staging / file.name);
    names.push_back(file.name);
  }
  std::error_code is_begun;
  fs::rename(staging, snapshot, is_begun);
  if (!is_begun) return;
  for (const std::string& name : names) fs::rename(staging / name, snapshot / name);
  fs::remove(staging);
}

fs::path Store::publish(const std::vector<StoredFile>& files,
                        const std::vector<std::string>& absent_files, const std::string& revision) {
  const std::string commit = commit_.empty() ? commit_for(files) : commit_;
  const fs::path markers = folder_ / ".no_exist" / commit;
  for (const std::string& name : absent_files) {
    fs::create_directories(markers);
    const Descriptor marker(open((markers / name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  }
  for (const StoredFile& file : files) fs::remove(markers / file.name);

  // Written first, so that a full disk cannot leave a snapshot without its name.
  PartialFile ref(folder_ / "ref.incomplete");
  ref.cut_to(0);
  if (revision != commit) ref.append(commit);
  fs::path snapshot = folder_ / "snapshots" / commit;
  link_snapshot(files, snapshot);
  if (revision != commit) {
    fs::create_directories((folder_ / "refs" / revision).parent_path());
    ref.move_to(folder_ / "refs" / revision);
  }
  return snapshot;
}

}  // namespace retain::detail
