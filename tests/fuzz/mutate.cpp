#include "fuzz/mutate.hpp"

#include <array>
#include <cstring>
#include <random>
#include <utility>

#include "formats/json_tree.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using nlohmann::json;

constexpr const char* kValues = R"([null, true, false, 0, 1, 2, 3, -1, 0.5, 2.0, 15, 16, 17, 31, 64,
    65, 4096, 65536, 4194303, 4194304, 2147483648, 4294967296, 9007199254740993, 1e30, 1e308,
    -1e308, 1e-320, 18446744073709551615, "", " ", "▁", "F32", "F64", "F16", "BF16", "U8", "I64",
    "U64", "attention", "window", "blockwise", "half", "layer", "none", "relu", "NFC", "Metaspace",
    "ByteLevel", "Sequence", "first", [], [0], [0, 0], [1, 1], {}])";

/// Keys that few seeds have.
constexpr const char* kKeys = R"(["num_kv_heads", "rotary_dim", "mixer", "mask", "block", "alibi",
    "layer_groups", "layers", "convolution_taps", "scale", "divide_by_decay_sum", "head_norm",
    "post_norm", "embedding_norm", "tie_word_embeddings", "attn", "window_size", "rope_theta",
    "feature_map", "eos_token_id", "bos_token_id", "lstrip", "rstrip", "single_word", "normalized",
    "add_prefix_space", "use_regex", "prepend_scheme", "replacement", "split", "fuse_unk",
    "unk_token", "byte_fallback", "eos_token", "add_eos_token"])";

class Mutator {
 public:
  Mutator(unsigned seed, ByteMutator byte_mutator) : engine_(seed), byte_mutator_(byte_mutator) {}

  bool one_in(std::size_t count) { return engine_() % count == 0; }

  std::string mutate_bytes(std::string bytes, std::size_t most) const {
    const std::size_t size = std::min(bytes.size(), most);
    bytes.resize(most);
    bytes.resize(byte_mutator_(bytes.data(), size, most));
    return bytes;
  }

  /// As bytes, if it is not JSON.
  std::string mutate_json(const std::string& text) {
    detail::JsonTree tree;
    try {
      tree.parse(text, "", 1 << 16);
    } catch (const Error&) {
      return mutate_bytes(text, text.size() + kGrowth);
    }
    json& node = choose(tree.root);
    node = changed(node, tree.root);
    if (one_in(2)) fit_offsets(tree.root);
    return tree.root.dump(-1, ' ', false, json::error_handler_t::replace);
  }

 private:
  static constexpr std::size_t kGrowth = 16;

  /// In a safetensors header, a new shape or type is refused at once unless its offsets follow.
  static void fit_offsets(json& header) try {
    Index end = 0;
    for (json& entry : header) {
      if (!entry.contains("data_offsets")) continue;
      auto bytes = static_cast<double>(detail::element_bytes(entry["dtype"].get<std::string>()));
      for (const json& dim : entry["shape"]) bytes *= dim.get<double>();
      if (!(bytes >= 0 && bytes < 1e6)) return;
      const Index begin = std::exchange(end, end + static_cast<Index>(bytes));
      entry["data_offsets"] = {begin, end};
    }
  } catch (const json::exception&) {
    return;  // It is no such header.
  }

  template <class Container>
  auto any_of(Container& container) {
    return std::next(container.begin(), engine_() % container.size());
  }

  /// From the top down, so that a setting is as likely as a whole vocabulary.
  json& choose(json& node) {
    if (!node.is_structured() || node.empty() || one_in(8)) return node;
    return choose(node.contains("__metadata__") && one_in(3) ? node["__metadata__"]
                                                             : *any_of(node));
  }

  json changed(json node, json& root) {
    static const json values = json::parse(kValues);
    static const json keys = json::parse(kKeys);
    const bool is_nested = node.is_string() && node.get<std::string>().starts_with('{');
    if (is_nested) return mutate_json(node);
    if (one_in(4)) return *any_of(values);
    if (one_in(6)) return choose(root);
    if (node.is_string()) return mutate_bytes(node, node.get<std::string>().size() + kGrowth);
    if (node.is_number() && std::abs(node.get<double>()) < 1e9) {
      const auto number = node.get<Index>();
      const std::array nearby = {number - 1, number + 1, number * 2, number / 2};
      return *any_of(nearby);
    }
    if (!node.is_structured()) return *any_of(values);
    if (!node.empty() && one_in(2)) {
      node.erase(any_of(node));
    } else if (node.is_array()) {
      node.push_back(node.empty() ? *any_of(values) : *any_of(node));
    } else {
      node[any_of(keys)->get<std::string>()] = *any_of(values);
    }
    return node;
  }

  std::minstd_rand engine_;
  ByteMutator byte_mutator_;
};

}  // namespace

std::string mutate(std::string input, std::size_t most, unsigned seed, ByteMutator byte_mutator) {
  Mutator mutator(seed, byte_mutator);
  if (mutator.one_in(4)) return mutator.mutate_bytes(std::move(input), most);
  if (input.starts_with('{')) return mutator.mutate_json(input);

  std::uint64_t length = 0;
  if (input.size() > sizeof length) std::memcpy(&length, input.data(), sizeof length);
  if (length == 0 || length > input.size() - sizeof length) {
    return mutator.mutate_bytes(std::move(input), most);
  }
  const std::string header = input.substr(sizeof length, length);
  std::string data = input.substr(sizeof length + length);
  if (data.empty() || !mutator.one_in(3)) {
    if (mutator.one_in(8)) data.insert(0, 256, '\0');  // Room for a shape that has grown.
    return safetensors_bytes(mutator.mutate_json(header), data);
  }
  // Positions, options and tables have the widest types, and so come first.
  const std::size_t count = std::min<std::size_t>(data.size(), mutator.one_in(2) ? 256 : 2048);
  mutator.mutate_bytes(data.substr(0, count), count).copy(data.data(), count);
  return safetensors_bytes(header, data);
}

}  // namespace retain::test
