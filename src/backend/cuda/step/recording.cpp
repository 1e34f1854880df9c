#include "backend/cuda/step/recording.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/fail.hpp"
#include "base/memory.hpp"

namespace retain::cuda::detail {
namespace {

constexpr Index kPieceAlignment = 256;
constexpr std::size_t kLeastBlockBytes = 256 << 10;

}  // namespace

Recording::Pile::Place Recording::Pile::take(std::size_t bytes) {
  if (bytes == 0) return {};
  const auto start_in = [](const Block& block) -> std::size_t {
    return retain::detail::round_up(block.used, kPieceAlignment);
  };
  auto block = std::ranges::find_if(
      blocks_, [&](const Block& each) { return start_in(each) + bytes <= each.device.bytes(); });
  if (block == blocks_.end()) {
    // Doubling bounds what smaller blocks waste.
    const std::size_t size =
        std::max(bytes, blocks_.empty() ? kLeastBlockBytes : 2 * blocks_.back().device.bytes());
    // Whole results are copied back, though a kernel may write only a part of each.
    Block added = {is_mirrored_ ? Buffer(size) : Buffer::uninitialized(size), nullptr};
    if (is_mirrored_) added.host = allocate_pinned(size);
    block = blocks_.insert(block, std::move(added));
  }
  const std::size_t start = start_in(*block);
  block->used = start + bytes;
  return {block->device.as<char>() + start, is_mirrored_ ? block->host.get() + start : nullptr};
}

void Recording::Pile::take_back_all() {
  for (Block& block : blocks_) block.used = 0;
}

void Recording::Pile::list_transfers(bool to_device, std::vector<Transfer>& transfers) const {
  for (const Block& block : blocks_) {
    if (block.used == 0) continue;
    char* device = block.device.as<char>();
    char* host = block.host.get();
    transfers.push_back({to_device ? device : host, to_device ? host : device, block.used});
  }
}

void Recording::add_launch(gpu::Entry entry, Index blocks, int threads,
                           std::span<const std::byte> call) {
  if (blocks == 0) return;
  retain::detail::require(blocks <= std::numeric_limits<int>::max(),
                          "cuda: the step needs more blocks than a grid has");
  if (!loaded_.contains(entry.function)) {
    load(entry);
    loaded_.insert(entry.function);
  }
  work_.launches.push_back({entry.function, entry.shared_bytes, static_cast<unsigned>(blocks),
                            threads, work_.calls.size()});
  work_.calls.insert(work_.calls.end(), call.begin(), call.end());
}

const char* Recording::add_table(std::span<const std::byte> rows) {
  const Pile::Place place = tables_.take(rows.size());
  std::ranges::copy(rows, reinterpret_cast<std::byte*>(place.host));
  return place.device;
}

char* Recording::add_result(std::span<std::byte> host) {
  const Pile::Place place = results_.take(host.size());
  if (!host.empty()) deliveries_.push_back({host, place.host});
  return place.device;
}

char* Recording::scratch(std::size_t bytes) {
  scratch_.take_back_all();
  return scratch_.take(bytes).device;
}

const Graph* Recording::find_graph() {
  const auto found = std::ranges::find(known_, work_, &Known::work);
  if (found != known_.end()) {
    known_.splice(known_.begin(), known_, found);
  } else {
    if (known_.size() == kMostGraphs) known_.pop_back();
    Graph graph = make_graph(work_);
    if (!graph) return nullptr;
    known_.push_front({work_, std::move(graph)});
  }
  return &known_.front().graph;
}

void Recording::run() {
  if (work_.launches.empty()) return discard();
  tables_.list_transfers(true, work_.uploads);
  results_.list_transfers(false, work_.downloads);
  // A long call must not stop between two of its steps for want of a graph.
  if (const Graph* graph = find_graph()) {
    detail::launch(thread_stream(), *graph);
  } else {
    detail::launch(thread_stream(), work_);
  }
  synchronize(thread_stream());
  for (const auto& [to, from] : deliveries_) std::memcpy(to.data(), from, to.size());
  for (const auto& action : actions_) action();
  discard();
}

void Recording::discard() {
  for (Pile* pile : {&tables_, &results_, &temporaries_}) pile->take_back_all();
  work_.uploads.clear();
  work_.launches.clear();
  work_.downloads.clear();
  work_.calls.clear();
  deliveries_.clear();
  actions_.clear();
}

}  // namespace retain::cuda::detail
