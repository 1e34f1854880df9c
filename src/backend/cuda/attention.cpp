#include <algorithm>
#include <limits>

#include "backend/cuda/attention_launches.hpp"
#include "backend/cuda/cache.hpp"
#include "backend/cuda/launcher.hpp"

namespace retain::cuda {

using detail::kMostTokens;
using detail::live;
using detail::Reach;
using detail::require;
using detail::Slots;

namespace {

/// The streams of a batch go in groups of so many, whose descriptions start the scratch.
constexpr int kGroupStreams = 1024;
constexpr Index kGroupBytes = kGroupStreams * sizeof(gpu::AttentionStream);
/// A cache that serves one call can afford long rounds.
constexpr Index kMostPassingSpareRows = 4096;

/// What AttentionLaunches needs, on a context's stream.
struct StreamQueue {
  template <class Call>
  void launch(gpu::Entry entry, Index blocks, int threads, const Call& call) const {
    require(blocks <= std::numeric_limits<int>::max(),
            "attention: the batch needs more blocks than a grid has");
    detail::launch(context.stream, entry, blocks, threads, &call);
  }
  char* scratch(std::size_t) const { return context.scratch.get() + kGroupBytes; }
  Index scratch_bytes() const {
    return context.scratch_floats * Index{sizeof(float)} - kGroupBytes;
  }
  int multiprocessors() const { return context.device.multiprocessors; }

  const detail::ContextData& context;
};

void add_cache(gpu::Call& call, const Slots& slots, const gpu::CacheLayout& layout) {
  const gpu::Ring ring = detail::ring_of(Reach::of(slots.resident->options), slots.ring);
  call.weighting = ring.mask;
  call.block = ring.block;
  call.keep = ring.keep;
  call.ring = ring.rows;
  call.cached_keys = {slots.content(0), slots.slot_bytes,      layout.key_of(1),
                      layout.row_bytes, layout.number_bytes(), slots.dtype};
  call.cached_values = call.cached_keys;
  call.cached_values.data += layout.value_of(0);
}

/// Takes the call into the caches, in rounds of `at_once` tokens. Unless tensor cores have done so,
/// it attends too. They leave out the streams of one token.
void run_rounds(StreamQueue queue, const gpu::Call& call, gpu::AttentionCall attention,
                Index streams, Index at_once, bool is_attended) {
  auto* table = reinterpret_cast<gpu::AttentionStream*>(queue.context.scratch.get());
  attention.streams = table;
  attention.q = call.q;
  attention.k = call.k;
  attention.v = call.v;
  attention.out = call.out;
  const bool is_ragged = call.lengths != nullptr;
  for (Index stream = 0; stream < streams; stream += kGroupStreams) {
    const auto count = static_cast<int>(std::min<Index>(kGroupStreams, streams - stream));
    const detail::AttentionLaunches launches(queue, attention, count, queue.scratch_bytes());
    for (int first = 0, tokens = 0; first < call.tokens; first += tokens) {
      tokens = static_cast<int>(std::min<Index>(at_once, call.tokens - first));
      queue.launch(gpu::append_kernels().open,
                   retain::detail::divide_up(count, gpu::kAttentionThreads), gpu::kAttentionThreads,
                   gpu::OpenCall{call, table, static_cast<int>(stream), count, first, tokens});
      launches.append(tokens);
      if (!is_attended) launches.attend(tokens, is_ragged);
      if (is_attended && is_ragged && first == 0) launches.attend(1, false);
    }
  }
}

void attend(Context& context, const detail::ResidentOperator& resident, const Slots& slots,
            const Batch& batch) {
  detail::Launcher launcher("attention", context, resident, slots, batch);
  require(batch.gates.g.data == nullptr && batch.gates.beta.data == nullptr,
          "attention: g and beta are for retention only");
  if (!launcher.has_work()) return;
  gpu::Call& call = launcher.call;
  const Reach reach = Reach::of(resident.options);
  const bool is_causal = reach.mask == Mask::causal;
  Index at_once = kMostTokens / call.heads;
  require(!is_causal || batch.lengths != nullptr || call.tokens <= slots.ring,
          "attention: ", call.tokens, " tokens are more than the capacity of ", slots.ring);
  require(!is_causal || call.tokens <= at_once, "attention: ", call.tokens,
          " tokens are more than the ", at_once, " that one causal call takes");
  const gpu::AttentionCall attention = detail::call_for(slots);
  add_cache(call, slots, attention.cache);

  const gpu::Kernel tiled = launcher.tiled_kernel();
  const bool takes_tensor_cores = call.tokens > 1 && tiled != gpu::Kernel::tiled;
  if (takes_tensor_cores) {
    launcher.launch(tiled);
  } else if (!is_causal) {
    at_once = std::min(at_once, slots.ring - detail::rows_for_ever(reach, 0));
  }
  run_rounds({detail::ContextData::of(context)}, call, attention, batch.streams, at_once,
             takes_tensor_cores);
}

}  // namespace

Attention::Attention(Context& context, const retain::Attention& op) {
  detail::ContextData::of(context);  // Its device must be the current one.
  resident_ = std::make_shared<const detail::ResidentAttention>(op);
}

const Spec& Attention::spec() const { return live(resident_, "operator").spec; }

const AttentionOptions& Attention::options() const { return live(resident_, "operator").options; }

void Attention::run(Context& context, Cache& cache, const Batch& batch) const {
  attend(context, live(resident_, "operator"), live(cache.data_, "cache"), batch);
}

void Attention::run(Context& context, const Batch& batch) const {
  const Index tokens = std::max<Index>(batch.q.extents.tokens, 0);
  const Index room =
      options().mask == Mask::causal ? tokens : std::min(tokens, kMostPassingSpareRows);
  const bool has_one_type = batch.k.dtype == batch.q.dtype && batch.v.dtype == batch.q.dtype;
  const auto slots =
      detail::make_cache_slots(context, resident_, std::max<Index>(batch.streams, 1), room,
                               has_one_type ? batch.q.dtype : DType::f32, std::nullopt);
  attend(context, *resident_, *slots, batch);
}

}  // namespace retain::cuda
