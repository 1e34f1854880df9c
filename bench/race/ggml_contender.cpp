// ggml's gated linear attention, which is retention less the rotation, and its gated delta rule.
#include <ggml-cpu.h>
#include <ggml.h>

#include <cmath>
#include <vector>

#include "contender.hpp"

namespace {

class Ggml : public Contender {
 public:
  Ggml(const Problem& problem, float* decay, float* state, float* beta)
      : context_(ggml_init({kContextBytes, nullptr, /*no_alloc=*/true})),
        graph_(ggml_new_graph(context_)) {
    const std::int64_t dim = problem.key_dim;
    const auto over = [](float* data, ggml_tensor* tensor) {
      tensor->data = data;
      return tensor;
    };
    const auto rows = [&](float* data, std::int64_t width) {
      return over(data, ggml_new_tensor_3d(context_, GGML_TYPE_F32, width, problem.heads,
                                           problem.tokens * problem.streams));
    };
    state_ = over(state, beta != nullptr
                             ? ggml_new_tensor_3d(context_, GGML_TYPE_F32, dim, dim, problem.heads)
                             : ggml_new_tensor_2d(context_, GGML_TYPE_F32,
                                                  dim * dim * problem.heads, problem.streams));
    ggml_tensor* q = rows(problem.q, dim);
    ggml_tensor* k = rows(problem.k, dim);
    ggml_tensor* v = rows(problem.v, dim);
    ggml_tensor* result =
        beta != nullptr
            ? ggml_gated_delta_net(context_, q, k, v, rows(decay, 1), rows(beta, 1), state_, 1)
            : ggml_gated_linear_attn(context_, k, v, q, rows(decay, dim), state_,
                                     1 / std::sqrt(static_cast<float>(dim)));
    ggml_build_forward_expand(graph_, over(problem.out, result));
    const int threads = static_cast<int>(problem.threads);
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    pool_ = ggml_threadpool_new(&pool);
    plan_ = ggml_graph_plan(graph_, threads, pool_);
    work_.resize(plan_.work_size + 1);
    plan_.work_data = work_.data();
  }
  ~Ggml() override {
    ggml_threadpool_free(pool_);
    ggml_free(context_);
  }

  void step() override { ggml_graph_compute(graph_, &plan_); }
  std::size_t bytes() const override { return ggml_nbytes(state_); }

 private:
  static constexpr std::size_t kContextBytes = 1 << 20;

  ggml_context* context_;
  ggml_cgraph* graph_;
  ggml_tensor* state_;
  ggml_threadpool* pool_;
  ggml_cplan plan_;
  std::vector<std::uint8_t> work_;
};

}  // namespace

/// Arrays are [streams, tokens, heads, channels], with Dk = Dv, and `decay` is λ in that shape.
/// Each step starts from `state`, [streams, heads, Dk, Dv], and writes the new one after the
/// output. Unless `beta` is null, it is the delta rule for one stream, and `decay` is each head's
/// g.
RACE_EXPORT Contender* open_ggml(const Problem* problem, float* decay, float* state, float* beta) {
  ggml_cpu_init();
  return new Ggml(*problem, decay, state, beta);
}

RACE_EXPORT const char* version() { return ggml_version(); }
