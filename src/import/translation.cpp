#include "import/translation.hpp"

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

void Translation::split(const std::string& their_part, std::initializer_list<Share> shares,
                        Index inputs, bool has_bias) const {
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
  split_tensor(".weight", {rows, inputs});
  if (has_bias) split_tensor(".bias", {rows});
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
