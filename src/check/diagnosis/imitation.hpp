#pragma once

#include <memory>
#include <vector>

#include "check/allowance.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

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
  double largest_score(Index token);

 private:
  class Work;
  std::unique_ptr<Work> work_;
};

}  // namespace retain::detail
