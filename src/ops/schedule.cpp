#include "ops/schedule.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "ops/views.hpp"

namespace retain::detail {
namespace {

/// Reading a matrix from beyond the nearest cache takes about as long as computing this many
/// tokens.
constexpr Index kTokensPerMatrixRead = 2;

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

cpu::Head describe_head(const Plan& plan, const Job& job, Index head, float* scratch) {
  const auto part = [&](const auto& view) { return view.slice(job.first, job.tokens); };
  const BatchItem& item = job.item;
  cpu::Head call =
      describe_rows(plan, part(item.q), part(item.k), part(item.v), part(item.out), head);
  call.state = job.state.head(plan, head);
  call.position = job.state.position;
  call.scratch = scratch;
  return call;
}

}  // namespace

void validate_form(Form form) {
  require(form == Form::chunkwise || form == Form::parallel || form == Form::recurrent,
          "retention: there is no form ", static_cast<int>(form));
}

double Schedule::work_of(const Job& job) const {
  const Shape& shape = plan_.spec().shape;
  return static_cast<double>(job.tokens + kTokensPerMatrixRead) *
         static_cast<double>(2 * shape.heads * shape.key_dim * shape.value_dim);
}

void Schedule::run_head(const Method& method, const Job& job, Index head, float* scratch) const {
  if (job.tokens == 0) return;
  const cpu::Kernels& kernels = *method.kernels;
  const cpu::Head call = describe_head(plan_, job, head, scratch);
  if (method.form == Form::chunkwise) {
    for_each_span(job, method.chunk_offset,
                  [&](const cpu::ChunkSpan& span) { kernels.chunkwise(call, span); });
    return;
  }
  if (job.state.pending > 0) kernels.fold(call, job.state.pending);
  (method.form == Form::parallel ? kernels.parallel : kernels.recurrent)(call);
}

void Schedule::advance(const Method& method, const Job& job) {
  if (job.tokens == 0) return;
  job.state.pending = method.form == Form::chunkwise
                          ? for_each_span(job, method.chunk_offset, [](const cpu::ChunkSpan&) {})
                          : 0;
  job.state.position += job.tokens;
}

}  // namespace retain::detail
