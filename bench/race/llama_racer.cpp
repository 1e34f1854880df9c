// llama.cpp's side of racer.hpp, set up as llama-bench sets it up. FLASH_ATTENTION=1 in the
// environment turns that on. `llama_racer q8|q4 IN OUT` does what llama-quantize does by default.
#include <ggml-cpu.h>
#include <llama.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <stdexcept>

#include "racer.hpp"

namespace {

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::runtime_error(problem);
}

class LlamaRacer {
 public:
  LlamaRacer(const std::string& path, int threads, int length) {
    llama_model_params loading = llama_model_default_params();
    // Mapped, the weights that it repacks for this processor would be in memory twice.
    loading.load_mode = LLAMA_LOAD_MODE_NONE;
    model_.reset(llama_model_load_from_file(path.c_str(), loading));
    require(model_ != nullptr, "cannot load " + path);

    const char* flash = std::getenv("FLASH_ATTENTION");
    llama_context_params params = llama_context_default_params();
    params.n_ctx = length;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = flash != nullptr && *flash == '1' ? LLAMA_FLASH_ATTN_TYPE_ENABLED
                                                               : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    context_.reset(llama_init_from_model(model_.get(), params));
    require(context_ != nullptr, "cannot make a context");
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&pool));
    llama_attach_threadpool(context_.get(), pool_.get(), nullptr);
    batch_.reset(llama_batch_ext_init(context_.get()));
  }

  int vocabulary() const { return llama_vocab_n_tokens(llama_model_get_vocab(model_.get())); }
  void reset() { llama_memory_clear(llama_get_memory(context_.get()), true); }

  void feed(std::span<const llama_token> tokens) {
    const int count = static_cast<int>(tokens.size());
    llama_batch_ext_clear(batch_.get());
    llama_pos next = position();
    for (int i = 0; i < count; ++i, ++next) {
      llama_batch_ext_add_token(batch_.get(), 0, tokens[i]);
      llama_batch_ext_set_pos(batch_.get(), i, &next);
    }
    llama_batch_ext_set_output_logits(batch_.get(), count - 1, true);
    require(llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()) == 0,
            "a call failed");
    llama_synchronize(context_.get());
  }

  /// `save FILE` and `load FILE` keep what it has read, and give how many tokens that is.
  double other(const std::string& order, const std::string& file) {
    require(order == "save" || order == "load", "there is no order " + order);
    llama_token none = 0;
    std::size_t count = 0;
    const std::size_t bytes =
        order == "save"
            ? llama_state_seq_save_file(context_.get(), file.c_str(), 0, &none, 0)
            : llama_state_seq_load_file(context_.get(), file.c_str(), 0, &none, 0, &count);
    require(bytes > 0, "cannot " + order + " " + file);
    return position();
  }

 private:
  llama_pos position() const {
    return llama_memory_seq_pos_max(llama_get_memory(context_.get()), 0) + 1;
  }

  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<llama_model> model_{nullptr, llama_model_free};
  Owned<ggml_threadpool> pool_{nullptr, ggml_threadpool_free};
  Owned<llama_context> context_{nullptr, llama_free};
  Owned<llama_batch_ext> batch_{nullptr, llama_batch_ext_free};
};

}  // namespace

int main(int argc, char** argv) {
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  const std::string type = argc == 4 ? argv[1] : "";
  if (type != "q8" && type != "q4") return race<LlamaRacer>(argc, argv);
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = type == "q8" ? LLAMA_FTYPE_MOSTLY_Q8_0 : LLAMA_FTYPE_MOSTLY_Q4_0;
  return static_cast<int>(llama_model_quantize(argv[2], argv[3], &params));
}
