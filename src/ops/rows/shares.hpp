#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "ops/workers.hpp"

namespace retain::detail {

/// The pieces of a job, dealt out in advance. A thread gets the same share of every job, so it
/// finds in its own cache what it wrote or fetched before, and it reads memory in one run. When it
/// is done, it takes from the far ends of the others' shares.
class Shares {
 public:
  /// `work` is as in Workers::for_each.
  Shares(Workers& workers, double work)
      : workers_(workers),
        work_(work),
        count_(workers.shares(work) ? std::min(workers.threads(), kMostShares) : 1) {}

  int count() const { return count_; }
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

  /// Each thread that joins in calls `join(thread)`, and then `task(share, piece of that share)`.
  template <class Join, class Task>
  void run(const Join& join, const Task& task) {
    workers_.for_each(count_ > 1 ? workers_.threads() : 1, work_, [&](Index, int thread) {
      join(thread);
      for (int offset = 0; offset < count_; ++offset) {
        const int share = share_of(thread + offset);
        while (const std::optional<Index> piece = take(share, offset == 0)) task(share, *piece);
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

  std::optional<Index> take(int share, bool from_front) {
    std::atomic<Ends>& ends = left_[share].ends;
    for (Ends now = ends.load(std::memory_order_relaxed); now.front < now.back;) {
      const Ends next = from_front ? Ends{now.front + 1, now.back} : Ends{now.front, now.back - 1};
      if (ends.compare_exchange_weak(now, next, std::memory_order_relaxed)) {
        return from_front ? now.front : next.back;
      }
    }
    return std::nullopt;
  }

  Workers& workers_;
  double work_;
  int count_;
  std::array<Left, kMostShares> left_;
};

}  // namespace retain::detail
