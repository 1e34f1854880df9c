#include "check/case_run.hpp"

#include <algorithm>

namespace retain::detail {

CaseRun::CaseRun(const Case& inputs)
    : case_(inputs), batch_(inputs.streams()), output_(element_count(inputs.output_dims())) {
  for (Index stream = 0; stream < inputs.streams(); ++stream) {
    State& state = states_.emplace_back(inputs.op, inputs.position);
    if (!inputs.initial_state.empty()) state.assign(inputs.initial_matrix(stream), inputs.position);
  }
}

void CaseRun::run(Context& context, Form form, Index feed) {
  const Shape& shape = case_.op.spec().shape;
  const Extents extents = {shape.heads, case_.tokens(), shape.value_dim};
  for (Index first = 0; first < extents.tokens;) {
    const Index count = feed == 0 ? extents.tokens : std::min(feed, extents.tokens - first);
    for (Index stream = 0; stream < case_.streams(); ++stream) {
      const MutableView out(&output_[stream * extents.heads * extents.tokens * extents.channels],
                            extents);
      batch_[stream] = {.state = &states_[stream],
                        .q = Case::view(case_.q, stream).slice(first, count),
                        .k = Case::view(case_.k, stream).slice(first, count),
                        .v = Case::view(case_.v, stream).slice(first, count),
                        .out = out.slice(first, count)};
    }
    case_.op.run(context, batch_, form);
    first += count;
  }
}

std::vector<float> CaseRun::final_state() const {
  std::vector<float> matrices;
  for (const State& state : states_) {
    const std::vector<float> matrix = state.matrix();
    matrices.insert(matrices.end(), matrix.begin(), matrix.end());
  }
  return matrices;
}

}  // namespace retain::detail
