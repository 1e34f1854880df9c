#include "ops/retention/schedule.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "base/fail.hpp"
#include "ops/views.hpp"

namespace retain::detail {
namespace {

/// Reading a matrix from beyond the nearest cache takes about as long as computing this many
/// tokens.
constexpr Index kTokensPerMatrixRead = 2;
/// Each slice of a head turns and scores q and k for itself, which costs as much as this many
/// columns do.
constexpr Index kColumnsPerSlice = 24;
/// Slices are multiples of this wide, because narrower tiles leave the FMA units waiting.
constexpr Index kSliceStep = 2 * cpu::kPanel;
/// Multiply-adds that make a task worth claiming on its own.
constexpr double kWorkPerTask = 2e6;
/// States of up to this many floats in all may stay in a core's cache from one call to the next.
constexpr Index kCachedFloats = 400'000;
/// Heads that share their scores take each chunk together, so their matrices must all stay in the
/// cache.
constexpr Index kMostBundledFloats = 65'536;

/// The tokens that a pass takes of each job.
enum class Tokens {
  all,
  folded,   ///< Those that the call folds into the matrix.
  pending,  ///< Those that it leaves pending.
};

Index pending_after(const Method& method, const RetentionJob& job) {
  if (job.tokens == 0) return job.state.pending;
  if (method.form != Form::chunkwise) return 0;
  return Folds(method, job).pending;
}

/// The width of the slices that let `threads` finish `heads` equal heads soonest.
Index slice_width(Index columns, Index heads, Index threads) {
  const auto time = [&](Index width) {
    return divide_up(heads * divide_up(columns, width), threads) * (width + kColumnsPerSlice);
  };
  Index best = columns;
  for (Index slices = 2; slices <= std::min(threads, columns / kSliceStep); ++slices) {
    const Index width = round_up(divide_up(columns, slices), kSliceStep);
    if (time(width) < time(best)) best = width;
  }
  return best;
}

/// How many alike heads make a bundle, such that no thread is left with much less than another.
Index bundle_size(const PreparedSpec& prepared, Index heads, Index threads) {
  if (prepared.alike_heads() == 1) return 1;
  const cpu::HeadShape& shape = prepared.head_shape();
  const Index most = kMostBundledFloats / (2 * shape.pairs * shape.padded_value_dim);
  for (Index size = std::min(most, prepared.alike_heads()); size > 1; --size) {
    const Index bundles = heads / size;
    if (prepared.alike_heads() % size == 0 && (bundles % threads == 0 || bundles >= 8 * threads)) {
      return size;
    }
  }
  return 1;
}

/// Makes `call` one on columns [first, first + width) of v and the output. No sum runs across
/// columns, so their bits stay the same.
void narrow(cpu::Head& call, Index first, Index width) {
  call.shape.value_dim = std::min(width, call.shape.value_dim - first);
  call.shape.padded_value_dim = round_up(call.shape.value_dim, cpu::kPanel);
  call.v.data += first * call.v.channel_stride;
  call.out.data += first * call.out.channel_stride;
}

template <class Void>
Index head_bytes(const BasicView<Void>& view) {
  return view.data != nullptr ? view.strides.head * size_of(view.dtype) : 0;
}

}  // namespace

/// One fork and join. Its units are the slices of each head of each job, or else its bundles of
/// heads. A task is a run of them.
class Schedule::Pass {
 public:
  Pass(const Schedule& schedule, const Method& method, const Jobs& jobs, Tokens tokens,
       bool is_cached)
      : workers_(schedule.workers_),
        prepared_(schedule.prepared_),
        method_(method),
        jobs_(jobs),
        tokens_(tokens),
        is_cached_(is_cached),
        heads_(prepared_.spec().shape.heads),
        width_(prepared_.head_shape().padded_value_dim) {
    const Index columns = width_;
    for (Index i = 0; i < jobs.count; ++i) work_ += work_of(jobs[i]);
    if (workers_.shares(work_)) {
      width_ = slice_width(columns, jobs.count * heads_, workers_.threads());
    }
    slices_ = divide_up(columns, width_);
    if (method.form == Form::chunkwise && !slices_heads()) {
      const Index threads = workers_.shares(work_) ? workers_.threads() : 1;
      bundle_ = bundle_size(prepared_, jobs.count * heads_, threads);
    }
  }

