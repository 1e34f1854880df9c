#include <thread>

#include "generate/serving.hpp"

namespace retain::test {
namespace {

void converse_with(Scheduler& scheduler, const Model& model, Index client) {
  std::vector<Message> messages = opening(question_of(client % 3));
  for (Index turn = 0; turn < 6; ++turn) {
    Request request = chat_request(messages, client);
    request.most_unread = client % 2;
    request.choices = 1 + turn % 2;
    Job job = scheduler.submit(request);
    if (turn % 3 == 0) job.take(60);
    job = scheduler.submit(request);  // Hangs up on the first.
    Answer answer;
    while (!job.is_done()) {
      for (const Event& event : job.take(60)) answer.events.push_back(event);
    }
    request.most_unread = 0;
    EXPECT_TRUE(answer.events == ask_cold(model, request).events);
    messages.insert(messages.end(), {{"assistant", answer.text()}, {"user", question_of(turn)}});
  }
}

TEST(SharedScheduler, GivesEachClientsThreadWhatItWouldGetAlone) {
  for (const Model& model : {Model::load(chat_model()), with_letters("granitemoehybrid_nope")}) {
    const ScratchFolder folder;
    PrefixCache cache({.memory_bytes = 300'000, .directory = folder.path(), .disk_bytes = 900'000});
    Scheduler scheduler(model, {.most_live = 4}, cache);
    std::jthread stepping([&] { scheduler.run(); });
    {
      std::vector<std::jthread> clients;
      for (Index i = 0; i < 6; ++i)
        clients.emplace_back([&, i] { converse_with(scheduler, model, i); });
      cache.save();
    }
    // One that is paused holds up a stop only until its time is over.
    Job unread = scheduler.submit({.prompt = "It is",
                                   .sampling = {.temperature = 0},
                                   .logit_bias = {{9, 100}},
                                   .most_unread = 1});
    scheduler.stop(0.01);
    stepping.join();
    EXPECT_EQ(unread.take().back().ending, Ending::cancelled);
    EXPECT_EQ(scheduler.statistics().failed, 0);
    EXPECT_GT(scheduler.statistics().tokens_cached, 0);
  }
}

}  // namespace
}  // namespace retain::test
