#include "formats/state/envelope.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "formats/checkpoint/damage.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/file_kind.hpp"

namespace retain::detail {
namespace {

constexpr const char* kFormat = "retain.state";
constexpr Index kChecksumBytes = sizeof(std::uint64_t);

std::string metadata_of(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  return found != file.metadata.end() ? found->second : "";
}

}  // namespace

void StateWriter::add_later(std::vector<TensorWriter::Entry> entries,
                            std::function<void(const Sink&)> produce) {
  // Wider types go first, which keeps every tensor aligned.
  const Index width = element_bytes(entries.front().type);
  const auto narrower = std::ranges::find_if(
      parts_, [&](const Part& part) { return element_bytes(part.entries.front().type) < width; });
  parts_.insert(narrower, {std::move(entries), std::move(produce)});
}

std::uint64_t StateWriter::write(const Sink& sink) const {
  std::vector<TensorWriter::Entry> entries;
  for (const Part& part : parts_) {
    entries.insert(entries.end(), part.entries.begin(), part.entries.end());
  }
  entries.push_back({"checksum", {kChecksumBytes}, "U8"});
  Metadata metadata = {{"format", kFormat}, {"format_version", concat(version_)}};
  metadata["owner"] = owner_.kind;
  metadata["fingerprint"] = owner_.fingerprint;
  if (!owner_.tokenizer.empty()) metadata["tokenizer"] = owner_.tokenizer;
  const std::string header = safetensors_header(entries, metadata);

  Hash hash;
  const Sink summed = [&](std::span<const std::byte> bytes) {
    hash.add({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    sink(bytes);
  };
  summed(std::as_bytes(std::span(header)));
  for (const Part& part : parts_) part.produce(summed);
  const std::uint64_t checksum = hash.value();
  sink(std::as_bytes(std::span(&checksum, 1)));
  return checksum;
}

void StateWriter::save(const std::filesystem::path& path, const StateOrigin& origin) const {
  require_replaceable(path, FileKind::state);
  const bool is_in_model = is_checkpoints_name(path.filename()) &&
                           is_present(path.parent_path() / kModelConfig) && !is_present(path);
  require(!is_in_model, path.native(),
          " would be taken for a part of the model beside it; choose another name or folder");
  OutputFile file(path);
  origin.commit(file, path, write([&](std::span<const std::byte> bytes) { file.write(bytes); }));
}

std::vector<std::byte> StateWriter::bytes() const {
  std::vector<std::byte> memory;
  write([&](std::span<const std::byte> bytes) {
    memory.insert(memory.end(), bytes.begin(), bytes.end());
  });
  return memory;
}

bool is_state_file(const TensorFile& file) { return metadata_of(file, "format") == kFormat; }

StateReader::StateReader(const std::filesystem::path& path)
    : StateReader(SharedBytes::load(path), path.native()) {}

StateReader::StateReader(std::span<const std::byte> bytes)
    : StateReader(SharedBytes::borrow(bytes), "the buffer") {}

StateReader::StateReader(const SharedBytes& whole, const std::string& name) {
  try {
    file_ = TensorFile::parse(whole, name);
  } catch (const Error& error) {
    fail("not a whole state file: ", error.what());
  }
  require(is_state_file(file_), name, " holds tensors, but is not a state file");
  // Every version ends with this checksum, so that damage is never taken for a newer version.
  require(ends_with_its_checksum(whole), name,
          " has been altered or damaged: its checksum does not match");
  require(version() == "1" || version() == "2", name, " is a state file of version ", version(),
          ", which needs a newer release: this one reads versions 1 and 2");
}

std::string StateReader::version() const { return metadata_of(file_, "format_version"); }

StateOwner StateReader::owner() const {
  return {metadata_of(file_, "owner"), metadata_of(file_, "fingerprint"),
          metadata_of(file_, "tokenizer")};
}

void StateReader::require_owner(const StateOwner& expected) const {
  const auto [kind, fingerprint, tokenizer] = owner();
  require(kind == expected.kind, file_.path.native(), " holds the state of one ", kind,
          ", not of this ", expected.kind);
  const char* hint =
      kind == "model" ? " (a copy with its weights in another type counts as another model)" : "";
  require(fingerprint == expected.fingerprint, file_.path.native(), " was saved from another ",
          kind, ": its fingerprint is ", fingerprint, ", and this one's is ", expected.fingerprint,
          hint);
  require(tokenizer.empty() || expected.tokenizer.empty() || tokenizer == expected.tokenizer,
          file_.path.native(), " was saved with these weights, but with another tokenizer: its ",
          "fingerprint is ", tokenizer, ", and this one's is ", expected.tokenizer);
}

const Tensor& StateReader::checked(const std::string& name, const char* type, Dims dims) const {
  const Tensor& tensor = file_.at(name);
  require(tensor.type == type, tensor.label, " is ", tensor.type, ", but must be ", type);
  for (std::size_t i = 0; i < std::min(dims.size(), tensor.dims.size()); ++i) {
    if (dims[i] < 0) dims[i] = tensor.dims[i];
  }
  tensor.require_dims(dims);
  return tensor;
}

}  // namespace retain::detail
