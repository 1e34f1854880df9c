#include <algorithm>
#include <random>

#include "options.hpp"
#include "retain/sampler.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

struct Generate {
  std::string prompt;
  Index count = 200;
  SamplerOptions sampling = {.temperature = 0.8};
  std::optional<std::uint64_t> seed;
  bool shows_stats = false;
  ModelFlag model;
  RunFlags run;

  void feed_prompt(Context& context, TextStream& text) const {
    const Index piece = piece_for(run.feed);
    const TokenSink sink = [&](std::span<const Token> tokens) {
      text.stream.feed(context, tokens);
    };
    if (prompt == "-") {
      detail::InputFile input(prompt);
      Progress progress = progress_through(input, "reading the prompt");
      read_tokens(input, text.tokenizer, piece, progress, sink);
    } else {
      const Progress progress("reading the prompt");
      feed_in_pieces(text.tokenizer.encode(prompt), piece, sink);
    }
    require(text.stream.position() > 0, "the model has no begin token, so it needs a prompt");
  }

  /// Returns the number of tokens written.
  Index write_continuation(Context& context, TextStream& text, Sampler& sampler) const {
    Progress progress("generating", "tokens", count, !output_is_terminal());
    TextDecoder decoder(text.tokenizer);
    std::span<const float> logits = text.stream.feed(context, {});
    Index written = 0;
    for (; written != count; ++written) {
      const Token token = sampler.sample(logits);
      if (text.tokenizer.is_special(token) &&
          std::ranges::count(text.model.info().end_tokens, token) > 0) {
        break;
      }
      print(decoder.push(token));
      logits = text.stream.feed(context, {&token, 1});
      progress.advance(1);
    }
    print(decoder.finish());
    return written;
  }

  ExitStatus operator()() {
    sampling.seed = seed ? *seed : std::random_device()();
    Sampler sampler(sampling);
    Context context = run.make_context();
    TextStream text(model.path(), context, run.chosen_form());
    feed_prompt(context, text);

    const Stopwatch stopwatch;
    const auto written = static_cast<double>(write_continuation(context, text, sampler));
    const double seconds = stopwatch.seconds();
    if (output_is_terminal()) print("\n");
    if (shows_stats || errors_are_terminal()) {
      print_note(concat(output_is_terminal() ? "" : "\n", "[", format_count(written), " tokens at ",
                        format_count(written / seconds), " tokens/s; ", describe(context),
                        "; state fixed at ",
                        format_bytes(static_cast<double>(text.stream.state_bytes())), "; seed ",
                        sampling.seed, "]"));
    }
    return ExitStatus::success;
  }
};

}  // namespace

void add_generate(Command program) {
  Command command = program.subcommand("generate", "Continue a prompt, token by token");
  auto& args = command.action<Generate>();
  command.text("PROMPT", "", args.prompt, "The text to continue; - is standard input");
  command.number("-n,--tokens", args.count, "Most tokens to write; -1 is no limit", -1);
  command.number("--temperature", args.sampling.temperature, "0 always takes the likeliest token");
  command.number("--top-k", args.sampling.top_k, "Keeps the likeliest tokens; 0 keeps all", 0);
  command.number("--top-p", args.sampling.top_p,
                 "Keeps the likeliest up to this total probability");
  command.number("--seed", args.seed, "Seeds the sampling (default: a new seed each time)");
  command.flag("--stats", args.shows_stats,
               "Report speed and state size, even if not on a terminal");
  args.model.add_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
