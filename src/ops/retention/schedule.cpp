#include "ops/retention/schedule.hpp"

#include <algorithm>
#include <array>
#include <new>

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
/// cache. More than this many would save little, and each takes room on the stack.
constexpr Index kMostBundled = 4;
constexpr Index kMostBundledFloats = 65'536;

/// Cuts a job at the chunk grid, which is fixed in absolute positions. Returns how many tokens are
/// left pending.
template <class Visit>
Index for_each_span(const Job& job, Index chunk_offset, const Visit& visit) {
  Index pending = job.state.pending;
  for (Index first = 0; first < job.tokens;) {
    const auto on_grid =
        static_cast<Index>((job.state.position + first + chunk_offset) % cpu::kChunk);
    // More can be pending than the grid implies, if the state was last used with another offset.
    const Index room = cpu::kChunk - std::max(on_grid, pending);
    const Index count = std::min(room, job.tokens - first);
    visit(cpu::ChunkSpan{
        .first = first, .count = count, .pending = pending, .closes = count == room});
    pending = count == room ? 0 : pending + count;
    first += count;
  }
  return pending;
}

/// The tokens that a pass takes of each job.
enum class Tokens {
  all,
  folded,   ///< Those that the call folds into the matrix.
  pending,  ///< Those that it leaves pending.
};

Index pending_after(const Method& method, const Job& job) {
  if (job.tokens == 0) return job.state.pending;
  if (method.form != Form::chunkwise) return 0;
  return for_each_span(job, method.chunk_offset, [](const cpu::ChunkSpan&) {});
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
  const cpu::HeadShape& shape = prepared.head_shape();
  for (Index size = std::min(kMostBundled, prepared.alike_heads()); size > 1; --size) {
    const Index bundles = heads / size;
    if (prepared.alike_heads() % size == 0 &&
        size * 2 * shape.pairs * shape.padded_value_dim <= kMostBundledFloats &&
        (bundles % threads == 0 || bundles >= 8 * threads)) {
      return size;
    }
  }
  return 1;
}

/// Makes `call` one on columns [first, first + width) of v, the state and the output. No sum runs
/// across columns, so their bits stay the same.
void narrow(cpu::Head& call, Index first, Index width) {
  call.shape.value_dim = std::min(width, call.shape.value_dim - first);
  call.shape.padded_value_dim = round_up(call.shape.value_dim, cpu::kPanel);
  call.state.matrix += first * 2 * call.shape.pairs;
  call.state.values += first * cpu::kChunk;
  call.v.data += first * call.v.channel_stride;
  call.out.data += first * call.out.channel_stride;
}

}  // namespace

/// One fork and join. Its units are the slices of each job of each head, or else of each bundle of
/// heads, so that neighbours share their tables. A task is a run of them.
class Schedule::Pass {
 public:
  Pass(const Schedule& schedule, const Method& method, const Jobs& jobs, Tokens tokens)
      : workers_(schedule.workers_),
        prepared_(schedule.prepared_),
        method_(method),
        jobs_(jobs),
        tokens_(tokens),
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

