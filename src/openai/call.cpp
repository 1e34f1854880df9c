#include "openai/call.hpp"

#include <array>
#include <limits>

#include "base/files/file.hpp"
#include "base/strings/counts.hpp"
#include "formats/bytes.hpp"
#include "formats/json_tree.hpp"
#include "formats/lookalike.hpp"
#include "openai/parameter.hpp"
#include "openai/refusal.hpp"
#include "retain/openai.hpp"

namespace retain::detail::openai {
namespace {

constexpr Index kMostBodyValues = Index{1} << 20;
constexpr std::size_t kMostMessages = 16384;
constexpr Index kMostChoices = 64;  ///< Of all the prompts together.
constexpr Index kMostNewTokens = Index{1} << 20;
constexpr Index kCompletionTokens = 16;  ///< OpenAI's default.
constexpr std::size_t kMostStops = 64;
constexpr std::size_t kMostBiases = 1024;
/// A stream pauses when its reader is so many tokens behind.
constexpr Index kMostUnread = 256;

constexpr std::string_view kAny = UnusedParameter::kAnyValue;

constexpr auto kUnusedInCalls = std::to_array<UnusedParameter>({
    {"model", kAny},  // There is only one.
    {"user", kAny},
    {"safety_identifier", kAny},
    {"metadata", kAny},
    {"store", kAny},
    {"service_tier", kAny},
    {"prediction", kAny},
    {"prompt_cache_key", kAny},
    {"prompt_cache_options", kAny},
    {"prompt_cache_retention", kAny},
    {"parallel_tool_calls", kAny},
    {"tools"},
    {"tool_choice", R"(["none", "auto"])"},
    {"functions"},
    {"function_call", R"(["none", "auto"])"},
    {"response_format", R"([{"type": "text"}])"},
    {"modalities", R"([["text"]])"},
    {"audio"},
    {"moderation"},
    {"reasoning_effort", R"(["none"])"},
    {"verbosity", R"(["medium"])"},
    {"suffix"},
});

constexpr auto kUnusedInMessages = std::to_array<UnusedParameter>({
    {"name", kAny},
    {"annotations", kAny},
    // Clients send a past reply back with these.
    {"id", kAny},
    {"provider_specific_fields", kAny},
    {"reasoning_content", kAny},
    {"tool_calls"},
    {"function_call"},
    {"refusal"},
    {"audio"},
});

constexpr auto kUnusedStreamOptions =
    std::to_array<UnusedParameter>({{"include_obfuscation", kAny}});

void parse_body(std::string_view body, JsonTree& tree) {
  if (body.size() > OpenAiApi::kMostBodyBytes) {
    throw Refusal(413, concat("the body may have ", OpenAiApi::kMostBodyBytes >> 20, " MiB"));
  }
  try {
    refuse_lookalike(body, "the body");
    tree.parse(body, "the body", kMostBodyValues);
  } catch (const Error& error) {
    const std::string message = error.what();
    throw Refusal(400, message.substr(0, message.rfind(kGetItAgain)));
  }
  if (!tree.root.is_object()) throw Refusal(400, "the body must be a JSON object");
}

std::string parse_content(const Parameter& content) {
  if (content.value().is_string()) return content.string();
  if (!content.value().is_array()) content.refuse_type("a string or a list of text parts");
  std::string text;
  for (std::size_t index = 0; index < content.value().size(); ++index) {
    Parameter part = content.element(index);
    if (const Parameter type = part["type"]; type.string() != "text") {
      type.refuse(concat("is '", shorten(type.string(), 32), "', but only 'text' is supported"),
                  "unsupported_value");
    }
    text += part["text"].string();
  }
  return text;
}

Message parse_message(Parameter message) {
  const Parameter given_role = message["role"];
  const Parameter content = message["content"];
  const std::string role = given_role.string() == "developer" ? "system" : given_role.string();
  if (role != "system" && role != "user" && role != "assistant") {
    given_role.refuse(concat("is '", shorten(role, 32),
                             "', but only system, developer, user and assistant are supported"),
                      "unsupported_value");
  }
  message.refuse_other_members(kUnusedInMessages);
  return {role, role == "assistant" && !content.is_given() ? "" : parse_content(content)};
}

std::vector<Message> parse_messages(const Parameter& list) {
  std::vector<Message> messages(list.count(kMostMessages));
  if (messages.empty()) list.refuse("is empty", "empty_array");
  for (std::size_t index = 0; index < messages.size(); ++index) {
    messages[index] = parse_message(list.element(index));
  }
  return messages;
}

Call::Prompt parse_prompt(const Parameter& prompt, Index vocabulary) {
  if (prompt.value().is_string()) return prompt.string();
  if (!prompt.value().is_array()) prompt.refuse_type("a string or a list of token ids");
  std::vector<Token> ids(prompt.value().size());
  if (ids.empty()) prompt.refuse("is empty", "empty_array");
  for (std::size_t index = 0; index < ids.size(); ++index) {
    const nlohmann::json& id = prompt.value()[index];
    if (!id.is_number_unsigned() ||
        id.get<std::uint64_t>() >= static_cast<std::uint64_t>(vocabulary)) {
      prompt.element(index).refuse(concat("must be a token id below ", vocabulary));
    }
    ids[index] = id.get<Token>();
  }
  return ids;
}

std::vector<Call::Prompt> parse_prompts(const Parameter& given, Index vocabulary) {
  const nlohmann::json& value = given.value();
  const bool are_several = value.is_array() && !value.empty() && !value.front().is_number();
  std::vector<Call::Prompt> prompts(are_several ? given.count(kMostChoices) : 1);
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    prompts[index] = parse_prompt(are_several ? given.element(index) : given, vocabulary);
  }
  return prompts;
}

std::vector<std::string> parse_stops(const Parameter& stop) {
  if (!stop.is_given()) return {};
  const bool is_list = stop.value().is_array();
  std::vector<std::string> stops(is_list ? stop.count(kMostStops) : 1);
  for (std::size_t index = 0; index < stops.size(); ++index) {
    stops[index] = (is_list ? stop.element(index) : stop).string();
  }
  std::erase(stops, "");
  return stops;
}

std::map<Token, double> parse_biases(Parameter given, Index vocabulary) {
  std::map<Token, double> biases;
  if (given.value().empty()) return biases;
  if (!given.value().is_object()) given.refuse_type("an object");
  if (given.value().size() > kMostBiases) given.refuse(concat("may have ", kMostBiases, " ids"));
  for (auto item = given.value().begin(); item != given.value().end(); ++item) {
    const std::optional<Token> id = parse_number<Token>(item.key());
    if (!id || *id < 0 || *id >= vocabulary) {
      given.refuse(concat("has the key '", shorten(item.key(), 32),
                          "', which is not a token id below ", vocabulary));
    }
    biases[*id] = given[item.key().c_str()].number(-100, 100).value_or(0);
  }
  return biases;
}

/// All 64 bits count, which a double would not hold. A negative seed wraps round.
std::optional<std::uint64_t> parse_seed(const Parameter& seed) {
  if (seed.value().is_number_integer()) return seed.value().get<std::uint64_t>();
  constexpr Index kExact = Index{1} << std::numeric_limits<double>::digits;
  return seed.integer(-kExact, kExact);
}

Sampling parse_sampling(Parameter& call) {
  Sampling sampling = {.repetition_penalty = call["repetition_penalty"].number(1e-6, 1e6),
                       .temperature = call["temperature"].number(0, 2),
                       .top_k = call["top_k"].integer(-1, std::numeric_limits<Token>::max()),
                       .top_p = call["top_p"].number(0, 1),
                       .min_p = call["min_p"].number(0, 1),
                       .seed = parse_seed(call["seed"])};
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's way to keep all.
  if (sampling.top_p == 0) {
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  return sampling;
}

void parse_chat(Parameter& root, Call& call) {
  call.prompts.emplace_back(parse_messages(root["messages"]));
  const Parameter top_logprobs = root["top_logprobs"];
  const Index likeliest = top_logprobs.integer(0, Request::kMostLikeliest).value_or(0);
  if (root["logprobs"].boolean().value_or(false)) {
    call.request.logprobs = likeliest;
  } else if (likeliest > 0) {
    top_logprobs.refuse("needs 'logprobs' to be true");
  }
  if (!call.request.max_tokens) call.request.max_tokens = GenerateOptions::kReplyTokens;
}

void parse_completions(Parameter& root, Call& call, Index vocabulary) {
  call.prompts = parse_prompts(root["prompt"], vocabulary);
  call.request.logprobs = root["logprobs"].integer(0, Request::kMostLikeliest);
  call.request.echo = root["echo"].boolean().value_or(false);
  if (!call.request.max_tokens) call.request.max_tokens = kCompletionTokens;
  const Parameter best_of = root["best_of"];
  const Index candidates = best_of.integer(0, std::numeric_limits<Token>::max()).value_or(1);
  if (candidates > call.request.choices) {
    best_of.refuse("above 'n' is not supported", "unsupported_parameter");
  }
  if (std::ssize(call.prompts) * call.request.choices > kMostChoices) {
    root["n"].refuse(concat("times the number of prompts may be at most ", kMostChoices));
  }
}

}  // namespace

Call parse_call(Endpoint endpoint, std::string_view body, Index vocabulary) {
  JsonTree tree;
  parse_body(body, tree);
  Parameter root(tree.root, "");

  Call call;
  Request& request = call.request;
  request.max_tokens = root["max_tokens"].integer(0, kMostNewTokens);
  if (const auto newer = root["max_completion_tokens"].integer(0, kMostNewTokens)) {
    request.max_tokens = newer;
  }
  request.sampling = parse_sampling(root);
  request.stop = parse_stops(root["stop"]);
  request.presence_penalty = root["presence_penalty"].number(-2, 2).value_or(0);
  request.frequency_penalty = root["frequency_penalty"].number(-2, 2).value_or(0);
  request.logit_bias = parse_biases(root["logit_bias"], vocabulary);
  request.choices = root["n"].integer(1, kMostChoices).value_or(1);
  if (endpoint == Endpoint::chat) {
    parse_chat(root, call);
    // Even an empty object turns it on.
    if (const Parameter search = root["web_search_options"]; search.is_given()) {
      search.refuse("is not supported, and would change the answer", "unsupported_parameter");
    }
  } else {
    parse_completions(root, call, vocabulary);
  }

  Parameter stream_options = root["stream_options"];
  call.format = {.endpoint = endpoint,
                 .is_stream = root["stream"].boolean().value_or(false),
                 .streams_usage = stream_options["include_usage"].boolean().value_or(false),
                 .has_logprobs = request.logprobs.has_value(),
                 .has_stops = !request.stop.empty(),
                 .choices = request.choices};
  if (call.format.is_stream) request.most_unread = kMostUnread;
  stream_options.refuse_other_members(kUnusedStreamOptions);
  root.refuse_other_members(kUnusedInCalls);
  return call;
}

}  // namespace retain::detail::openai
