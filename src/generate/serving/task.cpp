#include "generate/serving/task.hpp"

#include <algorithm>
#include <utility>

#include "base/shortages.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

/// A stream grows by at least so many tokens at a time.
constexpr Index kLeastGrowth = 256;
/// Where two prompts part is worth a state only this far from any other.
constexpr Index kLeastParting = 16;

Index position_of(const Stream& stream) { return static_cast<Index>(stream.position()); }

/// How many more tokens it can take without growing.
Index room_left(const Stream& stream) {
  const StreamData& data = StreamData::of(stream);
  if (data.capacity >= data.growth.most_capacity) return kMostCachedTokens;
  return data.capacity - position_of(stream);
}

/// Without the room for tokens that have yet to come.
std::size_t bytes_in_use(const Stream& stream) {
  const Index spare = std::max<Index>(StreamData::of(stream).capacity - position_of(stream), 0);
  const Index spare_bytes =
      spare / cpu::kTile * cpu::kTile * growth_per_token(data_of(stream.model()));
  return stream.bytes() - std::min<std::size_t>(spare_bytes, stream.bytes());
}

}  // namespace

Task::Task(RequestPlan plan, const Model& model, CacheStore& store, const std::string& arithmetic)
    : plan_(std::move(plan)),
      model_(model),
      store_(store),
      arithmetic_(arithmetic),
      echo_decoder_(model.tokenizer()) {
  for (Writer& writer : plan_.writers) {
    choices_.emplace_back(plan_, std::ssize(choices_), std::move(writer));
  }
}

bool Task::has_ended() const {
  return failure_ || std::ranges::all_of(choices_, &Choice::has_ended);
}

Usage Task::usage() const {
  Usage usage = {.prompt_tokens = std::ssize(plan_.prompt), .cached_tokens = cached_};
  Index longest = 0;
  for (const Choice& choice : choices_) {
    usage.completion_tokens += std::ssize(choice.written());
    longest = std::max<Index>(longest, std::ssize(choice.written()));
  }
  // The last token that was written is not read.
  const Index taken = read_ + std::max<Index>(longest - 1, 0);
  if (sight_) usage.tokens_out_of_sight = std::max<Index>(taken - sight_->keep - sight_->window, 0);
  usage.state_bytes = has_started() ? bytes_in_use(*choices_.front().stream) : left_bytes_;
  return usage;
}

bool Task::needs_tending() const {
  if (!has_started() || is_at_mark()) return true;
  return std::ranges::any_of(choices_, [](const Choice& choice) {
    if (choice.has_ended()) return false;
    return choice.stream ? room_left(*choice.stream) <= 0 : !choice.written().empty();
  });
}

void Task::tend() {
  if (!has_started()) start();
  Stream& first = *choices_.front().stream;
  if (is_at_mark()) keep_mark();
  for (Choice& choice : choices_) {
    if (choice.has_ended()) continue;
    if (!choice.stream && !choice.written().empty()) choice.stream = first;
    if (choice.stream && room_left(*choice.stream) <= 0) {
      choice.stream->reserve_tokens(room_for(position_of(*choice.stream)));
    }
  }
}

void Task::keep_mark() {
  const bool is_landmark = plan_.marks.extract(plan_.marks.begin()).mapped();
  try {
    Prefix prefix = prefix_of(*choices_.front().stream);
    prefix.is_landmark = is_landmark;
    store_.add(std::move(prefix));
  } catch (const NoDeviceMemory&) {
    return;  // The request itself does not need the copy.
  }
}

void Task::start() {
  Stream stream(model_, plan_.stream);
  scope_ = Scope::of(stream, arithmetic_, plan_.request.tenant);
  sight_ = stream.sight();
  const Match match = plan_.scores_prompt() ? Match() : store_.find(scope_, stream, plan_.prompt);
  Marks& marks = plan_.marks;
  marks.erase(marks.begin(), marks.upper_bound(match.length));
  const auto near = marks.lower_bound(match.parting - kLeastParting);
  if (match.parting >= match.length + kLeastParting && match.parting > plan_.longest_to_cut &&
      (near == marks.end() || near->first > match.parting)) {
    marks[match.parting] = true;
  }
  match.apply(stream, room_for(match.length));
  choices_.front().stream = std::move(stream);
  cached_ = read_ = match.length;
  if (!plan_.request.echo) return;
  const Index unscored = plan_.scores_prompt() ? 1 : std::ssize(plan_.prompt);
  for (Index index = 0; index < unscored; ++index) echo(index, {});
}

