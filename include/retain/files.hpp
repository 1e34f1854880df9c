// For a program that reads and writes files beside a model. It links from retain::model.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "retain/types.hpp"

namespace retain {

namespace detail {
class OutputFile;
class TensorWriter;
}  // namespace detail

/// The file or directory that a model's name stands for. A path that exists stands for itself, but
/// a repository's folder in a Hugging Face cache stands for its snapshot. Any other name is looked
/// up in the user's cache, as OWNER/NAME or OWNER/NAME@REVISION. Nothing is ever downloaded.
/// config.json stands for its directory, and a directory for a model.safetensors that is converted.
/// Throws Error if there is no such model.
RETAIN_API std::filesystem::path locate_model(const std::filesystem::path& name);

/// Whether a file of this name could be taken for a part of the checkpoint beside it.
RETAIN_API bool is_checkpoints_name(const std::filesystem::path& name);

enum class FileKind {
  nothing,  ///< It is missing or empty, or is no regular file.
  state,
  converted_model,
  c_array,      ///< A converted model as C.
  logits,       ///< As `retain score` writes them.
  results,      ///< As `retain apply` writes them.
  predictions,  ///< As `retain predict` writes them.
  page,
  picture,
  other_tensors,
  other
};

/// By its start, so that one which is damaged further on still counts.
RETAIN_API FileKind kind_of_file(const std::filesystem::path& path);

/// A file takes the place only of one of its own kind, or of one that is nothing that we know and
/// has the kind's extension. A state has none, nor has a C array. Throws Error otherwise.
RETAIN_API void require_replaceable(const std::filesystem::path& path, FileKind written);

/// The tensor `input_ids` of a file, or a lone array. Throws Error unless it is one sequence of ids
/// below `vocabulary`.
RETAIN_API std::vector<Token> load_token_ids(const std::filesystem::path& path, Index vocabulary);

/// Writes the tensor `logits`, [tokens, vocabulary], some rows at a time.
class RETAIN_API LogitsWriter {
 public:
  LogitsWriter(const std::filesystem::path& path, Index tokens, Index vocabulary);
  ~LogitsWriter();

  void write(std::span<const float> rows);
  /// The file appears only now, and only if every row has been written.
  void commit();

 private:
  std::unique_ptr<detail::TensorWriter> writer_;
};

/// The tensor `frames` of a file, or its only one, as float32. Throws Error unless that is
/// [T, width] or [1, T, width], or for a width of 1 also [T].
RETAIN_API std::vector<float> load_frames(const std::filesystem::path& path, Index width);

/// Writes float32 [rows, width] as NumPy's .npy, some rows at a time.
class RETAIN_API PredictionsWriter {
 public:
  /// `rows` may be left out, unless the file is a pipe.
  PredictionsWriter(const std::filesystem::path& path, std::optional<Index> rows, Index width);
  ~PredictionsWriter();

  void write(std::span<const float> rows);
  /// The file appears only now, and only if every row has been written.
  void commit();

 private:
  std::unique_ptr<detail::OutputFile> file_;
  std::optional<Index> rows_;
  Index width_;
  Index written_ = 0;
};

}  // namespace retain
