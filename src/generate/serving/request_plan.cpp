#include "generate/serving/request_plan.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "generate/chat_prompts.hpp"
#include "generate/text_reader.hpp"
#include "runtime/cutting.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

constexpr double kMostOpenAiPenalty = 2;
constexpr double kMostBias = 100;
/// A state is not worth keeping to spare fewer tokens.
constexpr Index kLeastMark = 3;

void require_within(const char* name, double value, double most) {
  require(std::abs(value) <= most, name, " must be from ", -most, " to ", most, ", not ", value);
}

void require_known(Token token, const char* place, const ModelInfo& info) {
  require(token >= 0 && token < info.vocabulary, "token ", token, " of ", place,
          " is outside the model's vocabulary of ", info.vocabulary);
}

void validate_request(const Request& request, const ModelInfo& info) {
  require(request.max_tokens.value_or(0) >= GenerateOptions::kNoLimit,
          "max_tokens must be at least 0, or -1 for no limit, not ",
          request.max_tokens.value_or(0));
  require_within("presence_penalty", request.presence_penalty, kMostOpenAiPenalty);
  require_within("frequency_penalty", request.frequency_penalty, kMostOpenAiPenalty);
  for (const auto& [token, bias] : request.logit_bias) {
    require_known(token, "logit_bias", info);
    require_within("logit_bias", bias, kMostBias);
  }
  const Index logprobs = request.logprobs.value_or(0);
  require(logprobs >= 0 && logprobs <= Request::kMostLikeliest, "logprobs must be from 0 to ",
          Request::kMostLikeliest, ", not ", logprobs);
  require(request.most_unread >= 0, "most_unread must be 0 or more, not ", request.most_unread);
}

