#include "text/template/budget.hpp"

#include <utility>

#include "base/fail.hpp"

namespace retain::detail::jinja {
namespace {

constexpr std::uint64_t kBaseSteps = 4'000'000;
constexpr std::uint64_t kStepsPerByte = 64;
constexpr std::uint64_t kBaseBytes = std::uint64_t{32} << 20;
constexpr std::uint64_t kBytesPerByte = 32;
constexpr int kDeepestRecursion = 150;  // It fits a stack of 128 KiB, in an optimised build.

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(std::uint64_t message_bytes)
    : most_steps_(kBaseSteps + kStepsPerByte * message_bytes),
      most_bytes_(kBaseBytes + kBytesPerByte * message_bytes) {
  current_budget = this;
}

Budget::~Budget() { current_budget = nullptr; }

void spend(std::uint64_t steps) {
  Budget* budget = current_budget;
  if (budget == nullptr) return;
  budget->steps_ += steps;
  require(budget->steps_ <= budget->most_steps_, "the template takes more than ",
          budget->most_steps_, " steps");
}

Holding::Holding() : budget_(current_budget) {}

Holding::Holding(Holding&& other) noexcept
    : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}

Holding& Holding::operator=(Holding&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Holding::~Holding() {
  if (budget_ != nullptr) budget_->bytes_ -= bytes_;
}

void Holding::add(std::uint64_t bytes) {
  if (budget_ == nullptr) return;
  require(bytes <= budget_->most_bytes_ - budget_->bytes_, "the template takes more than ",
          budget_->most_bytes_ >> 20, " MiB of memory");
  budget_->bytes_ += bytes;
  bytes_ += bytes;
}

Deeper::Deeper() : budget_(current_budget) {
  if (budget_ == nullptr) return;
  spend(1);
  require(budget_->depth_ < kDeepestRecursion, "the template goes more than ", kDeepestRecursion,
          " levels deep");
  ++budget_->depth_;
}

Deeper::~Deeper() {
  if (budget_ != nullptr) --budget_->depth_;
}

}  // namespace retain::detail::jinja
