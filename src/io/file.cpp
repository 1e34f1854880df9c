#include "io/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <tuple>

#include "core/fail.hpp"
#include "core/memory.hpp"
#include "io/bytes.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// A smaller one gains little, and whole huge pages would add much to its resident memory.
constexpr std::size_t kLeastHugeFile = 64 * kHugePage;

constexpr const char* kOwnDescriptors = "/proc/self/fd/";

void require_system(bool succeeded, const char* action, const std::string& name) {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail("cannot ", action, " ", name, ": ", reason);
}

struct stat status_of(const Descriptor& file, const std::string& name) {
  struct stat status = {};
  require_system(file.get() >= 0 && fstat(file.get(), &status) == 0, "open", name);
  require(!S_ISDIR(status.st_mode), name, " is a directory, not a file");
  return status;
}

/// So that what a link points to is replaced, and not the link. The links must not form a loop.
fs::path follow_links(const fs::path& path) {
  fs::path target = "." / path;
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  return target;
}

/// As far as we may, and the file system can. The mode that a file is made with is cut by the
/// umask.
void copy_permissions(const struct stat& from, const Descriptor& to) {
  std::ignore = fchown(to.get(), static_cast<uid_t>(-1), from.st_gid);
  std::ignore = fchmod(to.get(), from.st_mode & 0777);
}

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

MappedFile::MappedFile(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const struct stat status = status_of(file, path.native());
  require(S_ISREG(status.st_mode), path.native(),
          " is a pipe or a device; save it to a file first");
  require(status.st_size > 0, path.native(), " is empty", kGetItAgain);
  size_ = status.st_size;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  require_system(data_ != MAP_FAILED, "map", path.native());
#if defined(__linux__)
  // Every step reads all weights, and small pages would have it wait for the page tables.
  if (size_ >= kLeastHugeFile) madvise(data_, size_, MADV_HUGEPAGE);
#endif
}

MappedFile::~MappedFile() { munmap(data_, size_); }

InputFile::InputFile(const fs::path& path)
    : name_(path == "-" ? "standard input" : path.native()),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  const struct stat status = status_of(file_, name_);
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
  is_terminal_ = isatty(file_.get()) != 0;
}

bool InputFile::wait(std::chrono::milliseconds time) const {
  pollfd request = {file_.get(), POLLIN, 0};
  const int ready = poll(&request, 1, static_cast<int>(time.count()));
  require_system(ready >= 0 || errno == EINTR, "read", name_);
  return ready > 0;
}

std::string_view InputFile::read(std::span<char> buffer) {
  while (true) {
    const ssize_t count = ::read(file_.get(), buffer.data(), buffer.size());
    if (count >= 0) return {buffer.data(), static_cast<std::size_t>(count)};
    if (errno == EIO && is_terminal_) return {};
    require_system(errno == EINTR, "read", name_);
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
    target_ = follow_links(path);
    temporary_ = target_.parent_path() / concat("retain-", std::random_device()(), ".partial");
    const mode_t mode = exists ? earlier.st_mode & 0777 : 0666;
    // A file with no name leaves nothing behind if we are killed. Not every file system has them.
    if (access(kOwnDescriptors, X_OK) == 0) {
      file_.reset(open(target_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
    }
    is_unnamed_ = file_.get() >= 0;
    if (!is_unnamed_) {
      file_.reset(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    }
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

void require_writable(const fs::path& path) {
  std::error_code reported_on_opening;
  // To open and close a pipe would tell its reader that all has been written.
  if (!fs::is_fifo(path, reported_on_opening)) const OutputFile trial(path);
}

bool leads_to(int descriptor, const fs::path& path) {
  struct stat opened = {};
  const auto is_at = [&](const char* name) {
    struct stat named = {};
    return stat(name, &named) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
  };
  return fstat(descriptor, &opened) == 0 && is_at(path.c_str()) && !is_at("/dev/null");
}

}  // namespace retain::detail
