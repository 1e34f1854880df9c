// Test data, scratch files, and the retain command.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "formats/safetensors.hpp"
#include "support/problem.hpp"

namespace retain::test {

namespace fs = std::filesystem;
using detail::make_tensor;
using detail::Tensor;
using detail::TensorFile;

fs::path bundled_model();
fs::path test_data();
inline fs::path checkpoint(const std::string& name) { return test_data() / "golden/models" / name; }
/// A tiny Llama with random weights and a chat template. Its trained length is 256.
inline fs::path chat_model() { return test_data() / "chat"; }
fs::path retain_program();
/// Other implementations' results: the folder in RETAIN_GOLDEN, or else the selection in the tests.
fs::path golden();

std::string read_file(const fs::path& path);
void write_file(const fs::path& path, std::string_view bytes);

/// The header's length, the header, and the data.
std::string safetensors_bytes(const std::string& header, std::string_view data);
void write_tensors(const TensorFile& file, const fs::path& path);

/// A tensor of any type that holds these values.
template <class T>
Tensor tensor_of(const char* type, const detail::Dims& dims, const std::vector<T>& values) {
  const auto owner = std::make_shared<const std::vector<T>>(values);
  return {"",
          type,
          dims,
          {reinterpret_cast<const char*>(owner->data()), values.size() * sizeof(T)},
          owner};
}

/// An empty folder with an awkward name, removed at the end.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }

  /// Copies a model here, with `patch` merged into its config.json.
  const fs::path& copy_model(const fs::path& model,
                             const nlohmann::json& patch = nlohmann::json::object()) const;

 private:
  fs::path path_;
};

struct Exit {
  int status;
  std::string out;
  std::string errors;

  nlohmann::json json() const { return nlohmann::json::parse(out); }
  /// Whether it ended with status 2, no result, and one line that holds `part`.
  testing::AssertionResult refused(const std::string& part) const;
};

/// Runs the command. `output`, if given, takes the place of a file that captures what it prints.
Exit run_retain(const std::vector<std::string>& arguments, std::string_view input = "",
                const fs::path& output = {});

}  // namespace retain::test
