#include "cli/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "support/files.hpp"

namespace retain::test {
namespace {

constexpr int kPatienceMilliseconds = 120'000;

void require_success(bool succeeded, const std::string& action) {
  if (!succeeded) throw std::runtime_error("cannot " + action);
}

void open_pipe(detail::Descriptor& from, detail::Descriptor& into) {
  std::array<int, 2> ends = {};
  require_success(pipe2(ends.data(), O_CLOEXEC) == 0, "make a pipe");
  from.reset(ends[0]);
  into.reset(ends[1]);
}

}  // namespace

void wait_until(const std::function<bool()>& condition) {
  for (int waited = 0; !condition(); ++waited) {
    require_success(waited < kPatienceMilliseconds, "wait any longer");
    poll(nullptr, 0, 1);
  }
}

Process::Process(const std::vector<std::string>& arguments, Link link) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  detail::Descriptor its_input;
  detail::Descriptor its_output;
  if (link == Link::terminal) {
    output_.reset(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    require_success(output_.get() >= 0 && unlockpt(output_.get()) == 0, "make a pseudo-terminal");
    input_.reset(fcntl(output_.get(), F_DUPFD_CLOEXEC, 0));
    // The first terminal that a new session opens controls it, so that Ctrl-C becomes a signal.
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, ptsname(output_.get()), O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO);
  } else {
    open_pipe(its_input, input_);
    open_pipe(output_, its_output);
    posix_spawn_file_actions_adddup2(&files, its_input.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, its_output.get(), STDOUT_FILENO);
  }
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  std::vector<std::string> words = arguments;
  words.insert(words.begin(), retain_program());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  const int error = posix_spawn(&id_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  require_success(error == 0, "run " + words[0]);
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::type(std::string_view text) const {
  require_success(write(input_.get(), text.data(), text.size()) == std::ssize(text), "type");
}

void Process::signal(int number) const {
  require_success(id_ != 0 && kill(id_, number) == 0, "signal");
}

void Process::narrow_output() const {
  // It refuses only if more than a page has been printed, and then the pipe just fills later.
  fcntl(output_.get(), F_SETPIPE_SZ, 1);
}

void Process::wait_until_idle() const {
  wait_until([&] {
    int unread = 0;
    require_success(ioctl(input_.get(), FIONREAD, &unread) == 0, "look into the pipe");
    return unread == 0 &&
           read_file("/proc/" + std::to_string(id_) + "/stat").find(") S ") != std::string::npos;
  });
}

bool Process::read_more() {
  pollfd request = {output_.get(), POLLIN, 0};
  require_success(poll(&request, 1, kPatienceMilliseconds) == 1,
                  "get any output after: " + unread_);
  std::array<char, 4096> buffer = {};
  const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
  if (count > 0) unread_.append(buffer.data(), count);
  return count > 0;
}

std::string Process::read_until(std::string_view part) {
  while (unread_.find(part) == std::string::npos) {
    require_success(read_more(), "find '" + std::string(part) + "' in: " + unread_);
  }
  std::string text = unread_.substr(0, unread_.find(part) + part.size());
  unread_.erase(0, text.size());
  return text;
}

std::string Process::read_to_end() {
  while (output_.get() >= 0 && read_more()) continue;
  return std::exchange(unread_, {});
}

int Process::wait() {
  read_to_end();
  int status = 0;
  require_success(id_ != 0 && waitpid(std::exchange(id_, 0), &status, 0) > 0, "wait");
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace retain::test
