#pragma once

#include "base/fail.hpp"
#include "retain/scheduler.hpp"
#include "runtime/streams.hpp"

namespace retain::test {

/// One of the random checkpoints, with the chat model's template and a token for each letter.
inline Model with_letters(const std::string& checkpoint) {
  const ScratchFolder folder;
  folder.copy_model(test_data() / "golden/models" / checkpoint);
  nlohmann::json vocabulary;
  nlohmann::json added;
  for (const char* special : {"<|turn|>", "<|end|>"}) {
    added.push_back({{"id", added.size()}, {"content", special}, {"special", true}});
    const std::size_t id = vocabulary.size();
    vocabulary[special] = id;
  }
  for (const char letter :
       std::string("abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNO \n.,?<|>")) {
    const std::size_t id = vocabulary.size();
    vocabulary[std::string(1, letter)] = id;
  }
  const nlohmann::json tokenizer = {
      {"added_tokens", added},
      {"decoder", {{"type", "Fuse"}}},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", nlohmann::json::array()}}}};
  write_file(folder / "tokenizer.json", tokenizer.dump());
  write_file(folder / "chat_template.jinja", read_file(chat_model() / "chat_template.jinja"));
  Model model = Model::load(folder.path());
  model.tokenizer();  // While its files are there.
  return model;
}

/// Attention, retention and a hybrid.
inline std::vector<Model> models_to_serve() {
  return {Model::load(chat_model()), with_letters("fla_default"),
          with_letters("granitemoehybrid_nope")};
}

struct Answer {
  std::string text(Index choice = 0) const {
    std::string whole;
    for (const Event& event : events) whole += event.choice == choice ? event.text : "";
    return whole;
  }
  Index read() const { return usage.prompt_tokens - usage.cached_tokens; }

  std::vector<Event> events;
  Usage usage;
};

inline Answer finish(Scheduler& scheduler, Job job) {
  while (scheduler.step()) {
  }
  Answer answer = {job.take(), job.usage()};
  EXPECT_TRUE(job.is_done());
  return answer;
}

inline Answer ask(Scheduler& scheduler, const Request& request) {
  return finish(scheduler, scheduler.submit(request));
}

inline Answer ask_cold(const Model& model, const Request& request) {
  Scheduler scheduler(model);
  return ask(scheduler, request);
}

inline std::string question_of(Index turn) { return detail::concat("Is it a truth, ", turn, "?"); }

inline std::vector<Message> opening(const std::string& message) {
  return {{"system", "Answer briefly, and in plain words."}, {"user", message}};
}

inline Request chat_request(const std::vector<Message>& messages, std::uint64_t seed = 1) {
  return {.prompt = messages, .max_tokens = 8, .sampling = {.seed = seed}, .logprobs = 3};
}

inline Index length_of(const Model& model, const std::vector<Message>& messages) {
  return std::ssize(
      ChatTemplate(model.tokenizer()).encode(messages, {.add_generation_prompt = false}));
}

}  // namespace retain::test