  /// Whether one unit might write new pending tokens over old ones that another has yet to read.
  bool would_race() const {
    if (!shares_keys() || method_.form != Form::chunkwise) return false;
    for (Index i = 0; i < jobs_.count; ++i) {
      const RetentionJob job = jobs_[i];
      const Folds folds(method_, job);
      if (folds.count > 0 && folds.pending > 0 && job.spare == nullptr) return true;
    }
    return false;
  }

  void run() const {
    if (work_ == 0) return;
    const Index units = jobs_.count * heads_ / bundle_ * slices_;
    const auto worthwhile = static_cast<Index>(std::min(work_ / kWorkPerTask, 1e9)) + 1;
    const Index tasks =
        workers_.shares(work_) ? std::min(units, round_up(worthwhile, workers_.threads())) : 1;
    workers_.for_each(tasks, work_, [&](Index task, int thread) {
      run_units(task * units / tasks, (task + 1) * units / tasks, workers_.scratch(thread).data());
    });
  }

 private:
  struct Unit {
    RetentionJob job;
    Index head;  ///< The first of its bundle.
    Index slice;
  };

  bool slices_heads() const { return slices_ > 1; }
  bool shares_keys() const { return slices_heads() || bundle_ < prepared_.alike_heads(); }

  double work_of(const RetentionJob& job) const {
    Index tokens = job.tokens;
    if (tokens_ != Tokens::all) {
      const Index left = std::min(tokens, pending_after(method_, job));
      tokens = tokens_ == Tokens::pending ? left : tokens - left;
    }
    const Shape& shape = prepared_.spec().shape;
    return static_cast<double>(tokens > 0 ? tokens + kTokensPerMatrixRead : 0) *
           static_cast<double>(2 * shape.heads * shape.key_dim * shape.value_dim);
  }

  void run_units(Index first, Index last, float* scratch) const {
    // States that nearly fit in the cache are taken back and forth, to start with what it holds.
    const Index step = is_cached_ && jobs_[0].state.position % 2 != 0 ? -1 : 1;
    Index index = step > 0 ? first : last - 1;
    std::array<cpu::Head, 2> calls;  // By turns, this unit's and the next one's.
    bool is_described = false;
    for (Index left = last - first; left > 0; --left, index += step) {
      const Unit unit = unit_at(index);
      if (unit.job.tokens == 0) continue;
      cpu::Head& call = calls[left % 2];
      cpu::Head& next = calls[1 - left % 2];
      if (!std::exchange(is_described, false)) describe(unit, scratch, call);
      if (!is_cached_ && left > 1) {
        const Unit following = unit_at(index + step);
        is_described = following.job.tokens > 0;
        if (is_described) describe(following, scratch, next);
      }
      if (method_.form == Form::chunkwise) {
        run_spans(unit, call, is_described ? &next : nullptr, scratch);
        continue;
      }
      const cpu::Kernels& kernels = *method_.kernels;
      if (call.pending > 0) kernels.fold(call, call.pending);
      (method_.form == Form::parallel ? kernels.parallel : kernels.recurrent)(call);
    }
  }

  Unit unit_at(Index index) const {
    const Index whole = index / slices_ * bundle_;
    return {jobs_[whole / heads_], whole % heads_, index % slices_};
  }

  /// The first head of a unit, made in place, since a copy shows in a small head's time.
  void describe(const Unit& unit, float* scratch, cpu::Head& call) const {
    const RetentionJob& job = unit.job;
    const auto part = [&](const auto& view) { return view.slice(job.first, job.tokens); };
    const RetentionItem& item = job.item;
    new (&call) cpu::Head(describe_rows(prepared_, part(item.q), part(item.k), part(item.v),
                                        part(item.out), unit.head));
    if (call.shape.gate_width > 0) call.g = rows_of(part(item.gates.g), unit.head);
    if (call.shape.delta_rule) call.beta = rows_of(part(item.gates.beta), unit.head);
    call.state = part_of(job.state, unit);
    call.position = job.state.position;
    call.pending = job.state.pending;
    call.scratch = scratch + cpu::kChunk * (key_floats() + call.shape.gate_width);
    if (slices_heads()) narrow(call, unit.slice * width_, width_);
  }

