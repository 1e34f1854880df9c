// Work is counted in products with a weight, and turned into time by what the last steps took. How
// a prompt is cut changes no bit, so only waiting depends on any of this.
#include "generate/serving/stepper.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "base/shortages.hpp"
#include "base/stopwatch.hpp"
#include "model/stream_masks.hpp"

namespace retain::detail {
namespace {

/// A product with a key or a value takes about so many times as long as one with a weight.
constexpr double kAttentionCost = 3;
constexpr Index kFirstStepTokens = 16;
/// However many choices are being written, prompts may have so many rows.
constexpr Index kLeastPromptRows = 64;
constexpr Index kMostLogits = Index{4} << 20;
constexpr Index kLeastLogitRows = 32;

/// A batch that finds no device memory has changed no stream. Each part then tries alone, so that
/// only a request which cannot go on fails.
template <class Part, class Work>
void together_or_apart(const std::vector<Part>& parts, const Work& work) {
  try {
    work(parts);
  } catch (const NoDeviceMemory&) {
    for (const Part& part : parts) {
      if (!part.task->failure()) part.task->attempt([&] { work(std::span(&part, 1)); });
    }
  }
}

}  // namespace

Stepper::Stepper(const Model& model, const SchedulerOptions& options)
    : model_(model),
      context_(options.context),
      most_logit_rows_(std::max(kMostLogits / model.info().vocabulary, kLeastLogitRows)),
      wanted_seconds_(options.step_seconds),
      work_per_step_(static_cast<double>(kFirstStepTokens * model.info().parameters)) {
  require(wanted_seconds_ > 0, "step_seconds must be above 0, not ", wanted_seconds_);
  // Before states take up the device's memory.
  if (keeps_its_logits(model)) Stream(model).reserve(context_);
  const StreamMasks masks(data_of(model));
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    if (const std::optional<Reach> reach = masks.of(layer)) {
      const Shape& shape = model.spec(layer).shape;
      const auto products = static_cast<double>(shape.heads * (shape.key_dim + shape.value_dim));
      attention_.emplace_back(kAttentionCost * products, reach->visible(reach->period() - 1));
    }
  }
}

Stepper::Done Stepper::step(std::span<Task* const> tasks) {
  const Stopwatch stopwatch;
  std::vector<Reading> readings;
  std::vector<Turn> turns;
  double writing_work = 0;
  for (Task* task : tasks) {
    if (task->choices().front().written().empty()) readings.push_back({task});
    for (Choice& choice : task->choices()) {
      if (choice.has_ended() || choice.written().empty()) continue;
      turns.push_back({task, &choice, std::span(choice.written()).last(1)});
      writing_work += work_at(static_cast<Index>(choice.stream->position()));
    }
  }
  const double allowed = std::max(work_per_step_ - writing_work, work_per_step_ / 2);
  const Index rows = std::max(Stream::kTokensPerPass - std::ssize(turns), kLeastPromptRows);
  const double reading_work = share_out(readings, allowed, rows);

  Done done;
  try {
    const bool has_passed = !turns.empty() || reading_work > 0;
    done.tokens_written = std::ssize(turns);
    together_or_apart(readings, [&](std::span<const Reading> some) { score(some); });
    for (auto [task, tokens] : readings) {
      done.tokens_read += std::ssize(tokens);
      if (task->plan().scores_prompt()) {
        tokens = {};
      } else {
        task->note_read(std::ssize(tokens), rows_);
      }
      const bool draws = task->unread() == 0 && !task->has_ended();
      if (draws || !tokens.empty())
        turns.push_back({task, &task->choices().front(), tokens, draws});
      if (draws) done.tokens_written += std::ssize(task->choices());
    }
    std::stable_partition(turns.begin(), turns.end(), std::mem_fn(&Turn::draws));
    together_or_apart(turns, [&](std::span<const Turn> some) { take(some); });
    done.seconds = stopwatch.seconds();
    if (has_passed) least_seconds_ = std::min(least_seconds_, done.seconds);
    if (reading_work > 0) {
      learn(reading_work + writing_work, done.seconds, reading_work > allowed / 2);
    }
  } catch (const std::exception& error) {
    // Every request has been checked, so this is the model's fault, or the machine's.
    for (Task* task : tasks) task->fail(error.what());
    done = {};
  }
  return done;
}

