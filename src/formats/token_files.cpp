// The files that go into and come out of a model: ids and logits.
#include "base/fail.hpp"
#include "formats/tensor_files.hpp"
#include "retain/files.hpp"

namespace retain {

using detail::require;
using detail::TensorWriter;

std::vector<Token> load_token_ids(const std::filesystem::path& path, Index vocabulary) {
  const auto file = detail::load_tensors(path);
  // A lone array is named after its file.
  const bool is_lone_array = file.tensors.size() == 1 && file.find(path.stem()) != nullptr;
  const detail::Tensor& ids = is_lone_array ? file.tensors.begin()->second : file.at("input_ids");
  require(!ids.dims.empty() && ids.size() == ids.dims.back(), ids.label, " is ",
          detail::to_string(ids.dims), ", but must be one sequence, [T] or [1, T]");
  std::vector<Token> tokens;
  for (const Index id : ids.integers()) {
    require(id >= 0 && id < vocabulary, ids.label, " holds ", id,
            ", which is outside the model's vocabulary of ", vocabulary);
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

LogitsWriter::LogitsWriter(const std::filesystem::path& path, Index tokens, Index vocabulary)
    : writer_(std::make_unique<TensorWriter>(
          path, std::vector<TensorWriter::Entry>{{"logits", {tokens, vocabulary}}})) {}
LogitsWriter::~LogitsWriter() = default;

void LogitsWriter::write(std::span<const float> rows) { writer_->write(rows); }
void LogitsWriter::commit() { writer_->commit(); }

}  // namespace retain
