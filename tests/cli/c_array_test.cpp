#include "formats/c_array.hpp"

#include <cstdlib>

#include "support/files.hpp"

namespace retain::test {
namespace {

Exit convert_to(const fs::path& output, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {"convert", "--model", chat_model(), "--weights=q8",
                               "--no-calibration", "--no-tokenizer", "-o", output});
  return run_retain(flags);
}

TEST(CArray, CompilesAsCAndCppToTheAlignedBytesOfTheFile) {
  const ScratchFolder folder;
  const std::string file = convert_to("-").out;
  ASSERT_EQ(convert_to(folder / "2 é *\\\n?.v1.c").status, 0);
  fs::rename(folder / "2 é *\\\n?.v1.c", folder / "array.c");
  ASSERT_EQ(convert_to(folder / "array.h", {"--symbol", "Tiny"}).status, 0);
  write_file(folder / "main.c", R"(
    #include <stdio.h>
    #include "array.h"
    #include "array.h"
    extern const unsigned char the_2_v1_model[];
    extern const size_t the_2_v1_model_size;
    int main(void) {
      const void* volatile arrays[] = {Tiny, the_2_v1_model};
      fwrite(arrays[0], 1, Tiny_size, stdout);
      fwrite(arrays[1], 1, the_2_v1_model_size, stdout);
      return ((size_t)arrays[0] | (size_t)arrays[1]) % 64 != 0;
    }
  )");
  const fs::path before = fs::current_path();
  fs::current_path(folder.path());
  const int status = std::system(  // NOLINT(bugprone-command-processor)
      "cc='cc -Wall -Wextra -Wpedantic -Werror' && $cc -x c++ -fsyntax-only array.h && "
      "$cc -std=c99 -c main.c && $cc -std=c99 main.o array.c -o c && ./c >out && "
      "$cc main.o -x c++ array.c -o cpp && ./cpp >>out");
  fs::current_path(before);
  ASSERT_EQ(status, 0);
  EXPECT_TRUE(read_file(folder / "out") == file + file + file + file);
}

TEST(CArray, AnExtensionInCapitalsGivesTheSameFile) {
  const ScratchFolder folder;
  for (const char* name : {"a.h", "b.H"}) {
    ASSERT_EQ(convert_to(folder / name, {"--symbol", "Tiny"}).status, 0);
  }
  EXPECT_TRUE(read_file(folder / "a.h") == read_file(folder / "b.H"));
}

TEST(CArray, TakesASafeSymbolFromAnyName) {
  for (const auto& [name, symbol] : {std::pair("sensor_model", "sensor_model"),
                                     {"model", "model"},
                                     {"Sensor v1.2", "Sensor_v1_2_model"},
                                     {"int", "int_model"},
                                     {"log", "log_model"},
                                     {"__a--b__", "a_b_model"},
                                     {"*/ x /*", "x_model"},
                                     {"模型", "model"},
                                     {"", "model"},
                                     {"7", "the_7_model"},
                                     {"retain", "the_retain_model"}}) {
    EXPECT_EQ(detail::symbol_for(name), symbol);
  }
}

TEST(CArray, RefusesASymbolThatWouldNotCompile) {
  const ScratchFolder folder;
  for (const char* symbol : {"", "1a", "a b", "a*/", "_A", "é", "class", "main", "retain_model"}) {
    EXPECT_TRUE(convert_to(folder / "a.c", {"--symbol", symbol}).refused("symbol")) << symbol;
  }
  EXPECT_TRUE(convert_to(folder / "a.safetensors", {"--symbol", "a"}).refused("only a C array"));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(CArray, ReplacesOnlyAnotherAndIsNoModelToLoad) {
  const ScratchFolder folder;
  write_file(folder / "main.c", "int main() {}");
  EXPECT_TRUE(convert_to(folder / "main.c").refused("would lose it"));
  EXPECT_EQ(read_file(folder / "main.c"), "int main() {}");
  EXPECT_EQ(convert_to(folder / "model.hpp").status, 0);
  EXPECT_EQ(convert_to(folder / "model.hpp").status, 0);
  EXPECT_TRUE(convert_to("-", {"--format", "h"}).out == read_file(folder / "model.hpp"));
  EXPECT_TRUE(run_retain({"generate", "a", "--model", folder / "model.hpp"}).refused("C array"));
}

}  // namespace
}  // namespace retain::test
