#include "ops/rows/shares.hpp"

#include <atomic>
#include <vector>

#include "base/read_ahead.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using detail::ReadAhead;

TEST(Shares, EveryPieceIsTakenOnceOnAnyThreads) {
  constexpr double kMuchWork = 1e9;
  for (const int threads : {1, 2, 5, 35}) {
    Context context({.threads = threads});
    for (const Index pieces : {0, 1, 3, 64, 1001}) {
      detail::Shares shares(detail::Workers::of(context), kMuchWork);
      shares.deal(pieces);
      std::vector<std::atomic<int>> taken(pieces);
      shares.run([](int) {},
                 [&](int share, Index first, Index last) {
                   for (Index i = first; i < last; ++i) ++taken.at(shares.start(share, pieces) + i);
                 });
      EXPECT_EQ(std::ranges::count_if(taken, [](const auto& n) { return n == 1; }), pieces);
    }
  }
}

int steps_left(ReadAhead& ahead) {
  int steps = 0;
  while (ahead.step()) ++steps;
  return steps;
}

TEST(ReadAhead, GoesOnWhereItWasAndComesToAnEnd) {
  const std::vector<std::byte> memory(std::size_t{3} << 12);
  const auto page = [&](std::size_t index) { return std::span(memory).subspan(index << 12, 4096); };
  ReadAhead ahead;
  EXPECT_FALSE(ahead.step());
  ahead.assign(std::array{page(0)});
  const int steps = steps_left(ahead);
  ASSERT_GT(steps, 1);

  ahead.assign(std::array{page(1), page(2).first(0), page(2)});
  ASSERT_TRUE(ahead.step());
  ahead.assign(std::array{page(1), page(2)});
  EXPECT_EQ(steps_left(ahead), 2 * steps - 1);
  ahead.assign(std::array{page(1), page(2), page(0)});
  EXPECT_EQ(steps_left(ahead), steps);

  ahead.assign(std::array{page(1)});
  ahead.assign({});
  EXPECT_FALSE(ahead.step());
}

}  // namespace
}  // namespace retain::test
