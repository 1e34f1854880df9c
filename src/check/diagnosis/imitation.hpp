#pragma once

#include <memory>
#include <vector>

#include "check/allowance.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

class Recurrence;

/// One head of a variant in float64, a token at a time, so that a wrong guess costs only the tokens
/// that it takes to show. The case and the variant must outlive it.
class Imitation {
 public:
  /// `lane` counts the heads of all streams.
  Imitation(const Case& inputs, const Variant& variant, Index lane);
  ~Imitation();

  std::vector<double> output(Index token);  ///< [Dv]
  struct Row {
    std::vector<double> values;
    std::vector<double> allowed = {};  ///< How far rounding may move each.
  };
  Row row(Index token, const Precision& precision);
  std::vector<double> final_state();  ///< [Dk, Dv]
  double largest_score(Index token);  ///< Only without gates.

 private:
  class Work;
  const Row& recur(Index token, const Precision* precision);

  const Case& case_;
  const Variant& variant_;
  Index lane_;
  /// Without gates, a row comes from its own scores.
  std::unique_ptr<Work> work_;
  // With them it takes all the rows before it, which are kept.
  std::unique_ptr<Recurrence> recurrence_;
  const Precision* precision_ = nullptr;
  std::vector<Row> rows_;
};

}  // namespace retain::detail
