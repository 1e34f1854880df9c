#include "support/files.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace retain::test {

namespace {

/// tools/gpu-check takes the data to another machine.
fs::path source_folder() {
  const char* folder = std::getenv("RETAIN_SOURCE");
  return folder != nullptr ? folder : RETAIN_SOURCE_DIR;
}

}  // namespace

fs::path bundled_model() { return source_folder() / "models/austen"; }
fs::path retain_program() { return RETAIN_PROGRAM; }
fs::path test_data() { return source_folder() / "tests/data"; }

fs::path golden() {
  const char* folder = std::getenv("RETAIN_GOLDEN");
  return folder != nullptr ? fs::path(folder) : test_data() / "golden";
}

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const fs::path& path, std::string_view bytes) {
  fs::remove(path);  // The old one may be mapped, or read-only.
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string safetensors_bytes(const std::string& header, std::string_view data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

void write_tensors(const TensorFile& file, const fs::path& path) {
  nlohmann::json header = {{"__metadata__", file.metadata}};
  std::string data;
  for (const auto& [name, tensor] : file.tensors) {
    header[name] = {{"dtype", tensor.type},
                    {"shape", tensor.dims},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  // An odd length leaves the tensors unaligned, as some writers do.
  std::string text = header.dump();
  if (text.size() % 2 == 0) text += ' ';
  write_file(path, safetensors_bytes(text, data));
}

ScratchFolder::ScratchFolder() {
  std::string pattern = fs::temp_directory_path() / "retain tést $XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

const fs::path& ScratchFolder::copy_model(const fs::path& model,
                                          const nlohmann::json& patch) const {
  for (const fs::path& file : fs::directory_iterator(model)) {
    write_file(path_ / file.filename(), read_file(file));
  }
  nlohmann::json config = nlohmann::json::parse(read_file(model / "config.json"));
  config.merge_patch(patch);
  write_file(path_ / "config.json", config.dump());
  return path_;
}

testing::AssertionResult Exit::refused(const std::string& part) const {
  const bool is_one_line = std::ranges::count(errors, '\n') == 1 && errors.ends_with('\n');
  return testing::AssertionResult(status == 2 && out.empty() && is_one_line &&
                                  errors.find(part) != std::string::npos)
         << "status " << status << ", output '" << out << "', errors '" << errors << "'";
}

Exit run_retain(const std::vector<std::string>& arguments, std::string_view input,
                const fs::path& output) {
  const ScratchFolder folder;
  write_file(folder / "in", input);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, (folder / "in").c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO,
                                   (output.empty() ? folder / "out" : output).c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (folder / "errors").c_str(),
                                   O_WRONLY | O_CREAT, 0600);

  std::vector<char*> argv = {const_cast<char*>(RETAIN_PROGRAM)};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot run " RETAIN_PROGRAM);
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder / "out"),
          read_file(folder / "errors")};
}

}  // namespace retain::test
