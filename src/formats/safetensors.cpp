#include "formats/safetensors.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "formats/json.hpp"
#include "formats/json_text.hpp"
#include "formats/json_tree.hpp"
#include "formats/lookalike.hpp"
#include "formats/strided.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

/// The header's JSON, which the data follow.
std::string_view header_of(std::string_view file, const std::string& name) {
  if (file.size() <= kLengthBytes || file[kLengthBytes] != '{') {
    refuse_lookalike(file, name);
    fail(name, " is not a safetensors file", file.size() <= kLengthBytes ? kGetItAgain : "");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  require(length <= file.size() - kLengthBytes, name, " is cut short: it has ", file.size(),
          " bytes, and its header alone needs ", length, kGetItAgain);
  return file.substr(kLengthBytes, length);
}

Tensor read_entry(const Json& entry, std::string label, const SharedBytes& data) {
  Tensor tensor = {std::move(label), entry["dtype"].string(), {}, {}, data.owner, data.is_mapped};
  entry["dtype"].require_supported(element_bytes(tensor.type) > 0);
  if (!entry["shape"].is_array()) entry["shape"].reject("but must be an array");
  for (const Json& dim : entry["shape"].elements()) {
    tensor.dims.push_back(dim.integer(0, kMostTensorBytes));
  }
  const Index bytes = checked_bytes(tensor);

  const std::vector<Json> offsets = entry["data_offsets"].elements();
  if (offsets.size() != 2) entry["data_offsets"].reject("but must be [begin, end]");
  const Index begin = offsets[0].integer(0, kMostTensorBytes);
  const Index end = offsets[1].integer(begin, kMostTensorBytes);
  require(end - begin == bytes, tensor.label, " has ", end - begin,
          " bytes, but its type and shape need ", bytes);
  require(end <= std::ssize(data.bytes), tensor.label, " ends ", end - std::ssize(data.bytes),
          " bytes past the end: the file is cut short", kGetItAgain);
  tensor.bytes = data.bytes.substr(begin, bytes);
  return tensor;
}

void require_no_overlap(const TensorFile& file) {
  std::vector<const Tensor*> order;
  for (const auto& [name, tensor] : file.tensors) {
    if (!tensor.bytes.empty()) order.push_back(&tensor);
  }
  std::ranges::sort(order, {}, [](const Tensor* tensor) { return tensor->bytes.data(); });
  for (std::size_t i = 1; i < order.size(); ++i) {
    require(order[i - 1]->bytes.end() <= order[i]->bytes.begin(), order[i]->label,
            " overlaps another");
  }
}

}  // namespace

TensorFile TensorFile::load(const std::filesystem::path& path) {
  return parse(SharedBytes::copy_tensors(path), path.native());
}

TensorFile TensorFile::parse(const SharedBytes& whole, const std::string& name) {
  const std::string_view header = header_of(whole.bytes, name);
  const SharedBytes data = whole.share(whole.bytes.substr(kLengthBytes + header.size()));
  TensorFile file = {name, {}, {}, whole};
  for (const auto& [tensor, entry] : Json::parse(header, name).members()) {
    if (tensor == "__metadata__") {
      for (const auto& [key, value] : entry.members()) file.metadata[key] = value.string();
    } else {
      file.tensors[tensor] = read_entry(entry, concat(name, ": tensor ", tensor), data);
    }
  }
  require_no_overlap(file);
  return file;
}

const Tensor* TensorFile::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found != tensors.end() ? &found->second : nullptr;
}

const Tensor& TensorFile::at(const std::string& name) const {
  if (const Tensor* tensor = find(name)) return *tensor;
  constexpr std::size_t kLongestList = 120;
  std::string others;
  for (const auto& [other, tensor] : tensors) {
    if (others.size() <= kLongestList) others += concat(others.empty() ? ", only " : ", ", other);
  }
  fail(path.native(), " has no tensor ", name, shorten(others, kLongestList));
}

std::string safetensors_header(const std::vector<TensorWriter::Entry>& entries,
                               const Metadata& metadata) {
  JsonMembers members;
  for (const auto& [key, value] : metadata) members[key] = json_text(value);
  JsonMembers header;
  if (!members.empty()) header["__metadata__"] = json_text(members);
  Index offset = 0;
  for (const TensorWriter::Entry& entry : entries) {
    members.clear();
    members["dtype"] = json_text(entry.type);
    members["shape"] = json_text(entry.dims);
    members["data_offsets"] = json_text(Dims{offset, offset + entry.bytes()});
    header[entry.name] = json_text(members);
    offset += entry.bytes();
  }
  std::string text = json_text(header);
  require_json_within_limits(text, "the header to be written", Json::kMostValues);
  text.append(-(kLengthBytes + text.size()) % kCacheLine, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

TensorWriter::TensorWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                           const Metadata& metadata)
    : file_(path) {
  const std::string header = safetensors_header(entries, metadata);
  file_.write(std::as_bytes(std::span(header)));
  for (const Entry& entry : entries) missing_bytes_ += entry.bytes();
}

void TensorWriter::write_bytes(std::span<const std::byte> bytes) {
  file_.write(bytes);
  missing_bytes_ -= std::ssize(bytes);
}

void TensorWriter::commit() {
  require(missing_bytes_ == 0, "the values written differ from the tensors' shapes by ",
          missing_bytes_, " bytes");
  file_.commit();
}

}  // namespace retain::detail
