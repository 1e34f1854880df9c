// Retention as a model runs it on the device.
#include "backend/cuda/retention/device_state.hpp"

#include <random>

#include "base/names.hpp"
#include "cuda/device.hpp"
#include "ops/retention/state.hpp"

namespace retain::test {
namespace {

using cuda::detail::Buffer;
using cuda::detail::DeviceState;
using cuda::detail::ResidentRetention;
using detail::StateContent;

/// The next tokens of one stream.
struct Turn {
  DeviceState* state;
  const Problem* problem;
  Index count;
  Floats* output;  ///< As Problem::blank_output.
};

Floats all_numbers(const StateContent& content) {
  Floats all = {static_cast<float>(content.pending)};
  for (const Floats* part : {&content.matrix, &content.keys, &content.values, &content.gates}) {
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

Spec family(const Shape& shape, Gate gate = Gate::channel, bool delta_rule = true) {
  Spec spec = Spec::xpos_retention(shape, 16);
  spec.gate = gate;
  spec.delta_rule = delta_rule;
  spec.layout = delta_rule ? PairLayout::half : PairLayout::interleaved;
  return spec;
}

class CudaDeviceState : public DeviceTest, public testing::WithParamInterface<Form> {
 protected:
  static Form form() { return GetParam(); }

  void use(const Problem& problem, Index chunk_offset = 0) {
    if (!step_) step_.emplace();
    op_ = std::make_shared<const ResidentRetention>(problem.op.spec(), chunk_offset);
  }
  DeviceState start(const Problem& problem, Index undo = 0) const {
    DeviceState state(op_, undo);
    if (!problem.initial_matrix.empty())
      state.import_content(detail::export_state(problem.start()));
    return state;
  }

  void pass(const std::vector<Turn>& turns) {
    const Spec& spec = op_->spec;
    const Shape& shape = spec.shape;
    std::vector<cuda::detail::Share<DeviceState>> shares;
    Index rows = 0;
    for (const Turn& turn : turns) {
      shares.push_back({turn.state, std::exchange(rows, rows + turn.count), turn.count});
    }
    // Calls visit(turn, place in its problem) for each number of the pass, in their order.
    const auto for_each_number = [&](Index heads, Index channels, const auto& visit) {
      for (const Turn& turn : turns) {
        const auto first = static_cast<Index>(turn.state->position() - turn.problem->position);
        for (Index i = 0; i < turn.count * heads * channels; ++i) {
          const Index token = first + i / channels / heads;
          visit(turn,
                (i / channels % heads * turn.problem->tokens + token) * channels + i % channels);
        }
      }
    };
    std::vector<Buffer> buffers;
    const auto gather = [&](Floats Problem::*input, Index heads, Index channels) {
      Floats dense;
      for_each_number(heads, channels, [&](const Turn& turn, Index place) {
        dense.push_back((turn.problem->*input)[place]);
      });
      return detail::Activations{buffers.emplace_back(Buffer::of(dense)).as<float>(), rows,
                                 heads * channels};
    };
    Floats out(rows * shape.heads * shape.value_dim);
    record(*step_, *op_, shares,
           {gather(&Problem::q, shape.query_heads(), shape.key_dim),
            gather(&Problem::k, shape.key_heads(), shape.key_dim),
            gather(&Problem::v, shape.value_heads(), shape.value_dim),
            {step_->result(std::span(out)), rows, shape.heads * shape.value_dim},
            gather(&Problem::g, shape.heads, spec.gate_dim()),
            gather(&Problem::beta, shape.heads, spec.delta_rule ? 1 : 0)},
           form());
    step_->run();
    auto next = out.begin();
    for_each_number(shape.heads, shape.value_dim,
                    [&](const Turn& turn, Index place) { (*turn.output)[place] = *next++; });
    for (const Turn& turn : turns) turn.state->advance(turn.count);
  }

  static Floats matrix_after(const Problem& problem, const DeviceState& state) {
    State copy(problem.op);
    detail::import_state(copy, state.export_content());
    EXPECT_EQ(copy.position(), state.position());
    return copy.matrix();
  }

  Outcome alone(const Problem& problem, const std::vector<Index>& pieces) {
    DeviceState state = start(problem);
    Floats output = problem.blank_output();
    for (const Index count : pieces) pass({{&state, &problem, count, &output}});
    return {output, matrix_after(problem, state)};
  }

 private:
  std::optional<cuda::detail::Recording> step_;
  std::shared_ptr<const ResidentRetention> op_;
};

INSTANTIATE_TEST_SUITE_P(, CudaDeviceState,
                         testing::Values(Form::parallel, Form::chunkwise, Form::recurrent),
                         [](const auto& info) { return std::string(detail::name_of(info.param)); });

TEST_P(CudaDeviceState, TakesTheWholeFamilyInAnyCutsAndBatches) {
  // Alone, the 40 columns take the narrow kernel, and in company the wide.
  for (const Spec& spec :
       {family({1, 34, 40}, Gate::none, false), family({2, 6, 5, 1, 4}, Gate::head, false),
        family({2, 12, 3, {}, 8, 1}, Gate::head), family({1, 8, 40}, Gate::channel, false),
        family({1, 2, 1}, Gate::none), family({1, 262, 3})}) {
    const Index rest = spec.shape.key_dim > 256 ? 2 : 20;
    std::vector<Problem> problems = {{spec, 15 + rest, 1}, {spec, 15 + rest, 2}};
    problems[1].position = ~0UL - 8;
    problems[1].randomize_initial_matrix();
    use(problems[0], 5);
    std::vector<DeviceState> states = {start(problems[0]), start(problems[1])};
    std::vector<Floats> outputs(2, problems[0].blank_output());
    for (const auto& [first, second] :
         {std::pair<Index, Index>(1, rest), {9, 1}, {rest, 9}, {5, 5}}) {
      pass({{&states.front(), &problems.front(), first, &outputs.front()},
            {&states.back(), &problems.back(), second, &outputs.back()}});
    }
    for (const int i : {0, 1}) {
      const Outcome outcome = {outputs[i], matrix_after(problems[i], states[i])};
      EXPECT_TRUE(is_close(outcome, problems[i].truth())) << spec.shape.key_dim;
    }
    const Outcome lone = form() == Form::parallel ? alone(problems[1], {rest, 1, 9, 5})
                                                  : alone(problems[1], {15 + rest});
    EXPECT_TRUE(same_bits(outputs[1], lone.output)) << spec.shape.key_dim;
    EXPECT_TRUE(same_bits(matrix_after(problems[1], states[1]), lone.matrix));
  }
}

TEST_P(CudaDeviceState, OnlyTheRecurrentFormFoldsEveryToken) {
  const Problem problem(family({1, 4, 4}), 14);
  use(problem, 3);
  DeviceState state = start(problem);
  Floats output = problem.blank_output();
  for (Index token = 1; token <= 14; ++token) {
    pass({{&state, &problem, 1, &output}});
    EXPECT_EQ(state.pending(), form() == Form::recurrent ? 0 : token % 13) << token;
  }
}

TEST_P(CudaDeviceState, UndoForkAndSavingChangeNoBit) {
  const Problem problem(family({1, 4, 4}), 130);
  const Problem guesses(problem.op.spec(), 130, 2);
  use(problem, 7);
  for (const Index bound : {1, 5, 20}) {
    std::mt19937 engine(bound);
    const auto up_to = [&](Index most) { return static_cast<Index>(engine() % (most + 1)); };
    DeviceState plain = start(problem);
    DeviceState state = start(problem, bound);
    DeviceState fork = start(problem);
    Floats expected = problem.blank_output();
    Floats output = expected;
    while (state.position() < 80) {
      // The other stream never sees the guesses.
      const Index kept = 1 + up_to(up_to(3) == 0 ? 29 : 3);
      const Index guessed = 1 + up_to(bound - 1);
      pass({{&state, &problem, kept, &output}, {&plain, &problem, kept, &expected}});
      Floats unused = output;
      pass({{&state, &guesses, guessed, &unused}});
      const Index first = up_to(guessed);
      state.undo(first);
      if (up_to(1) == 0) state = DeviceState(fork = state);
      state.undo(guessed - first);
      const StateContent content = plain.export_content();
      ASSERT_TRUE(same_bits(all_numbers(state.export_content()), all_numbers(content)))
          << bound << " at " << state.position();
      plain.import_content(content);
    }
    EXPECT_TRUE(same_bits(output, expected)) << bound;
    EXPECT_TRUE(refuses([&] { state.undo(bound + 1); }, "cannot undo"));
    state.reset();
    pass({{&state, &problem, 3, &output}});
    EXPECT_TRUE(same_bits(output, expected)) << bound;
  }
}

TEST_P(CudaDeviceState, TheWholeBoundCanBeUndoneWhileTheLogGoesRound) {
  constexpr Index kBound = 18;
  const Problem problem(family({1, 4, 4}), 110);
  use(problem);
  DeviceState state = start(problem, kBound);
  Floats output = problem.blank_output();
  std::vector<Floats> contents;
  for (Index token = 0; token < problem.tokens; ++token) {
    contents.push_back(all_numbers(state.export_content()));
    if (token >= kBound) {
      DeviceState fork = state;
      fork.undo(kBound);
      ASSERT_TRUE(same_bits(all_numbers(fork.export_content()), contents[token - kBound])) << token;
    }
    pass({{&state, &problem, 1, &output}});
  }
  EXPECT_TRUE(is_close({output, matrix_after(problem, state)}, problem.truth()));
}

TEST_P(CudaDeviceState, LentUndoComesAndGoesInMidChunk) {
  const Problem problem(family({2, 4, 4}, Gate::head), 40);
  use(problem);
  DeviceState state = start(problem);
  const std::size_t bytes = state.bytes();
  Floats output = problem.blank_output();
  pass({{&state, &problem, 13, &output}});
  state.lend_undo(8);
  pass({{&state, &problem, 9, &output}});
  state.undo(8);
  pass({{&state, &problem, 6, &output}});
  state.lend_undo(0);
  EXPECT_EQ(state.bytes(), bytes);
  pass({{&state, &problem, 20, &output}});
  EXPECT_TRUE(same_bits(output, alone(problem, {13, 1, 6, 20}).output));
}

TEST_P(CudaDeviceState, TakesAnyNumberOfPendingTokens) {
  const Problem problem(Spec::gated({1, 4, 4}, Gate::head), 40);
  use(problem, 9);
  for (const Index pending : {15, 33}) {
    const auto first = [&](const Floats& all, Index channels) {
      return Floats(all.begin(), all.begin() + pending * channels);
    };
    StateContent content = {
        0, pending, Floats(16), first(problem.k, 4), first(problem.v, 4), first(problem.g, 1)};
    DeviceState state = start(problem, 2);
    state.import_content(content);
    content.keys.pop_back();
    EXPECT_TRUE(refuses([&] { state.import_content(content); }, "list of keys"));
    Floats output = problem.blank_output();
    pass({{&state, &problem, 40 - pending, &output}});
    const reference::Result truth = problem.truth();
    EXPECT_LE(relative_error(std::span(output).subspan(4 * pending),
                             std::span(truth.output).subspan(4 * pending)),
              kTolerance);
    EXPECT_LE(relative_error(matrix_after(problem, state), truth.matrix), kTolerance);
  }
}

}  // namespace
}  // namespace retain::test