double Stepper::work_at(Index position) const {
  auto work = static_cast<double>(model_.info().parameters);
  for (const auto& [per_key, most_keys] : attention_) {
    work += per_key * static_cast<double>(std::min(position, most_keys));
  }
  return work;
}

/// The oldest prompt has up to half, so that none starves. The rest goes to the shortest first, so
/// that none is stuck behind a long one. Returns the work that was given out.
double Stepper::share_out(std::span<Reading> readings, double work, Index rows) const {
  if (readings.empty()) return 0;
  double given = 0;
  Index scored_rows = most_logit_rows_;
  const auto give = [&](Reading& reading, double share) {
    const Task& task = *reading.task;
    const bool is_scored = task.plan().scores_prompt();
    const double each = work_at(task.read() + Stream::kTokensPerPass / 2);
    const auto open_rows = static_cast<double>(is_scored ? std::min(rows, scored_rows) : rows);
    const auto fitting = static_cast<Index>(share * std::min((work - given) / each, open_rows));
    const Index had = std::ssize(reading.tokens);
    reading.tokens = task.next_to_read(had + std::max<Index>(fitting, given > 0 ? 0 : 1));
    const Index more = std::ssize(reading.tokens) - had;
    given += each * static_cast<double>(more);
    rows -= more;
    if (is_scored) scored_rows -= more;
  };
  give(readings.front(), 0.5);
  std::ranges::stable_sort(readings, {}, [](const Reading& one) { return one.task->unread(); });
  for (Reading& reading : readings) give(reading, 1);
  return given;
}

/// Prompts that are scored go apart, so that no other token pays for a row of logits.
void Stepper::score(std::span<const Reading> readings) {
  std::vector<StreamItem> batch;
  rows_.clear();
  for (const auto& [task, tokens] : readings) {
    if (!task->plan().scores_prompt() || tokens.empty()) continue;
    batch.push_back({&*task->choices().front().stream, tokens});
    task->ask_of_prompt(std::ssize(tokens), rows_);
  }
  rows_.feed(context_, batch, {.rows = OutputRows::every});
  Index first = 0;
  for (const Reading& reading : readings) {
    if (!reading.task->plan().scores_prompt()) continue;
    const Index count = std::ssize(reading.tokens);
    reading.task->attempt([&] { reading.task->note_read(count, rows_, first); });
    first += count;
  }
}

/// Those that draw come first. A GPU does it all in one launch. The CPU goes back for the rows of
/// logits that are wanted, a bounded number at a time.
void Stepper::take(std::span<const Turn> turns) {
  std::vector<StreamItem> batch;
  for (const Turn& turn : turns) batch.push_back({&*turn.choice->stream, turn.tokens});
  turns = turns.first(std::ranges::count_if(turns, &Turn::draws));
  if (keeps_its_logits(model_)) return draw(turns, batch);
  Stream::feed_batch(context_, batch);
  for (StreamItem& item : batch) item.tokens = {};
  for (Index first = 0; first < std::ssize(turns); first += most_logit_rows_) {
    const Index rows = std::min<Index>(std::ssize(turns) - first, most_logit_rows_);
    draw(turns.subspan(first, rows), std::span(batch).subspan(first, rows));
  }
}

/// The batch starts with the streams of these turns.
void Stepper::draw(std::span<const Turn> turns, std::span<const StreamItem> batch) {
  std::vector<Turn> drawing;
  rows_.clear();
  for (Index row = 0; row < std::ssize(turns); ++row) {
    for (Choice& choice : turns[row].task->drawing_with(*turns[row].choice)) {
      rows_.ask(choice.question(row));
      drawing.push_back({turns[row].task, &choice});
    }
  }
  rows_.feed(context_, batch);
  for (Index i = 0; i < std::ssize(drawing); ++i) {
    Task& task = *drawing[i].task;
    if (!task.failure()) task.attempt([&] { task.write(*drawing[i].choice, rows_[i], scratch_); });
  }
}

/// A step with little to read is mostly the reading of the weights, and says little about a full
/// one.
void Stepper::learn(double work, double seconds, bool was_full) {
  // Where one pass is slower than is wanted, steps would otherwise shrink to a token each.
  const double wanted = std::max(wanted_seconds_, 1.5 * least_seconds_);
  const double fitting = work * wanted / std::max(seconds, 1e-6);
  if (was_full || seconds > wanted || fitting > work_per_step_) work_per_step_ = fitting;
}

}  // namespace retain::detail
