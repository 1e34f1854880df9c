// The one rule for every flag that writes a file: no run destroys an input, or another run's work.
#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/files/output_file.hpp"
#include "retain/files.hpp"

namespace retain::cli {

/// Made ahead of the work, so that a bad path costs none, and kept until the files are written.
class Outputs {
 public:
  struct Run {
    /// The files and folders that it reads. A state that is loaded, to be saved again, is not one.
    std::vector<std::optional<std::string>> inputs = {};
    /// More of them, which flags name in place of a case's tensors.
    std::vector<std::optional<std::string>> tensors = {};
    /// As for Model::load.
    std::optional<std::filesystem::path> model = {};
    /// Whether anything but these files goes to standard output.
    bool prints = true;
  };
  struct File {
    std::optional<std::string> path;  ///< Empty if its flag was not given.
    FileKind kind;
  };

  /// Throws Error unless each file can be written, and nothing is lost by that.
  Outputs(const Run& run, const std::vector<File>& files);

 private:
  std::list<detail::PathClaim> claims_;
};

/// Replaces the file in one step.
void write_text_file(const std::string& path, const std::string& text);

}  // namespace retain::cli
