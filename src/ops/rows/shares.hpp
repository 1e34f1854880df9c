#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "ops/workers.hpp"

namespace retain::detail {

/// The pieces of a job, dealt out in advance. A thread gets the same share of every job, so it
/// finds in its own cache what it wrote or fetched before, and it reads memory in one run. When it
/// is done, it takes from the far ends of the others' shares.
class Shares {
 public:
  /// `work` is as in Workers::for_each.
  Shares(Workers& workers, double work)
      : workers_(workers), work_(work), count_(std::min(workers.threads(), kMostShares)) {}

  int share_of(int thread) const { return thread % count_; }
  /// Where a share starts, if `pieces` are dealt out evenly.
  Index start(int share, Index pieces) const { return pieces * share / count_; }
  Index size(int share, Index pieces) const {
    return start(share + 1, pieces) - start(share, pieces);
  }

  /// Gives each share its part of so many more pieces.
  void deal(Index pieces) {
    for (int share = 0; share < count_; ++share) {
      std::atomic<Ends>& ends = left_[share].ends;
      const Index back = ends.load(std::memory_order_relaxed).back + size(share, pieces);
      ends.store({0, static_cast<std::uint32_t>(back)}, std::memory_order_relaxed);
    }
  }

  /// Each thread that joins in calls `join(thread)`, and then `task(share, first, last)` on runs of
  /// pieces, which are counted from the start of their share.
  template <class Join, class Task>
  void run(const Join& join, const Task& task) {
    workers_.for_each(workers_.threads(), work_, [&](Index, int thread) {
      join(thread);
      for (int offset = 0; offset < count_; ++offset) {
        const int share = share_of(thread + offset);
        for (Ends taken = {}; take(share, offset == 0, taken);)
          task(share, taken.front, taken.back);
      }
    });
  }

 private:
  /// With more threads, several have one share.
  static constexpr int kMostShares = 32;

  struct alignas(8) Ends {
    std::uint32_t front, back;
  };
  struct alignas(kCacheLine) Left {
    std::atomic<Ends> ends = Ends{0, 0};
  };

  /// Each taking waits for the thread's stores, so it takes a third of what is left.
  bool take(int share, bool from_front, Ends& taken) {
    std::atomic<Ends>& ends = left_[share].ends;
    for (Ends now = ends.load(std::memory_order_relaxed); now.front < now.back;) {
      const std::uint32_t count = divide_up(now.back - now.front, 3);
      const std::uint32_t cut = from_front ? now.front + count : now.back - count;
      const Ends front = {now.front, cut};
      const Ends back = {cut, now.back};
      taken = from_front ? front : back;
      if (ends.compare_exchange_weak(now, from_front ? back : front, std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  Workers& workers_;
  double work_;
  int count_;
  std::array<Left, kMostShares> left_;
};

}  // namespace retain::detail
