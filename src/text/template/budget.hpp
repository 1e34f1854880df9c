// A template is a program from a stranger, so its steps, its memory and its depth are counted.
#pragma once

#include <cstddef>
#include <cstdint>

namespace retain::detail::jinja {

/// While one exists, all that its thread does with values is charged to it, and throws Error past
/// its limits. What is made without one, as the constants and the messages are, is free. No value
/// may outlive the budget that it was made under.
class Budget {
 public:
  /// The limits grow with the size of the messages, as the work of an ordinary template does.
  explicit Budget(std::uint64_t message_bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend void spend(std::uint64_t steps);
  friend class Holding;
  friend class Deeper;

  std::uint64_t most_steps_;
  std::uint64_t most_bytes_;
  std::uint64_t steps_ = 0;
  std::uint64_t bytes_ = 0;
  int depth_ = 0;
};

void spend(std::uint64_t steps);
/// For bytes that are copied or searched in bulk.
inline void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 64); }

/// Memory that counts for as long as this lives.
class Holding {
 public:
  Holding();
  Holding(Holding&& other) noexcept;
  Holding& operator=(Holding&& other) noexcept;
  ~Holding();

  /// Comes before the allocation.
  void add(std::uint64_t bytes);

 private:
  Budget* budget_;
  std::uint64_t bytes_ = 0;
};

/// One step, and one level of recursion for as long as this lives.
class Deeper {
 public:
  Deeper();
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;
  ~Deeper();

 private:
  Budget* budget_;
};

}  // namespace retain::detail::jinja