/// No further than the next mark, so that the copy which is kept there has no room to spare.
Index Task::room_for(Index position) const {
  const Index prompt = std::ssize(plan_.prompt);
  const Index reached = std::max(position, prompt);
  const Index room =
      std::min(reached + std::max(kLeastGrowth, (reached - prompt) / 2), prompt + plan_.max_tokens);
  const auto mark = plan_.marks.upper_bound(position);
  return mark != plan_.marks.end() ? std::min(room, mark->first) : room;
}

bool Task::is_at_mark() const {
  return !plan_.marks.empty() &&
         plan_.marks.begin()->first == position_of(*choices_.front().stream);
}

std::span<const Token> Task::next_to_read(Index most) const {
  if (!plan_.marks.empty()) most = std::min(most, plan_.marks.begin()->first - read_);
  most = std::min({most, unread(), room_left(*choices_.front().stream)});
  return std::span(plan_.prompt).subspan(read_, most);
}

void Task::ask_of_prompt(Index tokens, LogitRows& rows) const {
  for (Index next = read_ + 1; next <= read_ + tokens; ++next) {
    const Token token = next < std::ssize(plan_.prompt) ? plan_.prompt[next] : 0;
    rows.ask({.row = rows.questions(), .token = token, .likeliest = plan_.request.logprobs});
  }
}

void Task::note_read(Index tokens, const LogitRows& rows, Index first) {
  for (Index row = 0; plan_.scores_prompt() && row < tokens && row + 1 < unread(); ++row) {
    echo(read_ + row + 1, rows[first + row]);
  }
  read_ += tokens;
  if (unread() == 0 && plan_.max_tokens == 0) end_all(Ending::length);
}

void Task::echo(Index index, const LogitRow& row) {
  const Token token = plan_.prompt[index];
  Event event = {.is_prompt = true, .token = token, .text = std::string(echo_decoder_.push(token))};
  const Tokenizer& tokenizer = model_.tokenizer();
  if (tokenizer.is_special(token) && index >= plan_.added_tokens)
    event.text += tokenizer.bytes(token);
  if (!row.empty()) add_logprobs(event, row, *plan_.request.logprobs);
  events_.push_back(std::move(event));
}

void Task::attempt(const std::function<void()>& work) {
  while (true) {
    try {
      return work();
    } catch (const NoDeviceMemory& error) {
      if (!store_.give_up_device_memory()) return fail(error.what());
    } catch (const std::exception& error) {
      return fail(error.what());
    }
  }
}

void Task::cancel() {
  was_cancelled_ = true;
  end_all(Ending::cancelled);
}

void Task::end_all(Ending ending) {
  for (Choice& choice : choices_) {
    if (!choice.has_ended()) events_.push_back(choice.end(ending));
  }
}

Prefix Task::prefix_of(Stream stream) const {
  const Index length = position_of(stream);
  std::vector<Token> tokens(plan_.prompt.begin(), plan_.prompt.begin() + read_);
  const std::vector<Token>& written = choices_.front().written();
  tokens.insert(tokens.end(), written.begin(), written.begin() + (length - read_));
  return {.scope = scope_,
          .stream = std::move(stream),
          .tokens = std::move(tokens),
          .lasting = std::min(plan_.lasting, length),
          .branches = plan_.branches};
}

void Task::leave_state() {
  if (!has_started()) return;
  const bool is_landmark = is_at_mark() && plan_.marks.begin()->second;
  Stream stream = *std::exchange(choices_.front().stream, std::nullopt);
  left_bytes_ = bytes_in_use(stream);
  if (failure_ || plan_.scores_prompt() || position_of(stream) == cached_) return;
  Prefix prefix = prefix_of(std::move(stream));
  prefix.is_landmark = is_landmark;
  store_.add(std::move(prefix));
}

}  // namespace retain::detail
