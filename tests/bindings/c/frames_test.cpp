#include "bindings/c/handles.hpp"
#include "runtime/frame_model.hpp"

namespace retain::test {
namespace {

TEST(CFrames, GiveTheBitsOfCppAloneAndInABatch) {
  const auto model = c_model(frame_model());
  retain_model_info info = {.struct_size = sizeof info};
  ASSERT_TRUE(ok(retain_model_get_info(model, &info)));
  EXPECT_EQ(std::tuple(info.input_dim, info.output_dim, info.vocabulary), std::tuple(5, 3, 0));

  const Floats frames = recorded("frames");
  Context theirs;
  Stream stream(Model::load(frame_model()));
  const Floats expected = predicted(theirs, stream, frames);
  const auto context = c_context();
  Floats outputs(expected.size());
  ASSERT_TRUE(ok(retain_stream_predict(c_stream(model), context, frames.data(), frames.size(),
                                       outputs.data(), outputs.size())));
  EXPECT_TRUE(same_bits(outputs, expected));

  const auto fresh = c_stream(model);
  const retain_stream_item item = {fresh, nullptr, 0, frames.data(), frames.size()};
  const retain_stream_outputs last = {sizeof last, outputs.data(), kOutputDim};
  ASSERT_TRUE(ok(retain_stream_feed_batch(context, &item, 1, &last)));
  EXPECT_TRUE(
      same_bits(std::span(outputs).first(kOutputDim), std::span(expected).last(kOutputDim)));
}

TEST(CFrames, NeedLessMemoryInSmallerBlocks) {
  const auto model = c_model(frame_model());
  const auto size_for = [&](std::int64_t limit) {
    const retain_context_options options = {.struct_size = sizeof options, .block_limit = limit};
    std::size_t size = 0;
    EXPECT_TRUE(ok(retain_model_context_memory_size(model, &options, 0, &size)));
    return size;
  };
  EXPECT_LT(size_for(1), size_for(16));
  EXPECT_LT(size_for(16), size_for(0));
  EXPECT_EQ(size_for(std::int64_t{1} << 32), size_for(0));
  EXPECT_TRUE(refuses([] { c_context({.block_limit = -1}); }, "options.block_limit"));
}

TEST(CFrames, AreRefusedByName) {
  const auto model = c_model(frame_model());
  const auto stream = c_stream(model);
  const auto context = c_context();
  const Floats frames = recorded("frames");
  Floats out(kOutputDim);
  const retain_token token = 0;
  EXPECT_TRUE(
      fails(retain_stream_predict(stream, context, frames.data(), 4, out.data(), 3), "[count, 5]"));
  EXPECT_TRUE(
      fails(retain_stream_predict(stream, context, nullptr, 5, out.data(), 3), "frames is null"));
  EXPECT_TRUE(fails(retain_stream_predict(stream, context, frames.data(), 5, nullptr, 3),
                    "outputs is null"));
  EXPECT_TRUE(fails(retain_stream_feed(stream, context, &token, 1, nullptr), "predict"));
  EXPECT_TRUE(refuses([&] { c_sampler(model); }, "predict"));
  EXPECT_TRUE(fails(retain_stream_predict(c_stream(c_model(small_model())), context, frames.data(),
                                          5, out.data(), 3),
                    "takes text"));
}

}  // namespace
}  // namespace retain::test
