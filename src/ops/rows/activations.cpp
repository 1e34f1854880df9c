#include "ops/rows/activations.hpp"

#include "ops/rows/shares.hpp"

namespace retain::detail {

void share_ranges(Workers& workers, Index count, Index step, double work, const void* task,
                  void (*call)(const void* task, Index first, Index last)) {
  // Several for each thread, so that one that starts late does not hold up the rest.
  constexpr Index kPiecesPerThread = 4;
  Shares shares(workers, work);
  const Index length = round_up(divide_up(count, workers.threads() * kPiecesPerThread), step);
  const Index pieces = divide_up(count, length);
  shares.deal(pieces);
  shares.run([](int) {},
             [&](int share, Index first, Index last) {
               const Index start = shares.start(share, pieces);
               call(task, (start + first) * length, std::min(count, (start + last) * length));
             });
}

}  // namespace retain::detail
