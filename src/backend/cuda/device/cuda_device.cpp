#include <algorithm>
#include <vector>

#include "backend/cuda/device/resident_model.hpp"
#include "backend/cuda/rows/convolution.hpp"
#include "backend/cuda/rows/pointwise.hpp"
#include "backend/cuda/sampling/ask.hpp"
#include "backend/cuda/step/moves.hpp"
#include "base/fail.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::Convolution;
using retain::detail::Norm;
using retain::detail::Questions;
using retain::detail::Segment;
using retain::detail::Segments;
using retain::detail::StepRule;

/// One of the idle workspaces, or a new one, for as long as it lives.
class Loan {
 public:
  explicit Loan(IdleWorkspaces& idle) : idle_(idle) {
    {
      const std::scoped_lock lock(idle.mutex);
      if (!idle.all.empty()) taken_.splice(taken_.end(), idle.all, idle.all.begin());
    }
    if (taken_.empty()) taken_.emplace_back();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    workspace().step.discard();
    const std::scoped_lock lock(idle_.mutex);
    idle_.all.splice(idle_.all.begin(), taken_);
  }

  Workspace& workspace() { return taken_.front(); }

 private:
  IdleWorkspaces& idle_;
  std::list<Workspace> taken_;
};

class CudaDevice final : public retain::detail::Device {
 public:
  explicit CudaDevice(const ResidentModel& model) : model_(model), loan_(*model.idle) {}

  Backend backend() const override { return Backend::cuda; }
  void finish() override { step_.run(); }
  void discard() override { step_.discard(); }

  float* reserve_rows(Index floats, Index /*rows*/, Index /*inputs*/) override {
    Buffer& rows = loan_.workspace().rows;
    const std::size_t bytes = floats * sizeof(float);
    if (rows.bytes() < bytes) {
      rows = {};  // So that the two need not fit at once.
      rows = Buffer::uninitialized(bytes);
    }
    return rows.as<float>();
  }
  void reserve(const retain::Retention& /*op*/) override {}
  void reserve(const retain::Attention& /*op*/) override {}

  void look_up(const Weights& weights, const Segments& segments, const Activations& x) override {
    std::vector<Token> tokens(x.count, -1);
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      std::ranges::copy(segment.tokens, &tokens[first]);
      if (segment.tokens.empty()) copy_in(segment.vectors, x.rows(first, count));
    });
    end_copies();
    detail::look_up(step_, parameters_, weights, tokens, x);
  }
  void standardize(const Segments& segments, std::span<const float> mean,
                   std::span<const float> spread, const Activations& x) override {
    std::vector<float> rows(x.count * x.width);
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      retain::detail::standardize(segment.vectors, mean, spread,
                                  {&rows[first * x.width], count, x.width});
    });
    copy_in(rows, x);
    end_copies();
  }

  void expect(std::span<const Weights> /*matrices*/) override {}
  void project(const Activations& x, std::span<const Projected> outputs) override {
    detail::project(step_, parameters_, x, outputs);
  }
  void project_gated(const Activations& x, Activation f, const Projected& gate,
                     const Projected& up) override {
    detail::project_gated(step_, parameters_, x, f, gate, up);
  }
  void add_projection(const Activations& x, const Weights& weights, const Activations& y) override {
    detail::add_projection(step_, parameters_, x, weights, y);
  }
  void add_bias(std::span<const float> bias, const Activations& x) override {
    detail::add_bias(step_, parameters_, bias, x);
  }
  void add_weighted(std::span<const float> weights, const Activations& x,
                    const Activations& y) override {
    detail::add_weighted(step_, parameters_, weights, x, y);
  }
  void copy_channels(const Activations& x, Index first, const Activations& y) override {
    detail::copy_channels(step_, x, first, y);
  }
  void scale(float factor, const Activations& x) override { detail::scale(step_, factor, x); }
  void normalize(const Activations& x, const Norm& norm, const Activations& y) override {
    detail::normalize(step_, parameters_, x, norm, y);
  }
  void activate(Activation f, const Activations& x) override { detail::activate(step_, f, x); }
  void apply_gate(Activation f, const Activations& gate, const Activations& x) override {
    detail::apply_gate(step_, f, gate, x);
  }
  void choose_decays(const StepRule& rule, const Activations& x, Index value_dim,
                     const Activations& v, const Activations& stepped) override {
    detail::choose_decays(step_, parameters_, rule, x, value_dim, v, stepped);
  }
  void choose_betas(const Activations& x, Index value_dim, const Activations& v) override {
    detail::choose_betas(step_, x, value_dim, v);
  }
  void divide_by_decay_sums(std::span<const double> log_gammas, const Segments& segments,
                            const Activations& x) override {
    std::vector<std::uint64_t> positions;
    segments.for_each([&](const Segment& segment, Index, Index count) {
      for (Index i = 0; i < count; ++i) positions.push_back(segment.memory->position() + i);
    });
    detail::divide_by_decay_sums(step_, parameters_, log_gammas, positions, x);
  }

  void convolve(const Convolution& convolution, const Segments& segments, Index part,
                const Activations& x) override {
    std::vector<TailShare> shares;
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      shares.push_back(
          {&segment.memory->held<DeviceTail>(part), segment.memory->position(), first, count});
    });
    detail::convolve(step_, parameters_, convolution, shares, x);
  }
  void run(const retain::Retention& op, const Segments& segments, Index part, const MixerRows& rows,
           Form form) override {
    record(step_, *model_.retention.at(&op), advancing<DeviceState>(segments, part), rows, form);
  }
  void run(const retain::Attention& op, const Segments& segments, Index part,
           const MixerRows& rows) override {
    record(step_, *model_.attention.at(&op), advancing<DeviceCache>(segments, part), rows);
  }

  void copy_row(const float* from, Index width, float* to) override {
    moves_.push_back({to, from});
    move_width_ = width;
  }
  void end_copies() override {
    move_rows(step_, moves_, move_width_);
    moves_.clear();
  }
  float* output(float* host, Index floats) override {
    return host != nullptr ? step_.result(std::span(host, floats)) : step_.temporary<float>(floats);
  }
  void ask(const Activations& logits, Index first_row, const Questions& questions) override {
    detail::ask(step_, logits, first_row, questions);
  }

 private:
  /// By the next `end_copies`.
  void copy_in(std::span<const float> rows, const Activations& x) {
    const float* table = step_.table(rows);
    for (Index row = 0; row < x.count; ++row) copy_row(table + row * x.width, x.width, x.row(row));
  }

  /// The segments' shares, whose memories move on once the step has run.
  template <class Memory>
  std::vector<Share<Memory>> advancing(const Segments& segments, Index part) {
    std::vector<Share<Memory>> shares;
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      shares.push_back({&segment.memory->held<Memory>(part), first, count});
    });
    step_.then([shares] {
      for (const Share<Memory>& share : shares) share.memory->advance(share.count);
    });
    return shares;
  }

  const ResidentModel& model_;
  const Parameters& parameters_ = model_.parameters;
  Loan loan_;
  Recording& step_ = loan_.workspace().step;
  std::vector<gpu::RowMove> moves_;
  Index move_width_ = 0;
};

}  // namespace

void ResidentModel::require_current(int device) {
  const int current = current_device();
  retain::detail::require(current == device, "cuda: the model is on device ", device,
                          ", but this thread's current one is ", current);
}

std::unique_ptr<retain::detail::Device> open_device(const ResidentModel& model) {
  ResidentModel::require_current(model.device.index);
  return std::make_unique<CudaDevice>(model);
}

}  // namespace retain::cuda::detail