  bool slices_heads() const { return slices_ > 1; }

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
    Job job;
    Index head;  ///< The first of its bundle.
    Index slice;
  };

  double work_of(const Job& job) const {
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
    const PackedState& any_state = jobs_[0].state;
    const bool prefetches = jobs_.count * std::ssize(any_state.floats) > kCachedFloats;
    // States that nearly fit in the cache are taken back and forth, to start with what it holds.
    const Index step = any_state.position % 2 == 0 ? 1 : -1;
    Index index = step > 0 ? first : last - 1;
    std::array<cpu::Head, kMostBundled + 1> calls;  // A bundle, and the head after it.
    for (Index left = last - first; left > 0; --left, index += step) {
      const Unit unit = unit_at(index);
      if (unit.job.tokens == 0) continue;
      for (Index i = 0; i < bundle_; ++i) {
        describe(unit, i, scratch, calls[i]);
        if (prefetches && i > 0) calls[i - 1].next = &calls[i];
      }
      if (slices_heads()) protect_pending(unit, calls[0], scratch);
      if (prefetches && left > 1) {
        if (const Unit next = unit_at(index + step); next.job.tokens > 0) {
          describe(next, 0, scratch, calls[bundle_]);
          calls[bundle_ - 1].next = &calls[bundle_];
        }
      }
      compute(unit.job, calls.data());
    }
  }

  Unit unit_at(Index index) const {
    const Index whole = index / slices_;
    return {jobs_[whole % jobs_.count], whole / jobs_.count * bundle_, index % slices_};
  }

  /// Slices have the pending keys and gates in common. The first may add to them, and none may fold
  /// them in place, so otherwise `call` gets a copy in `spare`.
  void protect_pending(const Unit& unit, cpu::Head& call, float* spare) const {
    if (tokens_ == Tokens::pending && unit.slice == 0) return;
    const bool are_folded =
        tokens_ == Tokens::pending && pending_after(method_, unit.job) <= unit.job.tokens;
    const Index rows = are_folded ? 0 : call.pending;
    float* spare_gates = spare + cpu::kChunk * key_floats();
    std::copy_n(call.state.keys, rows * key_floats(), spare);
    std::copy_n(call.state.gates, rows * call.shape.gate_width, spare_gates);
    call.state.keys = spare;
    call.state.gates = spare_gates;
  }

  Index key_floats() const { return 2 * prepared_.head_shape().padded_pairs; }

  /// The `member`th head of a unit, made in place, since a copy shows in a small head's time.
  void describe(const Unit& unit, Index member, float* scratch, cpu::Head& call) const {
    const Job& job = unit.job;
    const Index head = unit.head + member;
    const auto part = [&](const auto& view) { return view.slice(job.first, job.tokens); };
    const RetentionItem& item = job.item;
    new (&call) cpu::Head(
        describe_rows(prepared_, part(item.q), part(item.k), part(item.v), part(item.out), head));
    if (call.shape.gate_width > 0) call.g = rows_of(part(item.gates.g), head);
    if (call.shape.delta_rule) call.beta = rows_of(part(item.gates.beta), head);
    call.state = job.state.head(prepared_, head);
    call.position = job.state.position;
    call.pending = job.state.pending;
    call.scratch = scratch + cpu::kChunk * (key_floats() + call.shape.gate_width);
    if (slices_heads()) narrow(call, unit.slice * width_, width_);
  }

  void compute(const Job& job, const cpu::Head* calls) const {
    const cpu::Kernels& kernels = *method_.kernels;
    if (method_.form == Form::chunkwise) {
      for_each_span(job, method_.chunk_offset, [&](const cpu::ChunkSpan& span) {
        if (tokens_ == Tokens::all || span.closes == (tokens_ == Tokens::folded)) {
          kernels.chunkwise(calls, bundle_, span);
        }
      });
      return;
    }
    if (job.state.pending > 0) kernels.fold(*calls, job.state.pending);
    (method_.form == Form::parallel ? kernels.parallel : kernels.recurrent)(*calls);
  }

  Workers& workers_;
  const PreparedSpec& prepared_;
  const Method& method_;
  const Jobs& jobs_;
  Tokens tokens_;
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
  const Pass whole(*this, method, jobs, Tokens::all);
  if (whole.slices_heads()) {
    // Every slice must have read the old pending keys before one of them writes the new.
    Pass(*this, method, jobs, Tokens::folded).run();
    Pass(*this, method, jobs, Tokens::pending).run();
  } else {
    whole.run();
  }
  for (Index i = 0; i < jobs.count; ++i) {
    const Job job = jobs[i];
    job.state.pending = pending_after(method, job);
    job.state.position += job.tokens;
  }
}

}  // namespace retain::detail
