#pragma once

#include <functional>
#include <initializer_list>
#include <string>

#include "import/checkpoint.hpp"
#include "model/tables.hpp"

namespace retain::detail {

/// Moves tensors from their names in one checkpoint to ours in another. They are not copied, and
/// keep their labels, so that a later complaint names them as their own file does. A part's tensors
/// are PART.weight and, where there is one, PART.bias. Each call throws Error if one is missing.
class Translation {
 public:
  Translation(Checkpoint& theirs, Checkpoint& ours) : theirs_(theirs), ours_(ours) {}

  /// The same within one layer, whose names start with "`their_prefix``layer`.".
  Translation of_layer(const std::string& their_prefix, Index layer) const;

  bool has(const std::string& their_name) const { return theirs_.has(their_prefix_ + their_name); }
  Tensor take(const std::string& their_name, const Dims& dims) const;

  void move(const std::string& their_part, const std::string& our_part,
            bool has_bias = false) const;

  void rename(const std::string& their_name, const std::string& our_name) const;

  struct Share {
    std::string our_part;
    Index rows;
  };
  /// For a part that holds several of ours, one below the other. `row` is the shape of one row.
  void split(const std::string& their_part, std::initializer_list<Share> shares, const Dims& row,
             bool has_bias = false) const;

  // These two copy a small tensor that has been moved, as float32.
  /// Replaces each number by `change(index, number)`.
  void edit(const std::string& our_name, const std::function<float(Index, float)>& change) const;
  /// Makes a linear part compute after · (W (before · x) + b), for a model with matrix scales.
  void scale(const std::string& our_part, double after, double before = 1) const;
  /// Gives a scale of 1 to each matrix of the layers that has none yet.
  void fill_in_scales() const;

  /// A tied pair may be stored under either name, or under both.
  void move_embedding_and_head(const std::string& their_embedding, const std::string& their_head,
                               bool is_tied) const;

  void put_tables(const Tables& tables) const;

 private:
  Checkpoint& theirs_;
  Checkpoint& ours_;
  std::string their_prefix_;
  std::string our_prefix_;
};

/// The rows of an embedding, for a configuration that does not give them.
Index vocabulary_of(const Tensor& embedding);

/// Throws Error unless `head` holds the same numbers as `embedding`.
void require_copy(const Tensor& head, const Tensor& embedding);

}  // namespace retain::detail
