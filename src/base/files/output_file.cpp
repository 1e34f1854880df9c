#include "base/files/output_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <memory>
#include <random>
#include <system_error>
#include <thread>
#include <tuple>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "base/memory.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOwnDescriptors = "/proc/self/fd/";
constexpr std::string_view kPartialStart = "retain-";
constexpr std::string_view kPartialEnd = ".partial";

/// As far as we may, and the file system can. The mode that a file is made with is cut by the
/// umask.
void copy_permissions(const struct stat& from, const Descriptor& to) {
  std::ignore = fchown(to.get(), static_cast<uid_t>(-1), from.st_gid);
  std::ignore = fchmod(to.get(), from.st_mode & 0777);
}

#if defined(__linux__)

bool is_partial_name(std::string_view name) {
  return name.starts_with(kPartialStart) && name.ends_with(kPartialEnd) &&
         name.find_first_not_of("0123456789", kPartialStart.size()) ==
             name.size() - kPartialEnd.size();
}

/// A writer holds a lock on its file, so one that can be locked was left by a killed run.
void mark_in_use(const Descriptor& file) { flock(file.get(), LOCK_EX); }

void remove_abandoned_files(const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing.get())) {
    if (!is_partial_name(entry->d_name)) continue;
    const fs::path path = folder / entry->d_name;
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (file.get() >= 0 && flock(file.get(), LOCK_SH | LOCK_NB) == 0) unlink(path.c_str());
  }
}

/// A lock on the file would not outlast its replacement, so the lock is on its folder. Each name
/// stands for a range of the folder's offsets, and each process marks an offset of its own in that.
/// Where the file system has no locks, every claim is granted.
bool try_to_claim(const Descriptor& folder, const std::string& name) {
  constexpr off_t kRange = off_t{1} << 28;
  // An id alone would not tell the processes of two containers apart.
  static const std::uint32_t salt = std::random_device()();
  Hash hash;
  hash.add(name);
  const off_t first = static_cast<off_t>(hash.value() >> 30) * kRange;
  const off_t own = first + 1 + (off_t{salt} + getpid()) % (kRange - 2);
  const auto ask = [&](int command, short type, off_t begin, off_t end) {
    struct flock lock = {};
    lock.l_type = type;
    lock.l_start = begin;
    lock.l_len = end - begin;
    return fcntl(folder.get(), command, &lock) == 0 && lock.l_type != F_UNLCK;
  };
  ask(F_OFD_SETLK, F_RDLCK, own, own + 1);
  if (!ask(F_OFD_GETLK, F_WRLCK, first, own) &&
      !ask(F_OFD_GETLK, F_WRLCK, own + 1, first + kRange)) {
    return true;
  }
  ask(F_OFD_SETLK, F_UNLCK, own, own + 1);
  return false;
}

#else

void mark_in_use(const Descriptor& /*file*/) {}
void remove_abandoned_files(const fs::path& /*folder*/) {}
bool try_to_claim(const Descriptor& /*folder*/, const std::string& /*name*/) { return true; }

#endif

}  // namespace

fs::path follow_links(const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path target = "." / path;
  std::error_code reported_on_opening;
  for (int i = 0; i < kMostLinks && fs::is_symlink(target, reported_on_opening); ++i) {
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

PathClaim::PathClaim(const fs::path& path) {
  const fs::path target = follow_links(path);
  folder_.reset(open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Two that come at the same moment see each other, and both step back.
  constexpr int kTries = 4;
  for (int tried = 1; !try_to_claim(folder_, target.filename()); ++tried) {
    require(
        tried < kTries, path.native(),
        " is in use by another run, which will write it; wait for that, or choose another name");
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 5000));
  }
}

OutputFile::OutputFile(const fs::path& path)
    : name_(path == "-" ? "standard output" : path.native()) {
  require(!path.empty(), "the name of the file to write is empty");
  struct stat earlier = {};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  require_system(exists || errno == ENOENT, "write", name_);
  if (path == "-") {
    file_.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (exists && !S_ISREG(earlier.st_mode)) {
    file_.reset(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    // Renaming asks only the folder's leave, and root needs nobody's.
    require(!exists || (earlier.st_mode & 0222) != 0, "cannot write ", name_, ": it is read-only");
    require_system(
        !exists || faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0 || errno != EACCES,
        "write", name_);
    claim_.emplace(path);
    target_ = follow_links(path);
    remove_abandoned_files(target_.parent_path());
    temporary_ = target_.parent_path() / concat(kPartialStart, std::random_device()(), kPartialEnd);
    const mode_t mode = exists ? earlier.st_mode & 0777 : 0666;
    // A file with no name leaves nothing behind if we are killed. Not every file system has them.
    if (access(kOwnDescriptors, X_OK) == 0) {
      file_.reset(open(target_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
    }
    is_unnamed_ = file_.get() >= 0;
    if (!is_unnamed_) {
      file_.reset(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    }
    if (file_.get() >= 0) mark_in_use(file_);
    if (exists && file_.get() >= 0) copy_permissions(earlier, file_);
  }
  require_system(file_.get() >= 0, "write", name_);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto part = bytes.first(std::min(bytes.size(), kHugePage - pending_.size()));
    pending_.insert(pending_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (pending_.size() == kHugePage) flush();
  }
}

void OutputFile::rewrite_start(std::span<const std::byte> bytes) {
  flush();
  require_system(pwrite(file_.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes), "write",
                 name_);
}

void OutputFile::flush() {
  std::span<const std::byte> bytes = pending_;
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    require_system(count >= 0 || errno == EINTR, "write", name_);
    if (count > 0) bytes = bytes.subspan(count);
  }
  pending_.clear();
}

void OutputFile::commit() {
  flush();
  if (temporary_.empty()) return;
  require_system(fsync(file_.get()) == 0, "write", name_);
  if (is_unnamed_) {
    const std::string link = concat(kOwnDescriptors, file_.get());
    require_system(
        linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
        "write", name_);
  }
  const Descriptor folder(open(target_.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  require_system(rename(temporary_.c_str(), target_.c_str()) == 0, "write", name_);
  temporary_.clear();
  // So that the new name outlasts a power cut. The file is in place whether or not this works.
  if (folder.get() >= 0) fsync(folder.get());
}

}  // namespace retain::detail
