// The files that go into and come out of a model of frames.
#include "formats/frame_files.hpp"

#include <system_error>

#include "base/fail.hpp"
#include "formats/tensor_files.hpp"
#include "retain/files.hpp"

namespace retain {
namespace detail {
namespace {

std::string predictions_header(Index rows, Index width) {
  std::string header = concat(kPredictionsStart, rows, ", ", width, "), }");
  header.resize(kPredictionsHeader - 1, ' ');
  return header + '\n';
}

void require_frames(const Tensor& tensor, Index width) {
  const Dims& dims = tensor.dims;
  const bool is_one_sequence = dims.size() == 2 || (dims.size() == 3 && dims[0] == 1);
  if ((is_one_sequence && dims.back() == width) || (dims.size() == 1 && width == 1)) return;
  fail(tensor.label, " is ", to_string(dims), ", but this model takes one sequence of frames, [T, ",
       width, "]", dims.size() == 2 && dims[0] == width ? "; transpose it" : "");
}

}  // namespace

}  // namespace detail

std::vector<float> load_frames(const std::filesystem::path& path, Index width) {
  const auto file = detail::load_tensors(path);
  const detail::Tensor& frames =
      file.tensors.size() == 1 ? file.tensors.begin()->second : file.at("frames");
  detail::require_frames(frames, width);
  if (!frames.type.starts_with('I') && !frames.type.starts_with('U')) return frames.floats();
  std::vector<float> numbers;
  numbers.reserve(frames.size());
  const bool is_unsigned = frames.type.starts_with('U');
  for (const Index number : frames.integers()) {
    numbers.push_back(is_unsigned ? static_cast<float>(static_cast<std::uint64_t>(number))
                                  : static_cast<float>(number));
  }
  return numbers;
}

PredictionsWriter::PredictionsWriter(const std::filesystem::path& path, std::optional<Index> rows,
                                     Index width)
    : rows_(rows), width_(width) {
  detail::require(width > 0 && rows.value_or(0) >= 0, "there is no array of [", rows.value_or(0),
                  ", ", width, "]");
  std::error_code reported_on_opening;
  detail::require(
      rows || (path != "-" && !std::filesystem::is_fifo(path, reported_on_opening)), path.native(),
      " is a pipe, but an .npy file starts with its number of rows, which is not yet known");
  file_ = std::make_unique<detail::OutputFile>(path);
  const std::string header = detail::predictions_header(rows.value_or(0), width);
  file_->write(std::as_bytes(std::span(header)));
}

PredictionsWriter::~PredictionsWriter() = default;

void PredictionsWriter::write(std::span<const float> rows) {
  file_->write(std::as_bytes(rows));
  written_ += std::ssize(rows);
}

void PredictionsWriter::commit() {
  const Index rows = rows_.value_or(written_ / width_);
  detail::require(written_ == rows * width_, written_, " numbers were written, but the array is [",
                  rows, ", ", width_, "]");
  if (!rows_) {
    const std::string header = detail::predictions_header(rows, width_);
    file_->rewrite_start(std::as_bytes(std::span(header)));
  }
  file_->commit();
}

}  // namespace retain
