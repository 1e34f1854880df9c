#include "io/safetensors.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "io/json.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr Index kMostBytes = Index{1} << 50;

/// The header's JSON, which the data follow.
std::string_view header_of(std::string_view file, const std::string& name) {
  if (file.size() <= kLengthBytes || file[kLengthBytes] != '{') {
    const std::string_view lookalike = describe_lookalike(file);
    fail(name, " ", lookalike.empty() ? "is not a safetensors file" : lookalike);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  require(length <= file.size() - kLengthBytes, name, " is cut short: it has ", file.size(),
          " bytes, and its header alone needs ", length);
  return file.substr(kLengthBytes, length);
}

Tensor read_entry(const Json& entry, std::string label, std::string_view data,
                  std::shared_ptr<const void> owner) {
  Tensor tensor = {std::move(label), entry["dtype"].string(), {}, {}, std::move(owner)};
  // Leaving out the zeros bounds every product of an empty tensor's other dimensions too.
  Index bound = element_bytes(tensor.type);
  entry["dtype"].require_supported(bound > 0);
  if (!entry["shape"].is_array()) entry["shape"].reject("but must be an array");
  for (const Json& dim : entry["shape"].elements()) {
    tensor.dims.push_back(dim.integer(0, kMostBytes));
    if (tensor.dims.back() > kMostBytes / bound) entry["shape"].reject("which is too large");
    bound *= std::max<Index>(tensor.dims.back(), 1);
  }

  const std::vector<Json> offsets = entry["data_offsets"].elements();
  if (offsets.size() != 2) entry["data_offsets"].reject("but must be [begin, end]");
  const Index begin = offsets[0].integer(0, kMostBytes);
  const Index end = offsets[1].integer(begin, kMostBytes);
  const Index bytes = tensor.size() * element_bytes(tensor.type);
  require(end - begin == bytes, tensor.label, " has ", end - begin,
          " bytes, but its type and shape need ", bytes);
  require(end <= std::ssize(data), tensor.label, " ends ", end - std::ssize(data),
          " bytes past the end: the file is cut short");
  tensor.bytes = data.substr(begin, bytes);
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
  const auto mapping = std::make_shared<const MappedFile>(path);
  const std::string_view header = header_of(mapping->bytes(), path.native());
  const std::string_view data = mapping->bytes().substr(kLengthBytes + header.size());
  TensorFile file = {path, {}, {}};
  for (const auto& [name, entry] : Json::parse(header, path.native()).members()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.members()) file.metadata[key] = value.string();
    } else {
      file.tensors[name] =
          read_entry(entry, concat(path.native(), ": tensor ", name), data, mapping);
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
  const Tensor* tensor = find(name);
  if (tensor == nullptr) fail(path.native(), " has no tensor ", name);
  return *tensor;
}

TensorWriter::TensorWriter(const std::filesystem::path& path, const std::vector<Entry>& entries)
    : file_(path) {
  nlohmann::json header = nlohmann::json::object();
  for (const auto& [name, dims] : entries) {
    const Index bytes = element_count(dims) * element_bytes("F32");
    header[name] = {{"dtype", "F32"},
                    {"shape", dims},
                    {"data_offsets", {missing_bytes_, missing_bytes_ + bytes}}};
    missing_bytes_ += bytes;
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');  // So that the tensors are aligned.
  const std::uint64_t length = text.size();
  file_.write(std::as_bytes(std::span(&length, 1)));
  file_.write(std::as_bytes(std::span(text)));
}

void TensorWriter::write(std::span<const float> values) {
  file_.write(std::as_bytes(values));
  missing_bytes_ -= static_cast<Index>(values.size_bytes());
}

void TensorWriter::commit() {
  require(missing_bytes_ == 0, "the values written differ from the tensors' shapes by ",
          missing_bytes_, " bytes");
  file_.commit();
}

}  // namespace retain::detail