  cpu::HeadState part_of(PackedState& state, const Unit& unit) const {
    cpu::HeadState part = state.head(prepared_, unit.head);
    part.folded = part.matrix += unit.slice * width_ * 2 * prepared_.head_shape().pairs;
    part.values += unit.slice * width_ * cpu::kChunk;
    return part;
  }

  void run_spans(const Unit& unit, cpu::Head& call, const cpu::Head* next, float* scratch) const {
    const RetentionJob& job = unit.job;
    const RetentionItem& item = job.item;
    cpu::Bundle bundle = {.heads = bundle_,
                          .state_stride = PackedState::head_floats(prepared_.head_shape()),
                          .v_stride = head_bytes(item.v),
                          .out_stride = head_bytes(item.out),
                          .g_stride = head_bytes(item.gates.g),
                          .beta_stride = head_bytes(item.gates.beta),
                          .is_cached = is_cached_};
    bool is_first = true;
    for_each_span(job, method_.chunk_offset, [&](const cpu::ChunkSpan& span) {
      if (tokens_ != Tokens::all && span.closes != (tokens_ == Tokens::folded)) return;
      if (job.spare != nullptr) {
        const cpu::HeadState after = part_of(*job.spare, unit);
        if (span.first > 0) call.state = after;
        call.state.folded = after.matrix;
      }
      if (shares_keys() && (is_first || job.spare != nullptr)) {
        protect_pending(unit, span, call.state, scratch);
      }
      // Fetched during the last span that is long enough to hide it.
      const bool ends_soon = job.tokens - span.first - span.count < cpu::kChunk;
      call.next = ends_soon ? std::exchange(next, nullptr) : nullptr;
      method_.kernels->chunkwise(call, bundle, span);
      bundle.is_cached = true;
      is_first = false;
    });
  }

  /// Alike heads have their pending keys in common, and slices their gates too. The first of them
  /// may add to those but not start them again, so otherwise `state` gets a copy in `scratch`.
  void protect_pending(const Unit& unit, const cpu::ChunkSpan& span, cpu::HeadState& state,
                       float* scratch) const {
    const bool may_write = unit.slice == 0 && (!span.closes || unit.job.spare != nullptr);
    if (!may_write || unit.head % prepared_.alike_heads() != 0) {
      std::copy_n(state.keys, span.pending * key_floats(), scratch);
      state.keys = scratch;
    }
    if (!may_write && slices_heads()) {
      float* gates = scratch + cpu::kChunk * key_floats();
      std::copy_n(state.gates, span.pending * prepared_.head_shape().gate_width, gates);
      state.gates = gates;
    }
  }

  Index key_floats() const { return 2 * prepared_.head_shape().padded_pairs; }

  Workers& workers_;
  const PreparedSpec& prepared_;
  const Method& method_;
  const Jobs& jobs_;
  Tokens tokens_;
  bool is_cached_;
  Index heads_;
  Index width_;  ///< Of a slice.
  Index slices_ = 1;
  Index bundle_ = 1;
  double work_ = 0;
};

void validate_form(Form form) {
  require(form == Form::chunkwise || form == Form::parallel || form == Form::recurrent,
          "retention: there is no form ", static_cast<int>(form));
}

void Schedule::run(const Method& method, const Jobs& jobs) const {
  if (jobs.count == 0) return;
  const PackedState& any_state = jobs[0].state;
  const bool is_cached =
      workers_.returns_to(&any_state) && jobs.count * std::ssize(any_state.floats) <= kCachedFloats;
  const Pass whole(*this, method, jobs, Tokens::all, is_cached);
  if (whole.would_race()) {
    Pass(*this, method, jobs, Tokens::folded, is_cached).run();
    Pass(*this, method, jobs, Tokens::pending, is_cached).run();
  } else {
    whole.run();
  }
  for (Index i = 0; i < jobs.count; ++i) {
    const RetentionJob job = jobs[i];
    job.state.pending = pending_after(method, job);
    job.state.position += job.tokens;
    if (job.spare != nullptr) job.state.floats.swap(job.spare->floats);
  }
}

}  // namespace retain::detail
