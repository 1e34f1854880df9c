// llama.cpp's tokens per second, set up as llama-bench sets it up, with flash attention off and on,
// whichever is faster. llama-bench itself takes three times as long to compile, and would compute
// every token of a long context.
//
//     llama_speed prefill MODEL THREADS TOKENS      a prompt of that length
//     llama_speed decode MODEL THREADS TOKENS       single steps, after a context of that length
#include <ggml-cpu.h>
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>

namespace {

constexpr int kSteps = 16;
constexpr int kMostRepetitions = 3;
constexpr double kEnoughSeconds = 1.5;

void require(bool holds, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "llama_speed: %s\n", problem);
  std::exit(2);
}

class Session {
 public:
  Session(llama_model* model, int threads, int length, llama_flash_attn_type flash)
      : vocabulary_(llama_vocab_n_tokens(llama_model_get_vocab(model))) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = length;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = flash;
    // Asked about each node of the graph. Wanting the first, and then refusing to go on, ends a
    // call.
    params.cb_eval = [](ggml_tensor*, bool is_asking, void* is_skipping) {
      return is_asking && *static_cast<bool*>(is_skipping);
    };
    params.cb_eval_user_data = &is_skipping_;
    context_.reset(llama_init_from_model(model, params));
    require(context_ != nullptr, "cannot make a context");
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&pool));
    llama_attach_threadpool(context_.get(), pool_.get(), nullptr);
    batch_.reset(llama_batch_ext_init(context_.get()));
  }

  /// Enters tokens in the cache without computing them. Their keys and values stay zero, and a
  /// later step reads and multiplies them as it would any others.
  void skip(int tokens) {
    is_skipping_ = true;
    const int most = static_cast<int>(llama_n_batch(context_.get()));
    for (int left = tokens; left > 0; left -= most) feed(std::min(left, most));
    is_skipping_ = false;
  }

  /// The best of a few repetitions, which all start from the present position.
  double tokens_per_second(int calls, int tokens_per_call) {
    const llama_pos start = position();
    double best = 0;
    double spent = 0;
    for (int done = 0; done < kMostRepetitions && spent < kEnoughSeconds; ++done) {
      const auto before = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) feed(tokens_per_call);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - before;
      best = std::max(best, calls * tokens_per_call / time.count());
      spent += time.count();
      llama_memory_seq_rm(llama_get_memory(context_.get()), 0, start, -1);
    }
    return best;
  }

  llama_pos position() const {
    return llama_memory_seq_pos_max(llama_get_memory(context_.get()), 0) + 1;
  }

 private:
  void feed(int tokens) {
    llama_batch_ext_clear(batch_.get());
    llama_pos next = position();
    for (int i = 0; i < tokens; ++i, ++next) {
      llama_batch_ext_add_token(batch_.get(), 0, static_cast<llama_token>(random_() % vocabulary_));
      llama_batch_ext_set_pos(batch_.get(), i, &next);
    }
    llama_batch_ext_set_output_logits(batch_.get(), tokens - 1, true);
    require(llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()) == 0,
            "a call failed");
    llama_synchronize(context_.get());
  }

  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  int vocabulary_;
  bool is_skipping_ = false;
  std::minstd_rand random_;
  Owned<ggml_threadpool> pool_{nullptr, ggml_threadpool_free};
  Owned<llama_context> context_{nullptr, llama_free};
  Owned<llama_batch_ext> batch_{nullptr, llama_batch_ext_free};
};

double prefill(llama_model* model, int threads, int tokens, llama_flash_attn_type flash) {
  Session session(model, threads, tokens, flash);
  session.tokens_per_second(1, kSteps);  // Brings the weights in.
  return session.tokens_per_second(1, tokens);
}

double decode(llama_model* model, int threads, int depth, llama_flash_attn_type flash) {
  Session session(model, threads, depth + kSteps, flash);
  session.skip(depth);
  require(session.position() == depth, "the context did not fill");
  session.tokens_per_second(1, 1);  // Brings the weights in.
  return session.tokens_per_second(kSteps, 1);
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 5, "usage: llama_speed prefill|decode MODEL THREADS TOKENS");
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  // By default it repacks the weights for this processor.
  llama_model* model = llama_model_load_from_file(argv[2], llama_model_default_params());
  require(model != nullptr, "cannot load the model");
  const auto measure = std::string(argv[1]) == "prefill" ? prefill : decode;
  double best = 0;
  for (const auto flash : {LLAMA_FLASH_ATTN_TYPE_DISABLED, LLAMA_FLASH_ATTN_TYPE_ENABLED}) {
    best = std::max(best, measure(model, std::stoi(argv[3]), std::stoi(argv[4]), flash));
  }
  std::printf("%.3f\n", best);
  llama_model_free(model);
}
