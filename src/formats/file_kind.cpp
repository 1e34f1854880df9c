#include "formats/file_kind.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <system_error>

#include "base/fail.hpp"
#include "formats/c_array.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/frame_files.hpp"
#include "formats/json.hpp"
#include "formats/numpy.hpp"
#include "formats/pytorch/torch_file.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

struct KindOfOutput {
  FileKind kind;
  const char* name;
  const char* extension;
};

constexpr auto kKindsOfOutput = std::to_array<KindOfOutput>({
    {FileKind::state, "a state file", nullptr},
    {FileKind::converted_model, "a converted model", ".safetensors"},
    {FileKind::c_array, "a model's C array", nullptr},
    {FileKind::logits, "a file of logits", ".safetensors"},
    {FileKind::results, "an output of apply", ".safetensors"},
    {FileKind::predictions, "an output of predict", ".npy"},
    {FileKind::page, "an HTML page", ".html"},
    {FileKind::picture, "an SVG picture", ".svg"},
});

FileKind kind_in_header(const Json& header) {
  if (header["__metadata__"]["format"].string("") == kConvertedFormat) {
    return FileKind::converted_model;
  }
  const auto has_only = [&](std::initializer_list<std::string_view> names) {
    return header.has(std::string(*names.begin())) &&
           std::ranges::all_of(header.members(), [&](const auto& member) {
             return member.first == "__metadata__" || std::ranges::count(names, member.first) > 0;
           });
  };
  if (has_only({"logits"})) return FileKind::logits;
  return has_only({"output", "final_state"}) ? FileKind::results : FileKind::other_tensors;
}

FileKind kind_of_safetensors(const fs::path& path, std::string_view start) {
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kSmallFile) return FileKind::other_tensors;
  try {
    const std::string header = start_of_file(path, sizeof length + length);
    return kind_in_header(Json::parse(
        std::string_view(header).substr(std::min(sizeof length, header.size())), path.native()));
  } catch (const Error&) {
    return FileKind::other_tensors;
  }
}

}  // namespace

bool holds_tensors(FileKind kind) {
  return kind != FileKind::nothing && kind != FileKind::page && kind != FileKind::picture &&
         kind != FileKind::c_array && kind != FileKind::other;
}

}  // namespace retain::detail

namespace retain {

using namespace detail;

FileKind kind_of_file(const std::filesystem::path& path) {
  const std::string start = start_of_file(path, kTellingBytes);
  std::error_code is_missing;
  if (start.empty()) {
    const bool is_unreadable = std::filesystem::file_size(path, is_missing) > 0 && !is_missing;
    return is_unreadable ? FileKind::other : FileKind::nothing;
  }
  // The metadata come first, after the header's length. That has a zero byte, as no text does.
  if (start.find('\0') < sizeof(std::uint64_t) &&
      start.find(R"("format":"retain.state")") != std::string::npos) {
    return FileKind::state;
  }
  if (start.starts_with(kPredictionsStart)) return FileKind::predictions;
  if (is_npy(start) || is_old_torch_file(start) || ZipArchive::recognises(start)) {
    return FileKind::other_tensors;
  }
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') {
    return kind_of_safetensors(path, start);
  }
  if (start.starts_with(kCArrayStart)) return FileKind::c_array;
  if (start.starts_with("<!DOCTYPE html")) return FileKind::page;
  return start.starts_with("<svg") ? FileKind::picture : FileKind::other;
}

void require_replaceable(const std::filesystem::path& path, FileKind written) {
  require(std::ranges::count(kKindsOfOutput, written, &KindOfOutput::kind) > 0,
          "no file of that kind is ever written");
  const FileKind found = kind_of_file(path);
  if (found == FileKind::nothing || found == written) return;
  const KindOfOutput& wanted = *std::ranges::find(kKindsOfOutput, written, &KindOfOutput::kind);
  const bool is_named_so = wanted.extension != nullptr &&
                           follow_links(path).extension() == wanted.extension &&
                           !is_checkpoints_name(path.filename());
  require(found == FileKind::other && is_named_so, path.native(), " is not ", wanted.name, ", and ",
          written == FileKind::state ? "saving" : "writing",
          " would lose it; choose another name, or remove it");
}

}  // namespace retain
