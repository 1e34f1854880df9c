#include <cmath>

#include "formats/json.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using testing::ElementsAre;

testing::AssertionResult refuses_safetensors(const std::string& bytes, const std::string& part) {
  const ScratchFolder folder;
  write_file(folder / "file", bytes);
  return refuses([&] { TensorFile::load(folder / "file"); }, part);
}

std::string with_entry(const std::string& entry) {
  return safetensors_bytes(R"({"x":)" + entry + "}", std::string(16, '\0'));
}

TEST(Safetensors, ReadsWhatItWrites) {
  const ScratchFolder folder;
  detail::TensorWriter writer(folder / "file", {{"b", {2, 2}}, {"empty", {0, 3}}, {"a", {}}});
  writer.write(Floats{1, 2, 3});
  writer.write(Floats{4, 5});
  writer.commit();
  const TensorFile file = TensorFile::load(folder / "file");
  EXPECT_THAT(file.at("b").floats(), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(file.at("empty").dims, ElementsAre(0, 3));
  EXPECT_THAT(file.at("a").doubles(), ElementsAre(5));
  EXPECT_EQ(file.at("b").readable().bytes.data(), file.at("b").bytes.data());
  EXPECT_TRUE(refuses([&] { file.at("c"); }, "has no tensor c, only a, b, empty"));
  EXPECT_TRUE(refuses([&] { file.at("a").integers(); }, "tensor a is F32"));
}

TEST(Safetensors, WritesAnyTypeAndMetadata) {
  const ScratchFolder folder;
  detail::TensorWriter writer(folder / "file", {{"ids", {1}, "I64"}, {"text", {2}, "U8"}},
                              {{"a", "\"é"}});
  writer.write_bytes(std::as_bytes(std::span("\7\0\0\0\0\0\0\0hi", 10)));
  writer.commit();
  const std::string bytes = read_file(folder / "file");
  const TensorFile file = TensorFile::parse({bytes}, "memory");
  EXPECT_THAT(file.at("ids").integers(), ElementsAre(7));
  EXPECT_EQ((file.at("ids").bytes.data() - bytes.data()) % 64, 0);
  EXPECT_EQ(file.at("text").bytes, "hi");
  EXPECT_EQ(file.metadata.at("a"), "\"é");
}

TEST(Safetensors, AnUnfinishedWriteLeavesTheEarlierFileAndNothingElse) {
  const ScratchFolder folder;
  write_file(folder / "file", "earlier");
  {
    detail::TensorWriter writer(folder / "file", {{"x", {4}}});
    writer.write(Floats{1});
    EXPECT_TRUE(refuses([&] { writer.commit(); }, "differ"));
  }
  EXPECT_EQ(read_file(folder / "file"), "earlier");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Safetensors, WritesThroughALink) {
  const ScratchFolder folder;
  fs::create_symlink("file", folder / "link");
  fs::create_symlink("loop", folder / "loop");
  EXPECT_TRUE(refuses([&] { detail::TensorWriter(folder / "loop", {}); }, "symbolic links"));
  detail::TensorWriter(folder / "link", {{"x", {0}}}).commit();
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(TensorFile::load(folder / "file").tensors.size(), 1U);
}

TEST(Safetensors, RefusesAFileCutAtAnyByte) {
  const std::string whole = with_entry(R"({"dtype":"F32","shape":[4],"data_offsets":[0,16]})");
  for (std::size_t size = 9; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses_safetensors(whole.substr(0, size), "cut short")) << size;
  }
  EXPECT_TRUE(refuses_safetensors("", "is empty"));
  EXPECT_TRUE(refuses_safetensors("tiny", "not a safetensors file"));
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  EXPECT_TRUE(refuses_safetensors(
      with_entry(R"({"dtype":"F32","shape":[5],"data_offsets":[0,16]})"), "need 20"));
  EXPECT_TRUE(refuses_safetensors(
      with_entry(R"({"dtype":"F32","shape":[4],"data_offsets":[16,0]})"), "x.data_offsets[1]"));
  EXPECT_TRUE(refuses_safetensors(with_entry(R"({"dtype":"F32","shape":[4]})"),
                                  "x.data_offsets is missing"));
  EXPECT_TRUE(refuses_safetensors(
      with_entry(R"({"dtype":"F32","shape":[-4],"data_offsets":[0,16]})"), "x.shape[0]"));
  EXPECT_TRUE(refuses_safetensors(
      with_entry(R"({"dtype":"F32","shape":[0,4294967296,4294967296],"data_offsets":[0,0]})"),
      "too large"));
  EXPECT_TRUE(refuses_safetensors(
      with_entry(R"({"dtype":"F128","shape":[1],"data_offsets":[0,16]})"), "x.dtype"));
  EXPECT_TRUE(refuses_safetensors(
      with_entry(
          R"({"dtype":"U8","shape":[9],"data_offsets":[0,9]},"y":{"dtype":"U8","shape":[8],"data_offsets":[8,16]})"),
      "overlaps"));
  EXPECT_TRUE(refuses_safetensors(with_entry("7"), "must be an object"));
  EXPECT_TRUE(refuses_safetensors(with_entry("{,"), "not valid JSON"));
  EXPECT_TRUE(refuses_safetensors(with_entry(std::string(100'000, '[')), "nests"));
}

TEST(Safetensors, SaysWhatALookalikeIs) {
  EXPECT_TRUE(refuses_safetensors("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"));
  EXPECT_TRUE(refuses_safetensors("GGUF and so on", "GGUF"));
  EXPECT_TRUE(refuses_safetensors("PK\3\4 and so on", "zip archive"));
  EXPECT_TRUE(refuses([] { TensorFile::load(test_data()); }, "is a directory"));
}

TEST(Safetensors, WritesNoHeaderThatItCouldNotRead) {
  const detail::Dims many_values(detail::Json::kMostValues);
  EXPECT_TRUE(refuses([&] { detail::safetensors_header({{"x", many_values}}, {}); }, "values"));
}

TEST(Json, NamesThePathOfAnyValueAndTakesTheLaterOfTwoKeys) {
  const auto json = detail::Json::parse(R"({"a": [{"b": 1}], "a": [7, {"b": [[], "x"]}]})", "file");
  const detail::Json inner = json["a"].elements().at(1);
  EXPECT_TRUE(refuses([&] { inner["b"].elements().at(1).number(); }, "file: a[1].b[1] is \"x\""));
  EXPECT_TRUE(refuses([&] { inner["c"]["d"].number(); }, "file: a[1].c.d is missing"));
}

TEST(Json, TakesFilesAsPeopleSaveThem) {
  const auto json = detail::Json::parse(
      "\xEF\xBB\xBF{\r\n\"a\": 2.0,\r\n\"b\": null, \"c\": \"[[\\\"[\"}\r\n", "file");
  EXPECT_EQ(json["a"].integer(0, 9), 2);
  EXPECT_EQ(json["b"].integer(0, 9, 5), 5);
  EXPECT_TRUE(refuses([&] { json["a"].integer(3, 9); }, "file: a is 2.0"));
  EXPECT_TRUE(refuses([&] { json["c"].number(); }, "must be a number"));
  EXPECT_TRUE(refuses([] { detail::Json::parse("\xFF\xFE{", "file"); }, "UTF-16"));
  EXPECT_TRUE(refuses([] { detail::Json::parse("[]", "file"); }, "not an object"));
}

}  // namespace
}  // namespace retain::test
