#include "cuda/failed_case.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "base/names.hpp"

namespace retain::test {

TensorFile as_case(const Problem& problem, const AttentionOptions* mask, DType dtype,
                   const Outcome& outcome) {
  const Spec& spec = problem.op.spec();
  const Shape& shape = spec.shape;
  TensorFile file;
  const auto add = [&](const char* name, Index heads, Index rows, Index columns,
                       const Floats& values, DType type) {
    if (values.empty()) return;
    file.tensors[name] = make_tensor(name, {1, heads, rows, columns}, values, type);
  };
  add("q", shape.query_heads(), problem.tokens, shape.key_dim, problem.q, dtype);
  add("k", shape.key_heads(), problem.tokens, shape.key_dim, problem.k, dtype);
  add("v", shape.value_heads(), problem.tokens, shape.value_dim, problem.v, dtype);
  add("g", shape.heads, problem.tokens, spec.gate_dim(), problem.g, dtype);
  add("beta", shape.heads, problem.tokens, 1, problem.beta, dtype);
  add("expected", shape.heads, problem.tokens, shape.value_dim, outcome.output, DType::f32);
  add("initial_state", shape.heads, shape.key_dim, shape.value_dim, problem.initial_matrix,
      DType::f32);
  add("expected_state", shape.heads, shape.key_dim, shape.value_dim, outcome.matrix, DType::f32);
  file.tensors["theta"] = tensor_of("U64", {shape.heads, shape.key_dim / 2}, spec.theta);
  file.tensors["log_decay"] = tensor_of("F64", {shape.heads, shape.key_dim / 2}, spec.log_decay);

  std::ostringstream scale;
  scale << std::setprecision(17) << *spec.scale;
  file.metadata = {{"op", mask != nullptr ? "attention" : "retention"},
                   {"scale", scale.str()},
                   {"rotary_dim", std::to_string(*shape.rotary_dim)},
                   {"layout", std::string(detail::name_of(spec.layout))},
                   {"position", std::to_string(problem.position)}};
  if (mask == nullptr) return file;
  file.metadata["mask"] = detail::name_of(mask->mask);
  file.metadata["block"] = std::to_string(mask->block);
  if (!mask->alibi_slopes.empty()) {
    file.tensors["alibi_slopes"] = tensor_of("F64", {shape.heads}, mask->alibi_slopes);
  }
  return file;
}

void save_failed_case(const TensorFile& file, const fs::path& folder) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string name = std::string(test.test_suite_name()) + "." + test.name() + ".safetensors";
  std::ranges::replace(name, '/', '.');
  write_tensors(file, folder / name);
}

}  // namespace retain::test
