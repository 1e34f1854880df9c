#include "import/translation.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "model/architecture.hpp"

namespace retain::detail {
namespace {

Tensor rows_of(const Tensor& whole, Index first, Index count) {
  const std::size_t row_bytes = whole.bytes.size() / whole.dims[0];
  Tensor part = whole;
  part.dims[0] = count;
  part.bytes = whole.bytes.substr(first * row_bytes, count * row_bytes);
  return part;
}

}  // namespace

Translation Translation::of_layer(const std::string& their_prefix, Index layer) const {
  Translation inner(theirs_, ours_);
  inner.their_prefix_ = concat(their_prefix, layer, ".");
  inner.our_prefix_ = concat("layers.", layer, ".");
  return inner;
}

Tensor Translation::take(const std::string& their_name, const Dims& dims) const {
  return theirs_.take(their_prefix_ + their_name, dims);
}

void Translation::move(const std::string& their_part, const std::string& our_part,
                       bool has_bias) const {
  const std::string from = their_prefix_ + their_part;
  const std::string to = our_prefix_ + our_part;
  ours_.put(to + ".weight", theirs_.take(from + ".weight"));
  if (has_bias) ours_.put(to + ".bias", theirs_.take(from + ".bias"));
}

void Translation::rename(const std::string& their_name, const std::string& our_name) const {
  ours_.put(our_prefix_ + our_name, theirs_.take(their_prefix_ + their_name));
}

void Translation::split(const std::string& their_part, std::initializer_list<Share> shares,
                        const Dims& row, bool has_bias) const {
  Index rows = 0;
  for (const Share& share : shares) rows += share.rows;
  const auto split_tensor = [&](const char* suffix, const Dims& dims) {
    const Tensor whole = take(their_part + suffix, dims);
    Index first = 0;
    for (const Share& share : shares) {
      ours_.put(our_prefix_ + share.our_part + suffix, rows_of(whole, first, share.rows));
      first += share.rows;
    }
  };
  Dims dims = row;
  dims.insert(dims.begin(), rows);
  split_tensor(".weight", dims);
  if (has_bias) split_tensor(".bias", {rows});
}

void Translation::edit(const std::string& our_name,
                       const std::function<float(Index, float)>& change) const {
  const Tensor tensor = ours_.take(our_prefix_ + our_name);
  std::vector<float> values = tensor.floats();
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = change(i, values[i]);
  ours_.put(our_prefix_ + our_name, make_tensor(tensor.label, tensor.dims, values));
}

void Translation::scale(const std::string& our_part, double after, double before) const {
  const std::string part = our_prefix_ + our_part;
  const std::string label = ours_.at(part + ".weight").label;
  require(std::abs(after * before) <= kMostScale, label, " is multiplied by ", after * before,
          ", which is too large for float32");
  ours_.put(part + ".scale", make_tensor(label, {1}, {static_cast<float>(after * before)}));
  if (!ours_.has(part + ".bias")) return;
  edit(our_part + ".bias", [&](Index, float bias) { return bias * static_cast<float>(after); });
}

void Translation::fill_in_scales() const {
  for (const std::string& part : ours_.prefixes_of("weight")) {
    const Tensor& weight = ours_.at(part + "weight");
    if (!part.starts_with("layers.") || weight.dims.size() != 2 || ours_.has(part + "scale"))
      continue;
    ours_.put(part + "scale", make_tensor(weight.label, {1}, {1}));
  }
}

void Translation::move_embedding_and_head(const std::string& their_embedding,
                                          const std::string& their_head, bool is_tied) const {
  const bool has_head = has(their_head + ".weight");
  if (is_tied && has_head && !has(their_embedding + ".weight")) {
    return move(their_head, "embedding");
  }
  move(their_embedding, "embedding");
  if (!is_tied) return move(their_head, "head");
  if (has_head) require_copy(theirs_.take(their_head + ".weight"), ours_.at("embedding.weight"));
}

void Translation::put_tables(const Tables& tables) const {
  ours_.put(our_prefix_ + "mixer.theta", tables.theta);
  ours_.put(our_prefix_ + "mixer.log_decay", tables.log_decay);
}

Index vocabulary_of(const Tensor& embedding) {
  const Dims& dims = embedding.dims;
  require(dims.size() == 2 && dims[0] >= 1 && dims[0] <= kMostWidth, embedding.label, " is ",
          to_string(dims), ", but must be [vocabulary, width]");
  return dims[0];
}

void require_copy(const Tensor& head, const Tensor& embedding) {
  head.require_dims(embedding.dims);
  const bool is_copy = head.type == embedding.type ? head.bytes == embedding.bytes
                                                   : head.floats() == embedding.floats();
  require(is_copy, head.label,
          " differs from the embedding, but the configuration ties the two together");
  head.release_pages();
}

}  // namespace retain::detail