bool is_instruction(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

/// 0 if the template refuses the messages that `find` makes up.
template <class Find>
Index place_if_any(const Find& find) {
  try {
    return find();
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

RequestPlanner::RequestPlanner(const Model& model, const SchedulerOptions& options,
                               std::size_t small_state)
    : model_(model),
      fresh_(model, {.token_limit = options.token_limit, .keep = options.keep}),
      small_state_(small_state) {
  const Tokenizer& tokenizer = model.tokenizer();
  try {
    template_.emplace(tokenizer);
  } catch (const Error& error) {
    template_fault_ = error.what();
  }
}

RequestPlan RequestPlanner::plan(const Request& request) const {
  validate_request(request, model_.info());
  RequestPlan plan = {.request = request, .stream = fresh_.options()};
  plan.request.prompt = std::vector<Token>();
  plan.begin_tokens = std::ssize(begin_tokens(model_));
  if (const auto* messages = std::get_if<std::vector<Message>>(&request.prompt)) {
    read_messages(plan, *messages);
  } else {
    if (const auto* text = std::get_if<std::string>(&request.prompt)) read_text(plan, *text);
    if (const auto* ids = std::get_if<std::vector<Token>>(&request.prompt)) plan.prompt = *ids;
    require(!plan.prompt.empty(), "the prompt has no token, not even a begin token");
    plan.lasting = std::ssize(plan.prompt);
    plan.marks[plan.lasting] = false;
    plan.branches = {plan.lasting / 2, plan.lasting - kMergingTokens};
  }
  for (const Token token : plan.prompt) require_known(token, "the prompt", model_.info());
  choose_length(plan);
  choose_writers(plan);

  // One state at the last place where it can be cut stands for all those before. The system prompt
  // has its own, as that is wanted at once and for longer.
  const StreamMasks masks(data_of(model_), plan.stream.keep);
  plan.longest_to_cut = longest_to_cut(masks);
  const Index system = plan.is_chat ? plan.branches.front() : 0;
  std::erase_if(plan.marks, [&](const auto& mark) {
    return mark.first < kLeastMark || (mark.first <= plan.longest_to_cut && mark.first != system);
  });
  if (plan.longest_to_cut >= kLeastMark) plan.marks[plan.longest_to_cut] = true;
  if (plan.scores_prompt()) plan.marks.clear();
  return plan;
}

void RequestPlanner::read_text(RequestPlan& plan, std::string_view text) const {
  TextReader reader(fresh_);
  plan.prompt = reader.opening();
  reader.push(text, true, plan.prompt);
  if (plan.begin_tokens > 0 && !text.starts_with(model_.tokenizer().bytes(plan.prompt.front()))) {
    plan.added_tokens = plan.begin_tokens;
  }
}

void RequestPlanner::read_messages(RequestPlan& plan, const std::vector<Message>& messages) const {
  require(template_.has_value(), template_fault_);
  require(!messages.empty(), "the list of messages is empty");
  for (std::size_t i = 0; i < messages.size(); ++i) {
    for (const std::string* text : {&messages[i].role, &messages[i].content}) {
      require(valid_prefix(*text) == text->size(), "message ", i + 1, " is not valid UTF-8");
    }
  }
  const std::int64_t clock = wall_clock_now();
  plan.is_chat = true;
  plan.prompt = template_->encode(messages, {.wall_clock = clock});
  require(!plan.prompt.empty(), "the chat template writes nothing for these messages");

  const std::vector<Message> system(messages.begin(),
                                    std::ranges::find_if_not(messages, is_instruction));
  const Index preamble = place_if_any([&] { return preamble_length(*template_, system, clock); });
  if (const std::optional<Sight> sight = fresh_.sight(); sight && !plan.stream.keep) {
    plan.stream.keep = tokens_to_keep(model_, *sight, preamble);
  }
  plan.branches = {firm_place(plan, std::min<Index>(preamble, std::ssize(plan.prompt)))};
  mark_messages(plan, messages, clock);
}

void RequestPlanner::mark_messages(RequestPlan& plan, const std::vector<Message>& messages,
                                   std::int64_t clock) const {
  const auto parting_from = [&](const std::vector<Message>& other) {
    return firm_place(plan, place_if_any([&] {
                        return common_length(plan.prompt,
                                             template_->encode(other, {.wall_clock = clock}));
                      }));
  };
  const auto start_of = [&](Index index) {
    std::vector<Message> edited(messages.begin(), messages.begin() + index + 1);
    std::string& content = edited.back().content;
    content = content.starts_with(kStandIn) ? kOtherStandIn : kStandIn;
    return parting_from(edited);
  };
  std::vector<Message> next_turn = messages;
  next_turn.insert(next_turn.end(), {{"assistant", kStandIn}, {"user", kStandIn}});
  const Index settled = parting_from(next_turn);
  const Index last = std::ssize(messages) - 1;
  plan.lasting = settled > 0 ? settled : std::ssize(plan.prompt);
  plan.marks[plan.lasting] = false;
  plan.branches.push_back(start_of(last));
  for (const Index branch : plan.branches) plan.marks[branch] = true;

  // Ever fewer of the earlier messages, so that a long conversation makes only a few copies.
  const StreamMasks masks(data_of(model_), plan.stream.keep);
  if (plan.lasting > longest_to_cut(masks) && stream_bytes(plan, plan.lasting) <= small_state_) {
    for (Index back = 2; back < last; back *= 4) plan.marks[start_of(last - back)] = true;
  }
  plan.branches.push_back(plan.lasting / 2);
}

/// A place at or just before `place` that later text cannot move, since no token merges across it.
Index RequestPlanner::firm_place(const RequestPlan& plan, Index place) const {
  for (Index firm = place; firm > std::max<Index>(place - kMergingTokens, 0); --firm) {
    if (model_.tokenizer().is_special(plan.prompt[firm - 1])) return firm;
  }
  return std::max<Index>(place - 1, 0);
}

void RequestPlanner::choose_length(RequestPlan& plan) const {
  const Index prompt = std::ssize(plan.prompt);
  const Index limit = fresh_.token_limit().value_or(kMostCachedTokens);
  const Index wanted = plan.request.max_tokens.value_or(
      plan.is_chat ? GenerateOptions::kReplyTokens : GenerateOptions::kTextTokens);
  require(prompt + (wanted != 0 ? 1 : 0) <= limit, "the prompt has ", prompt,
          " tokens, which leaves no room within the token limit of ", limit,
          "; this model's attention keeps them all");
  plan.max_tokens = wanted < 0 ? limit - prompt : std::min(wanted, limit - prompt);
  plan.bytes = stream_bytes(plan, prompt + plan.max_tokens) * plan.request.choices;
}

void RequestPlanner::choose_writers(RequestPlan& plan) const {
  GenerateOptions options = {.sampling = plan.request.sampling, .stop = plan.request.stop};
  Writer writer(model_);
  writer.choose(options);
  writer.start_after(plan.prompt);
  const std::uint64_t seed = writer.options().seed;
  for (Index choice = 0; choice < plan.request.choices; ++choice) {
    options.sampling.seed = seed + choice;
    plan.writers.emplace_back(writer).choose(options);
  }
}

std::size_t RequestPlanner::stream_bytes(const RequestPlan& plan, Index tokens) const {
  // A cache has whole tiles, and a few to spare.
  const Index held = std::min(tokens, StreamData::of(fresh_).growth.most_capacity) + 3 * cpu::kTile;
  Index bytes = model_.info().vocabulary * Index{sizeof(float)};
  data_of(model_).for_each_mixer([&](const Mixer& mixer) {
    const MixerOperator& op = *mixer.op;
    bytes += op.bytes_per_token() * (op.grows() ? held : plan.stream.keep.value_or(0));
  });
  return fresh_.bytes() + bytes;
}

}  // namespace retain::detail
